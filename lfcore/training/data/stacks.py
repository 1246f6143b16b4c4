"""Specimens cut from the user's own 3D stacks."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool3d, pad

from lfcore.common.errors import InputError, prefix_errors
from lfcore.io.frames.listing import expand_paths
from lfcore.io.volumes.volume import TIFF_SUFFIXES, read_volume
from lfcore.simulation.stacks import check_stack, resample_stack, shape_at_voxel_size

from .samples import split_indices
from .specimens import SpecimenGrid

# A file takes longer to read than a piece does to cut.
_PIECES_IN_A_ROW = 4
# Of a single file, the side in x that has this share of its light is held out.
_HELD_OUT_LIGHT = 0.25
# This quantile of a stack is taken for the detector's offset.
_OFFSET_QUANTILE = 0.01
# The specimen is looked for in up to this many (z, y, x) blocks. A block holds some of it if it
# stands out from the median by this share of what the brightest does.
_BLOCKS, _MIN_BLOCK_SHARE = (16, 64, 64), 0.25

_VoxelSize = tuple[float, float, float]


class StackSpecimens:
    """A `SpecimenSource` that cuts random pieces from TIFF stacks, and mirrors and turns them.

    `paths` are files or folders, and `files` are the stacks that they hold. A bad stack is refused
    at once. The last tenth of the files is held out for validation. If there is only one file, its
    right-hand side is, with a quarter of the light.
    """

    def __init__(self, paths: Iterable[Path]) -> None:
        self.files = expand_paths(paths, TIFF_SUFFIXES)
        for path in self.files:
            _read(path)
        self._prepared = lru_cache(3)(_prepared)

    def __call__(
        self, grid: SpecimenGrid, rng: np.random.Generator, *, held_out: bool
    ) -> Iterator[Tensor]:
        if len(self.files) == 1:
            cut = 1 - _HELD_OUT_LIGHT
            yield from self.pieces(self.files[0], grid, rng, (cut, 1) if held_out else (0, cut))
        while True:
            path = self.files[rng.choice(split_indices(len(self.files), held_out=held_out))]
            yield from islice(self.pieces(path, grid, rng), _PIECES_IN_A_ROW)

    def pieces(
        self,
        path: Path,
        grid: SpecimenGrid,
        rng: np.random.Generator,
        part: tuple[float, float] = (0, 1),
    ) -> Iterator[Tensor]:
        """Yield ZYX pieces of one stack on the grid without end, each with some specimen in view.

        `part` limits them to a range in x, whose ends are given as the shares of the stack's light
        that lie to their left. A stack that is too narrow for the grid is continued by mirroring,
        and one that is too thin is padded with zeros.
        """
        stack, size_um, signal = self._prepared(path, grid.native_voxel_um, grid.voxel_size_um)
        planes, *across = shape_at_voxel_size(grid.shape, grid.voxel_size_um, size_um)
        block = np.divide(stack.shape, signal.shape)
        light = np.append(0, signal.sum((0, 1)).cumsum() / signal.sum())
        first, last = np.interp(part, light + 1e-9 * np.arange(len(light)), np.arange(len(light)))
        left = int(first * block[2]) if part[0] else 0
        right = max(int(last * block[2]), left + 1) if part[1] < 1 else stack.shape[2]
        in_view = grid.volume_shape[1] / grid.shape[1]
        while True:
            # The piece is laid around a random spot of the specimen, so that this is in view.
            index = rng.choice(signal.size, p=signal.ravel() / signal.sum())
            z, y, x = (np.unravel_index(index, signal.shape) + rng.random(3)) * block
            spare = planes - len(stack)
            below = int(np.clip(planes * rng.uniform(0.2, 0.8) - z, min(spare, 0), max(spare, 0)))
            piece = stack[max(-below, 0) :, :, left:right][:planes]
            spots = y, np.clip(x, left, right) - left
            for axis, spot, size in zip((1, 2), spots, across, strict=True):
                length = piece.shape[axis]
                at = torch.arange(size) - int(size * in_view * rng.uniform(0.1, 0.9))
                at = (int(spot) + at * int(rng.choice([-1, 1]))) % (2 * length)
                piece = piece.index_select(axis, torch.minimum(at, 2 * length - 1 - at))
            below = max(below, 0)
            piece = pad(piece, (0, 0, 0, 0, below, planes - len(piece) - below))
            piece = resample_stack(piece, grid.shape)
            piece = piece.mT if rng.random() < 0.5 else piece
            yield piece.flip(0) if rng.random() < 0.5 else piece


def _read(path: Path) -> tuple[Tensor, _VoxelSize | None]:
    """Return a ZYX stack less its offset and with a peak of 1, and its voxel size if it has one."""
    data, size_um = read_volume(path)
    with prefix_errors(path):
        check_stack(torch.from_numpy(data))
        if len(data) == 1:
            raise InputError("is a single image, but must be a ZYX stack")
        offset = float(np.quantile(data[:, ::3, ::3], _OFFSET_QUANTILE))
        stack = torch.from_numpy(data).sub_(offset).relu_()
        if not stack.any():
            raise InputError("holds no light")
    return stack.div_(stack.max()), size_um


def _prepared(
    path: Path, native_um: _VoxelSize, wanted_um: _VoxelSize
) -> tuple[Tensor, list[float], NDArray[np.float64]]:
    """Read a stack, and return it, its voxel size, and the specimen in each of its coarse blocks.

    The ZYX stack is resampled so that its voxels are no finer than `wanted_um`. A file that gives
    no size has voxels of `native_um`. A block's value is its brightness above the median block's,
    or 0 if that is slight.
    """
    stack, size_um = _read(path)
    coarser = np.maximum(size_um or native_um, wanted_um).tolist()
    stack = resample_stack(stack, shape_at_voxel_size(stack.shape, size_um or native_um, coarser))
    blocks = adaptive_avg_pool3d(stack[None], np.minimum(stack.shape, _BLOCKS).tolist())[0]
    excess = (blocks - blocks.median()).double().numpy()
    return stack, coarser, (excess + 1e-30) * (excess >= _MIN_BLOCK_SHARE * excess.max())
