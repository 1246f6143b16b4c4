"""Random specimens, and the frames that a microscope would record of them."""
