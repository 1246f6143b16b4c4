"""What every method promises, through the pipeline that users call."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage

from lfcore.calibration.scope import LensletScope
from lfcore.common.choices import METHODS
from lfcore.geometry.lenslet.geometry import LensletGeometry
from lfcore.lenslets.grid import LensletGrid
from lfcore.reconstruction.rld import RichardsonLucy
from lfcore.reconstruction.tcd import unet3d
from lfcore.reconstruction.weights import PixelWeights
from lfcore.training.metrics import psnr
from plenoscope import InputError, Reconstructor, calibrate, reconstruct, simulate
from tests.support.microscopes import SMALL, SMALL_PIXELS, distance

every_method = pytest.mark.parametrize("method", METHODS)
sharp_methods = pytest.mark.parametrize("method", ["tcd", "rld"])
both_operators = pytest.mark.usefixtures("either_operator")


@pytest.fixture(params=["symmetric", "fft"])
def either_operator(request, monkeypatch):
    """A kernel that does not claim to be symmetric gets the FFT operator."""
    if request.param == "fft":
        kernel_at = LensletGeometry._kernel_at
        monkeypatch.setattr(LensletGeometry, "_kernel_at", lambda *a: kernel_at(*a).unfolded())


def project(scope, volume, **options):
    return simulate(scope, volume=volume.astype(np.float32), voxels_per_lenslet=4, **options).frame


def blob(shape, at):
    volume = np.zeros(shape)
    volume[at] = 1000
    return ndimage.gaussian_filter(volume, (0.3, 1, 1))


@every_method
@pytest.mark.parametrize("at", [(1, 21, 50), (8, 45, 18)])
@both_operators
def test_a_bead_comes_back_where_it_was(scope, method, at):
    volume = reconstruct(project(scope, blob((11, 64, 72), at)), scope, method=method).data
    assert np.abs(np.subtract(np.unravel_index(volume.argmax(), volume.shape), at)).max() <= 1


@sharp_methods
@pytest.mark.parametrize("z_um", [-6, 8])
@both_operators
def test_a_frame_drawn_by_ray_optics_gives_the_right_depth(scope, method, z_um):
    # Rays leave a point evenly in all directions, and each lands in one pixel under one lenslet.
    sines = np.random.default_rng(0).normal(size=(1_000_000, 3))
    sines /= np.linalg.norm(sines, axis=1, keepdims=True)
    sines = sines[sines[:, 2] > np.cos(np.arcsin(0.8 / 1.33))]
    lenslet = np.floor((7.5, 9.5) + z_um * sines[:, :2] / sines[:, 2:] / 2.7)
    pixel = (lenslet + 0.5) * 9 + 2500 * 1.33 * sines[:, :2] / 40 / 12
    frame = np.histogram2d(*pixel.T, bins=np.arange(16 * 9 + 1))[0]
    volume = reconstruct(ndimage.gaussian_filter(frame, 0.6), scope, method=method).data
    z, y, x = np.unravel_index(volume.argmax(), volume.shape)
    assert SMALL.depths_um[z] == z_um
    assert (y, x) == pytest.approx((29.5, 37.5), abs=1)


@every_method
@pytest.mark.parametrize("gain", [2, 0.37, 1e-6, 1e6])
def test_values_are_proportional_to_light(scope, beads, method, gain):
    frame = beads.frame.astype(np.float32)
    first, second = reconstruct(np.stack([frame, gain * frame]), scope, method=method).data
    assert distance(second / gain, first) < 0.01


@sharp_methods
@both_operators
def test_the_volume_holds_the_specimens_light(scope, method):
    truth = blob((11, 64, 64), (2, 30, 30)) + blob((11, 64, 64), (7, 24, 40))
    volume = reconstruct(project(scope, truth), scope, method=method).data
    assert volume.sum() == pytest.approx(truth.sum(), rel=0.1)


@every_method
@pytest.mark.parametrize("level", [0, 100])
@both_operators
def test_a_frame_without_light_gives_an_empty_volume(method, level):
    scope = LensletScope.rectified(replace(SMALL, dark_level=level), SMALL_PIXELS)
    assert not reconstruct(np.full((90, 99), level, np.uint16), scope, method=method).data.any()


@sharp_methods
@both_operators
def test_a_uniform_specimen_shows_neither_a_border_nor_the_lenslets(scope, method):
    frame = project(scope, np.ones((11, 120, 120)))[63:-63, 63:-63]
    volume = reconstruct(frame, scope, method=method).data
    flat = volume.sum(0) / volume.sum(0).mean()
    assert np.abs(flat - 1).max() < 0.15
    by_position = volume[5].reshape(16, 4, 16, 4).mean((0, 2))
    assert np.ptp(by_position) < 0.1 * volume.mean()


@sharp_methods
@both_operators
def test_cropping_the_frame_hardly_changes_what_is_left(scope, method):
    frame = simulate(scope, specimen="tissue", lenslets=(30, 30), seed=1).frame
    whole = reconstruct(frame, scope, method=method).data[:, 28:-28, 28:-28].sum(0)
    part = reconstruct(frame[63:-63, 63:-63], scope, method=method).data.sum(0)
    assert distance(part, whole) < 0.1


@every_method
def test_tiles_leave_no_seams(scope, method):
    frame = simulate(scope, specimen="tissue", lenslets=(30, 33), seed=2).frame
    whole, tiled = (
        Reconstructor(scope, frame.shape, method=method, memory_bytes=m) for m in (2**30, 1)
    )
    assert whole.operator.tiles.count == 1 < tiled.operator.tiles.count
    expected = whole(frame)
    assert (
        np.abs(tiled(frame) - expected).max() < (0.03 if method == "tcd" else 1e-3) * expected.max()
    )


def test_the_network_gives_the_same_in_strips(scope, monkeypatch):
    frame = simulate(scope, specimen="tubulin", lenslets=(81, 9)).frame
    whole = reconstruct(frame, scope).data
    monkeypatch.setattr(unet3d, "_MAX_VOXELS_AT_ONCE", 60_000)
    assert np.abs(reconstruct(frame, scope).data - whole).max() < 0.01 * whole.max()


def test_momentum_adds_quality(scope, beads):
    operator = Reconstructor(scope, beads.frame.shape, device="cpu").operator
    frame = operator.from_image(torch.tensor(beads.frame[None].astype(np.float32)))
    weights, truth = (
        PixelWeights.of(operator, torch.ones_like(frame)),
        torch.tensor(beads.truth.data),
    )
    plain, faster = (
        psnr(
            operator.to_zyx(RichardsonLucy(operator, frame, weights, plain=plain).after(16)),
            truth,
        )
        for plain in (True, False)
    )
    assert faster > plain + 1.5


@sharp_methods
@pytest.mark.parametrize("voxels", [1, 2, 3, 9])
@both_operators
def test_any_voxel_count_covers_the_frame_with_the_same_light(scope, beads, method, voxels):
    volume = reconstruct(beads.frame, scope, method=method, voxels_per_lenslet=voxels)
    assert volume.data.shape == (11, 18 * voxels, 20 * voxels)
    assert volume.info.voxel_size_um == pytest.approx((2, 2.7 / voxels, 2.7 / voxels))
    assert volume.data.sum() == pytest.approx(beads.truth.data.sum(), rel=0.2)


def test_part_lenslets_at_the_edge_are_left_out(scope, beads):
    wider = np.pad(beads.frame, ((0, 5), (0, 8)), constant_values=50)
    expected = reconstruct(beads.frame, scope, method="rld").data
    assert distance(reconstruct(wider, scope, method="rld").data, expected) < 0.01


@pytest.mark.parametrize(
    ("dtype", "value"),
    [(np.uint16, 65535), (np.uint16, 4095), (np.float32, np.nan), (np.float32, np.inf)],
)
@sharp_methods
def test_saturated_and_broken_pixels_are_masked(scope, beads, method, dtype, value):
    frame = beads.frame.astype(dtype)
    frame[40:42, 48:51] = frame[100, 30:33] = value
    clean, spoilt = reconstruct(
        np.stack([beads.frame.astype(dtype), frame]), scope, method=method
    ).data
    assert distance(spoilt, clean) < 0.05


def test_a_hot_pixel_is_masked_without_a_dark_frame():
    scope = LensletScope.rectified(SMALL, 15)
    clean = simulate(scope, specimen="cells", lenslets=(12, 12)).frame
    frame = clean.copy()
    frame[82, 97] = 30_000
    expected, volume = reconstruct(np.stack([clean, frame]), scope, method="rld").data
    assert distance(volume, expected) < 0.02


def test_a_camera_offset_is_found_without_a_dark_frame(scope, beads):
    clean, raised = reconstruct(
        np.stack([beads.frame, beads.frame + 300]), scope, method="rld"
    ).data
    assert distance(raised, clean) < 0.01


@pytest.mark.parametrize("value", [0, 65535])
def test_padding_or_saturation_does_not_change_the_light_elsewhere(scope, value, caplog):
    noise = np.random.default_rng(0).normal(400, 3, (216, 216))
    clean = (simulate(scope, specimen="cells", seed=1).frame + noise).astype(np.uint16)
    frame = clean.copy()
    frame[:, :31] = value
    expected, volume = reconstruct([clean, frame], scope, method="rld").data[..., 48:]
    assert volume.sum() == pytest.approx(expected.sum(), rel=0.02)
    assert ("14% of frame 1 is saturated" in caplog.text) == (value > 0)


def test_overlapping_pupils_are_not_taken_for_an_offset():
    optics = replace(SMALL, lenslet_focal_length_um=3600)
    unknown, known = (LensletScope.rectified(replace(optics, dark_level=d), 9) for d in (None, 0))
    frame = project(known, np.ones((11, 120, 120)))[63:-63, 63:-63]
    volume, expected = (reconstruct(frame, s, method="rld").data for s in (unknown, known))
    assert volume.sum() == pytest.approx(expected.sum(), rel=0.03)


@pytest.mark.parametrize("dark_level", [100, None])
def test_a_white_frames_offset_does_not_count_as_response(scope, dark_level):
    y, x = np.indices((216, 216))
    response = np.exp(-((x - 108) ** 2 + (y - 108) ** 2) / 15_000) * (
        np.hypot(x - 108, y - 108) < 100
    )
    uniform = project(scope, np.ones((11, 152, 152)))[63:-63, 63:-63]
    white = 1000 * uniform / uniform.max() * response + 100
    frame = simulate(scope, specimen="tissue", seed=1).frame * response + 100
    with_dark = calibrate(SMALL, white=white, dark=np.full(white.shape, 100))
    without = calibrate(replace(SMALL, dark_level=dark_level), white=white)
    volume, expected = (reconstruct(frame, s, method="rld").data for s in (without, with_dark))
    assert distance(volume, expected) < 0.03


@pytest.mark.parametrize(("pixels", "shift"), [(9, 4), (10, 0), (8, 0)])
def test_a_frame_whose_lenslets_lie_elsewhere_is_refused(scope, pixels, shift):
    frame = simulate(scope, specimen="tissue", seed=1).frame + 2 * project(
        scope, np.full((11, 96, 96), 50)
    )
    with pytest.raises(InputError, match="not where the scope has them"):
        reconstruct(frame[shift:, shift:], LensletScope.rectified(SMALL, pixels), method="refocus")


def test_a_dark_level_that_was_taken_off_already_is_not_taken_off_again(scope):
    frame = simulate(scope, specimen="cells").frame
    wrong = LensletScope.rectified(replace(SMALL, dark_level=100), SMALL_PIXELS)
    expected, volume = (reconstruct(frame, s, method="rld").data for s in (scope, wrong))
    assert distance(volume, expected) < 0.02


@sharp_methods
def test_a_turned_vignetted_dusty_camera_gives_the_same_volume(method):
    rng, angle = np.random.default_rng(0), np.radians(10)
    right = 13.4 * np.array([np.cos(angle), np.sin(angle)])
    grid, shape = LensletGrid.regular((150.2, 140.7), right, (-right[1], right[0])), (280, 300)
    ideal = LensletScope(SMALL, grid, frame_shape=shape)
    truth = simulate(ideal, specimen="vessels", seed=4).truth
    uniform = project(ideal, np.ones(truth.data.shape))
    y, x = np.indices(shape)
    response = np.exp(-((x - 90) ** 2 + (y - 120) ** 2) / 60_000) * rng.normal(1, 0.03, shape)
    response[np.hypot(x - 170, y - 150) < 6] = 0.02
    dark = np.where(rng.random(shape) < 1e-3, 3000, 100).astype(np.float32)
    light = simulate(ideal, volume=truth).frame
    frame = light * response + dark + (dark > 100) * rng.normal(0, 1000, shape)

    def quality(scope):
        inside = np.s_[:, 20:-20, 20:-20]
        volume = reconstruct(frame, scope, method=method).data[inside]
        expected = reconstruct(light, ideal, method=method).data[inside]
        return psnr(torch.tensor(volume * expected.sum() / volume.sum()), torch.tensor(expected))

    corrected = quality(replace(ideal, dark=dark, white=(uniform * response).astype(np.float32)))
    assert corrected > max(35, quality(ideal) + 6)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@every_method
def test_cuda_agrees_with_the_cpu(scope, beads, method):
    cpu, cuda = (
        reconstruct(beads.frame, scope, method=method, device=d).data for d in ("cpu", "cuda")
    )
    assert distance(cuda, cpu) < 0.03


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "magic"}, "no method"),
        ({"iterations": 4}, "rld"),
        ({"method": "rld", "iterations": 0}, "iterations is 0"),
        ({"method": "rld", "iterations": 4.0}, "whole number"),
        ({"device": "cuda:99"}, "cuda:99"),
        ({"voxels_per_lenslet": 0}, "voxels per lenslet"),
        ({"model": "absent"}, "absent: no such model"),
    ],
)
def test_bad_options_are_named(scope, beads, options, cause):
    with pytest.raises(InputError, match=cause):
        reconstruct(beads.frame, scope, **options)
