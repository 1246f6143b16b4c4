"""A reconstructor at one level of detail."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from lfcore.acquisition.sources import CapturedFrame
from lfcore.calibration.derived_scopes import with_binning, with_depths
from lfcore.calibration.sensor import bin_frame
from lfcore.io.volumes.volume import Volume
from lfcore.reconstruction.pipeline import Reconstructor
from lfcore.reconstruction.tcd.model_files import shipped_model

from .detail import Detail
from .interrupting import Interruptible
from .reconstructors import PreviewResult, PreviewSettings

# A volume that is quicker than this is not worth the checks for breaking it off.
_QUICK_S = 0.5


class PreviewReconstructor:
    """For frames like `capture`. Its work ends in `Cancelled` once `unwanted` says so.

    `seconds` is what the last volume took.
    """

    def __init__(
        self,
        capture: CapturedFrame,
        settings: PreviewSettings,
        detail: Detail,
        unwanted: Callable[[], bool],
    ) -> None:
        assert capture.scope and capture.pixels is not None and settings.method
        height, width = capture.pixels.shape
        scope = with_depths(capture.scope, settings.depths_um, detail.stride)
        scope = with_binning(scope, (height, width), detail.bins)
        shape = height // detail.bins, width // detail.bins
        self._detail, self.seconds = detail, _QUICK_S
        self._model = self._model_for(settings)
        with Interruptible(unwanted):
            self._reconstructor = Reconstructor(
                scope,
                shape,
                method=settings.method,
                voxels_per_lenslet=detail.voxels,
                model=self._model,
                refuse_wrong_grid=False,
            )
        (row, column), pitch = scope.layout(shape).first, scope.optics.sample_pitch_um
        self._corner_um = row * pitch, column * pitch
        self._series = object()
        self._source_series: object = None

    def use(self, settings: PreviewSettings) -> None:
        """Take the settings that need no new set-up."""
        if self._model != (model := self._model_for(settings)):
            self._reconstructor.use_model(model)
            self._model, self._source_series = model, None
        self._reconstructor.flagged = settings.flagged
        self._reconstructor.percentile = settings.percentile

    def run(
        self, capture: CapturedFrame, unwanted: Callable[[], bool], most_voxels: int | None = None
    ) -> PreviewResult:
        """A series ends when the source's settings or the model change."""
        assert capture.pixels is not None
        start = time.perf_counter()
        if capture.series is not self._source_series:
            self._series, self._source_series = object(), capture.series
        frame = bin_frame(capture.pixels, self._detail.bins, capture.saturation_level)
        with nullcontext() if self.seconds < _QUICK_S else Interruptible(unwanted):
            (result,) = self._reconstructor.process([frame], most_voxels=most_voxels)
        self.seconds = time.perf_counter() - start
        return PreviewResult(
            Volume(result.volume, result.info),
            capture,
            result.verdict,
            self._series,
            replace(
                self._detail,
                voxels=result.volume.shape[1] // self._reconstructor.projector.lenslets[0],
            ),
            self._corner_um,
            time.monotonic() - capture.arrived,
            self._reconstructor.device.type,
        )

    def _model_for(self, settings: PreviewSettings) -> Path | None:
        return shipped_model("draft") if self._detail.draft else settings.tcd_model
