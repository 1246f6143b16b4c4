"""Light from beyond the z range, and the range that is found from a frame."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from lfcore.calibration.derived_scopes import with_planes
from lfcore.calibration.scope import LensletScope
from lfcore.geometry.lenslet.geometry import LensletGeometry
from lfcore.reconstruction.depth_survey import specimen_depths, suggest_depths
from plenoscope import InputError, Reconstructor
from tests.support import reference
from tests.support.deep_specimens import DEEP, agreement, images_of, layer
from tests.support.microscopes import TINY, TINY_PIXELS, distance, real_frame
from tests.support.pretend_gpu import CARD, PretendGpu

NARROW = -6, 6


@pytest.fixture(scope="module")
def images():
    rng = np.random.default_rng(0)
    volumes = {
        "thick": layer("vessels", -21, 21, 1, rng),
        "under a bright layer": layer("cells", -6, 6, 1, rng) + layer("vessels", 15, 21, 4, rng),
        "within": layer("shells", *NARROW, 1, rng),
        "deep beads": layer("beads", -18, -12, 1, rng),
    }
    return dict(zip(volumes, images_of(volumes.values()), strict=True))


@pytest.fixture(scope="module")
def frames(images):
    rng = np.random.default_rng(1)
    return {name: rng.poisson(image).astype(np.float32) for name, image in images.items()}


@pytest.fixture(scope="module")
def narrow(frames):
    return Reconstructor(DEEP, frames["thick"].shape, method="rld", z=NARROW)


def share_of(reconstructor, frame):
    measurement, _ = reconstructor._preprocess(frame)()
    return float(reconstructor._solver._beyond.remove(measurement)[1])


@pytest.mark.parametrize(
    ("method", "name", "z"),
    [("tcd", "thick", NARROW), ("rld", "thick", (6, 15)), ("rld", "under a bright layer", NARROW)],
)
def test_a_narrow_range_gives_the_wide_ranges_planes(frames, method, name, z):
    frame, (first, last) = frames[name], map(DEEP.optics.depths_um.index, z)
    wide, part = (
        Reconstructor(DEEP, frame.shape, method=method, z=one)(frame) for one in (None, z)
    )
    assert wide[first : last + 1].sum() < 0.5 * wide.sum()
    light, correlation = agreement(part, wide[first : last + 1])
    assert light == pytest.approx(1, abs=0.2) and correlation > 0.9


def test_the_real_vesicles_middle_has_its_true_light(data):
    frame, scope = real_frame("vesicle")
    options = {"method": "rld", "voxels_per_lenslet": 2}
    wide, part = (Reconstructor(scope, frame.shape, z=z, **options)(frame) for z in (None, (-4, 4)))
    light, correlation = agreement(part, wide[12:21])
    assert light == pytest.approx(1, abs=0.2) and correlation > 0.9
    low, high = suggest_depths(with_planes(scope, (-4, 4)), [frame])
    # The shell is 27 µm across.
    assert low < -12 and high > 12 and high - low < 40


def test_a_specimen_within_the_range_is_solved_as_if_nothing_were_known_beyond(frames, monkeypatch):
    frame = frames["within"]
    usual = Reconstructor(DEEP, frame.shape, method="rld", z=NARROW)
    volume = usual(frame)
    assert "_wide" not in vars(usual._solver._beyond)
    monkeypatch.setattr(LensletGeometry, "other_depths", None)
    assert np.array_equal(volume, Reconstructor(DEEP, frame.shape, method="rld", z=NARROW)(frame))


def test_noise_a_glow_and_flawed_optics_are_not_taken_for_far_light(images, narrow):
    rng, within = np.random.default_rng(2), images["within"]
    glow = 1000 * np.tile(reference.pupil_image(TINY), (20, 20))
    flaws = reference.Flaws(spherical=0.06, rim=0.6, blur_px=0.5)
    real = replace(TINY, numerical_aperture=0.72)
    (flawed,) = images_of([layer("filaments", *NARROW, 1, rng, real)], real, flaws)
    for image in (within / 100, within + glow, glow, flawed, 0 * within):
        assert share_of(narrow, rng.poisson(image).astype(np.float32)) == 0


def test_the_share_follows_the_far_light_without_a_jump(images, narrow):
    within, far = (images[name] / images[name].mean() for name in ("within", "deep beads"))
    true = np.arange(0, 0.6, 0.04)
    found = np.array([share_of(narrow, (1 - share) * within + share * far) for share in true])
    assert found[0] == 0 and 0 <= np.diff(found).min() <= np.diff(found).max() < 0.15
    assert np.abs(found - true)[true > 0.35].max() < 0.06


def test_a_volume_is_in_proportion_to_its_own_frame_alone(frames, narrow):
    frame, masked = frames["thick"], frames["under a bright layer"].copy()
    masked[40:52, 60:72] = np.nan
    batch = narrow.process([masked, frames["within"], frame * 1e-3])
    assert distance(batch[2].volume * 1e3, narrow(frame)) < 1e-3
    assert distance(batch[0].volume, narrow(masked)) < 1e-4
    whole = share_of(narrow, frames["under a bright layer"])
    assert share_of(narrow, masked) == pytest.approx(whole, abs=0.03)


def test_the_work_stays_on_the_device(frames, narrow):
    frame = frames["thick"]
    expected = narrow(frame), suggest_depths(DEEP, [frame])
    with PretendGpu():
        on_card = Reconstructor(DEEP, frame.shape, method="rld", z=NARROW, device=CARD)
        assert distance(on_card(frame), expected[0]) < 1e-3
        assert suggest_depths(DEEP, [frame], device=CARD) == pytest.approx(expected[1], abs=0.1)


@pytest.mark.parametrize(
    ("lenslets", "z"), [((3, 3), NARROW), ((3, 20), NARROW), ((20, 20), (0, 0, 900))]
)
def test_tiny_frames_and_single_planes_give_volumes(frames, lenslets, z):
    frame = frames["thick"][: lenslets[0] * TINY_PIXELS, : lenslets[1] * TINY_PIXELS]
    volume = Reconstructor(DEEP, frame.shape, method="rld", z=z, voxels_per_lenslet=1)(frame)
    assert torch.isfinite(torch.tensor(volume)).all() and volume.sum() > 0


@pytest.mark.parametrize(
    ("name", "true"),
    [("within", NARROW), ("deep beads", (-18, -12)), ("under a bright layer", (-6, 21))],
)
def test_the_suggested_range_holds_the_specimen_whatever_the_scopes_own(images, frames, name, true):
    glow = 500 * np.tile(reference.pupil_image(TINY), (20, 20))
    hazy = np.random.default_rng(3).poisson(images[name] + glow).astype(np.float32)
    for series in ([frames[name]], [hazy], [frames[name]] * 4):
        low, high = suggest_depths(LensletScope.rectified(TINY, TINY_PIXELS), series)
        assert true[0] - 9 < low < true[0] + 1.5 and true[1] - 1.5 < high < true[1] + 9


def test_frames_without_a_specimen_suggest_the_scopes_own_range(frames):
    shape, rng = frames["thick"].shape, np.random.default_rng(4)
    glow = 500 * np.tile(reference.pupil_image(TINY), (20, 20))
    for frame in (np.zeros(shape), rng.normal(size=shape), rng.poisson(glow)):
        assert specimen_depths(DEEP, [frame.astype(np.float32)]) is None
    assert suggest_depths(DEEP, [np.zeros(shape, np.uint16)]) == (-21, 21)
    with pytest.raises(InputError, match="one frame or more"):
        suggest_depths(DEEP, [])
    with pytest.raises(InputError, match="earlier ones"):
        suggest_depths(DEEP, [frames["thick"], frames["thick"][7:]])
