"""What every format's reader returns for a file, and the rules that decide which axis is time."""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import InputError, check_count

from ..images import FULL_SCALES, Channel, Frame, check_frame, check_frame_size, size_text

Indices = NDArray[np.int64]

# A header that claims more frames than this is refused.
MAX_FRAMES = 10_000_000
# A number that takes more values than this counts something other than channels.
MAX_CHANNELS = 8
# Views are about square. So a page is taken for N views, one below the other, if its height is at
# least this share of N times its width.
_STACKED_SHARE = 0.75


class HoldsVolumes(InputError):
    """A file that was given as camera frames holds Plenoscope's own reconstructed volumes."""

    def __init__(self) -> None:
        super().__init__("holds reconstructed volumes, and no camera frames")


class ViewsMissing(InputError):
    """The pictures or the files of a series do not make up whole frames of cut views."""


@dataclass(frozen=True)
class InputOptions:
    """These options let the user say how to read a series where its files do not."""

    # A letter for each axis of a file, such as TCYX. P is the stage position, V the cut view, and S
    # the RGB sample.
    axes: str | None = None
    # The array or the group to read in an HDF5 or Zarr file.
    dataset: str | None = None
    # The stage position to read, counted from 0.
    position: int | None = None
    # The number of channels that take turns on pages that do not say so.
    interleaved: int = 1
    # Whether the files follow each other in time, whatever their names say.
    in_order: bool = False
    # The number of time points in each file that is missing or does not open.
    lost_frames: int | None = None
    # The number of pictures that are one frame, one below the other, where each view has its own.
    cut_views: int | None = None
    # The (height, width) of such a frame, if it is known. It tells pages that are whole frames.
    frame_shape: tuple[int, int] | None = None
    # Whether a colour image is read as the mean of its colours. Otherwise it is refused.
    colour: bool = False

    def __post_init__(self) -> None:
        if self.lost_frames is not None:
            check_count("the number of lost frames", self.lost_frames, 0, MAX_FRAMES)
        if self.position is not None:
            check_count("the position", self.position, 0, MAX_FRAMES)
        if (axes := self.axes) is not None and (
            set(axes) - set("TCPVYXS")
            or any(axes.count(axis) > 1 for axis in "CPVYXS")
            or not set("YX") <= set(axes)
        ):
            raise InputError(
                f"the axes {axes!r} must name Y and X, and may name T (time), C (channel), "
                "P (stage position), V (cut view) and S (RGB samples); only T may come more than "
                "once"
            )


class PlaneCoordinates(NamedTuple):
    """Plane coordinates give the time point, channel and stage position of a file's planes.

    Each array has shape (N,), for the N planes that are in use, in the order of time.
    """

    # The plane's index in the file.
    planes: Indices
    # Its time point, as the acquisition counted them from 0. Cut views count as one each.
    steps: Indices
    channels: Indices
    # Its stage position. The array is None where the file has no such axis.
    positions: Indices | None
    # The number of time points that the whole acquisition was to have.
    planned_steps: int


@dataclass(frozen=True)
class FileLinks:
    """File links name the other files of a file's acquisition, which lie in the same folder."""

    # All the files of one acquisition have the same key.
    key: Hashable
    # The names of all those files, as the metadata give them. They may have been renamed since.
    names: tuple[str, ...]
    # Whether a file of each of those names is known to have existed, so that an absent one is lost.
    names_are_certain: bool = False
    # The later files that this one stands for when it is given alone.
    continuations: tuple[str, ...] = ()


