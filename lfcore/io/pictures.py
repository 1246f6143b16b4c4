"""Colour pictures of 8 or 16 bits."""

from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from ..errors import InputError
from .atomic import whole_or_absent
from .damage import reading
from .frames import MAX_PIXELS, is_tiff, size_text
from .tiff_pages import page_shape, read_page

_FORMATS = "PNG", "JPEG", "BMP", "PPM", "WEBP"


def picture_shape(path: Path) -> tuple[int, int]:
    """(height, width), from the header alone."""
    with reading(path):
        if is_tiff(path):
            with tifffile.TiffFile(path) as tiff:
                shape = page_shape(tiff.pages.first)
        else:
            with _opened(path) as image:
                shape = image.height, image.width
        if shape[0] * shape[1] > MAX_PIXELS:
            raise InputError(f"claims {size_text(shape)}; the limit is {MAX_PIXELS:,} pixels")
        return shape


def read_picture(path: Path) -> NDArray[Any]:
    """(height, width, channels), in the file's own type."""
    picture_shape(path)
    with reading(path):
        if is_tiff(path):
            with tifffile.TiffFile(path) as tiff:
                return np.atleast_3d(read_page(tiff.pages, 0))
        with _opened(path) as image:
            if image.format == "PNG" and image.mode not in ("P", "1"):
                import imagecodecs  # Pillow would cut 16-bit colour down to 8 bits.

                return np.atleast_3d(imagecodecs.png_decode(path.read_bytes()))
            return np.atleast_3d(np.asarray(image if image.mode == "I" else image.convert("RGB")))


def _opened(path: Path) -> Image.Image:
    try:
        return Image.open(path, formats=_FORMATS)
    except UnidentifiedImageError as error:
        raise InputError("is not a PNG, TIFF or JPEG picture, or is damaged") from error


def write_picture(path: Path, pixels: NDArray[Any]) -> None:
    with whole_or_absent(path) as partial:
        partial.write_bytes(encode_png(pixels))


def encode_png(pixels: NDArray[Any]) -> bytes:
    import imagecodecs

    # On photographs this is several times faster than the defaults, and as small.
    png = imagecodecs.PNG
    pixels = np.ascontiguousarray(pixels)
    return bytes(imagecodecs.png_encode(pixels, 1, strategy=png.STRATEGY.RLE, filter=png.FILTER.UP))
