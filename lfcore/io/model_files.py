"""The format of model files, apart from models.py so that it can be read without torch."""

from .arrays import ArrayFormat

# Version 2 adds the detector, and owners that leave the depths open.
TCD_FORMAT = ArrayFormat("model", 2)