@dataclass(frozen=True)
class FrameStack:
    """A stack describes the 2D planes of one file or array, and reads them by their index.

    The planes lie in a grid with these `axes` and `sizes`. An axis is T (time), C (channel), Z,
    P (stage position), or any other letter where the file does not say. Files that are linked share
    one grid, and each fills a part of it.
    """

    # The (height, width) of every plane.
    shape: tuple[int, int]
    # Returns a plane's pixels as they are stored: YX, or YXS with colour samples.
    read_plane: Callable[[int], Frame]
    axes: str = ""
    sizes: tuple[int, ...] = ()
    # Each plane's flat index in the grid, or -1 if it is unused. With None, they come in order.
    cells: Indices | None = None
    # The entries of the C axis that are surely channels, by their index.
    channels: Mapping[int, Channel] = field(default_factory=dict)
    # Returns a plane's own time, which counts from `started_s` if the file has that.
    plane_time_s: Callable[[int], float | None] = lambda plane: None
    # The time of day at which the file was begun, in seconds since 1970.
    started_s: float | None = None
    # The planned time between time points. Both None and 0 mean that it is not known.
    interval_s: float | None = None
    links: FileLinks | None = None
    # A reason to distrust `axes`. With one, the user must name the axes.
    ambiguity: str = ""
    # A remark for the user, such as that some images are left out.
    note: str = ""
    # Whether Plenoscope recorded the file, and the CRC-32 of the scope that it then carries.
    is_recording: bool = False
    scope_checksum: int | None = None

    def __post_init__(self) -> None:
        check_frame_size(self.shape)
        if self.cells is None:
            check_frame_count(self.grid_size)

    @property
    def grid_size(self) -> int:
        """Return the number of planes that the whole grid has room for."""
        return math.prod(self.sizes)

    def frame(self, plane: int, mix: Callable[[Frame], Frame] | None = None) -> Frame:
        """Read a plane as a grey YX frame. One of another size raises InputError.

        So does a colour image, unless there is a function to `mix` its colours.
        """
        frame = check_frame(_grey(self.read_plane(plane), mix))
        if frame.shape != self.shape:
            raise InputError(
                f"holds pages of {size_text(self.shape)} and of {size_text(frame.shape)}"
            )
        return frame

    def time_s(self, plane: int, step: int | None) -> float | None:
        """Return the time that is stored for a plane, or else `step` × `interval_s`.

        `step` is the plane's time point, if that is known. Return None if neither gives a time.
        """
        time_s = self.plane_time_s(plane)
        if time_s is None and step is not None and self.interval_s and self.grid_size > 1:
            time_s = round(step * self.interval_s, 9)
        return time_s if time_s is not None and math.isfinite(time_s) else None

    def pictures_per_frame(self, options: InputOptions) -> int:
        """Return `options.cut_views` if the planes are single views, or 1 if they are frames."""
        count, (height, width) = options.cut_views or 1, self.shape
        if options.frame_shape:
            are_views = (count * height, width) == options.frame_shape and not self.is_recording
            return count if are_views else 1
        is_tall = height >= _STACKED_SHARE * count * width
        return 1 if height % count == 0 and (is_tall or self.is_recording) else count

    def coordinates(self, options: InputOptions) -> PlaneCoordinates:
        """Return the time point, channel and stage position of each plane.

        Axes that are ambiguous, or that the user's `options.axes` do not fit, raise InputError.
        """
        roles, sizes = self._axis_roles(options)
        views = sizes[roles.index("V")] if "V" in roles else 1
        cells = np.arange(math.prod(sizes)) if self.cells is None else self.cells
        planes = np.flatnonzero(cells >= 0)
        along = {role: np.zeros_like(planes) for role in "TCPV"}
        grid_indices = np.unravel_index(cells[planes], sizes) if sizes else ()
        for role, size, index in zip(roles, sizes, grid_indices, strict=True):
            along[role] = along[role] * size + index  # Several T axes are flattened into one.
        steps = along["T"] * views + along["V"]
        order = np.argsort(steps, kind="stable")
        return PlaneCoordinates(
            planes[order],
            steps[order],
            along["C"][order],
            along["P"][order] if "P" in roles else None,
            math.prod(size for role, size in zip(roles, sizes, strict=True) if role in "TV"),
        )

    def _axis_roles(self, options: InputOptions) -> tuple[str, list[int]]:
        """Return T, C, P or V for each axis that is longer than 1, and the sizes of those axes."""
        axes = "".join(axis for axis, size in zip(self.axes, self.sizes, strict=True) if size > 1)
        sizes = [size for size in self.sizes if size > 1]
        shape = "×".join(map(str, (*sizes, *self.shape)))
        roles = "".join(axis if axis in "CP" else "T" for axis in axes)
        views = self.pictures_per_frame(options)
        if options.axes is None:
            if (at := self._view_axis(axes, sizes, views)) is not None:
                roles = f"{roles[:at]}V{roles[at + 1 :]}"
            # Some writers call any stack's pages channels. Real channels have colours or names.
            if axes == "C" and not self.channels:
                return roles.replace("C", "T"), sizes
            if roles.count("T") > 1:
                linked = f"{roles}YX if each T counts time"
                alone = "TCYX, or TTYX if both count time"
                if views > 1:
                    linked = alone = f"TCVYX, where V counts the {views} views"
                raise ambiguous_axes_error(shape, linked if self.links else alone)
            return roles, sizes
        named = "".join(axis for axis in options.axes if axis not in "YXS")
        if len(named) == len(self.sizes) > len(sizes):
            named = "".join(axis for axis, size in zip(named, self.sizes, strict=True) if size > 1)
        count = options.interleaved
        if len(sizes) == 1 and (split := _split_pages(sizes[0], named, count, views)):
            return split
        if len(named) > len(sizes) and (sizes[:1] in ([], [count]) or "V" in named):
            named = named.replace("T", "", 1)  # It is a file of one time point.
        if len(named) != len(sizes):
            raise InputError(f"holds {shape} values, which the axes {options.axes} do not fit")
        if "V" in named and sizes[named.index("V")] != views:
            own = f"{views} views" if views > 1 else "no cut views of that size"
            raise InputError(f"holds {shape} values as {options.axes}, but the scope has {own}")
        # An acquisition's index gives its axes no order, so the user's may come in any.
        return roles if self.links and sorted(named) == sorted(roles) else named, sizes

    def _view_axis(self, axes: str, sizes: list[int], views: int) -> int | None:
        """Return the index of the axis that counts a frame's `views`, or None if none surely does.

        Writers call it Z, C, T or nothing. Where another axis may count the views, one that is
        called T, or a first one without a name, counts time. Channels of different wavelengths are
        no views.
        """
        has_colours = len({channel.wavelength_nm for channel in self.channels.values()}) > 1
        others = "PC" if has_colours else "P"
        found = [i for i, axis in enumerate(axes) if sizes[i] == views and axis not in others]
        if len(axes.replace("P", "").replace("C", "")) > 1 or len(found) > 1:
            found = [i for i in found if axes[i] != "T" and (i or axes[i] in "ZCV")]
        if len(found := [i for i in found if axes[i] == "V"] or found) > 1:
            shape = "×".join(map(str, (*sizes, *self.shape)))
            example = "".join("V" if i == found[0] else a for i, a in enumerate(axes))
            example = "".join(axis if axis in "CPV" else "T" for axis in example)
            raise ambiguous_axes_error(shape, f"{example}YX, where V counts the {views} views")
        return found[0] if found else None


