"""Light-field cameras: reading and decoding captures, new views, disparity and refocusing.

A *view* is a picture of the scene from one point of the aperture, and a light field is a grid of
them. *Disparity* is how many pixels a point moves from one view to the next, and a *span* is a
range of it. *New views* are those that a network, the *view model*, makes between the measured
ones, which gives a *dense* grid.

A *capture* is one file or folder with a light field. An *ESLF* image interleaves all the views in
one picture. *HCI* refers to the light-field benchmarks from Heidelberg, and to their file formats.
"""
