"""Fitting the views of a Fourier microscope, whose lenslets lie in the pupil plane."""
