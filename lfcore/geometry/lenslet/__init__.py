"""The microscope with a square lenslet grid in its image plane, and its physical checks."""
