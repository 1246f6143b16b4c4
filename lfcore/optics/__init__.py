"""A microscope's optical parameters, and the PSF and resolution that follow from them."""
