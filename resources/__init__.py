"""Shipped weights, optics presets and icons."""
