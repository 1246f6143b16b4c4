"""The folders and volumes that the tests of training share."""

import numpy as np
import pytest
import tifffile
from scipy import ndimage

from lfcore.calibration.scope import LensletScope
from tests.support import reference
from tests.support.microscopes import TINY, TINY_PIXELS
from tests.support.training import change_training


@pytest.fixture
def scope_folder(tmp_path, monkeypatch, short_ending):
    """A working folder that holds a tiny my.scope, with small batches for training."""
    monkeypatch.chdir(tmp_path)
    LensletScope.rectified(TINY, TINY_PIXELS).save("my.scope")
    change_training(monkeypatch, ["live"], frames_per_batch=6)
    change_training(monkeypatch, ["paper"], frames_per_batch=16)


@pytest.fixture(scope="session")
def pair_folder(tmp_path_factory):
    """Pairs as VCD-Net makes them: each file scaled to its own range, and a voxel to a pixel."""
    folder, rng = tmp_path_factory.mktemp("pairs"), np.random.default_rng(0)
    shape = TINY.planes, 10 * TINY_PIXELS, 12 * TINY_PIXELS
    stacks = np.stack([reference.phantom("filaments", shape, 7, 8, rng) for _ in range(3)])
    frames = reference.project(TINY, stacks)
    for name, images in (("LF", frames), ("WF", stacks)):
        (folder / name).mkdir()
        (folder / name / "Thumbs.db").write_bytes(b"\0")
        for number, image in enumerate(images):
            counts = (image / image.max() * 60_000).astype(np.uint16)
            tifffile.imwrite(folder / name / f"{number}.tif", counts, photometric="minisblack")
    return folder


@pytest.fixture(scope="session")
def volumes():
    """A blurred and noisy ZYX volume, and its truth."""
    rng = np.random.default_rng(0)
    truth = 900 * ndimage.gaussian_filter(rng.random((20, 48, 40)) ** 30, 1)
    return ndimage.gaussian_filter(truth, 1) + rng.normal(0, 3, truth.shape), truth
