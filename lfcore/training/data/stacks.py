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

from .microscopes import SimulatedMicroscope
from .samples import rig_canvas

# A file takes longer to read than a piece does to cut.
_PIECES_IN_A_ROW = 4
_BLOCKS = 16, 64, 64

Size = tuple[float, float, float]


class StackSpecimens:
    """Random pieces of the stacks, mirrored and turned at random."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self.files = expand_paths(paths, TIFF_SUFFIXES)
        for path in self.files:
            _read(path)
        self._prepared = lru_cache(3)(_prepared)

    def __call__(
        self, rig: SimulatedMicroscope, rng: np.random.Generator, *, held_out: bool
    ) -> Iterator[Tensor]:
        """Held out are the last tenth of the files, or of a single one the side in x that has a
        quarter of its light."""
        if len(self.files) == 1:
            yield from self.pieces(self.files[0], rig, rng, (0.75, 1) if held_out else (0, 0.75))
        while True:
            path = self.files[rng.choice(split_indices(len(self.files), held_out=held_out))]
            yield from islice(self.pieces(path, rig, rng), _PIECES_IN_A_ROW)

    def pieces(
        self,
        path: Path,
        rig: SimulatedMicroscope,
        rng: np.random.Generator,
        part: tuple[float, float] = (0, 1),
    ) -> Iterator[Tensor]:
        """Each has some of the specimen in view, and not its background alone.

        A stack that is too narrow goes on as its mirror image, and one too thin, as nothing.
        """
        optics, shape = rig.model.optics, rig_canvas(rig, rng).shape
        wanted_um = optics.voxel_size_um(rig.real.voxels)
        native_um = optics.voxel_size_um(rig.model_kernel.pixels)
        stack, size_um, signal = self._prepared(path, native_um, wanted_um)
        planes, *across = shape_at_voxel_size(shape, wanted_um, size_um)
        block = np.divide(stack.shape, signal.shape)
        light = np.append(0, signal.sum((0, 1)).cumsum() / signal.sum())
        first, last = np.interp(part, light + 1e-9 * np.arange(len(light)), np.arange(len(light)))
        left = int(first * block[2]) if part[0] else 0
        right = max(int(last * block[2]), left + 1) if part[1] < 1 else stack.shape[2]
        in_view = rig.model.lenslets[0] / rig.real.period[0]
        while True:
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
            piece = resample_stack(
                pad(piece, (0, 0, 0, 0, below, planes - len(piece) - below)), shape
            )
            piece = piece.mT if rng.random() < 0.5 else piece
            yield piece.flip(0) if rng.random() < 0.5 else piece


def split_indices(count: int, *, held_out: bool) -> range:
    """The numbers of the files that are held out, or of the others."""
    first = count - max(1, count // 10)
    return range(first, count) if held_out else range(first)


def _read(path: Path) -> tuple[Tensor, Size | None]:
    data, size_um = read_volume(path)
    with prefix_errors(path):
        check_stack(torch.from_numpy(data))
        if len(data) == 1:
            raise InputError("is a single image, but must be a ZYX stack")
        # A detector's offset is not light.
        stack = torch.from_numpy(data).sub_(float(np.quantile(data[:, ::3, ::3], 0.01))).relu_()
        if not stack.any():
            raise InputError("holds no light")
    return stack.div_(stack.max()), size_um


def _prepared(
    path: Path, native_um: Size, wanted_um: Size
) -> tuple[Tensor, list[float], NDArray[np.float64]]:
    """The stack, no finer than is wanted; its voxel size; and how much specimen each of its coarse
    blocks holds."""
    stack, size_um = _read(path)
    coarser = np.maximum(size_um or native_um, wanted_um).tolist()
    stack = resample_stack(stack, shape_at_voxel_size(stack.shape, size_um or native_um, coarser))
    blocks = adaptive_avg_pool3d(stack[None], np.minimum(stack.shape, _BLOCKS).tolist())[0]
    excess = (blocks - blocks.median()).double().numpy()
    return stack, coarser, (excess + 1e-30) * (excess >= 0.25 * excess.max())
