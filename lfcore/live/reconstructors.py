"""How the preview turns a frame into a volume: its settings, its result, and its reconstructors.

The window imports this before its first paint, so torch is loaded only with the first set-up.
"""

import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from lfcore.acquisition.sources import CapturedFrame
from lfcore.analysis.traces import TimePoint
from lfcore.calibration.derived_scopes import with_binning, with_depths
from lfcore.calibration.scope import FourierScope, LensletScope, Scope
from lfcore.calibration.sensor import bin_frame
from lfcore.common.errors import InputError
from lfcore.common.preloading import preload_torch
from lfcore.common.progress import cancel_when
from lfcore.io.images import Channel
from lfcore.io.volumes.volume import Floats, Volume
from lfcore.reconstruction.quality.verdict import CALIBRATION, PSF, PreviewVerdict, Verdict

from .detail import AutomaticDetail, Detail

# With automatic detail, larger volumes are binned for display. They would take longer to fetch
# and draw than a GPU takes to make them.
MAX_VOXELS_SHOWN = 4_000_000


@dataclass(frozen=True)
class PreviewSettings:
    """The preview settings are what the user chooses about the live reconstruction.

    `method`, `model`, `flagged` and `percentile` are as for a `Reconstructor`, and a `method` of
    None switches the preview off. `depths_um` are the first and the last plane, or None for the
    scope's own. `voxels` is the number across a view pixel. If it is None, the detail is lowered
    as far as is needed to hold `volumes_per_second`.
    """

    method: str | None = "tcd"
    model: Path | None = None
    depths_um: tuple[float, float] | None = None
    voxels: int | None = None
    volumes_per_second: float = 2.0
    flagged: str = "keep"
    percentile: float | None = None

    @property
    def full_detail(self) -> Detail:
        """Return the level of detail of a paused or saved volume."""
        return Detail() if self.voxels is None else Detail(self.voxels)


@dataclass(frozen=True)
class PreviewRequest:
    """A preview request asks for the volume of one frame.

    The work raises `Cancelled` soon after `is_cancelled()` turns true. `before_set_up` is called
    if a reconstructor must be set up first, which can take seconds.
    """

    capture: CapturedFrame
    settings: PreviewSettings
    is_cancelled: Callable[[], bool]
    before_set_up: Callable[[], None] = lambda: None


@dataclass(frozen=True, eq=False)
class PreviewResult:
    """A preview result is a ZYX `volume`, with the `capture` that it came from and its `verdict`.

    Volumes with the same `series` were taken and reconstructed alike, so their light can be
    compared; a lost frame's series is None. `detail` is None at full detail. `corner_um` is the
    (y, x) of the volume's first corner in the microscope's field, so that a place keeps its
    coordinates when the frame is cropped or binned. `latency_s` runs from the frame's arrival to
    the finished volume. `device` is the kind that computed it, such as "cpu". `residual` is the map
    of `Result.residual`, where the method tells it.
    """

    volume: Volume
    capture: CapturedFrame
    verdict: Verdict | None
    series: object
    detail: Detail | None = None
    corner_um: tuple[float, float] = 0.0, 0.0
    latency_s: float = 0.0
    device: str = ""
    residual: Floats | None = None

    @property
    def handling(self) -> str:
        """Return what became of the frame after its verdict: "keep", "rld" or "reject"."""
        return self.verdict.handling if self.verdict else "keep"

    def to_time_point(self) -> TimePoint:
        """Return the volume as the traces take it, labelled by channel, position and scope."""
        capture, scope, position = self.capture, self.capture.scope, self.capture.stage_position
        labels = (
            capture.channel,
            "" if position is None else f"position {position}",
            "" if scope is None else _scope_label(scope),
        )
        return TimePoint(
            self.volume,
            capture.number,
            self.series,
            capture.time_s,
            self.corner_um,
            is_fallback=self.handling != "keep",
            labels=labels,
        )

    def to_saved_volume(self) -> Volume:
        """Return the volume with its verdict, scope, input and wavelength, as a job writes it.

        It raises InputError for a frame that was rejected or lost.
        """
        capture, info = self.capture, self.volume.info
        if self.verdict is not None and self.handling == "reject":
            raise InputError(f"this frame was rejected ({self.verdict.state.lower()})")
        if self.series is None and capture.volume is not None:
            raise InputError("this frame was lost, so it has no volume")
        provenance, channels = {**info.provenance, **self._origin()}, info.channels
        if self.verdict is not None:
            provenance["icd"] = [asdict(self.verdict)]
        if capture.scope is not None and capture.pixels is not None:
            height, width = capture.pixels.shape
            provenance |= {"scope": capture.scope.provenance(), "region": [0, 0, width, height]}
            wavelength_nm = capture.scope.optics.wavelength_nm
            channels = (Channel(capture.channel, wavelength_nm and float(wavelength_nm)),)
        return replace(self.volume, info=replace(info, provenance=provenance, channels=channels))

    def _origin(self) -> dict[str, Any]:
        """Return the provenance that says which frame it is. A file's folder stays private."""
        capture = self.capture
        origin: dict[str, Any] = {"frames": [capture.number, capture.number + 1, 1]}
        if capture.path is not None:
            origin["inputs"] = [{"name": capture.path.name}]
        if capture.stage_position is not None:
            origin["position"] = int(capture.stage_position)
        if capture.source:
            origin["source"] = capture.source
        if capture.time_s is not None:
            origin["time_s"] = float(capture.time_s)
        return origin


