"""What a file of volumes says of itself, as one JSON object. See docs/files.md."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

SeriesShape = tuple[int, int, int, int, int]  # TCZYX

VERSION = 1
# The keys that describe the file. All others tell how its volumes were made.
STRUCTURE = frozenset(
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


def times_s(facts: Mapping[str, Any]) -> list[float | None]:
    """Of each volume, counted with C fastest."""
    count = facts["shape"][0] * facts["shape"][1]
    return [volume.get("time_s") for volume in facts.get("volumes") or [{}] * count]


def interval_s(facts: Mapping[str, Any]) -> float | None:
    """The step between time points, if no frame is half a step off the even pace."""
    elapsed, steps = _known_times(facts)
    if len(steps) < 2:
        return None
    step = elapsed[-1] / steps[-1]
    return round(float(step), 9) if np.abs(elapsed - step * steps).max() < step / 2 else None


def usual_interval_s(facts: Mapping[str, Any]) -> float | None:
    """The median step between time points, for a format that can state only one."""
    elapsed, steps = _known_times(facts)
    paces = np.diff(elapsed) / np.diff(steps)
    return round(float(np.median(paces[paces > 0])), 9) if (paces > 0).any() else None


def _known_times(facts: Mapping[str, Any]) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """The times of the first channel that are known, and their time points, both from 0."""
    times = np.array(times_s(facts)[:: facts["shape"][1]], float)
    known = np.flatnonzero(np.isfinite(times))
    return times[known] - times[known[:1]], known - known[:1]


def channel_colours(count: int) -> list[str]:
    """As hexadecimal RGB."""
    colours = ("00FF00", "FF00FF", "00FFFF", "FFFF00") if count > 1 else ("FFFFFF",)
    return [colours[index % len(colours)] for index in range(count)]
