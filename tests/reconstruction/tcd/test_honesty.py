"""The shipped model invents nothing, and reads changes right. Frames are the second simulator's."""

import numpy as np
import pytest
import torch

from lfcore.reconstruction.tcd.first_estimate import first_estimate
from lfcore.reconstruction.weights import PixelWeights
from plenoscope import Reconstructor, reconstruct, simulate
from tests.support import responses
from tests.support.microscopes import SMALL


@pytest.fixture(scope="module")
def cells():
    return responses.Cells(SMALL, 0)


def test_a_cell_that_brightens_reads_so_and_its_neighbours_do_not(cells):
    own, others = cells.brightening("tcd")
    assert own == pytest.approx(20, abs=3) and others == pytest.approx(0, abs=3)


def test_a_still_specimen_varies_only_as_its_noise_does(cells):
    image = cells.images.sum(0)
    noise = cells.rng.poisson(image) - image
    frames = [image + share * noise for share in (1, 1, -1, 0.1, -0.1)]
    first, again, other, *quiet = reconstruct(np.float32(frames), cells.scope).data
    assert np.array_equal(first, again)
    assert np.linalg.norm(quiet[0] - quiet[1]) < 0.15 * np.linalg.norm(first - other)
    assert cells.flicker()[1] < 1.5


def test_background_gives_no_structure():
    (dark, glow), (rld_dark, rld_glow) = (responses.backgrounds(SMALL, m) for m in ("tcd", "rld"))
    assert dark.max() < rld_dark.max() / 2
    assert glow.std() < rld_glow.std() and glow.mean() == pytest.approx(rld_glow.mean(), rel=0.03)


def test_each_frame_picks_its_own_regularisation_and_without_jumps(scope, beads):
    """As its noise is turned up in small steps, a frame calls for one iteration fewer. The volume
    must move no further at that step than at the others."""
    light = simulate(scope, volume=beads.truth).frame[:90, :90]
    light *= 300 / light.max()
    noise = np.random.default_rng(0).poisson(light) - light
    operator = Reconstructor(scope, light.shape, device="cpu").operator

    def estimates(shares):
        frames = np.float32([light + share * noise for share in shares])
        cells = operator.from_image(torch.from_numpy(frames))
        return first_estimate(operator, cells, PixelWeights.of(operator, torch.ones_like(cells)))

    _, picked = estimates(shares := np.linspace(0.8, 1.2, 9))
    assert (picked.smoothing.diff() > 0).all()
    before = int(picked.iterations.diff().nonzero()[0])
    starts, picked = estimates(np.linspace(shares[before], shares[before + 1], 25))
    steps = operator.to_zyx(starts).diff(dim=0).flatten(1).norm(dim=1)
    assert picked.iterations[0] > picked.iterations[-1] and steps.max() < 3 * steps.median()
