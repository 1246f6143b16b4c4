"""Light-field optics, calibration and reconstruction, with no user interface."""
