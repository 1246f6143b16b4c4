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

from lfcore.common.errors import InputError

from ..damage import header_values
from ..images import Channel, Frame, size_text
from ..recordings import is_recording, page_metadata, stored_scope
from ..tiff_pages import (
    check_all_pages_present,
    has_lost_its_description,
    missing_pages_error,
    page_shape,
    read_page,
    read_raw,
)
from .micromanager import as_micromanager_stack, is_ndtiff, ndtiff_stack
from .ome import as_ome_stack
from .own_results import is_result_xml
from .stack import FrameStack, HoldsVolumes, InputOptions, check_frame_count
from .vendors import as_scanimage_stack, with_page_times, with_stk_planes

_SECONDS = {"sec": 1.0, "s": 1.0, "ms": 1e-3, "msec": 1e-3, "min": 60.0}


def tiff_stack(tiff: tifffile.TiffFile, path: Path, selection: InputOptions) -> FrameStack:
    if not tiff.pages:
        raise InputError("holds no image")
    first = tiff.pages.first
    if is_result_xml(first.description):
        raise HoldsVolumes
    if selection.axes and "YX" not in selection.axes:
        raise InputError("is a TIFF, so its axes must have Y just before X")
    pages = FrameStack(page_shape(first), partial(read_page, tiff.pages), "I", (len(tiff.pages),))
    pages = with_page_times(tiff, pages)
    # An index vouches for its images, even where a run that was killed has left a loose last link.
    if is_ndtiff(tiff):
        if stack := ndtiff_stack(tiff, path):
            return stack
        if selection.axes:
            check_all_pages_present(tiff)
        return replace(pages, doubt="the NDTiff.index beside it is missing, or does not list it")
    if stack := as_micromanager_stack(tiff, path, pages):
        return stack
    check_all_pages_present(tiff)
    if has_lost_its_description(tiff):
        pages.doubt = "it is cut short, and has lost its description"
    stack = (
        _recording(tiff, pages)
        or as_ome_stack(tiff, path, pages)
        or as_scanimage_stack(tiff, pages)
        or _shaped(tiff, pages)
        or _described(tiff, pages)
        or _plain(tiff, pages)
    )
    return _with_samples_as_channels(stack, first, selection)


@header_values()
def _recording(tiff: tifffile.TiffFile, pages: FrameStack) -> FrameStack | None:
    if not is_recording(tiff):
        return None

    @header_values()
    def time_s(page: int) -> float:
        return float(page_metadata(tiff.pages[page].aspage())["time_s"])

    scope, started = stored_scope(tiff), page_metadata(tiff.pages.first).get("started")
    return replace(
        pages,
        time_s=time_s,
        is_recording=True,
        scope_checksum=None if scope is None else zlib.crc32(scope),
        started=started and datetime.fromisoformat(started).timestamp(),
    )


