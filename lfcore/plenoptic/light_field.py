"""The light field of a camera: a grid of views of one scene, with its limits and pixel types."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import InputError

ViewArray = NDArray[Any]  # (rows, columns, height, width, 3), uint8 or uint16
FloatMap = NDArray[np.float32]  # (height, width), such as disparity or confidence
Span = tuple[float, float]  # the lowest and the highest disparity of a range, in pixels

MAX_GRID_SIDE = 33
MIN_VIEW_SIDE_PX = 16
MAX_VALUES = 2**31  # colour values in all views together

# A view counts as dark if its mean is below this fraction of the centre view's.
_DARK_VIEW_FRACTION = 0.6


@dataclass(frozen=True)
class CameraGeometry:
    """A camera geometry describes a grid of parallel cameras, and so turns disparity into depth.

    `baseline` is the distance between adjacent cameras, and `focus` the depth at which the
    disparity is 0. Both are in `unit`.
    """

    focal_length_px: float
    baseline: float
    focus: float
    unit: str = "m"

    def depth(self, disparity: FloatMap) -> FloatMap:
        """Convert disparity d, in pixels, to depth z along the optical axis, in `unit`.

        1 / z = d / (baseline · focal_length_px) + 1 / focus. Points beyond infinity become NaN.
        """
        inverse = disparity / (self.baseline * self.focal_length_px) + 1 / self.focus
        return np.asarray(1 / np.where(inverse > 0, inverse, np.nan), np.float32)


@dataclass(frozen=True, eq=False)
class LightField:
    """A light field is a grid of views: (rows, columns, height, width, 3) in 8- or 16-bit sRGB.

    The centre view is [rows // 2, columns // 2]. A point at (y, x) in it with disparity d lies at
    (y − d·r, x − d·c) in the view at offset (r, c). `notes` tell the user how it was read.

    `corrected_order` is the key of `VIEW_ORDERS` that was applied automatically to the stored
    views. `pending_order` is one that they are known to need, and that is still to be applied.
    """

    views: ViewArray
    geometry: CameraGeometry | None = None
    notes: tuple[str, ...] = ()
    corrected_order: str | None = None
    pending_order: str | None = None

    def __post_init__(self) -> None:
        shape = self.views.shape
        if len(shape) != 5 or shape[-1] != 3 or self.views.dtype not in (np.uint8, np.uint16):
            raise InputError(
                "views must be uint8 or uint16 (rows, columns, height, width, 3), "
                f"not {self.views.dtype} {shape}"
            )
        check_size(shape[:2], shape[2:4])

    @property
    def grid(self) -> tuple[int, int]:
        """Return the (rows, columns) of the grid of views."""
        return self.views.shape[0], self.views.shape[1]

    @property
    def shape(self) -> tuple[int, int]:
        """Return the (height, width) of one view, in pixels."""
        return self.views.shape[2], self.views.shape[3]

    @property
    def bits(self) -> int:
        """Return the bit depth of the views, which is 8 or 16."""
        return 8 * self.views.itemsize

    @property
    def centre(self) -> NDArray[Any]:
        """Return the centre view, as (height, width, 3)."""
        return np.asarray(self.views[self.grid[0] // 2, self.grid[1] // 2])

    def describe(self) -> str:
        """Return the size in words, such as "9×9 views of 622×432 pixels"."""
        return _describe_size(self.grid, self.shape)

    def central(self, side: int) -> Self:
        """Return the light field of at most `side` × `side` views around the same centre view."""
        starts = (max(0, count // 2 - side // 2) for count in self.grid)
        return replace(self, views=self.views[tuple(slice(at, at + side) for at in starts)])

    def with_note(self, note: str) -> Self:
        """Return the same light field with one more note for the user."""
        return replace(self, notes=(*self.notes, note))


def check_size(grid: tuple[int, ...], shape: tuple[int, ...]) -> None:
    """Raise InputError unless (rows, columns) views of (height, width) pixels are within limits.

    Readers call this before they load any pixels.
    """
    size = _describe_size(grid, shape)
    if min(grid) < 2 or max(grid) > MAX_GRID_SIDE:
        raise InputError(f"holds {size}; a light field has 2 to {MAX_GRID_SIDE} views each way")
    if min(shape) < MIN_VIEW_SIDE_PX:
        raise InputError(f"holds {size}; views must be at least {MIN_VIEW_SIDE_PX} pixels each way")
    if 3 * grid[0] * grid[1] * shape[0] * shape[1] > MAX_VALUES:
        raise InputError(f"holds {size}; the limit is {MAX_VALUES // 3:,} pixels in all")


def without_dark_views(field: LightField) -> LightField:
    """Return the largest central square of well-lit views, or all views if none is dark.

    The image behind a lenslet is round, so a lenslet camera's grid of views has black corners.
    The views of the result are contiguous in memory.
    """
    levels = field.views[:, :, ::5, ::5].mean((2, 3, 4))
    rows, columns = field.grid
    lit = levels >= _DARK_VIEW_FRACTION * levels[rows // 2, columns // 2]
    if lit.all():
        return replace(field, views=np.ascontiguousarray(field.views))
    ring = np.maximum.outer(*(np.abs(np.arange(count) - count // 2) for count in field.grid))
    side = 2 * int(ring[~lit].min()) - 1
    if side < 3:
        raise InputError("a view next to the centre is black, or far darker than the others")
    kept = field.central(side)
    note = f"The outer views are dark, so the central {side}×{side} of {columns}×{rows} are used."
    return replace(kept, views=np.ascontiguousarray(kept.views)).with_note(note)


def to_uint8(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    """Convert 16-bit pixels to 8 bits. Pixels of 8 bits are returned as they are."""
    return pixels if pixels.dtype == np.uint8 else (pixels >> 8).astype(np.uint8)


def to_uint16(pixels: NDArray[Any]) -> NDArray[np.uint16]:
    """Convert 8-bit pixels to the full range of 16 bits. Those of 16 are returned as they are."""
    return pixels * np.uint16(257) if pixels.dtype == np.uint8 else pixels


def to_rgb(values: NDArray[Any]) -> NDArray[Any]:
    """Copy (..., channels) grey or colour pixels of any type to (..., 3) of uint8 or uint16.

    Alpha is dropped. Values of other types are scaled to 16 bits. White is taken to be 1 or 255
    where the largest value suggests that, and is otherwise the largest value. Black is 0, unless
    the values are centred on 0.
    """
    values = values[..., :3] if values.shape[-1] > 2 else values[..., :1]
    rgb_shape = *values.shape[:-1], 3
    if values.dtype.kind == "u" and values.dtype.itemsize <= 2:
        return np.broadcast_to(values, rgb_shape).astype(f"u{values.dtype.itemsize}", order="C")
    low, high = float(values.min()), float(values.max())
    if not math.isfinite(high - low):
        raise InputError("holds NaN or infinite values")
    white = 1 if high <= 1.5 else 255 if 64 < high <= 255 else high
    black = min(low, -white) if low < -abs(high) / 2 else 0
    scale = np.float32(65535 / (white - black))
    rgb = np.empty(rgb_shape, np.uint16)
    for part, source in zip(rgb, values, strict=True):  # In parts, to keep temporary arrays small.
        part[...] = ((source.astype(np.float32) - black) * scale + 0.5).clip(0, 65535)
    return rgb


def _describe_size(grid: tuple[int, ...], shape: tuple[int, ...]) -> str:
    return f"{grid[1]}×{grid[0]} views of {shape[1]}×{shape[0]} pixels"
