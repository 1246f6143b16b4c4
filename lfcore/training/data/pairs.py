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

from lfcore.calibration.scope import LensletScope
from lfcore.common.errors import InputError, prefix_errors
from lfcore.geometry.base import Measurement
from lfcore.geometry.lenslet.correction import FrameCorrector
from lfcore.geometry.lenslet.geometry import LensletGeometry
from lfcore.io.frames.listing import expand_paths
from lfcore.io.frames.series import FrameFile
from lfcore.io.images import IMAGE_SUFFIXES, size_text
from lfcore.io.volumes.volume import TIFF_SUFFIXES, read_volume
from lfcore.operators.base import ForwardModel
from lfcore.simulation.stacks import check_stack

from .measured import StackFit, TrainingFrame, fit_stack
from .samples import Sample, split_indices

# The frames may differ in size, and what is set up for this many sizes is kept.
_FRAME_SIZES_KEPT = 4

_log = logging.getLogger(__name__)


class PairFiles:
    """The checked files of a folder of pairs, whose frames have `pixels` across each lenslet.

    `paths` holds each (frame, stack), and `files` all of them. `side` is the fewest lenslets across
    any of the frames.
    """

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
    """A `SampleSource` that cuts random patches of `side` × `side` lenslets from the pairs.

    Its operator has `voxels` across a lenslet, and its truths have `truth_voxels`.

    Each stack is projected once beforehand, and compared with its frame. That shows whether the two
    belong together, which way the stacks run in z, and the offset and scale that bring the stack to
    the frame's units.
    """

    def __init__(
        self,
        files: PairFiles,
        scope: LensletScope,
        device: torch.device,
        *,
        side: int,
        voxels: int,
        truth_voxels: int,
        progress: bool = False,
    ) -> None:
        if files.side < side:
            raise InputError(
                f"{files.folder}: has frames of only {files.side} lenslets across, and the model "
                f"trains on {side}"
            )
        # Rectified frames have been rescaled, so the camera's levels no longer hold.
        optics = replace(scope.optics, dark_level=None, saturation_level=None)
        rectified = LensletScope.rectified(optics, scope.pixels)
        self._scope = replace(rectified, psf=scope.psf, aberrations=scope.aberrations)
        self._geometry = LensletGeometry(self._scope, voxels, device, progress=progress)
        self._operator, self._truth_voxels = (
            self._geometry.forward_model((side, side)),
            truth_voxels,
        )
        # Batches and the validation are made on two threads, and a corrector has a state.
        self._correcting = threading.Lock()
        self._corrector = lru_cache(_FRAME_SIZES_KEPT)(self._new_corrector)
        self._pairs = self._matching_pairs(files, progress)

    def draw(
        self, rng: np.random.Generator, count: int, *, held_out: bool
    ) -> tuple[ForwardModel, list[Sample]]:
        """Return the patches' forward model, and one patch from each of `count` random pairs."""
        indices = rng.choice(split_indices(len(self._pairs), held_out=held_out), count)
        return self._operator, [self._patch(*self._pairs[index], rng) for index in indices]

    def _patch(self, frame: Path, stack: Path, fit: StackFit, rng: np.random.Generator) -> Sample:
        measurement, volume = self._read(frame, stack)
        truth = fit.truth(volume, [count * self._truth_voxels for count in _lenslets(measurement)])
        return TrainingFrame(measurement, truth).random_patch(self._operator, rng)

    def _matching_pairs(
        self, files: PairFiles, progress: bool
    ) -> list[tuple[Path, Path, StackFit]]:
        """Return each frame and stack that show the same specimen, with the stack's fit.

        All stacks are taken to run the same way in z: the way in which they fit better together.
        """
        operator_for = lru_cache(_FRAME_SIZES_KEPT)(self._geometry.forward_model)
        fits = {}
        for pair in tqdm(files.paths, "Pairs", unit="pair", delay=2, disable=not progress):
            measurement, volume = self._read(*pair, check_grid=True)
            if volume.max() > volume.min() and measurement.values.any():
                fits[pair] = fit_stack(operator_for(_lenslets(measurement)), measurement, volume)
        way = np.argmax([sum(both[way].correlation for both in fits.values()) for way in (0, 1)])
        matching, poor = [], []
        for (frame, stack), both in fits.items():
            if both[way].matches:
                matching.append((frame, stack, both[way]))
            else:
                poor.append(f"{stack}: through this scope it does not look like {frame}")
        if 2 * len(poor) > len(matching):
            raise InputError(f"{poor[0]}; files are paired in sorted order")
        if poor:
            _log.warning("%s. %d such pairs are left out", poor[0], len(poor))
        if len(matching) < 2:
            raise InputError(
                f"{files.folder}: needs 2 or more pairs with light, as one is held out"
            )
        return matching

    def _read(
        self, frame: Path, stack: Path, *, check_grid: bool = False
    ) -> tuple[Measurement, Tensor]:
        """Return a pair's corrected frame and its (1, z, y, x) stack, if their shapes agree."""
        with FrameFile(frame) as file:
            (image,) = file
        with prefix_errors(frame), self._correcting:
            correct = self._corrector(image.shape)
            if check_grid:
                _, health = correct.send(image)()
                health.check_grid()
            measurement = correct(image)
        rows, columns = _lenslets(measurement)
        volume, planes = torch.from_numpy(read_volume(stack)[0]), self._scope.optics.planes
        with prefix_errors(stack):
            check_stack(volume)
            if len(volume) != planes:
                raise InputError(f"has {len(volume)} planes, but the scope has {planes}")
            if volume.shape[1] * columns != volume.shape[2] * rows:
                raise InputError(
                    f"has {size_text(volume.shape[1:])}, which is not the shape of {frame}"
                )
        return measurement, volume.clamp(min=0)[None].to(measurement.values)

    def _new_corrector(self, frame_shape: tuple[int, int]) -> FrameCorrector:
        layout, geometry = self._scope.layout(frame_shape), self._geometry
        return FrameCorrector(self._scope, layout, geometry.kernel, geometry.device)


def _lenslets(measurement: Measurement) -> tuple[int, int]:
    _, rows, columns, _ = measurement.values.shape
    return rows, columns
