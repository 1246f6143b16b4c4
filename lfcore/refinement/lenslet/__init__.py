"""Fitting the PSF of a microscope with a grid of lenslets in its image plane."""
