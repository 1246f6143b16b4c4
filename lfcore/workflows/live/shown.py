"""What the preview tells those who poll it."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from ...acquisition.sources import Capture
from ...errors import InputError
from ...io.stacks import Channel
from ...io.volumes import Volume
from ...reconstruction.verdict import Verdict
from .detail import Detail

PREPARING, REFINING = "Preparing the reconstruction", "Computing full detail"


@dataclass(frozen=True, eq=False)
class Shown:
    """A volume and the frame that it came from. `detail` is None where it is the full one.

    Volumes of one `series` can be compared; None is in none. `corner_um` is the (y, x) of the
    volume's corner on the lenslet array, so a place keeps its coordinates when the frame is
    cropped. `latency_s` runs from the frame's arrival to the finished volume.
    """

    volume: Volume
    capture: Capture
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

    shown: Shown | None = None
    busy: str = ""
    problem: str = ""
    volumes: int = 0
    volumes_per_second: float = 0.0
    skipped: int = 0
    steady: Verdict | None = None
    scores: tuple[float, ...] = ()
