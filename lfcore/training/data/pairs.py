"""VCD-Net's training pairs: rectified frames in LF/, and their stacks in WF/, in sorted order."""

import logging
import threading
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from lfcore.calibration.scope import Scope
from lfcore.common.errors import InputError, prefix_errors
from lfcore.geometry.lenslet.correction import FrameCorrector
from lfcore.io.frames.listing import expand_paths
from lfcore.io.frames.series import FrameFile
from lfcore.io.images import IMAGE_SUFFIXES, size_text
from lfcore.io.volumes.volume import TIFF_SUFFIXES, read_volume
from lfcore.operators.lenslet.kernel import Kernel
from lfcore.operators.lenslet.symmetric import SymmetricOperator
from lfcore.simulation.stacks import check_stack

from .measured import LEAST_CORRELATION, StackFit, TrainingFrame, fit_stack
from .samples import Sample
from .stacks import split_indices

_log = logging.getLogger(__name__)


class PairFiles:
    """`side` is the fewest lenslets across any of the frames."""

    def __init__(self, folder: Path, pixels: int) -> None:
        inside = {path.name.upper(): path for path in folder.glob("*") if path.is_dir()}
        if not {"LF", "WF"} <= set(inside):
            raise InputError(f"{folder}: must be a folder that holds the folders LF and WF")
        frames = expand_paths([inside["LF"]], IMAGE_SUFFIXES)
        stacks = expand_paths([inside["WF"]], TIFF_SUFFIXES)
        if len(frames) != len(stacks):
            raise InputError(f"{folder}: has {len(frames)} frames in LF, but {len(stacks)} in WF")
        self.folder, self.paths = folder, list(zip(frames, stacks, strict=True))
        self.files, sides = frames + stacks, []
        for path in frames:
            with FrameFile(path) as file, prefix_errors(path):
                if len(file) != 1:
                    raise InputError(f"holds {len(file)} frames, and must hold one")
                if any(size % pixels or size < 4 * pixels for size in file.shape):
                    raise InputError(
                        f"has {size_text(file.shape)}, which are not 4 or more whole lenslets of "
                        f"the scope's {pixels} pixels; the frames of pairs must be rectified"
                    )
                sides.append(min(file.shape) // pixels)
        self.side = min(sides)


class PairSamples:
    """Random pieces of the pairs, of the projector's size, with `voxels` to a lenslet.

    Each stack is projected once beforehand. That shows whether it belongs to its frame, which way
    the stacks run in z, and how to turn it into its frame's light, whatever its offset and units.
    """

    def __init__(
        self,
        files: PairFiles,
        scope: Scope,
        own: tuple[SymmetricOperator, Kernel],
        voxels: int,
        *,
        progress: bool = False,
    ) -> None:
        (self._projector, self._kernel), self._voxels = own, voxels
        # Rectified frames have been rescaled, so the camera's levels no longer hold.
        optics = replace(scope.optics, dark_level=None, saturation_level=None)
        self._scope = replace(Scope.rectified(optics, scope.pixels), psf=scope.psf)
        self._correcting = threading.Lock()
        self._instruments = lru_cache(4)(self._instruments_for)
        if files.side < max(self._projector.lenslets):
            raise InputError(
                f"{files.folder}: has frames of only {files.side} lenslets across, and the model "
                f"trains on {max(self._projector.lenslets)}"
            )
        paths = tqdm(files.paths, "Pairs", unit="pair", delay=2, disable=not progress)
        fits = {pair: both for pair in paths if (both := self._fit(*pair))}
        votes = [sum(both[way].correlation for both in fits.values()) for way in (0, 1)]
        way = int(np.argmax(votes))
        self._pairs, poor = [], []
        for (frame, stack), both in fits.items():
            if both[way].correlation >= LEAST_CORRELATION:
                self._pairs.append((frame, stack, both[way]))
            else:
                poor.append(f"{stack}: through this scope it does not look like {frame}")
        if 2 * len(poor) > len(self._pairs):
            raise InputError(f"{poor[0]}; files are paired in sorted order")
        if poor:
            _log.warning("%s. %d such pairs are left out", poor[0], len(poor))
        if len(self._pairs) < 2:
            raise InputError(
                f"{files.folder}: needs 2 or more pairs with light, as one is held out"
            )

    def draw(
        self, rng: np.random.Generator, count: int, *, held_out: bool
    ) -> tuple[SymmetricOperator, list[Sample]]:
        numbers = rng.choice(split_indices(len(self._pairs), held_out=held_out), count)
        return self._projector, [self._piece(*self._pairs[number], rng) for number in numbers]

    def _piece(self, frame: Path, stack: Path, fit: StackFit, rng: np.random.Generator) -> Sample:
        cells, weight, volume = self._read(frame, stack)
        truth = fit.truth(volume, [count * self._voxels for count in cells.shape[:2]])
        return TrainingFrame(cells, weight, truth).piece(self._projector, rng)

    def _fit(self, frame: Path, stack: Path) -> list[StackFit]:
        """With the stack as it is, and reversed in z. A pair without light has no fits."""
        cells, weight, volume = self._read(frame, stack, check_grid=True)
        if volume.max() == volume.min() or not cells.any():
            return []
        projector = self._instruments(cells.shape[0], cells.shape[1])[1]
        return fit_stack(projector, cells, weight, volume)

    def _read(
        self, frame: Path, stack: Path, *, check_grid: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The corrected frame in cells, its weights, and the (1, z, y, x) stack."""
        with FrameFile(frame) as file:
            (image,) = file
        rows, columns = (size // self._scope.pixels for size in image.shape)
        with prefix_errors(frame), self._correcting:
            correct = self._instruments(rows, columns)[0]
            if check_grid:
                correct.examined(image)[1].check_grid()
            cells, weight = correct(image)
        volume, planes = torch.from_numpy(read_volume(stack)[0]), self._scope.optics.planes
        with prefix_errors(stack):
            check_stack(volume)
            if len(volume) != planes:
                raise InputError(f"has {len(volume)} planes, but the scope has {planes}")
            if volume.shape[1] * columns != volume.shape[2] * rows:
                raise InputError(
                    f"has {size_text(volume.shape[1:])}, which is not the shape of {frame}"
                )
        return cells, weight, volume.clamp(min=0)[None].to(cells)

    def _instruments_for(self, rows: int, columns: int) -> tuple[FrameCorrector, SymmetricOperator]:
        scope, kernel, device = self._scope, self._kernel, self._projector.device
        layout = scope.layout((rows * scope.pixels, columns * scope.pixels))
        projector = SymmetricOperator(kernel, (rows, columns), device=device)
        return FrameCorrector(scope, layout, kernel, device), projector
