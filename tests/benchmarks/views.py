"""New views: their quality, what they do for depth, and their time and memory."""

import time

import numpy as np
import torch

import plenoscope
from lfcore.plenoptic.evaluation import score_mean_of_neighbours, score_views
from lfcore.plenoptic.training.scenes import render_light_field
from tests.benchmarks.commands import plenoscope as command
from tests.support import lytro_files as made
from tests.support.lytro_files import DATA

_SYNTHETIC = {"cotton": 50, "antinous": 43, "backgammon_crop256": 0, "old_buddha_crop256": 0}
_REAL = "illum_2067", "bikes_crop_eslf.png", "f01_flowers_crop192"
_SCORES = {"mse_x100": "MSE", "badpix_0.07": "BadPix"}
# Each kind of input: its views each way, the largest disparity between them, and its noise.
_INPUTS = {
    "5x5": (5, 3, 0.003),
    "3x3": (3, 3, 0.003),
    "3x3, wide": (3, 8, 0.003),
    "5x5, noisy": (5, 3, 0.02),
}
_SCENES_EACH = 4
# Training draws its scenes from tuples of seeds, and so never these.
_SEED = 5000
_SMALL = {"width": 16, "optimiser": "muon", "learning_rate": 4e-3, "batch": 2}
_PRESET_STEPS = {"ddasr-s": 400, "ddasr": 300, "gvn": 300}


def run(folder):
    yield from run_speed(folder)
    yield from run_rendered_depth(folder)
    if DATA.is_dir():
        yield from run_table(folder)


def run_speed(folder):
    """Each command in a new process, from the time that torch is loaded."""
    views = _scene()
    inputs = {
        "5x5 of 512x512": views,
        "5x5 of 128x128": views[:, :, :128, :128],
        "9x9 of 256x256": np.tile(_rendered(_SEED, 9, 128, 1.5)[0], (1, 1, 2, 2, 1)),
        "3x3 of 1024x1024": np.tile(views[1:4, 1:4], (1, 1, 2, 2, 1)),
    }
    for index, (name, some) in enumerate(inputs.items()):
        source = made.write_views(folder / f"input{index}", some)
        result = command("upsample", source, "-o", folder / "dense")
        yield f"{name}: upsample, s", result["seconds"], None if index else ("<=", 20)
        yield f"{name}: its peak memory, GB", result["gb"], ("<=", 2)
    for option in ("--upsample", "--no-upsample"):
        result = command("depth", folder / "input0", "-o", folder / "depth.pfm", option)
        yield f"5x5 of 512x512: depth {option}, s", result["seconds"], ("<=", 20)
        yield "5x5 of 512x512: its peak memory, GB", result["gb"], ("<=", 2)


def run_table(folder):
    """The paper's Table III, on the scenes at hand."""
    for scene, least in _SYNTHETIC.items():
        table = plenoscope.evaluate_upsampling(DATA / "hci" / scene)
        yield from _views(scene, table.views[scene], least, 5)
        for row, scores in table.depth.get(scene, {}).items():
            for key, title in _SCORES.items():
                before = table.depth[scene][f"{row.split(',')[0]}, input"][key]
                target = ("<=", round(1.02 * before, 3)) if row.endswith(", BTAS") else None
                yield f"{scene}, {row}: {title}", scores[key], target
        if scene == "cotton":
            for work, rows in table.memory.items():
                yield from ((f"{work}, {row}: GB", gb["gb"], None) for row, gb in rows.items())
    for scene in _REAL:
        table = plenoscope.evaluate_upsampling(DATA / "lytro" / scene)
        yield from _views(scene, table.views[scene], 0, 1)


def run_rendered_depth(folder):
    """The default's scores over those without new views: the geometric mean, and the worst."""
    for kind, (name, (side, widest, noise)) in enumerate(_INPUTS.items()):
        first = _SEED + kind * _SCENES_EACH
        scenes = [_rendered(first + n, side, 160, widest, noise) for n in range(_SCENES_EACH)]
        for method in ("learned", "spo"):
            ratios = np.array([_ratios(*scene, method) for scene in scenes])
            for title, column in zip(_SCORES.values(), ratios.T, strict=True):
                label = f"{name}, {method}: {title} with new views over without"
                yield label, float(np.exp(np.log(column).mean())), None
                yield f"{label}, worst", float(column.max()), ("<=", 1.02)


def run_presets(folder):
    """The paper's networks, narrow and briefly trained, on scenes that they have not seen."""
    for preset, steps in _PRESET_STEPS.items():
        model = folder / f"{preset}.safetensors"
        report = plenoscope.train(model, preset=preset, steps=steps, **_SMALL)
        side, factor = (7, 6) if preset == "ddasr" else (9, 2)
        gains = []
        for seed in range(_SEED, _SEED + 6):
            views = _rendered(seed, side, 96, 1)[0]
            dense = plenoscope.upsample(plenoscope.LightField(views[::factor, ::factor]), model)
            ours = score_views(dense.views, views, factor)
            gains.append(ours["psnr"] - score_mean_of_neighbours(views, factor)["psnr"])
        yield f"{preset}: {steps} steps, s", report.seconds, None
        yield f"{preset}: above the neighbours' mean, dB", float(np.mean(gains)), (">=", 0.01)
        yield f"{preset}: the same on its worst scene, dB", min(gains), None


def on_device(device):
    """Against the processor, and the time from views in the computer's memory to the map."""
    field = plenoscope.LightField(_scene())
    small = plenoscope.LightField(field.views[:, :, :192, :192])
    here, there = (plenoscope.upsample(small, device=d).views for d in ("cpu", device))
    yield "new views against the CPU's, dB", score_views(there, here)["psnr"], (">=", 45)
    for method in ("learned", "spo"):
        here, there = (plenoscope.depth(small, method, (-4, 4), device=d) for d in ("cpu", device))
        apart = 100 * float(np.mean(np.abs(here.disparity - there.disparity) > 0.14))
        yield f"{method} disparity: pixels over 0.14 px from the CPU's, %", apart, ("<=", 2)
    on_card = torch.device(device).type == "cuda"
    seconds = []
    for _ in range(6 if on_card else 1):
        start = time.perf_counter()
        plenoscope.depth(field, upsample=True, device=device)
        seconds.append(time.perf_counter() - start)
    limit = 0.2 if on_card else 20
    yield "BTAS with depth, 5x5 of 512x512, s", float(np.median(seconds[-5:])), ("<=", limit)


def _views(scene, scores, least, gain):
    ours, plain = scores["BTAS"], scores["neighbours' mean"]
    yield f"{scene}: new views, dB", ours["psnr"], (">=", least) if least else None
    yield f"{scene}: above the neighbours' mean, dB", ours["psnr"] - plain["psnr"], (">=", gain)
    yield f"{scene}: SSIM", ours["ssim"], None


def _ratios(views, truth, method):
    """Scored in pixels per half step, as the views of a 9×9 benchmark would be."""
    found = plenoscope.depth(plenoscope.LightField(views), method)
    after, before = (
        plenoscope.score_disparity(one / 2, truth / 2)
        for one in (found.disparity, found.upsampling.without)
    )
    return [(after[key] + 1e-9) / (before[key] + 1e-9) for key in _SCORES]


def _rendered(seed, side, pixels, widest, noise=0.003):
    parts = render_light_field(seed, (side, side), (pixels, pixels), (-widest, widest), noise)
    return [part.numpy() for part in parts]


def _scene():
    """5×5 views of 512×512, with about the disparities of every other view of an HCI scene."""
    return np.tile(_rendered(_SEED, 5, 256, 4)[0], (1, 1, 2, 2, 1))
