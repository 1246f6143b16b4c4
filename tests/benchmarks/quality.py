"""PSNR on specimens and objectives that the shipped model never trained on."""

import numpy as np

from lfcore.devices import default_device
from lfcore.microscope.optics import Optics
from lfcore.reconstruction.models import load_model, shipped_model
from lfcore.training.evaluation import score

MICROSCOPES = [
    Optics(32, 0.7, 1.33, 520, 125, 2800, 125 / 11, -30, 30, 1.5),
    Optics(50, 1.15, 1.35, 590, 110, 2400, 110 / 15, -9, 9, 0.6),
    Optics(14, 0.42, 1.33, 510, 130, 2000, 10, -120, 120, 8),
]
CONDITIONS = {
    "2,000 photons": {"photons": 2000, "flaws": 0, "each": 3},
    "50 photons": {"photons": 50, "flaws": 0, "each": 1},
    "2,000 photons, flawed optics": {"photons": 2000, "flaws": 1, "each": 1},
}


def run(folder):
    model = load_model(shipped_model()).to(default_device())
    for index, (condition, settings) in enumerate(CONDITIONS.items()):
        scores = [
            result
            for seed, optics in enumerate(MICROSCOPES, 100)
            for result in score(model, optics, seed=seed, **settings)
        ]
        for method in scores[0][1]:
            yield f"{condition}: {method}, dB", np.mean([s[method] for _, s in scores]), None
        gains = [(kind, s["tcd"] - s["plain RLD, 8"]) for kind, s in scores]
        target = (">=", 6) if index == 0 else None
        yield f"{condition}: tcd over plain RLD, dB", np.mean([g for _, g in gains]), target
        if index == 0:
            for kind in dict(gains):
                yield f"    on {kind}", np.mean([g for k, g in gains if k == kind]), None
