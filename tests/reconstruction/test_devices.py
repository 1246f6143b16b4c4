"""The path that a GPU takes: on a pretended one always, and on a real one where there is one."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from lfcore.calibration.scope import LensletScope
from lfcore.common import cuda_graphs, devices
from lfcore.reconstruction import solver
from lfcore.reconstruction.method import Iterations
from lfcore.reconstruction.tcd.model_files import shipped_model
from lfcore.reconstruction.tcd.paper import PaperConfig
from lfcore.reconstruction.weights import PixelWeights
from plenoscope import Reconstructor, calibrate, simulate
from tests.benchmarks import gpu
from tests.benchmarks.setups import Setup
from tests.support.microscopes import SMALL, SMALL_PIXELS, TINY
from tests.support.pretend_gpu import CARD, PretendGpu

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
KINDS = "tcd", "rld", "refocus", "draft", "paper"


@pytest.fixture(scope="module")
def series():
    """A scope with white and dark frames, and frames of which one has saturated pixels."""
    plain = LensletScope.rectified(SMALL, SMALL_PIXELS)
    white = simulate(plain, volume=np.ones((SMALL.planes, 96, 96), np.float32)).frame
    white = np.tile(white[99:108, 99:108], (20, 20)) * (3000 / white.max()) + 100
    scope = calibrate(SMALL, white=white, dark=np.full_like(white, 100))
    frames = [
        simulate(plain, specimen="tubulin", lenslets=(20, 20), seed=seed).frame + 100
        for seed in range(4)
    ]
    frames[2][50:54, 60:64] = 65535
    return scope, frames


def options(kind, folder):
    if kind == "paper":
        config = PaperConfig(planes=SMALL.planes, pixels=SMALL_PIXELS, voxels=3, width=8)
        gpu.save_random(config, folder / "paper.safetensors")
        return {"model": folder / "paper.safetensors"}
    return {"model": shipped_model("draft")} if kind == "draft" else {"method": kind}


def assert_alike(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert np.linalg.norm(one.volume - other.volume) <= 0.02 * np.linalg.norm(other.volume)
        assert one.verdict.cause == other.verdict.cause
        assert one.verdict.score == pytest.approx(other.verdict.score, rel=0.05, abs=0.02)


@pytest.mark.parametrize("kind", KINDS)
def test_the_work_stays_on_the_device(kind, series, tmp_path, monkeypatch):
    (scope, frames), settings = series, options(kind, tmp_path)
    expected = Reconstructor(scope, frames[0].shape, device="cpu", **settings).process(frames)
    monkeypatch.setattr(torch.__future__, "_overwrite_module_params_on_conversion", True)
    with PretendGpu() as card:
        reconstructor = Reconstructor(scope, frames[0].shape, device=CARD, **settings)
        assert_alike(reconstructor.process(frames), expected)

        # This is what a CUDA graph records.
        (cells, weight), _ = reconstructor._preprocess(frames[2])()
        assert card.holds(cells) and card.crossings
        card.crossings.clear()
        weights = PixelWeights.of(reconstructor.operator, weight)
        with torch.no_grad():
            (solution,) = reconstructor._solver._prepared(cells, weights, Iterations(6, 2))
        assert card.holds(solution.volume) and not card.crossings


def test_a_graph_is_recorded_for_work_that_repeats_and_gets_each_frame(series, monkeypatch):
    recorded = []

    class Graph:
        def __init__(self, work, inputs):
            recorded.append(work)

        def __call__(self, inputs):
            return recorded[-1](*inputs)

    scope, frames = series
    options = {"device": "cpu"}
    plain, replayed = (Reconstructor(scope, frames[0].shape, **options) for _ in range(2))
    monkeypatch.setattr(cuda_graphs, "_Graph", Graph)
    replayed._solver._replay = solver.GraphReplay()
    # A noisy frame calls for fewer iterations than the others, so its graph will not do for them.
    noisy = np.random.default_rng(0).poisson((frames[0] - 100) / 100) + 100
    for count, steady in enumerate(([noisy] * 4, frames), 1):
        for frame in steady:
            assert np.array_equal(replayed(frame), plain(frame))
        assert len(recorded) == count and replayed._solver._replay.recorded


def test_a_thread_that_works_alone_leaves_the_others_their_cores():
    def in_a_thread(work):
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(lambda: work() or torch.get_num_threads()).result()

    cores = torch.get_num_threads()
    assert in_a_thread(lambda: devices.take_cores(1)) == 1
    assert in_a_thread(lambda: None) == torch.get_num_threads() == cores


def test_a_card_that_torch_has_no_kernels_for_is_passed_over(monkeypatch):
    def no_kernel(*_, **__):
        raise RuntimeError("no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert devices.default_device.__wrapped__().type == "cpu"


@needs_gpu
@pytest.mark.parametrize("kind", KINDS)
def test_cuda_gives_what_the_processor_gives(kind, series, tmp_path):
    (scope, frames), settings = series, options(kind, tmp_path)
    cpu, cuda = (
        Reconstructor(scope, frames[0].shape, device=name, **settings) for name in ("cpu", "cuda")
    )
    assert_alike([cuda.process([frame])[0] for frame in frames], cpu.process(frames))
    assert cuda._solver._replay.recorded
    assert_alike(cuda.process(frames), cpu.process(frames))


def test_the_gpu_benchmark_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu, "_WARM_UP", 1)
    monkeypatch.setattr(gpu, "seconds", lambda work, _, timed=gpu.seconds: timed(work, 1))
    setup = Setup(TINY, (42, 42))
    figures = list(gpu.microscopes(tmp_path, torch.device("cpu"), setup, setup, width=8))
    assert [value for name, value, _ in figures if "off the CPU" in name] == [0] * 6
