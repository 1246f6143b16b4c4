"""Colour pictures of 8 or 16 bits."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError
from PIL.PngImagePlugin import PngInfo

from lfcore.common.errors import InputError
from lfcore.io.atomic import atomic_write
from lfcore.io.damage import header_values, reading
from lfcore.io.images import MAX_PIXELS, size_text
from lfcore.io.tiff_pages import is_tiff, page_shape, read_page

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
    with atomic_write(path) as partial:
        partial.write_bytes(encode_png(pixels))


def encode_png(pixels: NDArray[Any]) -> bytes:
    import imagecodecs

    # On photographs this is several times faster than the defaults, and as small.
    png = imagecodecs.PNG
    pixels = np.ascontiguousarray(pixels)
    return bytes(imagecodecs.png_encode(pixels, 1, strategy=png.STRATEGY.RLE, filter=png.FILTER.UP))


# JOINED: Maps with one number to a pixel, and clouds of points.


FloatMap = NDArray[np.float32]

MAP_SUFFIXES = ".pfm", ".tif", ".tiff", ".png"
_PFM_HEADER = re.compile(rb"P([fF])\s+(\d+)\s+(\d+)\s+([-+\d.eE]+)[ \r]*\n")


def read_map(path: Path) -> FloatMap:
    """A PFM, a float TIFF, a .npy array, or a PNG that `write_map` made."""
    with reading(path):
        if path.suffix.lower() == ".npy":
            values = np.load(path, allow_pickle=False)
        elif path.suffix.lower() == ".png":
            values = _read_png(path)
        elif not is_tiff(path):
            values = _read_pfm(path.read_bytes())
        else:
            values = None
    values = np.squeeze(read_picture(path) if values is None else values)
    if values.ndim != 2 or values.dtype.kind != "f":
        raise InputError(f"{path}: is not a map with one floating-point number to a pixel")
    return np.array(values, np.float32)


def write_map(
    path: Path, values: FloatMap, quantity: str, span: tuple[float, float] | None
) -> None:
    """A PNG spreads `span`, or else the values' own, over 0 to 65535, and notes it in its text."""
    suffix = path.suffix.lower()
    with atomic_write(path) as partial:
        if suffix == ".pfm":
            header = f"Pf\n{values.shape[1]} {values.shape[0]}\n-1.0\n".encode()
            partial.write_bytes(header + values[::-1].astype("<f4").tobytes())
        elif suffix == ".png":
            known = values[np.isfinite(values)]
            low, high = span or (map(float, (known.min(), known.max())) if known.size else (0, 1))
            text = PngInfo()
            for key, value in (("quantity", quantity), ("black", low), ("white", high)):
                text.add_text(key, str(value))
            shares = np.nan_to_num((values - low) / (high - low or 1), nan=1).clip(0, 1)
            Image.fromarray((65535 * shares).round().astype(np.uint16)).save(
                partial, "PNG", pnginfo=text
            )
        else:
            tifffile.imwrite(partial, values.astype(np.float32), metadata={"quantity": quantity})


def write_points(path: Path, points: FloatMap, colours: NDArray[np.uint8], unit: str) -> None:
    """A binary PLY file of (N, 3) points and their (N, 3) colours."""
    vertices = np.empty(len(points), [("position", "<f4", 3), ("colour", "u1", 3)])
    vertices["position"], vertices["colour"] = points, colours
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"comment unit: {unit}; x is right, y is up, and the camera looks along -z",
        f"element vertex {len(points)}",
        *(f"property float {axis}" for axis in "xyz"),
        *(f"property uchar {name}" for name in ("red", "green", "blue")),
        "end_header\n",
    ]
    with atomic_write(path) as partial:
        partial.write_bytes("\n".join(header).encode() + vertices.tobytes())


@header_values()
def _read_pfm(content: bytes) -> FloatMap:
    header = _PFM_HEADER.match(content)
    if not header:
        raise InputError("is not a PFM, TIFF, PNG or .npy map")
    shape = int(header[3]), int(header[2]), 3 if header[1] == b"F" else 1
    count = shape[0] * shape[1] * shape[2]
    if len(content) < header.end() + 4 * count:
        raise InputError("is cut short")
    order = "<" if float(header[4]) < 0 else ">"
    return np.frombuffer(content, f"{order}f4", count, header.end()).reshape(shape)[::-1, :, 0]


@header_values()
def _read_png(path: Path) -> FloatMap:
    with Image.open(path, formats=("PNG",)) as image:
        if not {"black", "white"} <= image.info.keys():
            raise InputError("does not say which numbers its black and white stand for; use a PFM")
        low, high = float(image.info["black"]), float(image.info["white"])
        return np.asarray(low + (high - low) / 65535 * np.asarray(image), np.float32)
