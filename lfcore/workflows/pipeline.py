"""The one path from a raw frame to a volume, for the window, the commands and Python."""

from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from .. import choices
from ..devices import choose_device
from ..errors import InputError, check_choice, check_count
from ..filters import resized
from ..io.frames import Frame, check_frame, size_text
from ..io.volumes import Floats, VolumeInfo, check_volume_size
from ..microscope.correction import Corrector
from ..microscope.kernel import Kernel
from ..microscope.native_plane import smooth_native_planes, smoothed_kernel
from ..microscope.projector import MEMORY_BYTES, Projector
from ..microscope.scope import Scope, as_scope
from ..reconstruction.coverage import Coverage
from ..reconstruction.models import load_model_for, shipped_model
from ..reconstruction.rld import deconvolve
from ..reconstruction.tcd import Series

_LEAST_MEMORY_BYTES = 2**22
_T = TypeVar("_T")


class Reconstructor:
    """Sets up once for a scope and a frame size, then turns frames into ZYX volumes.

    `iterations` is for `rld`, and `model` for `tcd`. `memory_bytes` bounds the operator's
    matrices. A voxel's value is its light, in the camera's counts.
    """

    def __init__(
        self,
        scope: Scope | str | Path,
        frame_shape: tuple[int, int],
        *,
        method: str = "tcd",
        iterations: int | None = None,
        voxels_per_lenslet: int = choices.VOXELS_PER_LENSLET,
        model: str | Path | None = None,
        device: str | torch.device | None = None,
        memory_bytes: int = MEMORY_BYTES,
        progress: bool = False,
    ) -> None:
        _check_options(method, iterations, voxels_per_lenslet, model)
        scope, frame_shape = as_scope(scope), (frame_shape[0], frame_shape[1])
        optics, layout = scope.optics, scope.layout(frame_shape)
        rows, columns = layout.lenslets
        self.frame_shape = frame_shape
        self.volume_shape = optics.planes, rows * voxels_per_lenslet, columns * voxels_per_lenslet
        check_volume_size(self.volume_shape, "; use fewer planes or voxels per lenslet")
        self.device = choose_device(device)
        provenance: dict[str, Any] = {"plenoscope": version("plenoscope"), "method": method}
        voxels = min(voxels_per_lenslet, choices.MOST_VOXELS_SOLVED)
        tcd = None
        self._iterations = 1 if method == "refocus" else iterations or choices.RLD_ITERATIONS
        if method == "tcd":
            path = Path(model or shipped_model())
            tcd = load_model_for(path, scope).to(self.device)
            voxels = tcd.operator_voxels(voxels_per_lenslet)
            provenance["model"] = path.name
        elif method == "rld":
            provenance["iterations"] = self._iterations
        self.info = VolumeInfo(
            optics.voxel_size_um(voxels_per_lenslet), optics.z_min_um, provenance
        )

        kernel = Kernel.of(scope, voxels, progress=progress)
        self._kernel = kernel if method == "tcd" else smoothed_kernel(kernel)
        self._tcd, self._kept, self._lenslets = tcd, kernel.lit, layout.lenslets
        self._memory_bytes = memory_bytes
        self._correct = Corrector(scope, layout, kernel, self.device)
        self._on_frame = torch.from_numpy(layout.on_frame).float().to(self.device)
        self._solve: Series | None = None
        self._within_memory(lambda _: None)

    @property
    def masked_share(self) -> float:
        """The share of the last frame's pixels that were saturated, or not numbers."""
        return self._correct.masked_share

    @torch.no_grad()
    def __call__(self, frame: Frame) -> Floats:
        if check_frame(frame).shape != self.frame_shape:
            raise InputError(
                f"the frame has {size_text(frame.shape)}, and the earlier ones "
                f"{size_text(self.frame_shape)}"
            )
        return self._within_memory(lambda solve: self._volume(solve, frame))

    def _within_memory(self, work: Callable[[Series], _T]) -> _T:
        """Do the work. While the device runs out of memory, do it again with smaller tiles."""
        while True:
            try:
                return work(self._solve or self._set_up())
            except torch.OutOfMemoryError as error:
                self._memory_bytes //= 2
                if self._memory_bytes < _LEAST_MEMORY_BYTES:
                    raise InputError(
                        "the GPU has too little free memory, even for the smallest tiles; close "
                        "other programs that use it, or use fewer planes or a smaller region"
                    ) from error
            # Only out here has the error let go of the tensors that were in use.
            self._solve = None
            for name in ("projector", "_coverage"):
                vars(self).pop(name, None)
            torch.cuda.empty_cache()

    def _set_up(self) -> Series:
        self.projector = projector = Projector(
            self._kernel,
            self._lenslets,
            kept=self._kept,
            device=self.device,
            memory_bytes=self._memory_bytes,
        )
        self._coverage = Coverage.of(projector, self._correct.weight)
        self._solve = self._deconvolve if self._tcd is None else self._tcd.series(projector)
        return self._solve

    def _volume(self, solve: Series, frame: Frame) -> Floats:
        cells, weight = self._correct(frame)
        if weight is not self._coverage.weight:
            self._coverage = Coverage.of(self.projector, weight)
        volume = solve(cells, self._coverage)
        voxels = volume.shape[2] // len(self._on_frame)
        inside = torch.kron(self._on_frame, self._on_frame.new_ones(voxels, voxels))
        return resized(volume * inside, self.volume_shape[1:])[0].cpu().numpy()

    def _deconvolve(self, frame: Tensor, coverage: Coverage) -> Tensor:
        projector = self.projector
        volume = projector.to_zyx(deconvolve(projector, frame, coverage, self._iterations))
        return smooth_native_planes(volume, projector.optics, projector.voxels)


def _check_options(method: str, iterations: int | None, voxels: int, model: object) -> None:
    check_choice("method", method, choices.METHODS)
    if iterations is not None:
        if method != "rld":
            raise InputError(f"iterations are a setting of the method rld, not of {method}")
        check_count("iterations", iterations, 1, choices.MAX_ITERATIONS)
    if model is not None and method != "tcd":
        raise InputError(f"a model is a setting of the method tcd, not of {method}")
    check_count("voxels per lenslet", voxels, 1, choices.MAX_VOXELS_PER_LENSLET)
