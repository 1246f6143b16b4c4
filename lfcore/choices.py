"""The options that users choose from. They live here so that `--help` need not load torch."""

METHODS = "tcd", "rld", "refocus"
SPECIMENS = (
    "tubulin",
    "vessels",
    "beads",
    "cells",
    "mitochondria",
    "dendrites",
    "membranes",
    "tissue",
)

VOXELS_PER_LENSLET = 4
MAX_VOXELS_PER_LENSLET = 32
RLD_ITERATIONS = 16
MAX_ITERATIONS = 10_000
