"""That the shipped model invents nothing, reads changes right, and explains real frames."""

import numpy as np

from lfcore.training.data.microscopes import UNSEEN_OPTICS
from tests.support import responses
from tests.support.microscopes import DATA, real_frame


def changes(method, noise, own, others):
    label, judged = f"{method}, {noise}", method == "tcd"
    yield f"{label}: a cell 20% brighter reads from, %", own.min(), judged and (">=", 17)
    yield f"{label}: to, %", own.max(), judged and ("<=", 23)
    yield f"{label}: its neighbours, at most, %", np.abs(others).max(), judged and ("<=", 3)


def run(folder):
    optics = UNSEEN_OPTICS[2]
    cells = responses.Cells(optics, 1)
    for method in ("tcd", "rld"):
        yield from changes(method, "new noise", *cells.brightening(method))
        dark, glow = responses.backgrounds(optics, method)
        yield f"{method}: brightest voxel of a dark frame, counts", dark.max(), None
        spread = 100 * np.mean(glow.std((1, 2)) / glow.mean())
        yield f"{method}: an even glow varies within a plane by, %", spread, None
    for options in ({}, {"method": "rld"}, {"method": "rld", "iterations": 60}):
        voxels, light = cells.flicker(**options)
        label = " ".join(map(str, options.values())) or "tcd"
        yield f"{label}: a still specimen's voxels vary by, %", voxels, None
        yield f"{label}: and its cells' light, %", light, None
    for method in ("tcd", "rld"):
        yield from changes(method, "shared noise", *cells.added_light(method))
    for name in ("vesicle", "urchin", "worm", "mitochondria") if DATA.is_dir() else ():
        tcd, rld = responses.held_out_errors(*real_frame(name))
        yield f"{name}: rld misses held-out pixels by, %", rld, None
        yield f"{name}: tcd, %", tcd, ("<=", round(rld, 3))
