"""Random specimens and scenes, and the frames that a microscope would record of them."""
