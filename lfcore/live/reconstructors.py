"""What the user chooses about the preview."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lfcore.acquisition.sources import CapturedFrame
from lfcore.calibration.derived_scopes import with_depths
from lfcore.common.errors import InputError
from lfcore.common.preloading import preload_torch
from lfcore.io.images import Channel
from lfcore.io.volumes.volume import Volume
from lfcore.reconstruction.quality.verdict import PreviewVerdict, Verdict

from .detail import AutomaticDetail, Detail

if TYPE_CHECKING:
    from .station import PreviewReconstructor


@dataclass(frozen=True)
class PreviewSettings:
    """No `method` switches it off, no `model` is the shipped one, and no `depths_um` are the
    scope's own. Without `voxels` per lenslet, the detail is lowered as far as needed for
    `volumes_per_second`. `flagged` and `percentile` are the `Reconstructor`'s."""

    method: str | None = "tcd"
    model: Path | None = None
    depths_um: tuple[float, float] | None = None
    voxels: int | None = None
    volumes_per_second: float = 2.0
    flagged: str = "keep"
    percentile: float | None = None

    @property
    def tcd_model(self) -> Path | None:
        return self.model if self.method == "tcd" else None

    @property
    def full(self) -> Detail:
        return Detail() if self.voxels is None else Detail(self.voxels)


# JOINED: What the preview tells those who poll it.


PREPARING, REFINING = "Preparing the reconstruction", "Computing full detail"


@dataclass(frozen=True, eq=False)
class PreviewResult:
    """A volume and the frame that it came from. `detail` is None where it is the full one.

    Volumes of one `series` can be compared; None is in none. `corner_um` is the (y, x) of the
    volume's corner on the lenslet array, so a place keeps its coordinates when the frame is
    cropped. `latency_s` runs from the frame's arrival to the finished volume.
    """

    volume: Volume
    capture: CapturedFrame
    verdict: Verdict | None
    series: object
    detail: Detail | None = None
    corner_um: tuple[float, float] = 0.0, 0.0
    latency_s: float = 0.0
    device: str = ""

    @property
    def handling(self) -> str:
        return self.verdict.handling if self.verdict else "keep"

    def to_save(self) -> Volume:
        """With its verdict, scope, input and wavelength, as `reconstruct` gives them."""
        capture, info = self.capture, self.volume.info
        if self.verdict is not None and self.handling == "reject":
            raise InputError(f"this frame was rejected ({self.verdict.state.lower()})")
        if self.series is None and capture.volume is not None:
            raise InputError("this frame was lost, so it has no volume")
        made, channels = {**info.provenance, **self._origin()}, info.channels
        if self.verdict is not None:
            made["icd"] = [asdict(self.verdict)]
        if capture.scope is not None and capture.pixels is not None:
            height, width = capture.pixels.shape
            made |= {"scope": capture.scope.provenance(), "region": [0, 0, width, height]}
            channels = (Channel(capture.channel, float(capture.scope.optics.wavelength_nm)),)
        return replace(self.volume, info=replace(info, provenance=made, channels=channels))

    def _origin(self) -> dict[str, Any]:
        """Which frame it is. A file's folder is left out, as it is nobody else's business."""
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


@dataclass(frozen=True)
class PreviewState:
    """`busy` names slow work under way. `skipped` counts the frames that a newer one replaced.
    `steady` is the verdict to show, and `scores` the last ones, over their threshold."""

    result: PreviewResult | None = None
    busy: str = ""
    problem: str = ""
    volumes: int = 0
    volumes_per_second: float = 0.0
    skipped: int = 0
    steady: Verdict | None = None
    scores: tuple[float, ...] = ()


# JOINED: Making the preview's volumes, at full detail or at one that holds the rate.


# More than this would take longer to fetch and draw than a GPU takes to make them.
MAX_VOXELS_SHOWN = 4_000_000


@dataclass(frozen=True)
class PreviewRequest:
    """`preparing` is called before a set-up, and `unwanted` all along the work."""

    capture: CapturedFrame
    settings: PreviewSettings
    unwanted: Callable[[], bool]
    preparing: Callable[[], None] = lambda: None


class ReconstructorCache:
    """It keeps two set-ups at most: that of full detail, and the present one."""

    def __init__(self) -> None:
        self._set_up_for: object = None
        self._stations: dict[Detail, PreviewReconstructor] = {}
        self._automatic: AutomaticDetail | None = None
        self._model: object = None

    def full(self, order: PreviewRequest) -> PreviewResult:
        """Just as `reconstruct` would make it of this frame alone."""
        self._fit(order)
        station = self._station(order, order.settings.full)
        return replace(station.run(order.capture, order.unwanted), detail=None)

    def quick(
        self, order: PreviewRequest, frames_per_second: float, *, steady: bool
    ) -> PreviewResult:
        """For `steady` volumes, the detail holds once it has settled."""
        automatic, settings = self._fit(order), order.settings
        while True:
            try:
                station = self._station(order, automatic.level)
                break
            except InputError:
                if not automatic.give_way():
                    raise
        most_voxels = MAX_VOXELS_SHOWN if settings.voxels is None else None
        shown = station.run(order.capture, order.unwanted, most_voxels)
        if shown.verdict is not None and automatic.level != settings.full:
            shown = replace(shown, verdict=PreviewVerdict.of(shown.verdict))
        if not (steady and automatic.settled):
            rate = min(settings.volumes_per_second, frames_per_second or math.inf)
            automatic.note(station.seconds, 1 / rate)
        return replace(shown, detail=None) if shown.detail == settings.full else shown

    def _fit(self, order: PreviewRequest) -> AutomaticDetail:
        scope, pixels, settings = order.capture.scope, order.capture.pixels, order.settings
        if scope is None or pixels is None or settings.method is None:
            raise InputError("reconstruction is switched off")
        wanted = scope, pixels.shape, settings.method, settings.depths_um, settings.voxels
        if wanted != self._set_up_for:
            self._set_up_for, self._stations, self._automatic = wanted, {}, None
        # The draft model stands in for the shipped one alone: a user's own has learned more.
        automatic, drafts = self._automatic, settings.method == "tcd" and settings.model is None
        if automatic is None or (
            self._model != settings.model and (automatic.gave_way or automatic.drafts != drafts)
        ):
            planes = with_depths(scope, settings.depths_um).optics.planes
            fixed = settings.voxels is not None
            automatic = AutomaticDetail(
                settings.full, planes, scope.pixels, fixed=fixed, drafts=drafts
            )
        self._automatic, self._model = automatic, settings.model
        return automatic

    def _station(self, order: PreviewRequest, detail: Detail) -> "PreviewReconstructor":
        if detail not in self._stations:
            order.preparing()
            preload_torch()
            from .station import PreviewReconstructor

            if detail != (full := order.settings.full):  # Frees the last level first.
                self._stations = {k: v for k, v in self._stations.items() if k == full}
            self._stations[detail] = PreviewReconstructor(
                order.capture, order.settings, detail, order.unwanted
            )
        self._stations[detail].use(order.settings)
        return self._stations[detail]
