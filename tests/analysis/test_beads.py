"""Beads of known width are measured truly, and no other specimen passes for beads."""

import numpy as np
import pytest

from lfcore.analysis.beads import BeadCrop, bead_table, find_beads
from plenoscope import Reconstructor, simulate

VOXEL_UM, LENSLET_UM, Z_MIN_UM, SHAPE = (2.0, 0.7, 0.7), 2.8, -40.0, (41, 80, 80)
WIDTHS_UM = 6.0, 1.6, 2.2


def gaussians(places_um, widths_um=lambda z: WIDTHS_UM):
    volume = np.zeros(SHAPE, np.float32)
    for place in places_um:
        z, y, x = (
            2.0 ** -np.square(2 * (first + size * np.arange(count) - at) / width)
            for first, size, count, at, width in zip(
                (Z_MIN_UM, 0, 0), VOXEL_UM, SHAPE, place, widths_um(place[0]), strict=True
            )
        )
        volume += 1000 * z[:, None, None] * y[:, None] * x
    return volume


def scattered(seed=0):
    """Return the places of 25 beads that lie well apart, at every phase of the voxels."""
    rng = np.random.default_rng(seed)
    lateral = 8 + 10 * np.indices((5, 5)).reshape(2, -1).T + rng.uniform(-1, 1, (25, 2))
    return np.c_[rng.permutation(np.linspace(-29, 30, 25)), lateral]


def crop(volume, before=None):
    return BeadCrop(volume.astype(np.float32), VOXEL_UM, Z_MIN_UM, before)


@pytest.mark.parametrize("widths_um", [WIDTHS_UM, (3.6, 1.3, 1.3), (12, 3.5, 3)])
def test_widths_and_places_are_found_to_a_fraction_of_a_voxel(widths_um):
    places = scattered()
    beads = find_beads([crop(gaussians(places, lambda z: widths_um) + 200)], LENSLET_UM)
    assert len(beads) == len(places)
    assert np.array([bead.fwhm_um for bead in beads]) / widths_um == pytest.approx(1, abs=0.02)
    found = np.array(sorted(bead.place_um for bead in beads))
    assert found == pytest.approx(places[places[:, 0].argsort()], abs=0.05)


def test_noise_does_not_bias_the_widths():
    noisy = np.random.default_rng(0).poisson(gaussians(scattered()) + 100)
    beads = find_beads([crop(noisy)], LENSLET_UM)
    assert len(beads) == 25
    assert np.median([bead.fwhm_um for bead in beads], 0) == pytest.approx(WIDTHS_UM, rel=0.03)


def test_beads_that_are_cut_or_have_a_neighbour_are_left_out():
    alone = [(z, 10, 14 + z / 2) for z in (-14, 0, 14, 28)] + [(1, 21, 21), (-21, 21, 7)]
    cut = [(-39, 30, 10), (38, 30, 20), (0, 0.3, 40), (0, 30, 55)]
    pairs = [(0, 45, 10), (0, 45, 13), (0, 45, 30), (8, 45, 30)]
    beads = find_beads([crop(gaussians(alone + cut + pairs))], LENSLET_UM)
    found = np.array(sorted(bead.place_um for bead in beads))
    assert found == pytest.approx(np.array(sorted(alone)), abs=0.05)


def test_the_table_pools_crops_and_follows_each_bead_from_before():
    def widths_um(z):
        return 6 + z / 15, 1.6, 2.2

    crops = []
    for places in map(scattered, (1, 2)):
        # The earlier PSF had another depth scale, and lost one bead.
        before = gaussians(places[1:] * (1.1, 1, 1), lambda z: 1.25 * np.array(widths_um(z / 1.1)))
        crops.append(crop(gaussians(places, widths_um), before))
    rows = bead_table(crops, LENSLET_UM)
    assert len(rows) > 3
    assert sum(row.count for row in rows) == 48
    assert [row.depth_um for row in rows] == sorted(row.depth_um for row in rows)
    for row in rows:
        assert row.range_um[0] <= row.depth_um <= row.range_um[1]
        assert row.fwhm_um == pytest.approx(widths_um(row.depth_um), rel=0.02)
        assert row.before_um == pytest.approx(1.25 * np.array(row.fwhm_um), rel=0.02)


def test_beads_that_cannot_be_found_in_the_earlier_volume_are_still_reported():
    rows = bead_table([crop(gaussians(scattered()), np.zeros(SHAPE, np.float32))], LENSLET_UM)
    assert sum(row.count for row in rows) == 25
    assert {row.before_um for row in rows} == {None}


def test_blank_and_flat_volumes_noise_and_wide_bodies_have_no_beads():
    noise = np.random.default_rng(0).normal(100, 10, SHAPE)
    bodies = gaussians(scattered()[::2], lambda z: (8, 5, 5))
    for volume in (np.zeros(SHAPE), np.ones(SHAPE), noise, bodies, gaussians(scattered())[20:21]):
        assert bead_table([crop(volume)], LENSLET_UM) == ()


def test_of_deconvolved_frames_only_that_of_beads_shows_beads(scope, beads):
    solve = Reconstructor(
        scope, beads.frame.shape, method="rld", iterations=20, voxels_per_lenslet=4
    )
    frames = {"beads": beads.frame, "noise": np.random.default_rng(0).poisson(5, beads.frame.shape)}
    for kind in ("cells", "tubulin", "vessels", "membranes"):
        frames[kind] = simulate(scope, specimen=kind, lenslets=(18, 20)).frame
    info, lenslet_um = solve.info, scope.optics.view_pixel_um
    shown = [
        kind
        for kind, frame in frames.items()
        if find_beads([BeadCrop(solve(frame), info.voxel_size_um, info.z_min_um)], lenslet_um)
    ]
    assert shown == ["beads"]
