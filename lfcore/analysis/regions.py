"""Boxes in the specimen, and the light that a volume has inside them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lfcore.io.volumes.volume import Volume

# A place in the specimen, as (z, y, x) in µm.
Point = tuple[float, float, float]


@dataclass(frozen=True)
class Region:
    """A region of interest is the box between the (z, y, x) corners `low_um` and `high_um`.

    y and x are fixed to the lenslet array, so a region stays in place when the frame is cropped.
    `key` identifies it while it is moved or renamed.
    """

    key: int
    name: str
    low_um: Point
    high_um: Point

    @property
    def box(self) -> tuple[Point, Point]:
        """Return the low and the high corner."""
        return self.low_um, self.high_um

    def light(self, volume: Volume, corner_um: tuple[float, float] = (0, 0)) -> float | None:
        """Return the sum of a ZYX volume's voxels in the box, or None if the box misses the volume.

        A voxel that the box cuts counts by the part inside, so the sum does not depend on the
        voxel size. `corner_um` is the (y, x) of the volume's first corner on the lenslet array.
        """
        shares_zyx = self._shares(volume, corner_um)
        if not all(shares.any() for shares in shares_zyx):
            return None
        data = volume.data
        for shares in shares_zyx:
            inside = np.flatnonzero(shares)
            data = np.einsum("i,i...", shares[inside].astype(np.float32), data[inside])
        return float(data)

    def _shares(self, volume: Volume, corner_um: tuple[float, float]) -> list[NDArray[np.float64]]:
        """Return, along each of z, y and x, the part of each voxel that lies inside the box."""
        sizes = volume.info.voxel_size_um
        starts = volume.info.z_min_um - sizes[0] / 2, *corner_um
        axes = zip(starts, sizes, volume.data.shape, self.low_um, self.high_um, strict=True)
        return [
            np.diff((start + size * np.arange(count + 1)).clip(low, high)) / size
            for start, size, count, low, high in axes
        ]
