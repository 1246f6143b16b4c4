"""A camera's sensor: the region that frames show, saturation, and binning."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import check_count
from lfcore.io.images import FULL_SCALES, Frame

Mask = NDArray[np.bool_]

# Users are warned of a white frame with more than this share of saturated pixels.
MOST_SATURATED_IN_WHITE = 0.01

_MAX_SENSOR_PX, _MAX_BINNING = 100_000, 64
# A frame was clipped at its maximum if this many times as many pixels have that value as have the
# next one. Without noise, a pupil's symmetry alone gives up to 8.
_PILE_UP_RATIO = 10


@dataclass(frozen=True)
class SensorRegion:
    """The rectangle of a sensor that frames show, in the sensor's own, unbinned pixels.

    (`x`, `y`) is its top left corner, and `binning`² of its pixels make one pixel of a frame.
    """

    x: int
    y: int
    width: int
    height: int
    binning: int = 1

    def __post_init__(self) -> None:
        check_count("the binning", self.binning, 1, _MAX_BINNING)
        for name, least in (("x", 0), ("y", 0), ("width", self.binning), ("height", self.binning)):
            check_count(f"the region's {name}", getattr(self, name), least, _MAX_SENSOR_PX)

    def __str__(self) -> str:
        binned = f", binned by {self.binning}" if self.binning > 1 else ""
        return f"{self.width}×{self.height} pixels at ({self.x}, {self.y}){binned}"

    @property
    def frame_shape(self) -> tuple[int, int]:
        """The (height, width) of its frames, after binning."""
        return self.height // self.binning, self.width // self.binning

    def holds(self, other: "SensorRegion") -> bool:
        """Return whether the `other` region lies inside this one.

        Binning rounds a region's edges, so the other's may lie less than one bin outside.
        """
        slack = self.binning - 1
        return (
            self.x - slack <= other.x
            and self.y - slack <= other.y
            and other.x + other.width <= self.x + self.width + slack
            and other.y + other.height <= self.y + self.height + slack
        )


def saturated_pixels(frame: Frame, level: float | None) -> Mask:
    """Return the mask of the pixels that are at or above `level`, or are not finite.

    Without a `level`, an integer frame saturates at its maximum if that is a camera's usual full
    scale, and else at the top of its type.
    """
    if frame.dtype.kind == "f":
        unusable: Mask = ~np.isfinite(frame)
        return unusable if level is None else unusable | (frame >= level)
    if level is None:
        top = int(frame.max())
        level = top if top in FULL_SCALES else np.iinfo(frame.dtype).max
    return frame >= level


def saturated_share(mean: NDArray[np.float32], level: float | None) -> float:
    """Return the share of saturated pixels in the float mean of a camera's frames.

    `saturated_pixels` tells the full scale from an integer type, so the mean is first cast to the
    smallest one that holds it.
    """
    counts = np.nan_to_num(mean).clip(0, 2**31)
    whole = counts.astype(np.min_scalar_type(int(counts.max())))
    return float(saturated_pixels(whole, level).mean())


def clipping_level(counts: NDArray[np.floating], level: float | None) -> float:
    """Return the value from which the float `counts` of a white frame are saturated, or infinity.

    That is `level`, a camera's usual full scale, or a maximum at which the values pile up.
    """
    top = float(counts.max())
    # Taking a dark frame off and putting it back leaves rounding errors.
    rounding = 1e-6 * abs(top)
    if level is not None and top + rounding >= level:
        return level - rounding
    below = counts[counts < top - rounding]
    next_count = np.count_nonzero(below >= below.max() - rounding) if below.size else 0
    piled_up = counts.size - below.size > _PILE_UP_RATIO * next_count
    full_scale = level is None and round(top) in {*FULL_SCALES, 2**8 - 1}
    return top - rounding if piled_up or full_scale else np.inf


def bin_frame(frame: Frame, bins: int, saturation_level: float | None) -> Frame:
    """Return a frame with each block of `bins`² pixels added up.

    A block that holds a saturated pixel becomes infinite, so that it is masked later.
    """
    if bins == 1:
        return frame
    light = frame.astype(np.float32)
    light[saturated_pixels(frame, saturation_level)] = np.inf
    return sum_blocks(light, bins)


def sum_blocks(frame: Frame, bins: int) -> NDArray[np.float32]:
    """Return the sum of each block of `bins`² pixels, dropping the partial blocks at the edges."""
    height, width = (side // bins for side in frame.shape)
    rows = frame[: height * bins, : width * bins].reshape(height, bins, -1).sum(1, np.float32)
    return np.asarray(sum(rows[:, offset::bins] for offset in range(bins)))
