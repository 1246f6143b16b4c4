"""Fitting the lenslet grid and resampling frames onto it."""
