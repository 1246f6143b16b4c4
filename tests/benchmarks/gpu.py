"""CUDA against the CPU, and then its speed. It needs neither Qt nor outside data."""

from dataclasses import replace

import numpy as np
import torch

from lfcore.live.reconstructors import MAX_VOXELS_SHOWN
from lfcore.reconstruction.tcd.model_files import save_model, shipped_model
from lfcore.reconstruction.tcd.paper import PaperConfig, PaperTcd
from plenoscope import Reconstructor
from tests.benchmarks import machine, views
from tests.benchmarks.setups import PAPERS, SENSOR, seconds

# The first frame tells how many iterations it takes, and a graph is recorded at the third.
_WARM_UP = 4


def agreement(device, setup, name, **options):
    """Frame by frame, so that the last ones come from a CUDA graph."""
    cpu, other = (
        Reconstructor(setup.scope, setup.shape, device=d, **options) for d in ("cpu", device)
    )
    frames, errors, verdicts = setup.frames(_WARM_UP), [], 0
    for frame in (*frames, frames[0][::-1] // 3):
        (expected,), (found,) = cpu.process([frame]), other.process([frame])
        errors.append(
            np.linalg.norm(found.volume - expected.volume) / np.linalg.norm(expected.volume)
        )
        verdicts += found.verdict.cause != expected.verdict.cause
    yield f"{name}: off the CPU's volume by, %", 100 * np.max(errors), ("<=", 2)
    yield "    verdicts that differ", verdicts, ("<=", 0)
    if device.type == "cuda":
        yield "    ran as a CUDA graph", other._solver._replay.recorded, (">=", 1)


def live_seconds(device, setup, **options):
    """From a frame in host memory to its verdict, and a volume there that is ready to show."""
    reconstructor = Reconstructor(setup.scope, setup.shape, device=device, **options)
    frames = setup.frames(_WARM_UP)
    for frame in frames:
        reconstructor(frame)
    assert device.type != "cuda" or reconstructor._solver._replay.recorded, "no CUDA graph"
    return seconds(lambda: reconstructor.process(frames[:1], most_voxels=MAX_VOXELS_SHOWN), 15)


def save_random(config, path):
    """A `paper` model that takes as long as a trained one, and whose every layer has a say."""
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(0)
        model = PaperTcd(config)
        for weight in model.parameters():
            if weight.ndim > 1 and not weight.any():
                weight.normal_(0, 0.3 * weight[0].numel() ** -0.5)
    save_model(model, path, {})


def microscopes(folder, device, small, large, width=PaperConfig.width):
    pixels, paper = small.scope.pixels, folder / "paper.safetensors"
    save_random(
        PaperConfig(small.optics.planes, pixels, pixels, small.shape[0] // pixels, width=width),
        paper,
    )
    draft = shipped_model("draft")
    for method in ("tcd", "rld", "refocus"):
        yield from agreement(device, small, method, method=method)
    yield from agreement(device, small, "draft", model=draft)
    yield from agreement(device, small, "paper", model=paper)
    wide = replace(small, shape=(4 * small.shape[0], 5 * small.shape[1]))
    yield from agreement(device, wide, "tcd in tiles", memory_bytes=2**27)

    yield f"{large}: volumes a second", 1 / live_seconds(device, large), (">=", 60)
    yield "    by the draft model", 1 / live_seconds(device, large, model=draft), None
    yield f"{small}: ms", 1000 * live_seconds(device, small), None
    took = live_seconds(device, small, model=paper, voxels_per_lenslet=pixels)
    yield "    by the paper preset, ms", 1000 * took, ("<=", 10)


def run(folder):
    device = torch.device("cuda")
    print(f"  {torch.cuda.get_device_name()}")
    yield from microscopes(folder, device, PAPERS, SENSOR)
    yield "peak memory on the card, GB", torch.cuda.max_memory_allocated() / 1e9, None
    yield from machine.on_device(device, lambda _: torch.cuda.synchronize())
    yield from views.on_device(device)
