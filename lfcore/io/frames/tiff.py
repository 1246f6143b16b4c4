"""Finding the frames of a TIFF, whichever program wrote it. Opening one reads few of its pages.

A *dialect* is one program's way to describe its pages, such as OME, ImageJ or ScanImage. Each has a
function that takes `pages`, a `FrameStack` of the file's pages in their stored order. It returns
that stack with axes, channels and times, or None if the file is not in its dialect.
"""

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
    read_raw_plane,
)
from .micromanager import as_micromanager_stack, is_ndtiff, ndtiff_stack
from .ome import as_ome_stack
from .own_results import is_result_xml
from .stack import FrameStack, HoldsVolumes, InputOptions, check_frame_count
from .vendors import as_scanimage_stack, with_page_times, with_stk_planes

# The seconds in each unit that ImageJ may give its frame interval.
_SECONDS_PER_UNIT = {"sec": 1.0, "s": 1.0, "ms": 1e-3, "msec": 1e-3, "min": 60.0}
# If this many first pages and the last one are alike, the others are not looked at.
_SAMPLED_PAGES = 8


def tiff_stack(tiff: tifffile.TiffFile, path: Path, options: InputOptions) -> FrameStack:
    """Return the frames of an open TIFF, as described by the first dialect that knows the file."""
    if not tiff.pages:
        raise InputError("holds no image")
    first = tiff.pages.first
    if is_result_xml(first.description):
        raise HoldsVolumes
    if options.axes and "YX" not in options.axes:
        raise InputError("is a TIFF, so its axes must have Y just before X")
    pages = FrameStack(page_shape(first), partial(read_page, tiff.pages), "I", (len(tiff.pages),))
    pages = with_page_times(tiff, pages)
    # An index vouches for its images, even where a run that was killed has left a loose last link.
    if is_ndtiff(tiff):
        if stack := ndtiff_stack(tiff, path):
            return stack
        if options.axes:
            check_all_pages_present(tiff)
        return replace(
            pages, ambiguity="the NDTiff.index beside it is missing, or does not list it"
        )
    if stack := as_micromanager_stack(tiff, path, pages):
        return stack
    check_all_pages_present(tiff)
    if has_lost_its_description(tiff):
        pages = replace(pages, ambiguity="it is cut short, and has lost its description")
    stack = (
        _as_recording(tiff, pages)
        or as_ome_stack(tiff, path, pages)
        or as_scanimage_stack(tiff, pages)
        or _as_tifffile_stack(tiff, pages)
        or _as_imagej_stack(tiff, pages)
        or _plain_pages(tiff, pages)
    )
    return _with_samples_as_channels(stack, first, options)


@header_values()
def _as_recording(tiff: tifffile.TiffFile, pages: FrameStack) -> FrameStack | None:
    """Add the times and the scope's checksum of one of Plenoscope's own recordings."""
    if not is_recording(tiff):
        return None

    @header_values()
    def time_s(page: int) -> float:
        return float(page_metadata(tiff.pages[page].aspage())["time_s"])

    scope, started = stored_scope(tiff), page_metadata(tiff.pages.first).get("started")
    return replace(
        pages,
        plane_time_s=time_s,
        is_recording=True,
        scope_checksum=None if scope is None else zlib.crc32(scope),
        started_s=started and datetime.fromisoformat(started).timestamp(),
    )


