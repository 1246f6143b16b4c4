"""The paper's ICD experiment: a model that was trained on one kind of specimen, tested on five.

`python -m tests.benchmarks.separation docs/trust.png` also draws the paper's figure 6.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from scipy.stats import mannwhitneyu

from lfcore.geometry.selection import geometry_of
from lfcore.reconstruction.quality.features import FEATURE_COUNT
from lfcore.reconstruction.quality.icd import InterClassDetector
from lfcore.reconstruction.tcd.model_files import load_model
from lfcore.training.data.microscopes import ScopeMicroscopes
from lfcore.training.data.specimens import plain_specimens
from plenoscope import train
from tests.benchmarks.trust import PUBLISHED
from tests.benchmarks.tuning import SCOPE

# The paper's five, with the familiar one first.
KINDS = "cells", "tubulin", "vessels", "mitochondria", "dendrites"
_SIDE, _EACH = 16, 30
_SETTINGS = {"lenslets": _SIDE, "voxels_per_lenslet": 4, "photons": 2000, "flaws": 0, "width": 16}
_STEPS = {"live": 640, "paper": 400}


def run(folder, figure=None, presets=_STEPS):
    geometry, rng, panels = geometry_of(SCOPE, 4, torch.device("cpu")), np.random.default_rng(9), {}
    microscope = ScopeMicroscopes(geometry, _SIDE).build(0, rng)

    def sample(kind):
        specimen = microscope.grid.first_in_view(plain_specimens(kind, microscope.grid, rng))
        return microscope.observe(specimen, 2000, 1.5, rng)

    samples = [sample(kind) for kind in KINDS for _ in range(_EACH)]
    for preset in presets:
        if not (path := folder / f"{preset}.safetensors").exists():
            steps = _STEPS[preset]
            train(path, scope=SCOPE, preset=preset, specimens=KINDS[:1], steps=steps, **_SETTINGS)
        model = load_model(path)
        solve = model.prepare(microscope.operator)
        rows = [solve(one.measurement, one.weights)[0].diagnostics.features for one in samples]
        for count in (PUBLISHED, FEATURE_COUNT):
            detector = InterClassDetector(model.detector.familiar[:, :count])
            scores = np.reshape([detector.distance(row[:count]) for row in rows], (-1, _EACH))
            auroc = mannwhitneyu(scores[1:].ravel(), scores[0]).statistic / scores[1:].size / _EACH
            name = f"{preset}, {count} features"
            panels[f"{name}: AUROC {auroc:.3f}"] = scores, detector
            yield f"{name}: AUROC", auroc, (">=", 0.95) if count == FEATURE_COUNT else None
    if figure:
        _draw(panels, figure)


def _draw(panels, path):
    width, height, left, row = 1000, 560, 220, 76
    sheet = Image.new("RGB", (2 * width, height * len(panels) // 2 + 60), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(30)
    jitter = np.random.default_rng(0).uniform(-20, 20, _EACH)

    def x_of(score):
        return x + left + (width - left - 50) * np.clip(np.log(score / 0.5) / np.log(100), 0, 1)

    for index, (title, (scores, detector)) in enumerate(panels.items()):
        x, y = index % 2 * width, index // 2 * height + 80
        bottom = y + row * len(KINDS)
        pen.text((x + left, y - 25), title, "black", font, "ls")
        pen.rectangle((x_of(0.5), y, x_of(50), bottom), outline="grey", width=2)
        for tick in (0.5, 1, 2, 5, 10, 20, 50):
            pen.text((x_of(tick), bottom + 10), f"{tick:g}", "black", font, "ma")
        for percentile, colour in ((85, "darkgrey"), (None, "black")):
            at = x_of(detector.threshold(percentile))
            pen.line((at, y, at, bottom), colour, 4)
        for number, (kind, found) in enumerate(zip(KINDS, scores, strict=True)):
            middle = y + row * (number + 0.5)
            pen.text((x + left - 15, middle), kind, "black", font, "rm")
            for centre in zip(x_of(found), middle + jitter, strict=True):
                pen.circle(centre, 7, "#d55e00" if number else "#0072b2", "white")
    legend = (
        "Mahalanobis score. Lines: the 85th percentile (grey) and the default threshold (black)."
    )
    pen.text((width, sheet.height - 30), legend, "black", font, "ms")
    sheet.reduce(2).quantize(64).save(path, optimize=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for figure in run(Path(scratch), sys.argv[1]):
            print(*figure)
