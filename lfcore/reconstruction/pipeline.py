"""The one path from a raw frame to a volume, for the window, the commands and Python."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lfcore.calibration.scope import Scope, as_scope
from lfcore.common import choices
from lfcore.common.devices import choose_device
from lfcore.common.errors import InputError, check_choice, check_count, check_range
from lfcore.common.filters import resize_laterally
from lfcore.common.transfers import DeviceTransfer
from lfcore.geometry.base import Health
from lfcore.geometry.lenslet.correction import FrameCorrector, Measured, Sent
from lfcore.io.arrays import file_checksum
from lfcore.io.images import Frame, check_frame, size_text
from lfcore.io.volumes.volume import Floats, VolumeInfo, check_volume_size
from lfcore.lenslets.grid import LensletLayout
from lfcore.operators.lenslet.kernel import Kernel
from lfcore.operators.lenslet.symmetric import SymmetricOperator

from .method import Solution
from .quality.checks import judge
from .quality.verdict import DARK, Verdict
from .solver import Solver
from .tcd.base import Tcd
from .tcd.model_files import load_model_for, shipped_model

# JOINED: From a solver's volume to the array that a caller gets.


class Finisher:
    """Empties a volume under the lenslets that lie off the frame, resizes it, and fetches it."""

    def __init__(self, layout: LensletLayout, planes: int, device: torch.device) -> None:
        self._on_frame = torch.from_numpy(layout.on_frame).float().to(device)
        self._planes, self._link = planes, DeviceTransfer(device)

    def finest(self, most_voxels: int) -> int:
        """The voxels per lenslet of a volume with no more than these."""
        check_count("most_voxels", most_voxels, 1, 2**53)
        return max(1, math.isqrt(most_voxels // (self._planes * self._on_frame.numel())))

    def __call__(self, volume: Tensor, voxels: int) -> Callable[[], Floats]:
        rows, columns = self._on_frame.shape
        bands = volume.reshape(1, self._planes, rows, -1, volume.shape[3])
        inside = self._on_frame.repeat_interleave(volume.shape[3] // columns, 1)[:, None]
        volume = resize_laterally(
            (bands * inside).reshape(volume.shape), (rows * voxels, columns * voxels)
        )
        return self._link.fetch(volume[0].contiguous())


_VERSION = version("plenoscope")
# A batch gains by reading the operator's matrices once, until its volumes outgrow the caches.
_BATCH_VOXELS, _MOST_FRAMES = 4_600_000, 8


@dataclass(frozen=True)
class Result:
    """A ZYX `volume`. `info` names the method that made it, and the model that made or judged it.

    `masked_share` of the frame's pixels were left out: `padding_share` as zero padding, and the
    rest as saturated or not numbers.
    """

    volume: Floats
    masked_share: float
    verdict: Verdict
    info: VolumeInfo
    padding_share: float = 0.0


class Reconstructor:
    """Sets up once for a scope and a frame size, then turns frames into ZYX volumes.

    `iterations` is for `rld`, and `model` for `tcd`. `memory_bytes` bounds the operator's
    matrices. A voxel's value is its light, in the camera's counts. A volume depends on its own
    frame and the scope, and on no other frame.

    `flagged` says what becomes of a flagged frame: "keep", "rld" or "reject". `percentile` is the
    share of familiar frames, in percent, that ICD's threshold lets pass. Both can be set between
    frames. While `refuse_wrong_grid` is on, a batch that begins with its lenslets clearly elsewhere
    is an InputError, and not only flagged. It turns itself off once a frame has shown light.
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
        flagged: str = "keep",
        percentile: float | None = None,
        refuse_wrong_grid: bool = True,
        device: str | torch.device | None = None,
        memory_bytes: int | None = None,
        progress: bool = False,
    ) -> None:
        _check_options(method, iterations, voxels_per_lenslet, model)
        self.flagged, self.percentile = flagged, percentile
        self._scope, self.frame_shape = as_scope(scope), (frame_shape[0], frame_shape[1])
        optics, self._layout = self._scope.optics, self._scope.layout(self.frame_shape)
        rows, columns = self._layout.lenslets
        self.volume_shape = optics.planes, rows * voxels_per_lenslet, columns * voxels_per_lenslet
        check_volume_size(self.volume_shape, "; use fewer planes or voxels per lenslet")
        self.device = choose_device(device)
        self._method, self._voxels = method, voxels_per_lenslet
        self._memory_bytes, self._progress = memory_bytes, progress
        self.refuse_wrong_grid = refuse_wrong_grid
        self._finish = Finisher(self._layout, optics.planes, self.device)
        self._model: Tcd | None = None
        self._fallback: Solver | None = None
        self._made_by: dict[str, Any] = {}
        if method == "tcd":
            self.use_model(model)
        else:
            count = 1 if method == "refocus" else int(iterations or choices.RLD_ITERATIONS)
            self._made_by = {"iterations": count} if method == "rld" else {}
            self._set_up(count)

    @property
    def projector(self) -> SymmetricOperator:
        return self._solver.projector

    @property
    def info(self) -> VolumeInfo:
        """Of the volumes that are made from now on."""
        optics = self._scope.optics
        provenance = {"plenoscope": _VERSION, "method": self._method, **self._made_by}
        if self.flagged != "keep":
            provenance["flagged"] = self.flagged
        if self.percentile is not None:
            provenance["percentile"] = float(self.percentile)
        return VolumeInfo(optics.voxel_size_um(self._voxels), optics.z_min_um, provenance)

    @property
    def batch_size(self) -> int:
        """How many frames `process` is best given at once. It is the same on every machine."""
        voxels = math.prod(self.projector.period) * math.prod(self.projector.cell)
        return min(max(_BATCH_VOXELS // voxels, 1), _MOST_FRAMES)

    @property
    def flagged(self) -> str:
        return self._flagged

    @flagged.setter
    def flagged(self, handling: str) -> None:
        check_choice("handling of flagged frames", handling, choices.FLAGGED_HANDLINGS)
        self._flagged = handling

    @property
    def percentile(self) -> float | None:
        return self._percentile

    @percentile.setter
    def percentile(self, percentile: float | None) -> None:
        if percentile is not None:
            check_range("percentile", percentile, *choices.PERCENTILE_RANGE)
        self._percentile = percentile

    def use_model(self, model: str | Path | None) -> None:
        """Go on with this model, or with the shipped one. The operator stays, unless the model is
        of another preset. A model that cannot be used changes nothing."""
        _check_options(self._method, None, self._voxels, model or shipped_model())
        path = Path(model or shipped_model())
        tcd = load_model_for(path, self._scope).to(self.device)
        made_by = {"model": path.name, "model_sha256": file_checksum(path)}
        if self._model is not None and self._model.preset == tcd.preset:
            self._solver.use(tcd)
        else:
            self._set_up(tcd)
        self._model, self._made_by = tcd, made_by

    def __call__(self, frame: Frame) -> Floats:
        return self.process([frame])[0].volume

    @torch.no_grad()
    def process(self, frames: Sequence[Frame], *, most_voxels: int | None = None) -> list[Result]:
        """Up to `batch_size` frames go through the operator together, each as if it were alone.

        For display, volumes can be binned laterally to `most_voxels` before they leave the device.
        """
        for frame in frames:
            if check_frame(frame).shape != self.frame_shape:
                raise InputError(
                    f"the frame has {size_text(frame.shape)}, and the earlier ones "
                    f"{size_text(self.frame_shape)}"
                )
        voxels = (
            min(self._voxels, self._finish.finest(most_voxels)) if most_voxels else self._voxels
        )
        # The next batch travels to the device, and the last one back, while this one is solved.
        results: list[Callable[[], Result]] = []
        sent: list[Sent] = []
        while len(results) < len(frames):
            waiting = frames[len(results) + len(sent) : len(results) + 2 * self.batch_size]
            sent += map(self._correct.send, waiting)
            results += self._results(sent[: self.batch_size], voxels)
            sent = sent[self.batch_size :]
        return [result() for result in results]

    def _results(self, sent: Sequence[Sent], voxels: int) -> list[Callable[[], Result]]:
        measured, healths = zip(*(examine() for examine in sent), strict=True)
        if self.refuse_wrong_grid:
            healths[0].check_grid()
            # A dark frame shows no lenslets, so the next may still be the first that does.
            self.refuse_wrong_grid = all(judge(one).cause == DARK for one in healths)
        solutions = self._solver(measured)
        return [
            self._result(*one, voxels) for one in zip(measured, healths, solutions, strict=True)
        ]

    def _result(
        self, frame: Measured, health: Health, solution: Solution, voxels: int
    ) -> Callable[[], Result]:
        detector = None if self._model is None else self._model.detector
        verdict = judge(health, solution, detector, self.percentile)
        info = replace(self.info, voxel_size_um=self._scope.optics.voxel_size_um(voxels))
        if verdict.flagged and self.flagged == "reject":
            verdict = replace(verdict, handling="reject")
            solution = Solution(torch.zeros_like(solution.volume))
        elif verdict.flagged and self.flagged == "rld" and self._method != "rld":
            verdict = replace(verdict, handling="rld")
            by_rld = {"method": "rld", "iterations": choices.RLD_ITERATIONS}
            info = replace(info, provenance={**info.provenance, **by_rld})
            if self._fallback is None:  # The frame has the pixels that the first solver takes.
                self._fallback = self._solver_for(choices.RLD_ITERATIONS, self.projector.kept)[0]
            (solution,) = self._fallback([frame])
        volume = self._finish(solution.volume, voxels)
        masked_share = health.saturated_share + health.padding_share
        return lambda: Result(volume(), masked_share, verdict, info, health.padding_share)

    def _set_up(self, how: Tcd | int) -> None:
        solver, kernel = self._solver_for(how)
        self._correct = FrameCorrector(self._scope, self._layout, kernel, self.device)
        self._solver, self._fallback = solver, None

    def _solver_for(self, how: Tcd | int, kept: Tensor | None = None) -> tuple[Solver, Kernel]:
        if isinstance(how, int):
            voxels = min(self._voxels, choices.MAX_SOLVED_VOXELS_PER_LENSLET)
        else:
            voxels = how.operator_voxels(self._voxels)
        kernel = Kernel.of(self._scope, voxels, progress=self._progress)
        kept, lenslets = kernel.lit if kept is None else kept, self._layout.lenslets
        return Solver(kernel, kept, lenslets, how, self.device, self._memory_bytes), kernel


def _check_options(method: str, iterations: int | None, voxels: int, model: object) -> None:
    check_choice("method", method, choices.METHODS)
    if iterations is not None:
        if method != "rld":
            raise InputError(f"iterations are a setting of the method rld, not of {method}")
        check_count("iterations", iterations, 1, choices.MAX_ITERATIONS)
    if model is not None and method != "tcd":
        raise InputError(f"a model is a setting of the method tcd, not of {method}")
    check_count("voxels per lenslet", voxels, 1, choices.MAX_VOXELS_PER_LENSLET)
