"""The viewers of the microscope tab, which draw the frame and the volume."""
