"""A grid of views of one scene."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import InputError

ViewArray = NDArray[Any]  # (rows, columns, height, width, 3), uint8 or uint16
FloatMap = NDArray[np.float32]  # (height, width)

MAX_GRID_SIDE = 33
MIN_VIEW_SIDE_PX = 16
MAX_VALUES = 2**31


@dataclass(frozen=True)
class CameraGeometry:
    """A grid of parallel cameras, whose views agree at the distance `focus`."""

    focal_length_px: float
    baseline: float  # between adjacent views
    focus: float
    unit: str = "m"

    def depth(self, disparity: FloatMap) -> FloatMap:
        """Along the optical axis. What seems to lie beyond infinity is NaN."""
        inverse = disparity / (self.baseline * self.focal_length_px) + 1 / self.focus
        return np.asarray(1 / np.where(inverse > 0, inverse, np.nan), np.float32)


@dataclass(frozen=True, eq=False)
class LightField:
    """`views` is (rows, columns, height, width, 3), 8- or 16-bit sRGB.

    The centre view is [rows // 2, columns // 2]. A point at (y, x) in it with disparity d lies at
    (y − d·r, x − d·c) in the view at offset (r, c). `notes` tell the user how it was read, and
    `correction` names the view order that was found to be needed. `pending` names one that is
    known to be needed, and is still to be made.
    """

    views: ViewArray
    geometry: CameraGeometry | None = None
    notes: tuple[str, ...] = ()
    correction: str | None = None
    pending: str | None = None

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
        return self.views.shape[0], self.views.shape[1]

    @property
    def shape(self) -> tuple[int, int]:
        return self.views.shape[2], self.views.shape[3]

    @property
    def centre(self) -> NDArray[Any]:
        return np.asarray(self.views[self.grid[0] // 2, self.grid[1] // 2])

    def describe(self) -> str:
        return describe_size(self.grid, self.shape)

    def central(self, side: int) -> Self:
        """At most `side` × `side` views, around the same centre."""
        starts = (max(0, count // 2 - side // 2) for count in self.grid)
        return replace(self, views=self.views[tuple(slice(at, at + side) for at in starts)])

    def with_note(self, note: str) -> Self:
        return replace(self, notes=(*self.notes, note))


def describe_size(grid: tuple[int, ...], shape: tuple[int, ...]) -> str:
    return f"{grid[1]}×{grid[0]} views of {shape[1]}×{shape[0]} pixels"


def check_size(grid: tuple[int, ...], shape: tuple[int, ...]) -> None:
    """Readers call this before they load any pixels."""
    size = describe_size(grid, shape)
    if min(grid) < 2 or max(grid) > MAX_GRID_SIDE:
        raise InputError(f"holds {size}; a light field has 2 to {MAX_GRID_SIDE} views each way")
    if min(shape) < MIN_VIEW_SIDE_PX:
        raise InputError(f"holds {size}; views must be at least {MIN_VIEW_SIDE_PX} pixels each way")
    if 3 * grid[0] * grid[1] * shape[0] * shape[1] > MAX_VALUES:
        raise InputError(f"holds {size}; the limit is {MAX_VALUES // 3:,} pixels in all")


def to_uint8(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    return pixels if pixels.dtype == np.uint8 else (pixels >> 8).astype(np.uint8)


def to_uint16(pixels: NDArray[Any]) -> NDArray[np.uint16]:
    return pixels * np.uint16(257) if pixels.dtype == np.uint8 else pixels


Span = tuple[float, float]


_DARK = 0.6


def without_dark_views(field: LightField) -> LightField:
    """A lenslet's picture is round, so a camera's grid of views has black corners."""
    levels = field.views[:, :, ::5, ::5].mean((2, 3, 4))
    rows, columns = field.grid
    lit = levels >= _DARK * levels[rows // 2, columns // 2]
    if lit.all():
        return replace(field, views=np.ascontiguousarray(field.views))
    reach = np.maximum.outer(*(np.abs(np.arange(count) - count // 2) for count in field.grid))
    side = 2 * int(reach[~lit].min()) - 1
    if side < 3:
        raise InputError("a view next to the centre is black, or far darker than the others")
    kept = field.central(side)
    note = f"The outer views are dark, so the central {side}×{side} of {columns}×{rows} are used."
    return replace(kept, views=np.ascontiguousarray(kept.views)).with_note(note)