def _split_pages(pages: int, named: str, channels: int, views: int) -> tuple[str, list[int]] | None:
    """Return the axes and their sizes for plain pages on which channels or views take turns.

    Unless the `named` axes have a V, a frame's views are consecutive. Return None if they do not
    fit the number of pages.
    """
    if views > 1 and named in ("TC", "CT"):
        named += "V"
    known = {axis: size for axis, size in (("C", channels), ("V", views)) if axis in named}
    times, rest = divmod(pages, max(math.prod(known.values()), 1))
    if rest or min(known.values(), default=0) < 2 or sorted(named) != sorted(["T", *known]):
        return None
    return named, [known.get(axis, times) for axis in named]


def ambiguous_axes_error(shape: str, examples: str) -> InputError:
    """Return the error that asks the user to name the axes of an array, with examples."""
    return InputError(
        f"holds {shape} values, and does not say what its axes are; name them with --axes "
        f"(axes=), such as {examples}"
    )


def check_frame_count(count: int) -> None:
    """Raise InputError if a file or a series claims no frames, or more than `MAX_FRAMES`."""
    if count > MAX_FRAMES:
        raise InputError(f"claims {count:,} frames; the limit is {MAX_FRAMES:,}")
    if count < 1:
        raise InputError("holds no image")


def mean_of_colours(pixels: Frame) -> Frame:
    """Return the mean of a YXS image's red, green and blue, in its own number type.

    Where any of them is at a camera's full scale, the result is the top of that type.
    """
    colours = pixels[..., :3]
    mean = colours.mean(-1, dtype=np.float32)
    if pixels.dtype.kind == "f":
        return np.asarray(mean)
    peak, top = int(colours.max()), np.iinfo(pixels.dtype).max
    grey: Frame = mean.round().astype(pixels.dtype)
    if peak == top or peak in FULL_SCALES:
        grey[(colours == peak).any(-1)] = top
    return grey


def _grey(pixels: Frame, mix: Callable[[Frame], Frame] | None) -> Frame:
    """Drop the colour samples of a YXS image that is grey, or `mix` real ones, or refuse them."""
    if pixels.ndim < 3:
        return pixels
    if pixels.shape[-1] >= 3 and (pixels[..., 1:3] != pixels[..., :1]).any():
        if mix:
            return mix(pixels)
        raise InputError("is a colour image; save the channel to reconstruct as a grey image")
    return pixels[..., 0]
