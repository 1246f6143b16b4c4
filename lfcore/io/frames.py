"""Reading camera frames, one at a time."""

import logging
import math
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from ..errors import InputError, concerning
from .recordings import is_recording, page_facts

Frame = NDArray[Any]

MAX_PIXELS = 80_000_000
IMAGE_SUFFIXES = ".tif", ".tiff", ".png", ".bmp"


class FrameFile:
    """A TIFF, whose pages are a time series, or a PNG or BMP. Frames keep their own type."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.shape = 0, 0
        self._readers: list[Callable[[], Frame]] = []
        self._stamped: tifffile.TiffPages | None = None
        with ExitStack() as stack:
            with reading(self.path):
                if is_tiff(self.path):
                    self._add_tiff(stack.enter_context(tifffile.TiffFile(self.path)))
                else:
                    image = stack.enter_context(Image.open(self.path, formats=("PNG", "BMP")))
                    self._add((image.height, image.width), [partial(_decode, image, self.path)])
                if not self._readers:
                    raise InputError("holds no image")
            self._open = stack.pop_all()

    def __len__(self) -> int:
        return len(self._readers)

    def __getitem__(self, index: int) -> Frame:
        with reading(self.path):
            return check_frame(_grey(self._readers[index]()))

    def __iter__(self) -> Iterator[Frame]:
        return (self[index] for index in range(len(self)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def time_s(self, index: int) -> float | None:
        """When the frame was taken, where the file says so."""
        if self._stamped is None:
            return None
        with reading(self.path):
            return float(page_facts(self._stamped[index].aspage())["time_s"])

    def close(self) -> None:
        self._open.close()

    def _add(self, shape: tuple[int, int], readers: list[Callable[[], Frame]]) -> None:
        if math.prod(shape) > MAX_PIXELS:
            raise InputError(f"claims {size_text(shape)}; the limit is {MAX_PIXELS:,} pixels")
        if self._readers and shape != self.shape:
            raise InputError(f"holds pages of {size_text(self.shape)} and of {size_text(shape)}")
        self.shape = shape
        self._readers += readers

    def _add_tiff(self, tiff: tifffile.TiffFile) -> None:
        if is_recording(tiff):  # Its pages are all alike, so only the first need be parsed.
            self._stamped, first = tiff.pages, tiff.pages.first
            readers = [partial(_read_page, tiff.pages, i) for i in range(len(tiff.pages))]
            self._add((first.imagelength, first.imagewidth), list(readers))
            return
        for series in tiff.series:
            _check_axes(series, tiff)
        if any(series.is_multifile or series.kind == "generic" for series in tiff.series):
            # The file's own pages in their own order, where tifffile would follow links to other
            # files, or group pages by their compression.
            for index, page in enumerate(tiff.pages):
                if not (key := page.keyframe or tiff.pages.first).is_reduced:
                    shape = key.imagelength, key.imagewidth
                    self._add(shape, [partial(_read_page, tiff.pages, index)])
        else:
            for series in tiff.series:
                self._add_series(series)

    def _add_series(self, series: tifffile.TiffPageSeries) -> None:
        page = series.keyframe
        shape = page.imagelength, page.imagewidth
        pages = series.size // page.size
        if pages > len(series):  # ImageJ describes only the first page of a very large stack.
            start = page.dataoffsets[0]
            if start + series.nbytes > page.parent.filehandle.size:
                raise InputError("is cut short")
            read = partial(_read_raw, page)
            self._add(shape, [partial(read, start + i * page.nbytes) for i in range(pages)])
        elif page.axes == "SYX" and page.is_shaped:
            # Left to its defaults, tifffile stores a series of 3 or 4 frames as colour planes.
            self._add(shape, [partial(_read_page, series, 0, i) for i in range(page.shape[0])])
        else:
            self._add(shape, [partial(_read_page, series, i) for i in range(pages)])


def is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) in (b"II", b"MM")


def read_mean_frame(path: str | Path) -> NDArray[np.float32]:
    """The mean of a file's frames, as for a white or dark frame recorded several times."""
    with FrameFile(path) as frames:
        total = np.zeros(frames.shape)
        for frame in frames:
            total += frame
        return (total / len(frames)).astype(np.float32)


