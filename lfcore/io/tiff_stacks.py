"""The frames of a TIFF, whichever program wrote it. Opening one reads few of its pages."""

import json
import math
import zlib
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path

import numpy as np
import tifffile

from ..errors import InputError
from .mm_stacks import as_micromanager_stack
from .ome_stacks import as_ome_stack
from .ome_tiff import is_result_xml
from .recordings import is_recording, page_facts, stored_scope
from .stacks import (
    Channel,
    Frame,
    IsResult,
    Selection,
    Stack,
    check_block_size,
    check_frame_count,
    check_frame_size,
    size_text,
)

_Pages = tifffile.TiffPages | tifffile.TiffPageSeries
_SECONDS = {"sec": 1.0, "s": 1.0, "ms": 1e-3, "msec": 1e-3, "min": 60.0}


def tiff_stack(tiff: tifffile.TiffFile, path: Path, selection: Selection) -> Stack:
    if not tiff.pages:
        raise InputError("holds no image")
    first = tiff.pages.first
    if is_result_xml(first.description):
        raise IsResult
    if selection.axes and "YX" not in selection.axes:
        raise InputError("is a TIFF, so its axes must have Y just before X")
    pages = Stack(_shape(first), partial(_read_page, tiff.pages), "I", (len(tiff.pages),))
    stack = (
        _recording(tiff, pages)
        or as_micromanager_stack(tiff, pages)
        or as_ome_stack(tiff, path, pages)
        or _shaped(tiff, pages)
        or _described(tiff, pages)
        or _plain(tiff, pages)
    )
    return _with_samples_as_channels(stack, first, selection)


def _recording(tiff: tifffile.TiffFile, pages: Stack) -> Stack | None:
    if not is_recording(tiff):
        return None
    scope, started = stored_scope(tiff), page_facts(tiff.pages.first).get("started")
    return replace(
        pages,
        time_s=lambda page: float(page_facts(tiff.pages[page].aspage())["time_s"]),
        scope_checksum=None if scope is None else zlib.crc32(scope),
        started=started and datetime.fromisoformat(started).timestamp(),
    )


