"""The paper's figure 5 and table 4, at a size that two cores can train."""

import time
from dataclasses import replace

import numpy as np
import torch

from lfcore.calibration.scope import LensletScope
from lfcore.common.devices import default_device
from lfcore.geometry.selection import geometry_of
from lfcore.reconstruction.tcd.model_files import load_model
from lfcore.reconstruction.tcd.paper import sensor_views
from lfcore.training.data.microscopes import ScopeMicroscopes
from lfcore.training.data.simulated import SimulatedSamples
from lfcore.training.data.specimens import RandomSpecimens
from lfcore.training.evaluation import Baselines
from lfcore.training.metrics import edge_preservation, psnr, ssim
from plenoscope import Optics, train

OPTICS = Optics(40, 0.8, 1.33, 520, 105, 2500, 15, -8, 8, 2)
SIDE, VOXELS, STEPS, SPECIMENS = 10, 4, 400, 24
RECIPE = {
    "preset": "paper",
    "specimens": "tubulin",
    "width": 16,
    "lenslets": SIDE,
    "voxels_per_lenslet": VOXELS,
    "photons": 2000,
    "flaws": 0,
}
VARIANTS = {
    **{f"{steps} steps": {"sampling_steps": steps} for steps in (3, 1, 2, 4, 5, 6, 7, 8)},
    "3 steps, no Injector": {"injector": False},
    "3 steps, not pruned": {"pruned": False},
    "3 steps, neither": {"injector": False, "pruned": False},
}
BASELINES = ("ddim", 50), ("ddpm", 300), ("ddpm", 500), ("ddpm", 700)


def run(folder):
    scope, device = LensletScope.rectified(OPTICS, 7), default_device()
    scope.save(folder / "small.scope")
    geometry = geometry_of(scope, VOXELS, device)
    microscopes = ScopeMicroscopes(geometry, SIDE)
    source = SimulatedSamples(RandomSpecimens(["tubulin"]), microscopes, flaws=0, photons=2000)
    operator, samples = source.draw(np.random.default_rng(4), SPECIMENS, held_out=True)
    views = torch.cat([sensor_views(operator, one.measurement, one.weights) for one in samples])

    def scores(name, volumes):
        for metric in (psnr, ssim, edge_preservation):
            values = [metric(v, s.truth) for v, s in zip(volumes, samples, strict=True)]
            yield f"{name}: {metric.__name__}", np.mean(values), None

    def trained(**settings):
        path = folder / "model.safetensors"
        train(path, scope=folder / "small.scope", overwrite=True, **RECIPE, **settings)
        return load_model(path).to(device)

    def measured(name, model):
        start = time.process_time()
        volumes = model(views).relu()[:, None].cpu()
        yield f"{name}: core-ms a volume", (time.process_time() - start) / SPECIMENS * 1e3, None
        yield f"{name}: M parameters", sum(p.numel() for p in model.parameters()) / 1e6, None
        yield from scores(name, volumes.to(device))

    baselines = list(map(Baselines(geometry, operator), samples))
    for name in baselines[0]:
        yield from scores(name, [volumes[name] for volumes in baselines])
    # A step of the baseline costs less, so it gets more: over twice the time of the others.
    model = trained(sampler="ddim", steps=6 * STEPS)
    for sampler, steps in BASELINES:
        model.config = replace(model.config, sampler=sampler, steps=steps)
        yield from measured(f"{sampler}, {steps} steps", model)
    for name, settings in VARIANTS.items():
        yield from measured(name, trained(steps=STEPS, **settings))
