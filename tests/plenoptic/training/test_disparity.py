"""The rendered scenes, and training the disparity network on them."""

import numpy as np
from scipy import ndimage

from lfcore.plenoptic.stereo.network import load_network
from lfcore.plenoptic.training.disparity import train_disparity
from tests.support.lytro_files import rendered


def test_the_renderer_keeps_the_convention():
    views, truth = rendered()
    y, x = np.indices(truth.shape)

    def misfit(sign):
        moved = ndimage.map_coordinates(
            views[0, 3, ..., 1] * 1.0, [y + 2 * sign * truth, x - sign * truth], order=1
        )
        return np.median(np.abs(moved - views[2, 2, ..., 1]))

    assert misfit(1) < 0.5 * misfit(-1)


def test_training_writes_weights_that_load(tmp_path):
    train_disparity(tmp_path / "a.safetensors", [(2, 1e-3), (1, 1e-3)])
    assert [path.name for path in tmp_path.iterdir()] == ["a.safetensors"]
    assert all(p.isfinite().all() for p in load_network(tmp_path / "a.safetensors").parameters())
