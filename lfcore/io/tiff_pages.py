"""The pages of a TIFF, and whether they are all there. tifffile goes on without the lost ones."""

import math
import struct
from pathlib import Path

import numpy as np
import tifffile

from lfcore.common.errors import InputError

from .damage import header_values
from .folders import is_zarr
from .images import Frame, check_block_size, check_frame_size

Pages = tifffile.TiffPages | tifffile.TiffPageSeries

# The tags that say what the pages are: ImageDescription, and MetaMorph's list of planes.
_DESCRIBING_TAGS = {270, 33629}


def open_tiff(path: Path) -> tifffile.TiffFile:
    # For ScanImage, tifffile would guess the pages' places from the file's size, and miss the last.
    return tifffile.TiffFile(path, is_scanimage=False)


def missing_pages_error() -> InputError:
    return InputError("is damaged or cut short: some of its pages are missing")


def check_all_pages_present(tiff: tifffile.TiffFile) -> None:
    """Each page links to the next, and in a file that is whole the last one links to nothing."""
    file, size = tiff.filehandle, tiff.tiff.offsetsize
    file.seek(tiff.pages.next_page_offset or 0)
    # From half a list of tags, tifffile may take a link to bytes that are no page.
    if file.read(size) != bytes(size) or not tiff.pages[-1].dataoffsets:
        raise missing_pages_error()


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


def read_raw(like: tifffile.TiffPage, offset: int) -> Frame:
    """An uncompressed plane that has no page of its own, and the shape and type of this one."""
    dtype = np.dtype(like.dtype).newbyteorder(like.parent.byteorder)
    like.parent.filehandle.seek(offset)
    return _samples_last(
        like.parent.filehandle.read_array(dtype, like.size).reshape(like.shape), like
    )


def _samples_last(pixels: Frame, like: tifffile.TiffPage) -> Frame:
    return np.moveaxis(pixels, 0, -1) if like.axes == "SYX" else pixels


def is_tiff(path: Path) -> bool:
    if is_zarr(path):
        return False
    with path.open("rb") as file:
        return file.read(2) in (b"II", b"MM")
