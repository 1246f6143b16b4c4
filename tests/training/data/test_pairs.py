"""VCD-Net's pairs of frames and stacks."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch

from lfcore.calibration.scope import LensletScope
from lfcore.optics.aberrations import Aberrations
from lfcore.training.data.pairs import PairFiles, PairSamples
from plenoscope import InputError, train
from tests.support.microscopes import TINY, TINY_PIXELS

pytestmark = pytest.mark.usefixtures("scope_folder")


@pytest.mark.parametrize("measured", [False, True])
def test_pairs_are_scaled_to_their_light_and_turned_the_right_way(pair_folder, measured):
    shutil.copytree(pair_folder, "pairs")
    for path in Path("pairs/WF").glob("*.tif") if measured else ():
        # Upside down, in other units, and with an offset.
        tifffile.imwrite(path, tifffile.imread(path)[::-1] // 60 + 100, photometric="minisblack")
    for folder, shape in (("LF", (70, 84)), ("WF", (5, 70, 84))) if measured else ():
        noise = np.random.default_rng(0).poisson(100, shape).astype(np.uint16)
        tifffile.imwrite(f"pairs/{folder}/0-blank.tif", noise, photometric="minisblack")
    scope = LensletScope.rectified(replace(TINY, saturation_level=4095), TINY_PIXELS)
    files = PairFiles(Path("pairs"), TINY_PIXELS)
    pairs = PairSamples(files, scope, torch.device("cpu"), side=10, voxels=4, truth_voxels=4)
    operator, samples = pairs.draw(np.random.default_rng(0), 4, held_out=False)
    for sample in samples:
        assert sample.weights.weight.mean() > 0.99
        both = operator.forward(operator.from_zyx(sample.truth)), sample.measurement
        again, frame = (operator.to_views(one)[..., 3:-3, 3:-3] for one in both)
        assert (again - frame).norm() < 0.1 * frame.norm()


def test_pairs_keep_a_refined_scopes_aberrations(pair_folder):
    aberrations = Aberrations(coma_x_nm=20, depth_scale=1.05)
    scope = replace(LensletScope.rectified(TINY, TINY_PIXELS), aberrations=aberrations)
    files, device = PairFiles(pair_folder, TINY_PIXELS), torch.device("cpu")
    pairs = PairSamples(files, scope, device, side=10, voxels=4, truth_voxels=4)
    operator, _ = pairs.draw(np.random.default_rng(0), 1, held_out=False)
    assert operator.symmetry is None
    assert operator.sampling.parallax_per_um == pytest.approx(1.05 * TINY.parallax_lenslets_per_um)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda: Path("p/WF/2.tif").unlink(), "3 frames in LF, but 2 in WF"),
        (lambda: Path("p/WF/0.tif").rename("p/WF/3.tif"), "does not look like"),
        (lambda: shutil.rmtree("p/LF"), "holds the folders LF and WF"),
        (lambda: Path("p/WF/1.tif").write_bytes(b"II*\0junk"), "1.tif"),
        (lambda: tifffile.imwrite("p/LF/1.tif", np.ones((71, 84), "u2")), "must be rectified"),
        (lambda: tifffile.imwrite("p/WF/1.tif", np.ones((9, 70, 84), "u2")), "has 9 planes"),
    ],
)
def test_bad_pairs_are_named(pair_folder, spoil, cause):
    shutil.copytree(pair_folder, "p")
    spoil()
    with pytest.raises(InputError, match=cause):
        train("m", scope="my.scope", pairs="p", steps=1)
