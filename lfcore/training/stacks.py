"""Specimens cut from the user's own 3D stacks."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError, concerning
from ..io.folders import files_in
from ..io.volumes import TIFF_SUFFIXES, read_volume
from ..simulation.stacks import check_stack, regridded
from .instruments import Rig
from .samples import rig_canvas

_KEPT_IN_MEMORY = 8


class Stacks:
    """Random pieces of the stacks, mirrored and turned at random."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self.files = files_in(paths, TIFF_SUFFIXES)
        for path in self.files:
            _read(path)
        self._on_grid = lru_cache(_KEPT_IN_MEMORY)(_on_grid)

    def __call__(self, rig: Rig, rng: np.random.Generator, *, held_out: bool) -> Tensor:
        """Held out are the last tenth of the files, or the last quarter in x of a single one."""
        if len(self.files) > 1:
            numbers = split(len(self.files), held_out=held_out)
            return self.piece(self.files[rng.choice(numbers)], rig, rng)
        return self.piece(self.files[0], rig, rng, (0.75, 1) if held_out else (0, 0.75))

    def piece(
        self, path: Path, rig: Rig, rng: np.random.Generator, part: tuple[float, float] = (0, 1)
    ) -> Tensor:
        """A stack that is too narrow goes on as its mirror image, and one too thin, as nothing."""
        optics = rig.model.optics
        native_um = optics.voxel_size_um(rig.model_kernel.pixels)
        stack = self._on_grid(path, native_um, optics.voxel_size_um(rig.real.voxels))
        first, last = (share * stack.shape[2] for share in part)
        stack = stack[:, :, int(first) : max(int(last), int(first) + 1)]
        if rng.random() < 0.5:
            stack = stack.mT
        planes, *across = rig_canvas(rig, rng).shape
        for axis, wanted in enumerate(across, 1):
            size = stack.shape[axis]
            at = (torch.arange(wanted) + int(rng.integers(2 * size))) % (2 * size)
            stack = stack.index_select(axis, torch.minimum(at, 2 * size - 1 - at))
        spare = planes - len(stack)
        below = int(rng.integers(min(spare, 0), max(spare, 0) + 1))
        stack = torch.nn.functional.pad(stack, (0, 0, 0, 0, below, spare - below))
        return stack.flip(0) if rng.random() < 0.5 else stack


def split(count: int, *, held_out: bool) -> range:
    """The numbers of the files that are held out, or of the others."""
    first = count - max(1, count // 10)
    return range(first, count) if held_out else range(first)


def _read(path: Path) -> tuple[Tensor, tuple[float, float, float] | None]:
    data, size_um = read_volume(path)
    with concerning(path):
        check_stack(torch.from_numpy(data))
        if len(data) == 1:
            raise InputError("is a single image, but must be a ZYX stack")
        # A detector's offset is not light.
        data = (data - np.quantile(data[:, ::3, ::3], 0.01)).clip(0).astype(np.float32)
        if not data.any():
            raise InputError("holds no light")
    return torch.from_numpy(data / data.max()), size_um


def _on_grid(path: Path, native_um: tuple[float, ...], wanted_um: tuple[float, ...]) -> Tensor:
    stack, size_um = _read(path)
    with concerning(path):
        return regridded(stack, size_um or native_um, wanted_um)
