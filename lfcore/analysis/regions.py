from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lfcore.io.volumes.volume import Volume
from lfcore.live.reconstructors import PreviewResult

Point = tuple[float, float, float]
Values = NDArray[np.float64]


@dataclass(frozen=True)
class Region:
    """A box between two (z, y, x) corners in µm. x and y are on the lenslet array."""

    key: int
    name: str
    low_um: Point
    high_um: Point

    @property
    def box(self) -> tuple[Point, Point]:
        return self.low_um, self.high_um

    def light(self, volume: Volume, corner_um: tuple[float, float] = (0, 0)) -> float:
        """The sum of its voxels. One that the box cuts counts by the part inside."""
        data = volume.data
        for shares in self._shares(volume, corner_um):
            inside = np.flatnonzero(shares)
            data = np.einsum("i,i...", shares[inside].astype(np.float32), data[inside])
        return float(data)

    def sample(self, shown: PreviewResult) -> float | None:
        """Its light, or None if it lies outside the volume, where nothing was measured."""
        if not all(shares.any() for shares in self._shares(shown.volume, shown.corner_um)):
            return None
        return self.light(shown.volume, shown.corner_um)

    def _shares(self, volume: Volume, corner_um: tuple[float, float]) -> list[Values]:
        """Along z, y and x, the part of each voxel that lies inside the box."""
        sizes = volume.info.voxel_size_um
        starts = volume.info.z_min_um - sizes[0] / 2, *corner_um
        axes = zip(starts, sizes, volume.data.shape, self.low_um, self.high_um, strict=True)
        return [
            np.diff((start + size * np.arange(count + 1)).clip(low, high)) / size
            for start, size, count, low, high in axes
        ]
