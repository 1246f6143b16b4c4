"""The decoding of a Lytro camera's sensor frame into a grid of views."""
