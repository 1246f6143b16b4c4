"""Specimens, the camera's noise, and the stacks that users project."""

import numpy as np
import pytest
import torch

from lfcore.common.choices import SPECIMENS
from lfcore.io.volumes.volume import VolumeInfo
from lfcore.simulation.noise import add_camera_noise
from plenoscope import InputError, Volume, simulate


@pytest.mark.parametrize("kind", SPECIMENS)
def test_every_kind_is_drawn_the_same_from_the_same_seed(scope, kind):
    first, again, other = (simulate(scope, specimen=kind, seed=seed).frame for seed in (1, 1, 2))
    assert int(first.max()) == pytest.approx(2000, abs=250)
    np.testing.assert_array_equal(first, again)
    assert (first != other).any()


def test_the_noise_is_shot_noise_plus_read_noise():
    counts = add_camera_noise(torch.full((500, 500), 40.0), np.random.default_rng(0), read_noise=3)
    assert (float(counts.mean()), float(counts.var())) == pytest.approx((40, 49), rel=0.01)


def test_a_specimens_truth_projects_to_its_frame(scope, beads):
    expected = simulate(scope, volume=beads.truth).frame
    lit = expected > 20
    assert np.std((beads.frame - expected)[lit] / np.sqrt(expected[lit])) == pytest.approx(1, 0.1)


def test_a_stack_with_another_voxel_size_is_placed_by_its_size(scope):
    def ball(shape, voxel_um):
        z, y, x = (
            (i + 0.5 - n / 2) * d
            for i, n, d in zip(np.indices(shape), shape, voxel_um, strict=True)
        )
        light = np.exp(-((z - 4) ** 2 + (y + 3) ** 2 + x**2) / 18) * np.prod(voxel_um)
        return Volume(light.astype(np.float32), VolumeInfo(voxel_um, 0))

    expected = simulate(scope, volume=ball((11, 56, 56), (2, 0.675, 0.675))).frame
    frame = simulate(scope, volume=ball((60, 100, 100), (0.5, 0.378, 0.378))).frame
    assert np.abs(frame - expected).max() < 0.03 * expected.max()


@pytest.mark.parametrize(
    ("shape", "cause"), [((10, 40, 40), "10 planes"), ((11, 36, 36), "voxels-per-lenslet")]
)
def test_a_stack_whose_sampling_is_unclear(scope, shape, cause):
    with pytest.raises(InputError, match=cause):
        simulate(scope, volume=np.ones(shape, np.float32))


@pytest.mark.parametrize(
    ("lenslets", "cause"),
    [((0, 8), "lenslets is 0"), ((8, 8.5), "whole number"), ((5000, 5000), "make no frame")],
)
def test_a_number_of_lenslets_that_makes_no_frame(scope, lenslets, cause):
    with pytest.raises(InputError, match=cause):
        simulate(scope, specimen="beads", lenslets=lenslets)
