"""The forward models of a microscope with a square lenslet grid in its image plane."""
