"""The shipped model invents nothing, and reads changes right. Frames are the second simulator's."""

import numpy as np
import pytest

from plenoscope import Reconstructor, reconstruct, simulate
from tests import responses
from tests.microscopes import SMALL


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


def test_the_first_frame_with_a_specimen_picks_the_regularisation_for_the_series(scope, beads):
    def chosen(*frames):
        reconstructor = Reconstructor(scope, beads.frame.shape)
        volumes = [reconstructor(frame) for frame in frames]
        return reconstructor.series_state["regularisation"], volumes

    dim = simulate(scope, volume=beads.truth, photons=30).frame
    noise = np.random.default_rng(0).normal(100, 3, dim.shape).astype(np.float32)
    bright, (first, _, again) = chosen(beads.frame, dim, beads.frame)
    cautious, _ = chosen(dim)
    assert cautious["smoothing"][-1] > 2 * bright["smoothing"][-1]
    assert len(cautious["smoothing"]) < len(bright["smoothing"])
    assert chosen(noise, 0 * noise, beads.frame)[0] == bright
    assert np.array_equal(first, again)
