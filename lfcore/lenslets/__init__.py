"""Fitting the lenslet grid and resampling frames onto it.

The *pitch* is the distance between adjacent lenslets. A *cell* is the part of a frame under one
lenslet, and shows an image of the objective's *pupil*. A *white frame* is a frame of an evenly
bright field.
"""
