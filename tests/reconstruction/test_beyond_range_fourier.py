"""Light from beyond a Fourier microscope's z range, and the range that is found from its frames."""

from dataclasses import replace

import numpy as np
import pytest

from lfcore.calibration.derived_scopes import with_planes
from lfcore.geometry.fourier.geometry import FourierGeometry
from lfcore.reconstruction.depth_survey import specimen_depths, suggest_depths
from plenoscope import Reconstructor
from tests.support import fourier_frames, fourier_reference
from tests.support.deep_fourier import (
    NARROW,
    OFFSET,
    RIG,
    against_truth,
    images_of,
    layer,
    scope_of,
)
from tests.support.fourier_reference import exposed
from tests.support.fourier_scopes import fourier_scope
from tests.support.microscopes import distance
from tests.support.pretend_gpu import CARD, PretendGpu

# Planes that are 4 µm apart keep the simulation short.
SEVEN = replace(RIG, z_step_um=4, transmission=(1, 0.6, 0.8, 1, 0.7, 0.9, 0.5))
THREE = replace(SEVEN, arrangement="three", lenslet_focal_length_um=11_000, frame_shape=(250, 250))
LAYERS = {
    "within": ("shells", *NARROW),
    "last planes": ("filaments", 8, 12),
    "far": ("cells", -28, -20),
}


def simulated(rig):
    volumes = [layer(rig, *one, seed) for seed, one in enumerate(LAYERS.values())]
    return dict(zip(LAYERS, images_of(rig, volumes), strict=True)), volumes[0]


@pytest.fixture(scope="module")
def seven():
    return simulated(SEVEN)


@pytest.fixture(scope="module")
def images(seven):
    return seven[0] | {"both": 0.6 * seven[0]["within"] + 0.4 * seven[0]["far"]}


@pytest.fixture(scope="module")
def computed():
    return scope_of(SEVEN, measured=False)


@pytest.fixture(scope="module")
def measured():
    return scope_of(SEVEN, measured=True)


@pytest.fixture(scope="module")
def narrow(computed):
    return rld(computed)


def rld(scope, **options):
    return Reconstructor(scope, scope.frame_shape, method="rld", **options)


def share_of(reconstructor, frame):
    measurement, _ = reconstructor._preprocess(frame)()
    return float(reconstructor._solver._beyond.remove(measurement)[1])


@pytest.mark.parametrize("name", ["computed", "measured", "three views"])
def test_the_volume_has_only_the_light_within_its_range(request, seven, name):
    if name == "three views":
        rig, scope, (images, truth) = THREE, scope_of(THREE, measured=False), simulated(THREE)
    else:
        rig, scope, (images, truth) = SEVEN, request.getfixturevalue(name), seven
    image, reconstructor = 0.6 * images["within"] + 0.4 * images["far"], rld(scope)
    truth = truth * 0.6 * 2000 / image.max()
    (result,) = reconstructor.process([exposed(image)])
    assert result.verdict.cause == "range"
    assert result.verdict.beyond_share == pytest.approx(0.4, abs=0.08)
    light, correlation = against_truth(rig, result.volume, truth)
    reconstructor._solver._beyond = None
    all_light, blind_correlation = against_truth(rig, reconstructor(exposed(image)), truth)
    assert light == pytest.approx(1, abs=0.15) and all_light > 1.3
    assert correlation > blind_correlation + 0.05


@pytest.mark.parametrize("psf", ["computed", "measured"])
def test_a_specimen_within_the_range_is_solved_as_if_nothing_were_known_beyond(
    request, images, monkeypatch, psf
):
    scope, frames = request.getfixturevalue(psf), [exposed(images[one]) for one in list(LAYERS)[:2]]
    usual = rld(scope)
    volumes = list(map(usual, frames))
    assert "_wide" not in vars(usual._solver._beyond)
    monkeypatch.setattr(FourierGeometry, "other_depths", None)
    assert np.array_equal(volumes, list(map(rld(scope), frames)))


def test_noise_a_glow_holes_and_flawed_views_are_not_taken_for_far_light(images, computed, narrow):
    within, glow = images["within"] / images["within"].max(), fourier_reference.white_frame(SEVEN)
    holed = exposed(within).astype(np.float32)
    holed[140:165, 150:175] = holed[::9, ::7] = np.nan
    dimmed = exposed(within * np.where(SEVEN.nearest_view() == 2, 0.5, 1))
    dark = np.full_like(holed, OFFSET)
    for frame in (exposed(within, 10), exposed(within + glow), exposed(glow), holed, dimmed, dark):
        assert share_of(narrow, frame) == 0
    turns = np.exp(1j * np.random.default_rng(0).uniform(0, 2 * np.pi, 7))
    centres_px = computed.views.centres_px + np.stack([turns.real, turns.imag], 1)
    off = rld(replace(computed, views=replace(computed.views, centres_px=centres_px)))
    assert share_of(off, exposed(within)) == share_of(off, exposed(images["last planes"])) == 0


