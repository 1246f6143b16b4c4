"""Calibration, live and batch work, over one frame-to-volume pipeline."""
