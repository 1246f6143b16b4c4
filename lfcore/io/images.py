"""The types, size limits and checksum that all readers of images share."""

import math
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import InputError

# The YX pixels of one camera frame, in the camera's own number type.
Frame = NDArray[Any]

IMAGE_SUFFIXES = ".tif", ".tiff", ".png", ".bmp"

# The top counts of 10- to 16-bit cameras, also as stored in the high bits of 16.
FULL_SCALES = {(2**bits - 1) << shift for bits in (10, 12, 14, 16) for shift in (0, 16 - bits)}

# A header that claims more than these is refused before any memory is set aside for it.
MAX_PIXELS = 80_000_000
_MAX_BLOCK_VALUES = 16 * MAX_PIXELS


@dataclass(frozen=True)
class Channel:
    """A channel has a name and an emission wavelength. A file may give neither."""

    name: str = ""
    wavelength_nm: float | None = None


def check_frame(frame: Frame) -> Frame:
    """Return the frame, or raise InputError unless it is a 2D array of real numbers."""
    if frame.ndim != 2 or frame.dtype.kind not in "uif":
        raise InputError(f"a frame must be a 2D array of numbers, not {frame.dtype} {frame.shape}")
    return frame


def check_frame_size(shape: tuple[int, ...]) -> None:
    """Raise InputError if a frame of this (height, width) is empty or too large."""
    if math.prod(shape) > MAX_PIXELS:
        raise InputError(f"claims {size_text(shape)}; the limit is {MAX_PIXELS:,} pixels")
    if min(shape) < 1:
        raise InputError("holds no image")


def check_block_size(shape: tuple[int, ...]) -> None:
    """Raise InputError if a page, tile or chunk is too large. Libraries decode each one whole."""
    if (count := math.prod(shape)) > _MAX_BLOCK_VALUES:
        raise InputError(f"claims blocks of {count:,} values; the limit is {_MAX_BLOCK_VALUES:,}")


def size_text(shape: tuple[int, ...]) -> str:
    """Write a shape that ends in (height, width) for a message, width first: "640×480 pixels"."""
    return f"{shape[-1]}×{shape[-2]} pixels"


def array_checksum(arrays: Iterable[NDArray[Any]], start: int = 0) -> int:
    """Return the CRC-32 of the arrays' bytes, each in C order, continuing from the CRC `start`."""
    total = start
    for array in arrays:
        total = zlib.crc32(np.ascontiguousarray(array).data, total)
    return total
