"""Read and write colour pictures, maps of one number a pixel, and point clouds."""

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
from lfcore.io.images import check_frame_size
from lfcore.io.tiff_pages import is_tiff, page_shape, read_page

from ..light_field import FloatMap

MAP_SUFFIXES = ".pfm", ".tif", ".tiff", ".png"
_PILLOW_FORMATS = "PNG", "JPEG", "BMP", "PPM", "WEBP"
_PFM_HEADER = re.compile(rb"P([fF])\s+(\d+)\s+(\d+)\s+([-+\d.eE]+)[ \r]*\n")


def picture_shape(path: Path) -> tuple[int, int]:
    """Return a picture's (height, width) from its header, and refuse one that is too large."""
    with reading(path):
        if is_tiff(path):
            with tifffile.TiffFile(path) as tiff:
                shape = page_shape(tiff.pages.first)
        else:
            with _open_picture(path) as image:
                shape = image.height, image.width
        check_frame_size(shape)
        return shape


def read_picture(path: Path) -> NDArray[Any]:
    """Read a picture as (height, width, channels), in the file's own data type."""
    picture_shape(path)
    with reading(path):
        if is_tiff(path):
            with tifffile.TiffFile(path) as tiff:
                return np.atleast_3d(read_page(tiff.pages, 0))
        with _open_picture(path) as image:
            if image.format == "PNG" and image.mode not in ("P", "1"):
                import imagecodecs  # Pillow would cut 16-bit colour down to 8 bits.

                return np.atleast_3d(imagecodecs.png_decode(path.read_bytes()))
            return np.atleast_3d(np.asarray(image if image.mode == "I" else image.convert("RGB")))


def write_picture(path: Path, pixels: NDArray[Any]) -> None:
    """Write (height, width, 3) pixels of 8 or 16 bits as a PNG, atomically."""
    with atomic_write(path) as partial:
        partial.write_bytes(encode_png(pixels))


def encode_png(pixels: NDArray[Any]) -> bytes:
    """Return the bytes of a PNG file with (height, width, 3) pixels of 8 or 16 bits."""
    import imagecodecs

    # On photographs this is several times faster than the defaults, and as small.
    png = imagecodecs.PNG
    pixels = np.ascontiguousarray(pixels)
    return bytes(imagecodecs.png_encode(pixels, 1, strategy=png.STRATEGY.RLE, filter=png.FILTER.UP))


def read_map(path: Path) -> FloatMap:
    """Read a (height, width) map from a PFM, a float TIFF, a .npy file, or a PNG of `write_map`."""
    with reading(path):
        if path.suffix.lower() == ".npy":
            values = np.load(path, allow_pickle=False)
        elif path.suffix.lower() == ".png":
            values = _read_png_map(path)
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
    """Write a (height, width) map atomically, as the PFM, PNG or TIFF that the name's ending asks.

    `quantity` is noted in a PNG or a TIFF. A PNG spreads `span`, or else the range of the values,
    over 0 to 65535, and gives both ends in its text fields `black` and `white`.
    """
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
            fractions = np.nan_to_num((values - low) / (high - low or 1), nan=1).clip(0, 1)
            Image.fromarray((65535 * fractions).round().astype(np.uint16)).save(
                partial, "PNG", pnginfo=text
            )
        else:
            tifffile.imwrite(partial, values.astype(np.float32), metadata={"quantity": quantity})


def write_points(path: Path, points: FloatMap, colours: NDArray[np.uint8], unit: str) -> None:
    """Write (N, 3) points in `unit`, and their (N, 3) colours, as a binary PLY file."""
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


def _open_picture(path: Path) -> Image.Image:
    try:
        return Image.open(path, formats=_PILLOW_FORMATS)
    except UnidentifiedImageError as error:
        raise InputError("is not a PNG, TIFF or JPEG picture, or is damaged") from error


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
def _read_png_map(path: Path) -> FloatMap:
    """Read a 16-bit PNG, and scale it back to the range that its text fields give."""
    with Image.open(path, formats=("PNG",)) as image:
        if not {"black", "white"} <= image.info.keys():
            raise InputError("does not say which numbers its black and white stand for; use a PFM")
        low, high = float(image.info["black"]), float(image.info["white"])
        return np.asarray(low + (high - low) / 65535 * np.asarray(image), np.float32)
