import math
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import InputError

Frame = NDArray[Any]
MAX_PIXELS = 80_000_000


@dataclass(frozen=True)
class Channel:
    name: str = ""
    wavelength_nm: float | None = None


def check_frame_size(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MAX_PIXELS:
        raise InputError(f"claims {size_text(shape)}; the limit is {MAX_PIXELS:,} pixels")
    if min(shape) < 1:
        raise InputError("holds no image")


def check_block_size(shape: tuple[int, ...]) -> None:
    """Of a page, a tile or a chunk: the least that a library decodes."""
    if (count := math.prod(shape)) > 16 * MAX_PIXELS:
        raise InputError(f"claims blocks of {count:,} values; the limit is {16 * MAX_PIXELS:,}")


def check_frame(frame: Frame) -> Frame:
    if frame.ndim != 2 or frame.dtype.kind not in "uif":
        raise InputError(f"a frame must be a 2D array of numbers, not {frame.dtype} {frame.shape}")
    return frame


def size_text(shape: tuple[int, ...]) -> str:
    return f"{shape[-1]}×{shape[-2]} pixels"


IMAGE_SUFFIXES = ".tif", ".tiff", ".png", ".bmp"


def checksum_of(arrays: Iterable[Frame]) -> int:
    total = 0
    for array in arrays:
        total = zlib.crc32(np.ascontiguousarray(array).data, total)
    return total
