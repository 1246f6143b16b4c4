"""Matching the views of a light field, on which depth, new views and the view order all rest.

A plane *sweep* compares the views at a series of candidate disparities, its *labels*. The *cost* of
a label at a pixel is how much the views differ there.
"""
