"""The metadata of a volume file: one JSON object, whose keys docs/files.md lists."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

SeriesShape = tuple[int, int, int, int, int]  # TCZYX

VERSION = 1
# The keys that describe the file. All others tell how its volumes were made.
STRUCTURE_KEYS = frozenset(
    (
        "version",
        "shape",
        "voxel_size_um",
        "z_min_um",
        "channels",
        "scale",
        "volumes",
        "inputs",
        "job",
    )
)


def times_s(metadata: Mapping[str, Any]) -> list[float | None]:
    """Return the time of each volume, with the channel varying fastest, or None where unknown."""
    count = metadata["shape"][0] * metadata["shape"][1]
    return [volume.get("time_s") for volume in metadata.get("volumes") or [{}] * count]


def interval_s(metadata: Mapping[str, Any]) -> float | None:
    """Return the step between time points, or None unless they are evenly spaced.

    They count as evenly spaced if none is as much as half a step off its place.
    """
    elapsed, steps = _known_times(metadata)
    if len(steps) < 2:
        return None
    step = elapsed[-1] / steps[-1]
    return round(float(step), 9) if np.abs(elapsed - step * steps).max() < step / 2 else None


def median_interval_s(metadata: Mapping[str, Any]) -> float | None:
    """Return the median step between time points, or None if there is no step."""
    elapsed, steps = _known_times(metadata)
    paces = np.diff(elapsed) / np.diff(steps)
    return round(float(np.median(paces[paces > 0])), 9) if (paces > 0).any() else None


def _known_times(metadata: Mapping[str, Any]) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Return the first channel's known times, in seconds, and the indices of their time points.

    Both count from the first time point whose time is known.
    """
    times = np.array(times_s(metadata)[:: metadata["shape"][1]], float)
    known = np.flatnonzero(np.isfinite(times))
    return times[known] - times[known[:1]], known - known[:1]


def channel_colours(count: int) -> list[str]:
    """Return a display colour for each of `count` channels, as hexadecimal RGB."""
    colours = ("00FF00", "FF00FF", "00FFFF", "FFFF00") if count > 1 else ("FFFFFF",)
    return [colours[index % len(colours)] for index in range(count)]
