"""What the user chooses about the preview."""

from dataclasses import dataclass
from pathlib import Path

from .detail import Detail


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
