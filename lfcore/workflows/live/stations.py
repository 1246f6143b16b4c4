"""The reconstructors that the preview has set up, at full detail and at the present one."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from ...acquisition.sources import Capture
from ...microscope.depth_range import with_depths
from ...microscope.reframing import summed_frame, summed_scope
from ..pipeline import Reconstructor, Result
from .detail import Detail
from .interrupting import Interruptible
from .settings import PreviewSettings

# The stage moves on, so what TCD picked from one frame is picked again after this long.
_SERIES_S = 10.0
# A volume that is quicker than this is not worth the checks for breaking it off.
_QUICK_S = 0.3


@dataclass
class Station:
    """`series` stands for one run of frames whose volumes can be compared with one another."""

    reconstructor: Reconstructor
    model: Path | None
    bins: int
    series: object = field(default_factory=object)
    source_series: object = None
    since: float = 0.0
    seconds: float = _QUICK_S

    def run(
        self, capture: Capture, unwanted: Callable[[], bool], *, series_s: float = _SERIES_S
    ) -> Result:
        assert capture.pixels is not None
        start = time.monotonic()
        if capture.series is not self.source_series or start - self.since >= series_s:
            self.reconstructor.series_state = None
            self.series, self.source_series, self.since = object(), capture.series, start
        start = time.perf_counter()
        frame = summed_frame(capture.pixels, self.bins, capture.saturation_level)
        with nullcontext() if self.seconds < _QUICK_S else Interruptible(unwanted):
            (result,) = self.reconstructor.process([frame])
        self.seconds = time.perf_counter() - start
        return result


class Stations:
    """For one scope, frame size, method and z range."""

    def __init__(self) -> None:
        self._stations: dict[Detail, Station] = {}

    def __contains__(self, detail: Detail) -> bool:
        return detail in self._stations

    def get(
        self,
        capture: Capture,
        settings: PreviewSettings,
        detail: Detail,
        unwanted: Callable[[], bool],
    ) -> Station:
        assert capture.scope and capture.pixels is not None and settings.method
        model = settings.model if settings.method == "tcd" else None
        if detail not in self._stations:
            if detail != settings.full:  # Frees the last preview level before the next is made.
                self._stations = {k: v for k, v in self._stations.items() if k == settings.full}
            (height, width), bins = capture.pixels.shape, detail.bins
            scope = with_depths(capture.scope, settings.depths_um, detail.stride)
            with Interruptible(unwanted):
                reconstructor = Reconstructor(
                    summed_scope(scope, (height, width), bins),
                    (height // bins, width // bins),
                    method=settings.method,
                    voxels_per_lenslet=detail.voxels,
                    model=model,
                    refuse_wrong_grid=False,
                )
            self._stations[detail] = Station(reconstructor, model, bins)
        station = self._stations[detail]
        if station.model != model:
            station.reconstructor.use_model(model)
            station.model, station.source_series = model, None
        station.reconstructor.flagged = settings.flagged
        station.reconstructor.percentile = settings.percentile
        return station
