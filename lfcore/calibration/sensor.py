"""The part of a camera's sensor that frames show."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import check_count
from lfcore.io.images import Frame

_WIDEST_SENSOR = 100_000


@dataclass(frozen=True)
class SensorRegion:
    """A rectangle in the sensor's own pixels, of which `binning`² make one pixel of a frame."""

    x: int
    y: int
    width: int
    height: int
    binning: int = 1

    def __post_init__(self) -> None:
        check_count("the binning", self.binning, 1, 64)
        for name, least in (("x", 0), ("y", 0), ("width", self.binning), ("height", self.binning)):
            check_count(f"the region's {name}", getattr(self, name), least, _WIDEST_SENSOR)

    def __str__(self) -> str:
        binned = f", binned by {self.binning}" if self.binning > 1 else ""
        return f"{self.width}×{self.height} pixels at ({self.x}, {self.y}){binned}"

    @property
    def frame_shape(self) -> tuple[int, int]:
        return self.height // self.binning, self.width // self.binning

    def holds(self, other: "SensorRegion") -> bool:
        """Binning rounds a region's edges, so they may lie less than one bin outside."""
        slack = self.binning - 1
        return (
            self.x - slack <= other.x
            and self.y - slack <= other.y
            and other.x + other.width <= self.x + self.width + slack
            and other.y + other.height <= self.y + self.height + slack
        )


Mask = NDArray[np.bool_]
# The top counts of 10- to 16-bit cameras, also as stored in the high bits of 16.
_FULL_SCALES = {(2**bits - 1) << shift for bits in (10, 12, 14, 16) for shift in (0, 16 - bits)}


def saturated_pixels(frame: Frame, level: float | None) -> Mask:
    """Pixels at or above `level`, or else at the top of the camera's range, or not finite."""
    if frame.dtype.kind == "f":
        unusable: Mask = ~np.isfinite(frame)
        return unusable if level is None else unusable | (frame >= level)
    if level is None:
        top = int(frame.max())
        level = top if top in _FULL_SCALES else np.iinfo(frame.dtype).max
    return frame >= level


# Beyond this share of clipped pixels, a white frame no longer shows the pupils' shape.
MOST_SATURATED_IN_WHITE = 0.01


def bin_frame(frame: Frame, bins: int, saturation_level: float | None) -> Frame:
    """Blocks of pixels added up. One that holds a saturated pixel is infinite, and so masked."""
    if bins == 1:
        return frame
    light = frame.astype(np.float32)
    light[saturated_pixels(frame, saturation_level)] = np.inf
    return sum_blocks(light, bins)


def sum_blocks(frame: Frame, bins: int) -> NDArray[np.float32]:
    """Whole blocks of `bins`² pixels added up."""
    height, width = (side // bins for side in frame.shape)
    rows = frame[: height * bins, : width * bins].reshape(height, bins, -1).sum(1, np.float32)
    return np.asarray(sum(rows[:, offset::bins] for offset in range(bins)))