def check_frame(frame: Frame) -> Frame:
    if frame.ndim != 2 or frame.dtype.kind not in "uif":
        raise InputError(f"a frame must be a 2D array of numbers, not {frame.dtype} {frame.shape}")
    return frame


def size_text(shape: tuple[int, ...]) -> str:
    return f"{shape[-1]}×{shape[-2]} pixels"


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever an image library makes of a bad file into one message."""
    complaints: list[str] = []

    def note(record: logging.LogRecord) -> bool:
        complaints.append(record.getMessage())
        return False

    # Where pages are lost, tifffile only logs it and goes on with the rest.
    logger = logging.getLogger("tifffile")
    logger.addFilter(note)
    try:
        with concerning(path):
            try:
                yield
            except InputError:
                raise
            except UnidentifiedImageError as error:
                raise InputError("is not a TIFF, PNG or BMP image") from error
            except Exception as error:
                if isinstance(error, OSError) and error.strerror:
                    raise InputError(f"cannot be read: {error.strerror}") from error
                raise InputError(f"is damaged or cut short ({error})") from error
            if any(sign in text for text in complaints for sign in _SIGNS_OF_LOSS):
                raise InputError("is damaged or cut short: some of its pages are missing")
    finally:
        logger.removeFilter(note)


_SIGNS_OF_LOSS = "page offset", "first page", "corrupted", "missing", "failed to reshape"


def _check_axes(series: tifffile.TiffPageSeries, tiff: tifffile.TiffFile) -> None:
    sizes = dict(zip(series.axes, series.shape, strict=True))
    stacked = [
        n for axis, n in zip(series.axes, series.shape, strict=True) if axis not in "YXS" and n > 1
    ]
    # Some writers call any stack's pages channels. Real channels have colours or names.
    coloured = (tiff.imagej_metadata or {}).get("mode") in ("composite", "color")
    named = re.search(r"<Channel [^>]*Name=", tiff.ome_metadata or "")
    if len(stacked) > 1 or (sizes.get("C", 1) > 1 and (coloured or named)):
        raise InputError(
            f"has the axes {series.axes}; save each channel or position as its own series"
        )


def _read_page(
    pages: tifffile.TiffPageSeries | tifffile.TiffPages, index: int, plane: int | None = None
) -> Frame:
    page = pages[index]
    if page is None:
        raise InputError(f"page {index + 1} is missing")
    pixels = page.asarray()
    if plane is not None:
        return np.asarray(pixels[plane])
    return np.moveaxis(pixels, 0, -1) if page.axes == "SYX" else pixels


def _read_raw(page: tifffile.TiffPage, offset: int) -> Frame:
    tiff = page.parent
    dtype = np.dtype(page.dtype).newbyteorder(tiff.byteorder)
    return tiff.filehandle.read_array(dtype, page.size, offset).reshape(page.shape)


def _decode(image: Image.Image, path: Path) -> Frame:
    if image.format == "PNG" and image.mode in ("RGB", "RGBA"):
        import imagecodecs  # Pillow would cut 16-bit colour down to 8 bits.

        return np.asarray(imagecodecs.png_decode(path.read_bytes()))
    return np.asarray(image.convert("RGB") if image.mode == "P" else image)


def _grey(pixels: Frame) -> Frame:
    if pixels.ndim < 3:
        return pixels
    if pixels.shape[-1] >= 3 and (pixels[..., 1:3] != pixels[..., :1]).any():
        raise InputError("is a colour image; save the channel to reconstruct as a grey image")
    return pixels[..., 0]
