"""Mixing and mirroring the images of the points in one lenslet's cell.

A plane's images are (y, x, height, width): a point's place in the cell, and its image, which spans
an odd number of lenslets. A mirror-symmetric PSF needs only a quarter, which is the first half of
the places along y and along x.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from lfcore.common.progress import check_cancelled


def symmetric_quarter(images: Tensor) -> Tensor:
    """Return the quarter of a plane's images, after averaging them with their mirror images."""
    for axis in (0, 1):
        images = (images + images.flip(axis, axis + 2)).narrow(
            axis, 0, (images.shape[axis] + 1) // 2
        )
    return images / 4


def tent_weights(points: int, voxels: int) -> Tensor:
    """Return the (S, 3·points) weights that turn a cell's even `points` into S `voxels`.

    Each row has the triangular weights of one voxel, and sums to 1. The columns are the points of
    three cells in a row, with the voxel's own cell in the middle.
    """
    centres = torch.arange(voxels)[:, None] + 0.5
    positions = (torch.arange(-points, 2 * points) + 0.5) * voxels / points
    weights = (max(1, voxels / points) - (positions - centres).abs()).clamp(min=0)
    return weights / weights.sum(1, keepdim=True)


def mix_images(images: Tensor, weights: Tensor, pixels: int) -> Tensor:
    """Return weighted sums of a plane's images, such as those of blurred or coarser voxels.

    `images` are all of them, or the quarter of a mirror-symmetric PSF. `weights` has a row for each
    new place, as from `tent_weights`, and applies along y and along x. Its rows span three cells,
    so the support grows by a lenslet to each side.
    """
    images, missing = pad(images, [pixels] * 4), weights.shape[1] // 3 - len(images)
    for axis in (0, 1):
        if missing:
            images = torch.cat([images, images.narrow(axis, 0, missing).flip(axis, axis + 2)], axis)
        images = _mix_along(weights, images, axis, pixels)
    return images.contiguous()


def _mix_along(weights: Tensor, images: Tensor, axis: int, pixels: int) -> Tensor:
    """Return weighted sums of the (y, x, height, width) `images` of a cell's points.

    The sums run over the points' y (`axis` 0) or x (`axis` 1), one for each row of `weights`. A row
    spans three cells. A neighbouring cell's images are the same ones, moved by one lenslet of
    `pixels`.
    """
    total = torch.zeros(())
    for cell, part in zip((-1, 0, 1), weights.chunk(3, 1), strict=True):
        if part.any():
            check_cancelled()
            summed = torch.tensordot(part, images, ([1], [axis])).movedim(0, axis)
            total = total + summed.roll(cell * pixels, axis + 2)
    return total
