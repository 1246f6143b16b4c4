"""Resampling sensor frames to a whole number of pixels for each lenslet, and back.

The result is the rectified image, and the square of it that lies under one lenslet is a cell.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from .grid import LensletLayout


def split_cells(images: Tensor, side: int) -> Tensor:
    """Split (..., rows·side, columns·side) images into (rows, columns, ..., side, side) cells."""
    *batch, height, width = images.shape
    blocks = images.reshape(*batch, height // side, side, width // side, side)
    return blocks.movedim((-4, -2), (0, 1))


def join_cells(cells: Tensor) -> Tensor:
    """Join (rows, columns, ..., side, side) cells into images. This inverts `split_cells`."""
    return cells.movedim((0, 1), (-4, -2)).flatten(-2).flatten(-3, -2)


@dataclass(frozen=True)
class Resampler:
    """A resampler reads a sensor frame, bilinearly, at chosen pixels of each lenslet's cell.

    `positions` is (rows, columns, chosen pixels, 2), as `grid_sample` takes it.
    """

    positions: Tensor

    @classmethod
    def of(cls, layout: LensletLayout, kept: Tensor) -> Self:
        """Return a resampler for the pixels of a cell that `kept` marks, on that mask's device.

        `kept` is (layout.pixels, layout.pixels).
        """
        image = torch.from_numpy(layout.pixel_positions()).permute(2, 0, 1)
        cells = split_cells(image, layout.pixels).flatten(3).mT
        cells = cells.index_select(2, kept.cpu().flatten().nonzero()[:, 0]).to(kept.device)
        return cls(_normalised(cells, layout.frame_shape))

    def __call__(self, frame: Tensor) -> Tensor:
        """Resample a (height, width) frame to (rows, columns, kept pixels), with 0 outside it."""
        # Rows as the batch, because that is the axis that grid_sample spreads over cores.
        frames = frame.expand(len(self.positions), 1, -1, -1)
        return grid_sample(frames, self.positions, align_corners=False)[:, 0]

    def noise_share(self, frame_shape: tuple[int, int]) -> Tensor:
        """Return the (rows, columns, kept pixels) share of noise variance that resampling keeps.

        It is 1 on a sensor pixel's centre, and ¼ midway between four of them.
        """
        between = ((self.positions + 1) * self.positions.new_tensor(frame_shape[::-1]) - 1) / 2 % 1
        along_x, along_y = (1 - 2 * between * (1 - between)).unbind(-1)
        return along_x * along_y


def to_sensor(layout: LensletLayout, image: Tensor) -> Tensor:
    """Resample a rectified image to the (height, width) sensor frame, keeping its total light."""
    y, x = np.indices(layout.frame_shape, sparse=True)
    lenslets = layout.grid.to_lenslets(x, y) - layout.first[::-1]
    pixels = torch.from_numpy((lenslets + 0.5) * layout.pixels - 0.5).float().to(image.device)
    positions = _normalised(pixels, (image.shape[0], image.shape[1]))
    frame = grid_sample(image[None, None], positions[None], align_corners=False)[0, 0]
    return frame / layout.pixel_area


def _normalised(xy: Tensor, shape: tuple[int, int]) -> Tensor:
    """Scale (..., 2) pixel positions (x, y) so that the edges of an image lie at −1 and 1."""
    return (2 * xy + 1) / xy.new_tensor(shape[::-1]) - 1
