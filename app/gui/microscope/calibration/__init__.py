"""The dialog that guides the user through a calibration."""
