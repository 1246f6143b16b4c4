"""Optics, the point spread function and the projection operator."""
