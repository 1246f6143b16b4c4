"""Opening one file of camera frames, whatever its format."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
from PIL import BmpImagePlugin, Image, PngImagePlugin

from lfcore.common.errors import InputError

from ..damage import reading
from ..folders import is_zarr
from ..images import IMAGE_SUFFIXES, Frame
from ..tiff_pages import TIFF_BYTE_ORDERS, open_tiff
from .ndarrays import hdf5_stack, zarr_stack
from .stack import FrameStack, InputOptions
from .tiff import tiff_stack

_HDF5_SUFFIXES = ".h5", ".hdf5", ".hdf"
# The suffixes of all the files that are looked for in a folder of frames.
FRAME_SUFFIXES = *IMAGE_SUFFIXES, ".btf", ".tf8", ".stk", *_HDF5_SUFFIXES, ".zarr"


def open_stack(path: Path, options: InputOptions, files: ExitStack) -> FrameStack:
    """Open a TIFF, PNG, BMP, HDF5 or Zarr file with the reader that its content calls for.

    The file stays open until `files` is closed. One that cannot be read raises InputError.
    """
    with reading(path):
        if is_zarr(path):
            return zarr_stack(path, options)
        with path.open("rb") as file:
            magic = file.read(4)
        if magic[:2] in TIFF_BYTE_ORDERS:
            return tiff_stack(files.enter_context(open_tiff(path)), path, options)
        if magic == b"\x89PNG" or magic[:2] == b"BM":
            # Not through Image.open, which has a size limit and a warning of its own.
            is_png = magic == b"\x89PNG"
            kind = PngImagePlugin.PngImageFile if is_png else BmpImagePlugin.BmpImageFile
            image = files.enter_context(kind(path))
            return FrameStack((image.height, image.width), lambda _: _decode_picture(image, path))
        if magic in (b"\x89HDF", b"MATL") or path.suffix.lower() in _HDF5_SUFFIXES:
            return hdf5_stack(path, options, files)
        raise InputError("is not a TIFF, PNG, BMP or HDF5 file")


def _decode_picture(image: Image.Image, path: Path) -> Frame:
    if image.format == "PNG" and image.mode in ("RGB", "RGBA"):
        import imagecodecs  # Pillow would cut 16-bit colour down to 8 bits.

        return np.asarray(imagecodecs.png_decode(path.read_bytes()))
    return np.asarray(image.convert("RGB") if image.mode == "P" else image)
