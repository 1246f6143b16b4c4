"""What the preview tells those who poll it."""

from dataclasses import asdict, dataclass, replace

from ...acquisition.sources import Capture
from ...errors import InputError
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
        """With its verdict, as `reconstruct` gives it."""
        if self.verdict is None:
            return self.volume
        if self.handling == "reject":
            raise InputError(f"this frame was rejected ({self.verdict.state.lower()})")
        made = {**self.volume.info.provenance, "icd": [asdict(self.verdict)]}
        return replace(self.volume, info=replace(self.volume.info, provenance=made))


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
