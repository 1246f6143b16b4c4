"""Reading and writing files: frames, volumes, settings and the cache.

A *scope* is a calibrated microscope, and a *recording* is a TIFF of frames that Plenoscope has
taken. docs/files.md describes the formats.
"""
