"""Calibrating a Fourier microscope, from a bead stack or from its optics and a frame."""
