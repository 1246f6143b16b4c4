"""Plenoscope."""
