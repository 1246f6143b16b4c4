"""Volumes in memory, and in OME-TIFF and OME-Zarr files."""
