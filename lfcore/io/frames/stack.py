"""What a reader finds in a file of frames, and which of its axes is time."""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import InputError, check_count

from ..images import Channel, Frame, check_frame, check_frame_size, size_text

Indices = NDArray[np.int64]

MAX_FRAMES = 10_000_000
# A number that takes more values than this counts something else than channels.
MAX_CHANNELS = 8


class HoldsVolumes(InputError):
    def __init__(self) -> None:
        super().__init__("holds reconstructed volumes, and no camera frames")


@dataclass(frozen=True)
class InputOptions:
    """What only the user can tell: the names of a file's `axes`, which of its arrays and stage
    positions to read, and how many channels take turns on pages that do not say so.

    With `in_order`, files follow each other in time whatever their names say. `lost_frames` is
    the number of time points in each file that is missing or does not open.
    """

    axes: str | None = None
    dataset: str | None = None
    position: int | None = None
    interleaved: int = 1
    in_order: bool = False
    lost_frames: int | None = None

    def __post_init__(self) -> None:
        if self.lost_frames is not None:
            check_count("the number of lost frames", self.lost_frames, 0, MAX_FRAMES)
        if self.position is not None:
            check_count("the position", self.position, 0, MAX_FRAMES)
        if (axes := self.axes) is not None and (
            set(axes) - set("TCPYXS")
            or any(axes.count(axis) > 1 for axis in "CPYXS")
            or not set("YX") <= set(axes)
        ):
            raise InputError(
                f"the axes {axes!r} must name Y and X, and may name T (time), C (channel), "
                "P (stage position) and S (RGB samples); only T may come more than once"
            )


class PlaneCoordinates(NamedTuple):
    """The planes of a file in the order of time, with their time points, channels and stage
    positions. `positions` is None where the file tells of none. `planned_steps` is the number of
    time points that the whole acquisition was to have."""

    planes: Indices
    steps: Indices
    channels: Indices
    positions: Indices | None
    planned_steps: int


@dataclass
class FrameStack:
    """The planes of one file. They fill a grid of `sizes`, whose `axes` are T, C, Z, P, or any
    other letter where the file does not say.

    With `cells`, plane i lies at the grid's flat index cells[i], or nowhere if that is negative.
    `channels` holds those that are surely channels. `time_s` gives a plane's time in seconds,
    which counts from `started` where the file has the time of day. `doubt` is a reason to think
    that the planes are not what `axes` says, so that the user must name them. `note` is for
    the user.

    Files with the same `link` are one acquisition, and share one grid. `members` names all of its
    files, which may have been renamed unless `all_members_existed` under those very names.
    `sequels` names the files that this one stands for when it is given alone.
    """

    shape: tuple[int, int]
    read: Callable[[int], Frame]
    axes: str = ""
    sizes: tuple[int, ...] = ()
    cells: Indices | None = None
    channels: Mapping[int, Channel] = field(default_factory=dict)
    time_s: Callable[[int], float | None] = lambda plane: None
    interval_s: float | None = None
    link: Hashable | None = None
    members: tuple[str, ...] = ()
    all_members_existed: bool = False
    sequels: tuple[str, ...] = ()
    doubt: str = ""
    note: str = ""
    is_recording: bool = False
    scope_checksum: int | None = None
    started: float | None = None

    def __post_init__(self) -> None:
        check_frame_size(self.shape)
        if self.cells is None:
            check_frame_count(math.prod(self.sizes))

    def frame(self, plane: int) -> Frame:
        frame = check_frame(_grey(self.read(plane)))
        if frame.shape != self.shape:
            raise InputError(
                f"holds pages of {size_text(self.shape)} and of {size_text(frame.shape)}"
            )
        return frame

    def time_of(self, plane: int, step: int | None) -> float | None:
        """The plane's own time, or else that of its time point `step`, if that is known."""
        stamp = self.time_s(plane)
        if stamp is None and step is not None and self.interval_s and math.prod(self.sizes) > 1:
            stamp = round(step * self.interval_s, 9)
        return stamp if stamp is not None and math.isfinite(stamp) else None

    def places(self, selection: InputOptions) -> PlaneCoordinates:
        roles, sizes = self._roles(selection)
        cells = np.arange(math.prod(sizes)) if self.cells is None else self.cells
        planes = np.flatnonzero(cells >= 0)
        found = {role: np.zeros_like(planes) for role in "TCP"}
        along = np.unravel_index(cells[planes], sizes) if sizes else ()
        for role, size, index in zip(roles, sizes, along, strict=True):
            found[role] = found[role] * size + index
        order = np.argsort(found["T"], kind="stable")
        positions = found["P"][order] if "P" in roles else None
        planned = math.prod(size for role, size in zip(roles, sizes, strict=True) if role == "T")
        return PlaneCoordinates(
            planes[order], found["T"][order], found["C"][order], positions, planned
        )

    def _roles(self, selection: InputOptions) -> tuple[str, list[int]]:
        """T, C or P for each axis that is longer than 1, and its size."""
        axes = "".join(axis for axis, size in zip(self.axes, self.sizes, strict=True) if size > 1)
        sizes = [size for size in self.sizes if size > 1]
        shape = "×".join(map(str, (*sizes, *self.shape)))
        roles = "".join(axis if axis in "CP" else "T" for axis in axes)
        if selection.axes is None:
            # Some writers call any stack's pages channels. Real channels have colours or names.
            if axes == "C" and not self.channels:
                return "T", sizes
            if roles.count("T") > 1:
                example = f"{roles}YX if each T counts time"
                raise ambiguous_axes_error(
                    shape, example if self.link else "TCYX, or TTYX if both count time"
                )
            return roles, sizes
        named = "".join(axis for axis in selection.axes if axis not in "YXS")
        if len(named) == len(self.sizes) > len(sizes):
            named = "".join(axis for axis, size in zip(named, self.sizes, strict=True) if size > 1)
        count = selection.interleaved
        if len(sizes) == 1 and named in ("TC", "CT") and count > 1 and sizes[0] % count == 0:
            return named, [count if axis == "C" else sizes[0] // count for axis in named]
        if len(named) > len(sizes) and sizes[:1] in ([], [count]):  # A file of one time point.
            named = named.replace("T", "", 1)
        if len(named) != len(sizes):
            raise InputError(f"holds {shape} values, which the axes {selection.axes} do not fit")
        # An acquisition's index gives its axes no order, so the user's may come in any.
        return roles if self.link and sorted(named) == sorted(roles) else named, sizes


def ambiguous_axes_error(shape: str, examples: str) -> InputError:
    return InputError(
        f"holds {shape} values, and does not say what its axes are; name them with --axes "
        f"(axes=), such as {examples}"
    )


def check_frame_count(count: int) -> None:
    if count > MAX_FRAMES:
        raise InputError(f"claims {count:,} frames; the limit is {MAX_FRAMES:,}")
    if count < 1:
        raise InputError("holds no image")


def _grey(pixels: Frame) -> Frame:
    if pixels.ndim < 3:
        return pixels
    if pixels.shape[-1] >= 3 and (pixels[..., 1:3] != pixels[..., :1]).any():
        raise InputError("is a colour image; save the channel to reconstruct as a grey image")
    return pixels[..., 0]
