"""The choices, defaults and limits of users' options, which `--help` reads without torch."""

# Each method of reconstruction, by its name in options and files, with its label in the window.
METHOD_LABELS = {"tcd": "TCD", "rld": "Richardson-Lucy", "refocus": "Refocus"}
METHODS = tuple(METHOD_LABELS)
PRESETS = "live", "paper", "draft"
VIEW_PRESETS = "slim", "ddasr", "ddasr-s", "gvn"
SAMPLERS = "tcd", "ddpm", "ddim"
# A flagged frame's volume is kept, replaced by RLD's, or left empty.
FLAGGED_HANDLINGS = "keep", "rld", "reject"
# The lowest and the highest percentile that ICD's threshold can be set to.
PERCENTILE_RANGE = 50, 100
# The kinds of simulated specimen that models are trained on.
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

# The default number of voxels across a lenslet.
VOXELS_PER_LENSLET = 4
# A light field holds no finer detail than this, so a finer grid is interpolated.
MAX_SOLVED_VOXELS_PER_LENSLET = 6
MAX_VOXELS_PER_LENSLET = 32
# The default number of Richardson-Lucy iterations.
RLD_ITERATIONS = 16
MAX_ITERATIONS = 10_000
