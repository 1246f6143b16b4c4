"""That the shipped model invents nothing, reads changes right, and explains real frames."""

import numpy as np

from lfcore.workflows.evaluation import UNSEEN_OPTICS
from tests import responses
from tests.microscopes import DATA, real_frame


def run(folder):
    optics = UNSEEN_OPTICS[2]
    cells = responses.Cells(optics, 1)
    for method in ("tcd", "rld"):
        judged = method == "tcd"
        own, others = cells.brightening(method)
        yield f"{method}: a cell 20% brighter reads at least, %", own.min(), judged and (">=", 17)
        yield f"{method}: and at most, %", own.max(), judged and ("<=", 23)
        yield f"{method}: its neighbours, at most, %", np.abs(others).max(), judged and ("<=", 3)
        dark, glow = responses.backgrounds(optics, method)
        yield f"{method}: brightest voxel of a dark frame, counts", dark.max(), None
        spread = 100 * np.mean(glow.std((1, 2)) / glow.mean())
        yield f"{method}: an even glow varies within a plane by, %", spread, None
    for options in ({}, {"method": "rld"}, {"method": "rld", "iterations": 60}):
        voxels, light = cells.flicker(**options)
        label = " ".join(map(str, options.values())) or "tcd"
        yield f"{label}: a still specimen's voxels vary by, %", voxels, None
        yield f"{label}: and its cells' light, %", light, None
    for name in ("vesicle", "urchin", "worm", "mitochondria") if DATA.is_dir() else ():
        tcd, rld = responses.held_out_errors(*real_frame(name))
        yield f"{name}: rld misses held-out pixels by, %", rld, None
        yield f"{name}: tcd, %", tcd, ("<=", round(rld, 3))
