"""Fitting a scope's PSF to frames of beads or of any specimen."""
