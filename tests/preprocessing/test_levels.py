"""Frames whose levels or orientation are not those of their scope, against their known light."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from lfcore.batch.engine import LocalEngine
from lfcore.calibration.scope import LensletScope
from lfcore.common.choices import METHODS
from plenoscope import InputError, Reconstructor, simulate
from tests.support.faults import OFFSET, FaultyMicroscope
from tests.support.microscopes import SMALL, SMALL_PIXELS, distance, real_frame

every_method = pytest.mark.parametrize("method", METHODS)
ORIENTATIONS = (
    np.flipud,
    np.fliplr,
    np.transpose,
    *(lambda frame, turns=turns: np.rot90(frame, turns) for turns in (1, 2, 3)),
    lambda frame: np.rot90(frame, 2).T,
)


class Camera:
    """It adds an offset, a fixed pattern and read noise to the `light` of a sparse specimen."""

    def __init__(self, scope):
        self.rng = np.random.default_rng(0)
        made = simulate(scope, specimen="beads", lenslets=(12, 12), photons=1000, seed=3)
        self.light, shape = made.frame.astype(np.float32), made.frame.shape
        self.dark = np.float32(self.rng.normal(100, 2, shape) + self.rng.normal(0, 2, shape[1]))
        self.noise = np.float32(self.rng.normal(0, 1, shape))
        self.frame = (self.light + self.dark + self.noise).round().astype(np.uint16)
        self.scopes = {
            "dark frame": replace(scope, frame_shape=shape, dark=self.dark),
            "dark level": replace(scope, optics=replace(SMALL, dark_level=100)),
            "neither": scope,
        }


@pytest.fixture(scope="module")
def camera(scope):
    return Camera(scope)


@pytest.fixture(scope="module")
def vesicle(data):
    frame, scope = real_frame("vesicle")
    return frame, replace(scope, optics=replace(scope.optics, z_step_um=4))


def results(scope, frames, method="refocus"):
    options = {"method": method, "voxels_per_lenslet": 2, "refuse_wrong_grid": False}
    return Reconstructor(scope, frames[0].shape, **options).process(frames)


def causes(scope, frames, method="refocus"):
    return [result.verdict.cause for result in results(scope, frames, method)]


@every_method
def test_another_offset_or_scale_than_the_dark_frames_gives_the_same_light(camera, scope, method):
    frame, top = camera.frame.astype(np.float32), float(camera.frame.max())
    changed = [(frame + offset, 1) for offset in (0, 3, 30, 2000, -30)]
    changed += [(frame * scale, scale) for scale in (1 / top, 1e-9, 0.5, 16)]
    changed += [(frame - camera.dark, 1), ((frame - frame.min()) / top, 1 / top)]
    (expected,) = results(scope, [camera.light + camera.noise], method)
    found = results(camera.scopes["dark frame"], [one for one, _ in changed], method)
    for result, (_, scale) in zip(found, changed, strict=True):
        assert result.volume.sum() / scale == pytest.approx(expected.volume.sum(), rel=0.03)
        assert distance(result.volume / scale, expected.volume) < 0.03
        assert result.verdict.cause == expected.verdict.cause


@pytest.mark.parametrize("known", ["dark frame", "dark level", "neither"])
def test_a_cell_that_doubles_reads_so_at_any_offset(camera, known):
    frames = [times * camera.light + camera.dark + camera.noise + 30 for times in (1, 2)]
    resting, active = (one.volume.sum() for one in results(camera.scopes[known], frames, "rld"))
    assert active / resting - 1 == pytest.approx(1, abs=0.06)


def test_a_dark_level_that_is_right_is_not_overruled_by_stray_light_in_the_gaps():
    """A relay scatters a twentieth of the light, which without a dark level reads as an offset."""
    bench = FaultyMicroscope(SMALL, side=12)
    sharp = 3000 * bench.light("diffuse")
    light = 0.95 * sharp + 0.05 * ndimage.uniform_filter(sharp, SMALL_PIXELS)
    known = LensletScope.rectified(replace(SMALL, dark_level=OFFSET), SMALL_PIXELS)
    (expected,) = results(known, [sharp + OFFSET])
    errors = [
        results(scope, [light + OFFSET])[0].volume.sum() / expected.volume.sum() - 1
        for scope in (known, bench.scope)
    ]
    assert abs(errors[0]) < 0.02 < abs(errors[1])


def test_a_changed_offset_is_flagged_where_the_pupils_leave_no_gaps_to_read_it():
    optics = replace(SMALL, lenslet_focal_length_um=3600, dark_level=100)
    scope = LensletScope.rectified(optics, SMALL_PIXELS)
    frame = simulate(scope, specimen="beads", lenslets=(12, 12), photons=300).frame
    assert causes(scope, [frame, frame + 100, frame / frame.max()]) == ["", "levels", "levels"]


def test_a_real_frame_is_the_same_as_floats_and_in_eight_bits(vesicle):
    frame, scope = vesicle
    top = float(frame.max())
    exports = [frame, frame / top, np.uint8((frame * (254 / top)).round())]
    expected, *found = results(scope, exports, "tcd")
    for result, scale in zip(found, (1 / top, 254 / top), strict=True):
        assert distance(result.volume / scale, expected.volume) < 0.03
        assert not result.verdict.flagged


@pytest.mark.parametrize("known", ["dark frame", "dark level", "neither"])
def test_a_thresholded_frame_gains_no_light_and_is_flagged(camera, known):
    frames = [np.where(camera.frame < level, 0, camera.frame) for level in (0, 100, 115, 400)]
    whole, *cut = results(camera.scopes[known], frames, "rld")
    assert not whole.verdict.flagged
    for result in cut:
        assert result.volume.sum() < 1.02 * whole.volume.sum()
        assert (result.verdict.cause, result.masked_share) == ("levels", 0)


@every_method
def test_an_inverted_frame_is_flagged_and_its_volume_is_finite(camera, method):
    haze = simulate(camera.scopes["neither"], volume=np.full((11, 48, 48), 100.0)).frame
    frames = [frame.max() - frame for frame in (camera.frame, camera.frame + haze)]
    for result in results(camera.scopes["dark frame"], frames, method):
        assert result.verdict.cause in ("levels", "calibration")
        assert np.isfinite(result.volume).all()


def test_a_frame_whose_dim_pixels_were_raised_to_a_floor_is_flagged(camera):
    floored = np.maximum(camera.frame, int(np.percentile(camera.frame, 63)))
    assert causes(camera.scopes["dark frame"], [camera.frame, floored]) == ["", "levels"]


def test_a_scaled_frame_is_flagged_by_its_dark_pattern_where_there_are_no_gaps(camera):
    scope = LensletScope.rectified(replace(SMALL, lenslet_focal_length_um=4600), SMALL_PIXELS)
    frame = simulate(scope, specimen="cells", lenslets=(12, 12), photons=100).frame + camera.dark
    scope = replace(scope, frame_shape=frame.shape, dark=camera.dark)
    assert causes(scope, [frame, 16 * frame]) == ["", "levels"]


def test_a_haze_that_fades_at_the_frames_edge_is_not_bright_field(scope):
    cells = simulate(scope, specimen="cells", lenslets=(32, 32), seed=1).truth.data
    frame = simulate(scope, volume=np.float32(cells / cells.max() + 1), photons=3000).frame
    assert causes(scope, [frame]) == [""]


def test_zeros_among_photon_counts_are_measurements(camera, scope):
    assert np.mean(camera.light == 0) > 0.05
    for result in results(scope, [camera.light, 7.3 * camera.light]):
        assert not result.verdict.flagged and not result.masked_share


def test_padding_and_dead_pixels_are_masked_and_reported(camera):
    frame = camera.frame
    band, hole, dead = (np.ones(frame.shape) for _ in range(3))
    band[:, :13], hole[40:60, 45:63], dead[5::17, 3::19] = 0, 0, 0
    # A rectifier that turns a frame blends its edge with the padding.
    turned = ndimage.rotate(np.ones(frame.shape), 10, reshape=False, order=1, mode="grid-constant")
    border, columns = np.zeros(frame.shape), np.ones(frame.shape)
    border[18:-27, 18:-18], columns[:, 4::20] = 1, 0
    kept = band, hole, dead, turned, border, columns
    frames = [frame, *(np.uint16(frame * one) for one in kept)]
    whole, *found = results(camera.scopes["neither"], frames, "rld")
    for result, one in zip(found, kept, strict=True):
        assert result.masked_share == result.padding_share
        assert np.mean(one == 0) <= result.masked_share <= np.mean(one < 0.999)
        assert not result.verdict.flagged
    assert distance(found[2].volume, whole.volume) < 0.05


@every_method
def test_a_frame_without_structure_is_not_trusted_whatever_the_dark_frames_pattern(camera, method):
    y, x = np.indices(camera.dark.shape)
    dark = np.float32(camera.dark + 20 * np.exp(-(x**2 + y**2) / 2000))
    frames = [np.full(dark.shape, level, np.uint16) for level in (0, 100, 103, 900)]
    frames.append(100 + camera.noise)
    assert set(causes(replace(camera.scopes["dark frame"], dark=dark), frames, method)) == {"dark"}


@pytest.mark.parametrize("white", [True, False])
def test_a_real_frame_is_flagged_in_every_other_orientation(vesicle, white):
    """The vesicle's grid, when it is flipped, lies within about a pixel of itself."""
    frame, scope = vesicle
    scope = scope if white else replace(scope, white=None)
    frames = [frame, *(turn(frame) for turn in ORIENTATIONS)]
    assert causes(scope, frames) == ["", *["calibration"] * 7]