def test_the_neighbours_light_is_not_taken_for_far_light(computed):
    rig = replace(SEVEN, stop=None)
    scope = replace(computed, views=replace(computed.views, stop="none"), white=None)
    within, far = (
        fourier_reference.frame(rig, layer(rig, *LAYERS[one])[:, 10:-10, 10:-10])
        for one in ("within", "far")
    )
    reconstructor = rld(scope)
    assert share_of(reconstructor, exposed(within)) == 0
    both = 0.6 * within / within.sum() + 0.4 * far / far.sum()
    assert share_of(reconstructor, exposed(both)) == pytest.approx(0.4, abs=0.1)


def test_the_share_follows_the_far_light_without_a_jump(images, computed):
    coarse, true = rld(computed, voxels_per_lenslet=2), np.arange(0, 0.5, 0.04)
    mixed = ((1 - share) * images["within"] + share * images["far"] for share in true)
    found = np.array([share_of(coarse, OFFSET + 1e7 * image) for image in mixed])
    assert found[0] == 0 and 0 <= np.diff(found).min() <= np.diff(found).max() < 0.15
    assert np.abs(found - true)[true > 0.35].max() < 0.06


def test_a_volume_is_in_proportion_to_its_own_frame_alone(images, narrow):
    light = exposed(images["both"], offset=OFFSET).astype(np.float32) - OFFSET
    masked = OFFSET + light
    masked[150:162, 160:172] = np.nan
    first = narrow(OFFSET + light)
    holed, brighter = narrow.process([masked, OFFSET + 1e3 * light])
    assert distance(brighter.volume / 1e3, first) < 1e-3
    assert holed.verdict.beyond_share == pytest.approx(brighter.verdict.beyond_share, abs=0.03)


def test_the_work_stays_on_the_device(images, computed):
    frame, options = exposed(images["both"]), {"voxels_per_lenslet": 1}
    expected = rld(computed, **options)(frame), suggest_depths(computed, [frame])
    with PretendGpu():
        assert distance(rld(computed, device=CARD, **options)(frame), expected[0]) < 1e-3
        assert suggest_depths(computed, [frame], device=CARD) == pytest.approx(expected[1], abs=0.1)


@pytest.mark.parametrize(
    ("name", "true"), [("within", NARROW), ("far", (-28, -20)), ("both", (-28, 12))]
)
def test_the_suggested_range_holds_the_specimen(images, computed, name, true):
    low, high = suggest_depths(computed, [exposed(images[name])])
    assert true[0] - 10 < low < true[0] + 1 and true[1] - 1 < high < true[1] + 10


def test_the_suggested_range_stays_within_a_measured_stack(images, measured):
    assert suggest_depths(measured, [exposed(images["both"])]) == NARROW
    low, high = suggest_depths(measured, [exposed(images["last planes"])])
    assert 0 < low < 8 and high == 12
    assert specimen_depths(measured, [exposed(fourier_reference.white_frame(SEVEN))]) is None


def test_a_single_measured_plane_tells_nothing_of_other_depths(images, measured):
    scope, frame = with_planes(measured, (4, 4)), exposed(images["both"])
    assert not rld(scope).process([frame])[0].verdict.beyond_share
    assert specimen_depths(scope, [frame]) == (4, 4)


@pytest.mark.parametrize(
    "changes",
    [
        {"field": 0.17},
        {"places": [(-0.5, 0), (0.5, 0)], "z_min_um": 0, "z_max_um": 0},
        {"field": 0.5, "frame_shape": (60, 220)},
    ],
)
def test_tiny_fields_single_planes_and_views_off_the_frame_give_volumes(changes):
    scope = fourier_scope(**changes)
    frame = OFFSET + np.random.default_rng(0).poisson(5, scope.frame_shape).astype(np.float32) ** 3
    volume = rld(scope, voxels_per_lenslet=1, refuse_wrong_grid=False)(frame)
    assert np.isfinite(volume).all() and volume.sum() > 0
    assert np.isfinite(suggest_depths(scope, [frame])).all()


@pytest.mark.parametrize("name", ["mito", "zebrafish"])
def test_a_real_specimen_lies_within_its_suggested_range_and_not_within_a_third_of_it(name):
    scope, frame = getattr(fourier_frames, name)()
    low, high = suggest_depths(scope, [frame])
    step = (high - low) / 12
    whole, third = (
        rld(scope, z=(low, end, step), voxels_per_lenslet=1) for end in (high, low + 4 * step)
    )
    assert share_of(whole, frame) == 0 and share_of(third, frame) > 0.2
