"""Opening one file of camera frames, whatever its format."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
from PIL import BmpImagePlugin, Image, PngImagePlugin

from lfcore.common.errors import InputError

from ..damage import reading
from ..folders import is_zarr
from ..images import IMAGE_SUFFIXES, Frame
from ..tiff_pages import open_tiff
from .ndarrays import hdf5_stack, zarr_stack
from .stack import FrameStack, InputOptions
from .tiff import tiff_stack

_HDF5_SUFFIXES = ".h5", ".hdf5", ".hdf"
# All that can be read. A Zarr store is a folder.
FRAME_SUFFIXES = *IMAGE_SUFFIXES, ".btf", ".tf8", ".stk", *_HDF5_SUFFIXES, ".zarr"


def open_stack(path: Path, selection: InputOptions, files: ExitStack) -> FrameStack:
    """A file's content decides how it is read. It stays open until `files` closes."""
    with reading(path):
        if is_zarr(path):
            return zarr_stack(path, selection)
        with path.open("rb") as file:
            start = file.read(4)
        if start[:2] in (b"II", b"MM"):
            return tiff_stack(files.enter_context(open_tiff(path)), path, selection)
        if start == b"\x89PNG" or start[:2] == b"BM":
            # Not through Image.open, which has a size limit and a warning of its own.
            png = start == b"\x89PNG"
            kind = PngImagePlugin.PngImageFile if png else BmpImagePlugin.BmpImageFile
            image = files.enter_context(kind(path))
            return FrameStack((image.height, image.width), lambda _: _decode(image, path))
        if start in (b"\x89HDF", b"MATL") or path.suffix.lower() in _HDF5_SUFFIXES:
            return hdf5_stack(path, selection, files)
        raise InputError("is not a TIFF, PNG, BMP or HDF5 file")


def _decode(image: Image.Image, path: Path) -> Frame:
    if image.format == "PNG" and image.mode in ("RGB", "RGBA"):
        import imagecodecs  # Pillow would cut 16-bit colour down to 8 bits.

        return np.asarray(imagecodecs.png_decode(path.read_bytes()))
    return np.asarray(image.convert("RGB") if image.mode == "P" else image)
