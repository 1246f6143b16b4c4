"""Reading the pages of a TIFF, with the checks that tifffile leaves out.

Given a file that is cut short, tifffile goes on without the lost pages, or fills in zeros.
"""

import math
import struct
from pathlib import Path

import numpy as np
import tifffile

from lfcore.common.errors import InputError

from .damage import header_values
from .folders import is_zarr
from .images import Frame, check_block_size, check_frame_size

_Pages = tifffile.TiffPages | tifffile.TiffPageSeries

# A TIFF begins with one of these marks.
TIFF_BYTE_ORDERS = b"II", b"MM"
# The tags that say what the pages are: ImageDescription, and MetaMorph's list of planes.
_DESCRIBING_TAGS = {270, 33629}


def is_tiff(path: Path) -> bool:
    """Return whether a file begins as a TIFF does, whatever its suffix. A Zarr store does not."""
    if is_zarr(path):
        return False
    with path.open("rb") as file:
        return file.read(2) in TIFF_BYTE_ORDERS


def open_tiff(path: Path) -> tifffile.TiffFile:
    """Open a TIFF so that its pages are found by following their links."""
    # For ScanImage, tifffile would guess the pages' places from the file's size, and miss the last.
    return tifffile.TiffFile(path, is_scanimage=False)


def missing_pages_error() -> InputError:
    """Return the error for a TIFF that has lost some of its pages."""
    return InputError("is damaged or cut short: some of its pages are missing")


def check_all_pages_present(tiff: tifffile.TiffFile) -> None:
    """Raise InputError if the chain of pages breaks off. A whole file's last link is zero."""
    file, size = tiff.filehandle, tiff.tiff.offsetsize
    file.seek(tiff.pages.next_page_offset or 0)
    # From half a list of tags, tifffile may take a link to bytes that are no page.
    if file.read(size) != bytes(size) or not tiff.pages[-1].dataoffsets:
        raise missing_pages_error()


def has_lost_its_description(tiff: tifffile.TiffFile) -> bool:
    """Return whether the first page has a tag for a description that cannot be read.

    Some programs write the description at the end of the file. A file that is cut short may then
    lose it, and still have every page.
    """
    first, file, layout = tiff.pages.first, tiff.filehandle, tiff.tiff
    file.seek(first.offset)
    (count,) = struct.unpack(layout.tagnoformat, file.read(layout.tagnosize))
    entries = np.frombuffer(file.read(count * layout.tagsize), f"{layout.byteorder}u2")
    listed = _DESCRIBING_TAGS.intersection(entries[:: layout.tagsize // 2].tolist())
    return any(code not in first.tags for code in listed)


@header_values()
def page_shape(page: tifffile.TiffPage) -> tuple[int, int]:
    """Return a page's (height, width), or raise InputError if it is absurdly large."""
    check_frame_size(shape := (page.imagelength, page.imagewidth))
    check_block_size(page.shape)
    check_block_size(page.chunks)
    return shape


@header_values()
def _check_segments(
    page: tifffile.TiffPage | tifffile.TiffFrame, keyframe: tifffile.TiffPage
) -> None:
    """Raise InputError if some of a page's strips or tiles are lost."""
    if not keyframe.is_contiguous:
        ends = list(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)))
        if len(ends) < math.prod(keyframe.chunked) or max(ends) > page.parent.filehandle.size:
            raise InputError("is damaged or cut short: a page lacks some of its pixels")


def read_page(pages: _Pages, index: int) -> Frame:
    """Return a page's pixels as YX, or as YXS if it has colour samples."""
    page = pages[index]
    if page is None or page.keyframe is None:
        raise InputError(f"page {index + 1} is missing")
    page_shape(keyframe := page.keyframe)
    _check_segments(page, keyframe)
    return _samples_last(page.asarray(), keyframe)


def read_raw_plane(keyframe: tifffile.TiffPage, offset: int) -> Frame:
    """Read an uncompressed plane that has no page of its own, from a byte offset in the file.

    It has the shape and the number type of the page `keyframe`.
    """
    file = keyframe.parent.filehandle
    dtype = np.dtype(keyframe.dtype).newbyteorder(keyframe.parent.byteorder)
    file.seek(offset)
    return _samples_last(file.read_array(dtype, keyframe.size).reshape(keyframe.shape), keyframe)


def _samples_last(pixels: Frame, keyframe: tifffile.TiffPage) -> Frame:
    return np.moveaxis(pixels, 0, -1) if keyframe.axes == "SYX" else pixels
