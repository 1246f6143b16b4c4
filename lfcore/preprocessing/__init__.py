"""Estimates of what the camera adds to a frame: offset, bad pixels, uneven gain and clipping."""