@header_values()
def _shaped(tiff: tifffile.TiffFile, pages: FrameStack) -> FrameStack | None:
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
        return _stopped_early(replace(pages, axes=axes, sizes=sizes), count)
    if planes == count > 1:
        return replace(pages, axes=axes, sizes=sizes)
    if planes > 1 and count % planes == 0 and ("C" in axes or max(sizes) < planes):
        return replace(pages, axes=f"I{axes}", sizes=(count // planes, *sizes))
    return None


@header_values()
def _described(tiff: tifffile.TiffFile, pages: FrameStack) -> FrameStack | None:
    """ImageJ's stacks, and those of other programs whose axes tifffile knows."""
    imagej = tiff.imagej_metadata or {}
    if not (imagej or tiff.flags & {"stk", "lsm", "fluoview"}):
        return None
    counts = [imagej.get(key, 1) for key in ("frames", "slices", "channels")]
    check_frame_count(told := max(math.prod(counts), imagej.get("images", 1)))
    count, coloured = len(tiff.pages), imagej.get("mode") in ("composite", "color")
    described = replace(
        pages,
        channels=dict.fromkeys(range(imagej.get("channels", 1) * coloured), Channel()),
        interval_s=imagej.get("finterval", 0) * _SECONDS.get(imagej.get("tunit", "sec"), 0),
    )
    if count < told:
        sizes = tuple(counts) if math.prod(counts) == told else (told, 1, 1)
        planned = replace(described, axes="TZC", sizes=sizes)
        # ImageJ gives a very large stack a first page only.
        return (
            _stopped_early(planned, count) if count > 1 else _contiguous(tiff.pages.first, planned)
        )
    # Stacks that were joined page by page keep the description of the first.
    if "images" in imagej and told < count:
        if told in counts[:2] or max(counts) == 1:
            return None
        if count > told + 1:  # One more may be a thumbnail.
            raise InputError(f"has {count} pages, but its ImageJ description is of {told}")
    series = tiff.series[0]
    if series.is_multifile or series.kind == "generic":
        return None
    stacked = series.ndim - series.keyframe.ndim
    axes, sizes = series.axes[:stacked], series.shape[:stacked]
    stack = replace(described, read=partial(read_page, series), axes=axes, sizes=sizes)
    if math.prod(sizes) > len(series):
        stack = _contiguous(series.keyframe, stack)
    return with_stk_planes(tiff, stack)


def _stopped_early(planned: FrameStack, count: int) -> FrameStack:
    """A file that is whole, with fewer pages than its description plans. Where the first page is
    the only one, it describes all that follow it, and they have been cut off."""
    if count == 1:
        raise missing_pages_error()
    return replace(planned, cells=np.arange(count))


def _contiguous(first: tifffile.TiffPage, stack: FrameStack) -> FrameStack:
    """Planes that follow the first page's pixels, with no pages of their own."""
    start = first.dataoffsets[0]
    if start + math.prod(stack.sizes) * first.nbytes > first.parent.filehandle.size:
        raise InputError("is cut short")
    return replace(
        stack,
        read=lambda plane: read_raw(first, start + plane * first.nbytes),
        time_s=lambda plane: None,
    )


def _plain(tiff: tifffile.TiffFile, pages: FrameStack) -> FrameStack:
    """The pages in their order, less any thumbnails."""
    count = len(tiff.pages)
    some = [tiff.pages[i].aspage() for i in {*range(min(count, 8)), count - 1}]
    if all(
        not p.is_reduced and not _holds_frames(p) and page_shape(p) == pages.shape for p in some
    ):
        return pages
    found: list[tuple[int, int | None]] = []
    shapes: dict[tuple[int, int], None] = {}
    for index in range(count):
        if not (page := tiff.pages[index].aspage()).is_reduced:
            shapes[page_shape(page)] = None
            samples = range(page.samplesperpixel) if _holds_frames(page) else [None]
            found += [(index, sample) for sample in samples]
    check_frame_count(len(found))
    if len(shapes) > 1:
        raise InputError(f"holds pages of {' and of '.join(map(size_text, [*shapes][:2]))}")

    def read(plane: int) -> Frame:
        index, sample = found[plane]
        pixels = read_page(tiff.pages, index)
        return pixels if sample is None else pixels[..., sample]

    def time_s(plane: int) -> float | None:
        return pages.time_s(found[plane][0])

    return replace(pages, shape=next(iter(shapes)), read=read, sizes=(len(found),), time_s=time_s)


def _holds_frames(page: tifffile.TiffPage) -> bool:
    """Left to its defaults, tifffile stores a series of 3 or 4 frames as colour planes."""
    told = page.shaped_description
    return page.axes == "SYX" and told is not None and "SYX" not in told


def _with_samples_as_channels(
    stack: FrameStack, first: tifffile.TiffPage, told: InputOptions
) -> FrameStack:
    """Where the user's axes have a C in the place of the colours."""
    samples, place = first.samplesperpixel, first.axes.replace("S", "C")
    if samples == 1 or not (told.axes or "").endswith(place) or stack.cells is not None:
        return stack
    if _holds_frames(first) and stack.axes == "I":  # Its planes are apart already.
        return replace(stack, axes="IC", sizes=(stack.sizes[0] // samples, samples))
    return replace(
        stack,
        read=lambda plane: stack.read(plane // samples)[..., plane % samples],
        time_s=lambda plane: stack.time_s(plane // samples),
        axes=f"{stack.axes}C",
        sizes=(*stack.sizes, samples),
    )