class PreviewReconstructor:
    """A preview reconstructor is a `Reconstructor` at one level of detail.

    It is set up for the scope, frame size, method and depths of `request`, and serves every later
    request that shares them. `seconds` is the time that its last volume took.
    """

    def __init__(self, request: PreviewRequest, detail: Detail) -> None:
        preload_torch()
        from lfcore.reconstruction.pipeline import Reconstructor

        capture, settings = request.capture, request.settings
        assert capture.scope and capture.pixels is not None and settings.method
        height, width = capture.pixels.shape
        scope = with_depths(capture.scope, settings.depths_um, detail.stride)
        scope = with_binning(scope, (height, width), detail.bins)
        if detail.symmetric and isinstance(scope, LensletScope):
            scope = replace(scope, aberrations=scope.aberrations.symmetric_part())
        shape = height // detail.bins, width // detail.bins
        self._detail, self.seconds = detail, 0.0
        self._model = self._model_for(settings)
        with cancel_when(request.is_cancelled):
            self._reconstructor = Reconstructor(
                scope,
                shape,
                method=settings.method,
                voxels_per_lenslet=detail.voxels,
                model=self._model,
                refuse_wrong_grid=False,
            )
        self._corner_um, self._view_rows = _corner_um(scope, shape), scope.view_shape(shape)[0]
        self._series = object()
        self._source_series: object = None

    def use(self, settings: PreviewSettings) -> None:
        """Take the settings that need no new set-up: the model, and what is done with verdicts."""
        if self._model != (model := self._model_for(settings)):
            self._reconstructor.use_model(model)
            self._model, self._source_series = model, None
        self._reconstructor.flagged = settings.flagged
        self._reconstructor.percentile = settings.percentile

    def reconstruct(self, request: PreviewRequest, max_voxels: int | None = None) -> PreviewResult:
        """Return the volume of the request's frame, binned laterally to at most `max_voxels`.

        The result begins a new series if the source's settings or the model have changed.
        """
        capture, start = request.capture, time.perf_counter()
        assert capture.pixels is not None
        if capture.series is not self._source_series:
            self._series, self._source_series = object(), capture.series
        frame = bin_frame(capture.pixels, self._detail.bins, capture.saturation_level)
        with cancel_when(request.is_cancelled):
            (result,) = self._reconstructor.process([frame], most_voxels=max_voxels)
        self.seconds = time.perf_counter() - start
        return PreviewResult(
            Volume(result.volume, result.info),
            capture,
            result.verdict,
            self._series,
            replace(self._detail, voxels=result.volume.shape[1] // self._view_rows),
            self._corner_um,
            time.monotonic() - capture.arrived,
            self._reconstructor.device.type,
            result.residual,
        )

    def _model_for(self, settings: PreviewSettings) -> Path | None:
        from lfcore.reconstruction.tcd.model_files import shipped_model

        if self._detail.draft:
            return shipped_model("draft")
        return settings.model if settings.method == "tcd" else None


class ReconstructorCache:
    """A reconstructor cache answers preview requests, and sets up reconstructors as they need.

    Operators are large, so it keeps two at most: that of full detail, and that of the present
    level. Another scope, frame size, method, range of depths or number of voxels drops both.
    """

    def __init__(self) -> None:
        self._set_up_for: object = None
        self._reconstructors: dict[Detail, PreviewReconstructor] = {}
        self._automatic: AutomaticDetail | None = None
        self._model: Path | None = None

    def at_full_detail(self, request: PreviewRequest) -> PreviewResult:
        """Return the volume that the `reconstruct` command would make of this frame alone."""
        self._follow_settings(request)
        reconstructor = self._reconstructor(request, request.settings.full_detail)
        return replace(reconstructor.reconstruct(request), detail=None)

    def at_preview_detail(
        self, request: PreviewRequest, frames_per_second: float, *, hold_detail: bool
    ) -> PreviewResult:
        """Return the volume at the finest level of detail that holds the settings' rate.

        It need not be faster than the source's `frames_per_second`, unless that is 0 for unknown.
        With `hold_detail`, the level stays once it has settled, because a change of level would
        end the traces' segments.
        """
        automatic, settings = self._follow_settings(request), request.settings
        while True:
            try:
                reconstructor = self._reconstructor(request, automatic.level)
                break
            except InputError:
                if not automatic.restrict():
                    raise
        max_voxels = MAX_VOXELS_SHOWN if settings.voxels is None else None
        result = reconstructor.reconstruct(request, max_voxels)
        cause = result.verdict and result.verdict.cause
        if automatic.level.symmetric and cause in (PSF, CALIBRATION):
            # What the PSF has lost may be to blame, and not the microscope.
            automatic.use_whole_psf()
            return self.at_preview_detail(request, frames_per_second, hold_detail=hold_detail)
        if result.verdict is not None and automatic.level != settings.full_detail:
            result = replace(result, verdict=PreviewVerdict.of(result.verdict))
        if not (hold_detail and automatic.settled):
            rate = min(settings.volumes_per_second, frames_per_second or math.inf)
            automatic.add_timing(reconstructor.seconds, 1 / rate)
        return replace(result, detail=None) if result.detail == settings.full_detail else result

    def _follow_settings(self, request: PreviewRequest) -> AutomaticDetail:
        """Drop the set-ups that do not fit the request, and return the choice of detail for it."""
        scope, pixels, settings = request.capture.scope, request.capture.pixels, request.settings
        if scope is None or pixels is None or settings.method is None:
            raise InputError("reconstruction is switched off")
        wanted = scope, pixels.shape, settings.method, settings.depths_um, settings.voxels
        if wanted != self._set_up_for:
            self._set_up_for, self._reconstructors, self._automatic = wanted, {}, None
        # The draft model stands in for the shipped one alone: a user's own has learned more.
        automatic, drafts = self._automatic, settings.method == "tcd" and settings.model is None
        if automatic is None or (
            self._model != settings.model and (automatic.restricted or automatic.drafts != drafts)
        ):
            automatic = AutomaticDetail(
                settings.full_detail,
                with_depths(scope, settings.depths_um),
                fixed=settings.voxels is not None,
                drafts=drafts,
            )
        self._automatic, self._model = automatic, settings.model
        return automatic

    def _reconstructor(self, request: PreviewRequest, detail: Detail) -> PreviewReconstructor:
        """Return the reconstructor of a level, set up if need be, with the request's settings."""
        if detail not in self._reconstructors:
            request.before_set_up()
            if detail != (full := request.settings.full_detail):  # Free the last level first.
                self._reconstructors = {k: v for k, v in self._reconstructors.items() if k == full}
            self._reconstructors[detail] = PreviewReconstructor(request, detail)
        self._reconstructors[detail].use(request.settings)
        return self._reconstructors[detail]


def _corner_um(scope: Scope, frame_shape: tuple[int, int]) -> tuple[float, float]:
    """Return the (y, x) of the first corner of a scope's volumes, for (height, width) frames.

    It counts from the first lenslet of the grid, or from the corner of the views' field.
    """
    step_um = scope.optics.view_pixel_um
    if isinstance(scope, LensletScope):
        row, column = scope.layout(frame_shape).first
        return row * step_um, column * step_um
    assert isinstance(scope, FourierScope)
    # The field's centre is half a camera pixel past the middle of the volume's whole view pixels.
    y, x = (
        (field_um - count * step_um - scope.optics.sample_pixel_um) / 2
        for field_um, count in zip(scope.views.field_um, scope.view_shape(frame_shape), strict=True)
    )
    return y, x


def _scope_label(scope: Scope) -> str:
    wavelength_nm = scope.optics.wavelength_nm
    return scope.name if wavelength_nm is None else f"{scope.name} at {wavelength_nm:g} nm"