def test_only_the_start_of_a_job_is_refused_for_its_grid(scope):
    """A resumed job, or a cluster's worker, may begin with any frame, and must get past it."""
    haze = simulate(scope, volume=np.full((11, 64, 64), 100.0), voxels_per_lenslet=4).frame
    shifted = np.roll(haze, (4, 4), (0, 1))
    engine = LocalEngine([scope], haze.shape, {"method": "refocus"})
    (record,) = engine.process(0, [shifted], first=False).records
    assert record.icd["cause"] == "calibration"
    with pytest.raises(InputError, match="not where the scope has them"):
        engine.process(0, [shifted], first=True)


def test_specimens_that_light_the_pupils_unevenly_do_not_seem_flipped(vesicle):
    _, scope = vesicle
    kinds = ("vessels", 2), ("dendrites", 2), ("cells", 6), ("membranes", 6)
    frames = [simulate(scope, specimen=kind, seed=seed).frame for kind, seed in kinds]
    assert set(causes(scope, frames)) == {""}


def test_a_rectified_frame_is_as_good_in_any_orientation(camera, scope):
    assert set(causes(scope, [turn(camera.frame) for turn in ORIENTATIONS])) == {""}


@every_method
def test_shadows_on_a_bright_field_are_flagged_and_lights_in_a_haze_are_not(scope, method):
    def image(volume):
        return simulate(scope, volume=np.float32(volume), voxels_per_lenslet=4).frame[
            63:-63, 63:-63
        ]

    glow, rng = image(np.ones((11, 120, 120))), np.random.default_rng(0)
    cells = image(simulate(scope, specimen="cells", lenslets=(30, 30), seed=2).truth.data)
    y, x = np.indices(glow.shape) / len(glow)
    glow, cells, vignetting = glow / glow.max(), cells / cells.max(), np.exp(-(x**2 + y**2) / 3)
    frames = [
        rng.poisson(5000 * vignetting * (glow + contrast * cells).clip(0)) + 100
        for contrast in (-0.8, -0.2, 0.2, 0.8)
    ]
    found = [cause == "bright-field" for cause in causes(scope, frames, method)]
    assert found == [True, True, False, False]
