"""The one path from a raw frame to a volume, for the window, the commands and Python."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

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
        self.projector = Projector(
            kernel if method == "tcd" else smoothed_kernel(kernel),
            layout.lenslets,
            kept=kernel.lit,
            device=self.device,
            memory_bytes=memory_bytes,
        )
        self._correct = Corrector(scope, layout, kernel, self.device)
        self._coverage = Coverage.of(self.projector, self._correct.weight)
        self._solve: Series = self._deconvolve if tcd is None else tcd.series(self.projector)
        self._on_frame = torch.from_numpy(layout.on_frame).float().to(self.device)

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
        cells, weight = self._correct(frame)
        if weight is not self._coverage.weight:
            self._coverage = Coverage.of(self.projector, weight)
        volume = self._solve(cells, self._coverage)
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