@header_values()
def _as_tifffile_stack(tiff: tifffile.TiffFile, pages: FrameStack) -> FrameStack | None:
    """Take the axes from tifffile's JSON description of an array. A file may hold several."""
    first, count = tiff.pages.first, len(tiff.pages)
    if not (first.shaped_description or "").startswith("{"):
        return None
    description = json.loads(first.shaped_description or "")
    shape, planes = description["shape"], math.prod(description["shape"]) // first.size
    stack_ndim = next((i for i in range(len(shape)) if math.prod(shape[i:]) == first.size), None)
    if stack_ndim is None:  # Another program has cropped it, and kept the description.
        return None
    check_frame_count(planes)
    axes = description.get("axes", "").ljust(stack_ndim, "Q")[:stack_ndim]
    sizes = tuple(shape[:stack_ndim])
    if description.get("truncated"):
        return _with_contiguous_planes(first, replace(pages, axes=axes, sizes=sizes))
    if planes > count:
        return _stopped_early(replace(pages, axes=axes, sizes=sizes), count)
    if planes == count > 1:
        return replace(pages, axes=axes, sizes=sizes)
    if planes > 1 and count % planes == 0 and ("C" in axes or max(sizes) < planes):
        return replace(pages, axes=f"I{axes}", sizes=(count // planes, *sizes))
    return None


@header_values()
def _as_imagej_stack(tiff: tifffile.TiffFile, pages: FrameStack) -> FrameStack | None:
    """Take the axes from ImageJ's description, or from that of an STK, LSM or FluoView file."""
    imagej = tiff.imagej_metadata or {}
    if not (imagej or tiff.flags & {"stk", "lsm", "fluoview"}):
        return None
    counts = [imagej.get(key, 1) for key in ("frames", "slices", "channels")]
    check_frame_count(claimed := max(math.prod(counts), imagej.get("images", 1)))
    count, coloured = len(tiff.pages), imagej.get("mode") in ("composite", "color")
    unit_s = _SECONDS_PER_UNIT.get(imagej.get("tunit", "sec"), 0)
    described = replace(
        pages,
        channels=dict.fromkeys(range(imagej.get("channels", 1) * coloured), Channel()),
        interval_s=imagej.get("finterval", 0) * unit_s,
    )
    if count < claimed:
        sizes = tuple(counts) if math.prod(counts) == claimed else (claimed, 1, 1)
        planned = replace(described, axes="TZC", sizes=sizes)
        if count == 1:  # ImageJ gives a very large stack a first page only.
            return _with_contiguous_planes(tiff.pages.first, planned)
        return _stopped_early(planned, count)
    # Stacks that were joined page by page keep the description of the first.
    if "images" in imagej and claimed < count:
        if claimed in counts[:2] or max(counts) == 1:
            return None
        if count > claimed + 1:  # One more may be a thumbnail.
            raise InputError(f"has {count} pages, but its ImageJ description is of {claimed}")
    series = tiff.series[0]
    if series.is_multifile or series.kind == "generic":
        return None
    stack_ndim = series.ndim - series.keyframe.ndim
    axes, sizes = series.axes[:stack_ndim], series.shape[:stack_ndim]
    stack = replace(described, read_plane=partial(read_page, series), axes=axes, sizes=sizes)
    if math.prod(sizes) > len(series):
        stack = _with_contiguous_planes(series.keyframe, stack)
    return with_stk_planes(tiff, stack)


def _stopped_early(planned: FrameStack, count: int) -> FrameStack:
    """Fill the `planned` grid with the `count` pages of a run that was stopped before its end.

    Raise InputError if there is only one page, as such a file is taken to be cut short.
    """
    if count == 1:
        raise missing_pages_error()
    return replace(planned, cells=np.arange(count))


def _with_contiguous_planes(first: tifffile.TiffPage, stack: FrameStack) -> FrameStack:
    """Return the stack, set to read its planes end to end from the `first` page's pixels on.

    This is for large stacks in which only the first plane has a TIFF page.
    """
    start = first.dataoffsets[0]
    if start + stack.grid_size * first.nbytes > first.parent.filehandle.size:
        raise InputError("is cut short")
    return replace(
        stack,
        read_plane=lambda plane: read_raw_plane(first, start + plane * first.nbytes),
        plane_time_s=lambda plane: None,
    )


def _plain_pages(tiff: tifffile.TiffFile, pages: FrameStack) -> FrameStack:
    """Return the pages in their order, without any thumbnails."""
    count = len(tiff.pages)
    sampled = [tiff.pages[i].aspage() for i in {*range(min(count, _SAMPLED_PAGES)), count - 1}]
    if all(
        not p.is_reduced and not _samples_are_frames(p) and page_shape(p) == pages.shape
        for p in sampled
    ):
        return pages
    planes: list[tuple[int, int | None]] = []  # Each frame's page, and its sample if it is one.
    shapes: dict[tuple[int, int], None] = {}
    for index in range(count):
        if not (page := tiff.pages[index].aspage()).is_reduced:
            shapes[page_shape(page)] = None
            samples = range(page.samplesperpixel) if _samples_are_frames(page) else [None]
            planes += [(index, sample) for sample in samples]
    check_frame_count(len(planes))
    if len(shapes) > 1:
        raise InputError(f"holds pages of {' and of '.join(map(size_text, [*shapes][:2]))}")

    def read(plane: int) -> Frame:
        index, sample = planes[plane]
        pixels = read_page(tiff.pages, index)
        return pixels if sample is None else pixels[..., sample]

    def time_s(plane: int) -> float | None:
        return pages.plane_time_s(planes[plane][0])

    return replace(
        pages, shape=next(iter(shapes)), read_plane=read, sizes=(len(planes),), plane_time_s=time_s
    )


def _samples_are_frames(page: tifffile.TiffPage) -> bool:
    """Return whether a page's colour planes are really frames.

    By default, tifffile stores a stack of 3 or 4 frames as one colour page.
    """
    description = page.shaped_description
    return page.axes == "SYX" and description is not None and "SYX" not in description


def _with_samples_as_channels(
    stack: FrameStack, first: tifffile.TiffPage, options: InputOptions
) -> FrameStack:
    """Make an axis of the colour samples, if the user's axes have a C or a V in their place.

    Samples that are really frames need no such letter if they are as many as the cut views.
    """
    samples, page_axes = first.samplesperpixel, first.axes.replace("S", "C")
    is_named = (options.axes or "").replace("V", "C").endswith(page_axes)
    are_views = samples == stack.pictures_per_frame(options) and _samples_are_frames(first)
    if samples == 1 or not (is_named or are_views) or stack.cells is not None:
        return stack
    if _samples_are_frames(first) and stack.axes == "I":  # Its planes are apart already.
        return replace(stack, axes="IC", sizes=(stack.sizes[0] // samples, samples))
    return replace(
        stack,
        read_plane=lambda plane: stack.read_plane(plane // samples)[..., plane % samples],
        plane_time_s=lambda plane: stack.plane_time_s(plane // samples),
        axes=f"{stack.axes}C",
        sizes=(*stack.sizes, samples),
    )