def _shaped(tiff: tifffile.TiffFile, pages: Stack) -> Stack | None:
    """tifffile's own description of an array, of which the file may hold several."""
    first, count = tiff.pages.first, len(tiff.pages)
    if not (first.shaped_description or "").startswith("{"):
        return None
    told = json.loads(first.shaped_description or "")
    shape, planes = told["shape"], math.prod(told["shape"]) // first.size
    stacked = next((i for i in range(len(shape)) if math.prod(shape[i:]) == first.size), None)
    if stacked is None:  # Another program has cropped it, and kept the description.
        return None
    check_frame_count(planes)
    axes, sizes = told.get("axes", "").ljust(stacked, "Q")[:stacked], tuple(shape[:stacked])
    if told.get("truncated"):
        return _contiguous(first, replace(pages, axes=axes, sizes=sizes))
    if planes > count:
        raise InputError("is damaged or cut short: some of its pages are missing")
    if planes == count > 1:
        return replace(pages, axes=axes, sizes=sizes)
    if planes > 1 and count % planes == 0 and ("C" in axes or max(sizes) < planes):
        return replace(pages, axes=f"I{axes}", sizes=(count // planes, *sizes))
    return None


def _described(tiff: tifffile.TiffFile, pages: Stack) -> Stack | None:
    """ImageJ's stacks, and those of other programs whose axes tifffile knows."""
    imagej = tiff.imagej_metadata or {}
    if not (imagej or tiff.flags & {"stk", "lsm", "fluoview", "scanimage", "ndtiff"}):
        return None
    counts = [imagej.get(key, 1) for key in ("frames", "slices", "channels")]
    check_frame_count(told := max(math.prod(counts), imagej.get("images", 1)))
    # Stacks that were joined page by page keep the description of the first.
    if "images" in imagej and told < (count := len(tiff.pages)):
        if told in counts[:2] or max(counts) == 1:
            return None
        if count > told + 1:  # One more may be a thumbnail.
            raise InputError(f"has {count} pages, but its ImageJ description is of {told}")
    series = tiff.series[0]
    if series.is_multifile or series.kind == "generic":
        return None
    stacked = series.ndim - series.keyframe.ndim
    coloured = imagej.get("mode") in ("composite", "color")
    stack = replace(
        pages,
        read=partial(_read_page, series),
        axes=series.axes[:stacked],
        sizes=series.shape[:stacked],
        channels=dict.fromkeys(range(imagej.get("channels", 1) * coloured), Channel()),
        interval_s=imagej.get("finterval", 0) * _SECONDS.get(imagej.get("tunit", "sec"), 0),
    )
    # ImageJ describes only the first page of a very large stack.
    return _contiguous(series.keyframe, stack) if math.prod(stack.sizes) > len(series) else stack


def _contiguous(first: tifffile.TiffPage, stack: Stack) -> Stack:
    start, file = first.dataoffsets[0], first.parent.filehandle
    if start + math.prod(stack.sizes) * first.nbytes > file.size:
        raise InputError("is cut short")
    dtype = np.dtype(first.dtype).newbyteorder(first.parent.byteorder)

    def read(plane: int) -> Frame:
        pixels = file.read_array(dtype, first.size, start + plane * first.nbytes)
        return _samples_last(pixels.reshape(first.shape), first)

    return replace(stack, read=read)


def _plain(tiff: tifffile.TiffFile, pages: Stack) -> Stack:
    """The pages in their order, less any thumbnails."""
    count = len(tiff.pages)
    some = [tiff.pages[i].aspage() for i in {*range(min(count, 8)), count - 1}]
    if all(not p.is_reduced and not _holds_frames(p) and _shape(p) == pages.shape for p in some):
        return pages
    found: list[tuple[int, int | None]] = []
    shapes: dict[tuple[int, int], None] = {}
    for index in range(count):
        if not (page := tiff.pages[index].aspage()).is_reduced:
            shapes[_shape(page)] = None
            samples = range(page.samplesperpixel) if _holds_frames(page) else [None]
            found += [(index, sample) for sample in samples]
    check_frame_count(len(found))
    if len(shapes) > 1:
        raise InputError(f"holds pages of {' and of '.join(map(size_text, [*shapes][:2]))}")

    def read(plane: int) -> Frame:
        index, sample = found[plane]
        pixels = _read_page(tiff.pages, index)
        return pixels if sample is None else pixels[..., sample]

    return Stack(next(iter(shapes)), read, "I", (len(found),))


def _holds_frames(page: tifffile.TiffPage) -> bool:
    """Left to its defaults, tifffile stores a series of 3 or 4 frames as colour planes."""
    told = page.shaped_description
    return page.axes == "SYX" and told is not None and "SYX" not in told


def _with_samples_as_channels(stack: Stack, first: tifffile.TiffPage, told: Selection) -> Stack:
    """Where the user's axes have a C in the place of the colours."""
    samples, place = first.samplesperpixel, first.axes.replace("S", "C")
    if samples == 1 or not (told.axes or "").endswith(place) or stack.cells is not None:
        return stack
    if _holds_frames(first) and stack.axes == "I":  # Its planes are apart already.
        return replace(stack, axes="IC", sizes=(stack.sizes[0] // samples, samples))
    return replace(
        stack,
        read=lambda plane: stack.read(plane // samples)[..., plane % samples],
        axes=f"{stack.axes}C",
        sizes=(*stack.sizes, samples),
    )


def _shape(page: tifffile.TiffPage) -> tuple[int, int]:
    check_frame_size(shape := (page.imagelength, page.imagewidth))
    check_block_size(page.shape)
    check_block_size(page.chunks)
    return shape


def _read_page(pages: _Pages, index: int) -> Frame:
    page = pages[index]
    if page is None or page.keyframe is None:
        raise InputError(f"page {index + 1} is missing")
    _shape(page.keyframe)
    return _samples_last(page.asarray(), page.keyframe)


def _samples_last(pixels: Frame, like: tifffile.TiffPage) -> Frame:
    return np.moveaxis(pixels, 0, -1) if like.axes == "SYX" else pixels
