"""The options that users choose from. They live here so that `--help` need not load torch."""

METHODS = "tcd", "rld", "refocus"
PRESETS = "live", "paper", "draft"
VIEW_PRESETS = "slim", "ddasr", "ddasr-s", "gvn"
SAMPLERS = "tcd", "ddpm", "ddim"
# What can become of a flagged frame's volume, and the percentiles that a threshold can be set to.
FLAGGED_HANDLINGS = "keep", "rld", "reject"
PERCENTILE_RANGE = 50, 100
SPECIMENS = (
    "tubulin",
    "vessels",
    "beads",
    "cells",
    "mitochondria",
    "dendrites",
    "membranes",
    "tissue",
    "nuclei",
    "diffuse",
)
# Kinds that no shipped model has seen, to try ICD and fine-tuning on.
UNFAMILIAR_SPECIMENS = "muscle", "epithelium"

VOXELS_PER_LENSLET = 4
# A light field holds no finer detail than this, so a finer grid is interpolated.
MAX_SOLVED_VOXELS_PER_LENSLET = 6
MAX_VOXELS_PER_LENSLET = 32
RLD_ITERATIONS = 16
MAX_ITERATIONS = 10_000
