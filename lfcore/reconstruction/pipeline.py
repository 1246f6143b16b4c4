"""The one path from a raw frame to a volume, for the window, the commands and Python."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lfcore.calibration.derived_scopes import with_planes
from lfcore.calibration.scope import Scope, as_scope
from lfcore.common import choices
from lfcore.common.devices import choose_device
from lfcore.common.errors import InputError, check_choice, check_count, check_range
from lfcore.common.filters import resize_laterally
from lfcore.common.transfers import DeviceTransfer
from lfcore.geometry.base import Geometry, Health, Measurement, PendingFrame
from lfcore.geometry.selection import geometry_of
from lfcore.io.arrays import file_checksum
from lfcore.io.images import Frame, check_frame, size_text
from lfcore.io.volumes.volume import Floats, VolumeInfo, check_volume_size
from lfcore.operators.base import ForwardModel

from .method import Method, Solution
from .quality.checks import judge
from .quality.verdict import DARK, Verdict
from .rld import REFOCUSING, RldMethod
from .solver import Solver
from .tcd.model_files import load_model_for, shipped_model

_VERSION = version("plenoscope")
# A batch gains by reading the operator's matrices once, until its volumes outgrow the caches.
_BATCH_VOXELS, _MOST_FRAMES = 4_600_000, 8
# What stands in for a flagged frame's volume, where the user asks for that.
_FALLBACK = RldMethod()


@dataclass(frozen=True)
class Result:
    """One frame's ZYX `volume`, with its `verdict`.

    `info` names the method that made it, and the model that made or judged it. `masked_share` of
    the frame's pixels were left out: `padding_share` as zero padding, and the rest as saturated or
    not numbers. `residual` is the `Diagnostics.residual` of a method that tells it.
    """

    volume: Floats
    masked_share: float
    verdict: Verdict
    info: VolumeInfo
    padding_share: float = 0.0
    residual: Floats | None = None


class Reconstructor:
    """A reconstructor sets up once for a scope and a frame size, then turns frames into volumes.

    `iterations` is for `rld`, and `model` for `tcd`. `z` is (min, max) or (min, max, step) in µm,
    for other planes than the scope's. `memory_bytes` bounds the operator's matrices.

    Volumes are ZYX, and a voxel's value is its light, in the camera's counts. Light from beyond
    their z range is left out. A volume depends on its own frame and the scope, and on no other
    frame.

    While `refuse_wrong_grid` is on, it is an InputError if the lenslets of a batch's first frame
    are clearly not where the scope has them. The setting turns itself off once a frame has shown
    light, and such frames are then only flagged.
    """

    def __init__(
        self,
        scope: Scope | str | Path,
        frame_shape: tuple[int, int],
        *,
        method: str = "tcd",
        z: Sequence[float] | None = None,
        iterations: int | None = None,
        voxels_per_lenslet: int = choices.VOXELS_PER_LENSLET,
        model: str | Path | None = None,
        flagged: str = "keep",
        percentile: float | None = None,
        refuse_wrong_grid: bool = True,
        device: str | torch.device | None = None,
        memory_bytes: int | None = None,
        progress: bool = False,
    ) -> None:
        _check_options(method, iterations, voxels_per_lenslet, model)
        if isinstance(z, str):
            raise InputError(
                f"z is {z!r}, but a Reconstructor has no frames to find a range in; give "
                "(min, max), such as `suggest_depths` returns"
            )
        self.flagged, self.percentile = flagged, percentile
        self.refuse_wrong_grid = refuse_wrong_grid
        self._scope = with_planes(as_scope(scope), z)
        self.frame_shape = frame_shape[0], frame_shape[1]
        self.device = choose_device(device)
        self._method_name, self._voxels = method, voxels_per_lenslet
        self._memory_bytes, self._progress = memory_bytes, progress
        self._transfer = DeviceTransfer(self.device)
        self._fallback: Solver | None = None

        chosen, self._made_by = _load_method(method, iterations, model, self._scope, self.device)
        geometry = self._geometry_for(chosen)
        self._field = geometry.field_of_view(self.frame_shape).float().to(self.device)
        self._view_shape = rows, columns = self._field.shape[0], self._field.shape[1]
        self.volume_shape = len(geometry.depths_um), rows * self._voxels, columns * self._voxels
        check_volume_size(self.volume_shape, "; use fewer planes or voxels per lenslet")
        self._set_up(chosen, geometry)

    @property
    def operator(self) -> ForwardModel:
        """The forward model that the method solves with."""
        return self._solver.operator

    @property
    def info(self) -> VolumeInfo:
        """The voxel size and provenance of the volumes that are made from now on."""
        provenance = {"plenoscope": _VERSION, "method": self._method_name, **self._made_by}
        if self.flagged != "keep":
            provenance["flagged"] = self.flagged
        if self.percentile is not None:
            provenance["percentile"] = float(self.percentile)
        size_um = self._geometry.voxel_size_um(self._voxels)
        return VolumeInfo(size_um, self._scope.optics.z_min_um, provenance)

    @property
    def batch_size(self) -> int:
        """How many frames `process` is best given at once. It is the same on every machine."""
        return min(max(_BATCH_VOXELS // self.operator.unknowns, 1), _MOST_FRAMES)

    @property
    def flagged(self) -> str:
        """What becomes of a flagged frame: "keep", "rld" or "reject". It can be set at any time."""
        return self._flagged

    @flagged.setter
    def flagged(self, handling: str) -> None:
        check_choice("handling of flagged frames", handling, choices.FLAGGED_HANDLINGS)
        self._flagged = handling

    @property
    def percentile(self) -> float | None:
        """The percentage of familiar frames that ICD lets pass. It can be set at any time."""
        return self._percentile

    @percentile.setter
    def percentile(self, percentile: float | None) -> None:
        if percentile is not None:
            check_range("percentile", percentile, *choices.PERCENTILE_RANGE)
        self._percentile = percentile

    def use_model(self, model: str | Path | None) -> None:
        """Use this model file from now on, or the shipped model for None.

        The forward model is kept if it suits the new model. A model that cannot be used raises, and
        changes nothing.
        """
        model = model or shipped_model()
        _check_options(self._method_name, None, self._voxels, model)
        method, made_by = _load_method(self._method_name, None, model, self._scope, self.device)
        if self._solver.serves(method):
            self._solver.use(method)
        else:
            self._set_up(method, self._geometry_for(method))
        self._made_by = made_by

    def __call__(self, frame: Frame) -> Floats:
        """Return the ZYX volume of one (height, width) frame."""
        return self.process([frame])[0].volume

    @torch.no_grad()
    def process(self, frames: Sequence[Frame], *, most_voxels: int | None = None) -> list[Result]:
        """Reconstruct (height, width) frames, each as if it were alone, and judge their volumes.

        Up to `batch_size` of them go through the operator together. For display, volumes can be
        binned laterally to `most_voxels` before they leave the device.
        """
        for frame in frames:
            if check_frame(frame).shape != self.frame_shape:
                raise InputError(
                    f"the frame has {size_text(frame.shape)}, and the earlier ones "
                    f"{size_text(self.frame_shape)}"
                )
        voxels = self._voxels
        if most_voxels:
            check_count("most_voxels", most_voxels, 1, 2**53)
            coarsest = self.volume_shape[0] * self._field.numel()
            voxels = min(voxels, max(1, math.isqrt(most_voxels // coarsest)))
        # The next batch travels to the device, and the last one back, while this one is solved.
        results: list[Callable[[], Result]] = []
        sent: list[PendingFrame] = []
        while len(results) < len(frames):
            waiting = frames[len(results) + len(sent) : len(results) + 2 * self.batch_size]
            sent += map(self._preprocess, waiting)
            results += self._solve_batch(sent[: self.batch_size], voxels)
            sent = sent[self.batch_size :]
        return [result() for result in results]

    def _solve_batch(self, sent: Sequence[PendingFrame], voxels: int) -> list[Callable[[], Result]]:
        measured, healths = zip(*(examine() for examine in sent), strict=True)
        if self.refuse_wrong_grid:
            healths[0].check_grid()
            # A dark frame shows no lenslets, so the next may still be the first that does.
            self.refuse_wrong_grid = all(judge(one).cause == DARK for one in healths)
        solutions = self._solver(measured)
        return [
            self._finish(*one, voxels) for one in zip(measured, healths, solutions, strict=True)
        ]

    def _finish(
        self, measurement: Measurement, health: Health, solution: Solution, voxels: int
    ) -> Callable[[], Result]:
        """Judge a solution, and replace its volume if it is flagged and the user asks for that.

        Return a call that waits for the `Result`, whose volume is being copied from the device.
        """
        verdict = judge(health, solution.diagnostics, self._solver.method.detector, self.percentile)
        info = replace(self.info, voxel_size_um=self._geometry.voxel_size_um(voxels))
        volume = solution.volume
        if verdict.flagged and self.flagged == "reject":
            verdict, volume = replace(verdict, handling="reject"), torch.zeros_like(volume)
        elif verdict.flagged and self.flagged == "rld" and self._method_name != "rld":
            verdict = replace(verdict, handling="rld")
            by_rld = {"method": "rld", "iterations": _FALLBACK.iterations}
            info = replace(info, provenance={**info.provenance, **by_rld})
            self._fallback = self._fallback or self._solver_for(_FALLBACK, self._geometry)
            volume = self._fallback([measurement])[0].volume
        fetched = self._transfer.fetch(_within_field(volume, self._field, voxels)[0].contiguous())
        masked_share = health.saturated_share + health.padding_share
        missed = solution.diagnostics.residual
        residual = None if missed is None else missed.cpu().numpy().copy()
        return lambda: Result(
            fetched(), masked_share, verdict, info, health.padding_share, residual
        )

    def _geometry_for(self, method: Method) -> Geometry:
        voxels = method.operator_voxels(self._voxels)
        return geometry_of(self._scope, voxels, self.device, progress=self._progress)

    def _solver_for(self, method: Method, geometry: Geometry) -> Solver:
        return Solver(method, geometry, self._view_shape, self._voxels, self._memory_bytes)

    def _set_up(self, method: Method, geometry: Geometry) -> None:
        solver = self._solver_for(method, geometry)
        self._preprocess = geometry.preprocessor(self.frame_shape)
        self._geometry, self._solver, self._fallback = geometry, solver, None


def _load_method(
    name: str, iterations: int | None, model: str | Path | None, scope: Scope, device: torch.device
) -> tuple[Method, dict[str, Any]]:
    """Return the method of this name, and the settings that its volumes' provenance records."""
    if name == "refocus":
        return REFOCUSING, {}
    if name == "rld":
        count = int(iterations or choices.RLD_ITERATIONS)
        return RldMethod(count), {"iterations": count}
    if name == "tcd":
        path = Path(model or shipped_model())
        tcd = load_model_for(path, scope).to(device)
        return tcd, {"model": path.name, "model_sha256": file_checksum(path)}
    raise NotImplementedError(f"the method {name} is listed, but not built")


def _within_field(volume: Tensor, field: Tensor, voxels: int) -> Tensor:
    """Zero a (1, z, y, x) volume outside the field of view, and resample it laterally.

    `field` is the (rows, columns) mask of the view pixels, and the result has `voxels` across each.
    """
    rows, columns = field.shape
    bands = volume.reshape(*volume.shape[:2], rows, -1, volume.shape[3])
    inside = field.repeat_interleave(volume.shape[3] // columns, 1)[:, None]
    masked = (bands * inside).reshape(volume.shape)
    return resize_laterally(masked, (rows * voxels, columns * voxels))


def _check_options(method: str, iterations: int | None, voxels: int, model: object) -> None:
    check_choice("method", method, choices.METHODS)
    if iterations is not None:
        if method != "rld":
            raise InputError(f"iterations are a setting of the method rld, not of {method}")
        check_count("iterations", iterations, 1, choices.MAX_ITERATIONS)
    if model is not None and method != "tcd":
        raise InputError(f"a model is a setting of the method tcd, not of {method}")
    check_count("voxels per lenslet", voxels, 1, choices.MAX_VOXELS_PER_LENSLET)
