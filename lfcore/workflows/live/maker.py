"""Making the preview's volumes, at full detail or at one that holds the rate."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ...acquisition.sources import Capture
from ...errors import InputError
from ...microscope.depth_range import with_depths
from ...reconstruction.verdict import PreviewVerdict
from .detail import AutomaticDetail, Detail
from .loading import preload_torch
from .settings import PreviewSettings
from .shown import Shown

if TYPE_CHECKING:
    from .station import Station

# More than this would take longer to fetch and draw than a GPU takes to make them.
_MOST_VOXELS_SHOWN = 4_000_000


@dataclass(frozen=True)
class Order:
    """`preparing` is called before a set-up, and `unwanted` all along the work."""

    capture: Capture
    settings: PreviewSettings
    unwanted: Callable[[], bool]
    preparing: Callable[[], None] = lambda: None


class Maker:
    """It keeps two set-ups at most: that of full detail, and the present one."""

    def __init__(self) -> None:
        self._set_up_for: object = None
        self._stations: dict[Detail, Station] = {}
        self._automatic: AutomaticDetail | None = None
        self._model: object = None

    def full(self, order: Order) -> Shown:
        """Just as `reconstruct` would make it of this frame alone."""
        self._fit(order)
        station = self._station(order, order.settings.full)
        return replace(station.run(order.capture, order.unwanted), detail=None)

    def quick(self, order: Order, frames_per_second: float, *, steady: bool) -> Shown:
        """For `steady` volumes, the detail holds once it has settled."""
        automatic, settings = self._fit(order), order.settings
        while True:
            try:
                station = self._station(order, automatic.level)
                break
            except InputError:
                if not automatic.give_way():
                    raise
        most_voxels = _MOST_VOXELS_SHOWN if settings.voxels is None else None
        shown = station.run(order.capture, order.unwanted, most_voxels)
        if shown.verdict is not None and automatic.level != settings.full:
            shown = replace(shown, verdict=PreviewVerdict.of(shown.verdict))
        if not (steady and automatic.settled):
            rate = min(settings.volumes_per_second, frames_per_second or math.inf)
            automatic.note(station.seconds, 1 / rate)
        return replace(shown, detail=None) if shown.detail == settings.full else shown

    def _fit(self, order: Order) -> AutomaticDetail:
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

    def _station(self, order: Order, detail: Detail) -> "Station":
        if detail not in self._stations:
            order.preparing()
            preload_torch()
            from .station import Station

            if detail != (full := order.settings.full):  # Frees the last level first.
                self._stations = {k: v for k, v in self._stations.items() if k == full}
            self._stations[detail] = Station(order.capture, order.settings, detail, order.unwanted)
        self._stations[detail].use(order.settings)
        return self._stations[detail]
