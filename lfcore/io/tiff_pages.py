"""The pages of a TIFF, and whether they are all there. tifffile goes on without the lost ones."""

import math
import struct
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tifffile

from ..errors import InputError
from .damage import header_values
from .stacks import Frame, check_block_size, check_frame_size

Pages = tifffile.TiffPages | tifffile.TiffPageSeries

# The tags that say what the pages are: ImageDescription, and MetaMorph's list of planes.
_DESCRIBING_TAGS = {270, 33629}


def open_tiff(path: Path) -> tifffile.TiffFile:
    # For ScanImage, tifffile would guess the pages' places from the file's size, and miss the last.
    return tifffile.TiffFile(path, is_scanimage=False)


def cut_short() -> InputError:
    return InputError("is damaged or cut short: some of its pages are missing")


def check_whole(tiff: tifffile.TiffFile) -> None:
    """Each page links to the next, and in a file that is whole the last one links to nothing."""
    file, size = tiff.filehandle, tiff.tiff.offsetsize
    file.seek(tiff.pages.next_page_offset or 0)
    if file.read(size) != bytes(size):
        raise cut_short()


def has_lost_its_description(tiff: tifffile.TiffFile) -> bool:
    """Some writers put the description last, so that a cut takes it and leaves every page."""
    first, file, form = tiff.pages.first, tiff.filehandle, tiff.tiff
    file.seek(first.offset)
    (count,) = struct.unpack(form.tagnoformat, file.read(form.tagnosize))
    entries = np.frombuffer(file.read(count * form.tagsize), f"{form.byteorder}u2")
    listed = _DESCRIBING_TAGS.intersection(entries[:: form.tagsize // 2].tolist())
    return any(code not in first.tags for code in listed)


@header_values()
def page_shape(page: tifffile.TiffPage) -> tuple[int, int]:
    """The height and width, which are checked against the limits."""
    check_frame_size(shape := (page.imagelength, page.imagewidth))
    check_block_size(page.shape)
    check_block_size(page.chunks)
    return shape


@header_values()
def _check_segments(page: tifffile.TiffPage | tifffile.TiffFrame, like: tifffile.TiffPage) -> None:
    """tifffile would fill the strips or tiles that are lost with zeros."""
    if not like.is_contiguous:
        ends = list(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)))
        if len(ends) < math.prod(like.chunked) or max(ends) > page.parent.filehandle.size:
            raise InputError("is damaged or cut short: a page lacks some of its pixels")


def read_page(pages: Pages, index: int) -> Frame:
    """The pixels of a page, with any colour samples last."""
    page = pages[index]
    if page is None or page.keyframe is None:
        raise InputError(f"page {index + 1} is missing")
    page_shape(like := page.keyframe)
    _check_segments(page, like)
    return _samples_last(page.asarray(), like)


def raw_reader(like: tifffile.TiffPage, offset_of: Callable[[int], int]) -> Callable[[int], Frame]:
    """A function that reads uncompressed planes, which have no page of their own to describe them,
    from their offsets in the file. They have the shape and type of the page `like`."""
    file, dtype = like.parent.filehandle, np.dtype(like.dtype).newbyteorder(like.parent.byteorder)

    def read(plane: int) -> Frame:
        file.seek(offset_of(plane))
        return _samples_last(file.read_array(dtype, like.size).reshape(like.shape), like)

    return read


def _samples_last(pixels: Frame, like: tifffile.TiffPage) -> Frame:
    return np.moveaxis(pixels, 0, -1) if like.axes == "SYX" else pixels
