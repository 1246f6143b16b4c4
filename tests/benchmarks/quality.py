"""PSNR on specimens and objectives that the shipped model never trained on."""

import numpy as np
import torch

from lfcore.calibration.scope import LensletScope
from lfcore.common.filters import resize_laterally
from lfcore.geometry.selection import geometry_of
from lfcore.reconstruction.tcd.model_files import shipped_model
from lfcore.reconstruction.weights import PixelWeights
from lfcore.training.data.microscopes import UNSEEN_OPTICS
from lfcore.training.data.samples import Sample
from lfcore.training.evaluation import Baselines
from lfcore.training.metrics import psnr
from plenoscope import evaluate, reconstruct
from tests.support import reference
from tests.support.microscopes import DATA

CONDITIONS = {
    "2,000 photons": {"each": 2},
    "50 photons": {"photons": 50},
    "flawed optics": {"flaws": 1},
    "real stacks": {"stacks": DATA / "volumes"},
}
FIELD, MARGIN = 18, 4


def lines(name, scores, *, by_kind, gain_db=None):
    """`scores` maps each kind to the PSNR of every method."""
    mean = {m: np.mean([s[m] for s in scores.values()]) for m in next(iter(scores.values()))}
    for method, value in mean.items():
        yield f"{name}: {method}, dB", value, None
    yield f"{name}: model over rld_8", mean["model"] - mean["rld_8"], gain_db and (">=", gain_db)
    yield f"{name}: model over best_rld", mean["model"] - mean["best_rld"], (">=", 0)
    for kind, s in scores.items() if by_kind else ():
        yield f"    {kind}: over rld_8", s["model"] - s["rld_8"], None
        yield f"    {kind}: over best_rld", s["model"] - s["best_rld"], (">=", 0)


def run(folder):
    for index, (name, settings) in enumerate(CONDITIONS.items()):
        if "stacks" in settings and not DATA.is_dir():
            continue
        scores = {
            kind: {method: metrics["psnr"] for method, metrics in methods.items()}
            for kind, methods in evaluate(**settings).scores.items()
        }
        yield from lines(name, scores, by_kind=index in (0, 3), gain_db=None if index else 9)
    yield from run_draft(folder)


def run_draft(folder):
    kinds = "tubulin", "beads", "cells", "tissue"
    shipped, draft = (
        evaluate(shipped_model(preset), specimens=kinds, voxels_per_lenslet=2).mean["model"]["psnr"]
        for preset in ("live", "draft")
    )
    yield "four kinds at 2 voxels per lenslet: the draft is lower by, dB", shipped - draft, None


def run_independent(folder):
    """The second simulator's specimens and frames, through `reconstruct`."""
    results, rng = {kind: [] for kind in reference.PHANTOMS}, np.random.default_rng(0)
    for optics in UNSEEN_OPTICS:
        n, kinds = round(optics.pitch_px), reference.PHANTOMS * 2
        shape = optics.planes, *[(FIELD + 2 * MARGIN) * n] * 2
        depth_px = n * optics.z_step_um / optics.view_pixel_um
        volumes = np.stack([reference.phantom(kind, shape, n, depth_px, rng) for kind in kinds])
        inside = ..., *[slice(MARGIN * n, -MARGIN * n)] * 2
        images = reference.project(optics, volumes)[inside]
        scope = LensletScope.rectified(optics, n)
        geometry = geometry_of(scope, 4, torch.device("cpu"))
        operator = geometry.forward_model((FIELD, FIELD))
        baselines = Baselines(geometry, operator)
        for kind, image, volume in zip(kinds, images, volumes[inside], strict=True):
            exposure = 2000 / image.max()
            frame = rng.poisson(image * exposure).astype(np.float32)
            truth = resize_laterally(torch.tensor(volume * exposure)[None], (4 * FIELD, 4 * FIELD))
            measurement = operator.from_image(torch.tensor(frame)[None])
            weights = PixelWeights.of(operator, torch.ones_like(measurement))
            found = baselines(Sample(measurement, weights, truth))
            found["model"] = torch.tensor(reconstruct(frame, scope).data)
            results[kind].append({method: psnr(v, truth) for method, v in found.items()})
    scores = {
        kind: {method: np.mean([trial[method] for trial in trials]) for method in trials[0]}
        for kind, trials in results.items()
    }
    yield from lines("second simulator", scores, by_kind=True, gain_db=9)
