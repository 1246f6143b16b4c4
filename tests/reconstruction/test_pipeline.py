"""Batches, the independence of their frames, and changes to a running Reconstructor."""

import hashlib
import json

import numpy as np
import pytest
import torch

from lfcore.common.choices import METHODS
from lfcore.geometry.lenslet.geometry import LensletGeometry
from lfcore.operators.base import LinearMap
from lfcore.operators.lenslet.kernel import Kernel
from lfcore.reconstruction.tcd.live import LiveConfig, LiveTcd
from lfcore.reconstruction.tcd.model_files import save_model, shipped_model
from lfcore.reconstruction.tcd.paper import PaperConfig, PaperTcd
from plenoscope import InputError, Reconstructor, simulate
from tests.support.microscopes import distance, real_frame


@pytest.fixture(scope="module")
def frames(scope):
    """Of unlike brightness, and one with masked pixels of its own."""
    made = [
        simulate(scope, specimen=kind, lenslets=(10, 11), photons=photons).frame
        for kind, photons in (("cells", 300), ("vessels", 3000), ("tubulin", 60))
    ]
    made[1][40:43, 50:53] = 65535
    return made


def volumes(reconstructor, frames):
    return np.stack([result.volume for result in reconstructor.process(frames)])


@pytest.mark.parametrize("method", METHODS)
def test_a_batch_gives_what_single_frames_give_and_repeats_exactly(scope, frames, method):
    single, batched, other = (Reconstructor(scope, (90, 99), method=method) for _ in range(3))
    assert batched.batch_size >= 3
    results = batched.process(frames)
    for frame, result in zip(frames, results, strict=True):
        (alone,) = single.process([frame])
        assert distance(result.volume, alone.volume) < (0.02 if method == "tcd" else 1e-4)
        assert result.masked_share == alone.masked_share
    assert np.array_equal(volumes(other, frames[1:]), volumes(batched, frames[1:]))
    for again, result in zip(other.process(frames), results, strict=True):
        assert np.array_equal(again.volume, result.volume) and again.verdict == result.verdict


@pytest.mark.parametrize("model", ["live", "draft"])
def test_a_real_frames_volume_is_the_same_wherever_its_series_starts(data, model):
    frame, scope = real_frame("vesicle")
    dim = np.random.default_rng(0).poisson(0.03 * frame) + scope.dark

    def last_volume(*series):
        options = {"model": shipped_model(model), "voxels_per_lenslet": 2}
        return Reconstructor(scope, frame.shape, **options).process(series)[-1].volume

    alone = last_volume(frame)
    for first in (dim, scope.white + scope.dark):
        assert distance(last_volume(first, frame), alone) < 0.02


def test_a_retry_with_less_memory_gives_the_same_volumes(scope, frames, monkeypatch):
    reconstructor = Reconstructor(scope, (90, 99))
    expected = volumes(reconstructor, frames)
    project, first = LinearMap.__call__, reconstructor.operator

    def short_of_memory(self, volume):
        if self is first.forward or len(volume) > 1:
            raise torch.OutOfMemoryError
        return project(self, volume)

    monkeypatch.setattr(LinearMap, "__call__", short_of_memory)
    assert distance(volumes(reconstructor, frames[:0:-1])[0], expected[2]) < 0.02
    assert reconstructor.operator is not first

    monkeypatch.setattr(LinearMap, "__call__", lambda *_: short_of_memory(first.forward, None))
    with pytest.raises(InputError, match="too little free memory"):
        reconstructor(frames[0])


def test_a_model_is_swapped_on_the_same_operator_and_named(scope, frames, tmp_path):
    save_model(LiveTcd(LiveConfig(1, 4)), path := tmp_path / "mine.safetensors", {})
    reconstructor = Reconstructor(scope, (90, 99))
    operator, (before,) = reconstructor.operator, reconstructor.process(frames[:1])
    reconstructor.use_model(path)
    with pytest.raises(InputError, match="no such model"):
        reconstructor.use_model(tmp_path / "absent")
    (after,) = reconstructor.process(frames[:1])
    assert np.array_equal(after.volume, Reconstructor(scope, (90, 99), model=path)(frames[0]))
    for result, file in ((before, shipped_model()), (after, path)):
        told = result.info.provenance
        assert told["model"] == file.name
        assert told["model_sha256"] == hashlib.sha256(file.read_bytes()).hexdigest()
    reconstructor.use_model(None)
    assert np.array_equal(reconstructor(frames[0]), before.volume)
    assert reconstructor.operator is operator


def test_a_swap_that_fails_half_way_leaves_the_old_model(scope, frames, tmp_path, monkeypatch):
    save_model(PaperTcd(PaperConfig(11, 9, 2, 6, width=8, steps=1)), tmp_path / "paper", {})
    reconstructor = Reconstructor(scope, (90, 99))
    before = reconstructor(frames[0])

    def short_of_memory(*_):
        raise MemoryError

    monkeypatch.setattr(LensletGeometry, "preprocessor", short_of_memory)
    with pytest.raises(MemoryError):
        reconstructor.use_model(tmp_path / "paper")
    assert np.array_equal(reconstructor(frames[0]), before)


def test_rld_stands_in_where_its_pupil_has_other_pixels(scope, frames, monkeypatch):
    """A pixel at the pupil's edge can be lit at one number of voxels, and not at another."""
    monkeypatch.setattr(
        Kernel, "lit", property(lambda k: k.white >= (0.3 if k.voxels > 1 else 0.8) * k.white.max())
    )
    reconstructor = Reconstructor(scope, (90, 99), voxels_per_lenslet=1, flagged="rld")
    (result,) = reconstructor.process([(frames[0] * 100.0).clip(0, 4095).astype(np.uint16)])
    assert result.verdict.handling == "rld" and result.volume.any()


def test_numpy_numbers_serve_as_settings(scope, frames):
    settings = {"iterations": np.int64(3), "percentile": np.int64(85)}
    reconstructor = Reconstructor(scope, (90, 99), method="rld", **settings)
    assert reconstructor(frames[0]).any()
    assert json.loads(json.dumps(reconstructor.info.provenance)).items() >= settings.items()


def test_a_volume_for_display_is_binned_and_keeps_its_light(scope, frames):
    reconstructor = Reconstructor(scope, (90, 99), method="rld")
    (whole,), (shown,) = (reconstructor.process(frames[:1], most_voxels=n) for n in (10**6, 6000))
    blocks = whole.volume.reshape(11, 20, 2, 22, 2).sum((2, 4))
    np.testing.assert_allclose(shown.volume, blocks, rtol=1e-5)
    assert shown.info.voxel_size_um[1] == 2 * whole.info.voxel_size_um[1]


def test_a_dim_cell_beside_a_bright_one_keeps_its_light(scope):
    volume = np.zeros((11, 96, 96), np.float32)
    volume[3, 18:24, 18:24], volume[7, 70:76, 66:72] = 1e6, 1e3
    frame = simulate(scope, volume=volume, voxels_per_lenslet=4).frame
    for method in ("tcd", "rld"):
        found = Reconstructor(scope, frame.shape, method=method)(frame)
        assert found[5:10, 62:84, 58:80].sum() == pytest.approx(36e3, rel=0.15)
