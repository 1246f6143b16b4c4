"""Maps with one number to a pixel, and clouds of points."""

import re
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from ..errors import InputError
from .atomic import whole_or_absent
from .damage import header_values, reading
from .frames import is_tiff
from .pictures import read_picture

Map = NDArray[np.float32]

MAP_SUFFIXES = ".pfm", ".tif", ".tiff", ".png"
_PFM_HEADER = re.compile(rb"P([fF])\s+(\d+)\s+(\d+)\s+([-+\d.eE]+)[ \r]*\n")


def read_map(path: Path) -> Map:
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


def write_map(path: Path, values: Map, quantity: str, span: tuple[float, float] | None) -> None:
    """A PNG spreads `span`, or else the values' own, over 0 to 65535, and notes it in its text."""
    suffix = path.suffix.lower()
    with whole_or_absent(path) as partial:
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


def write_points(path: Path, points: Map, colours: NDArray[np.uint8], unit: str) -> None:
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
    with whole_or_absent(path) as partial:
        partial.write_bytes("\n".join(header).encode() + vertices.tobytes())


@header_values()
def _read_pfm(content: bytes) -> Map:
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
def _read_png(path: Path) -> Map:
    with Image.open(path, formats=("PNG",)) as image:
        if not {"black", "white"} <= image.info.keys():
            raise InputError("does not say which numbers its black and white stand for; use a PFM")
        low, high = float(image.info["black"]), float(image.info["white"])
        return np.asarray(low + (high - low) / 65535 * np.asarray(image), np.float32)
