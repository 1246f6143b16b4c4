"""The linear operators that project a volume to the measurement that a microscope makes of it."""
