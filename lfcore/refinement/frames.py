"""Reading the frames of a refinement."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np

from lfcore.calibration.scope import Scope
from lfcore.common.errors import InputError
from lfcore.io.frames.listing import list_frame_files
from lfcore.io.frames.series import FrameFile
from lfcore.io.frames.stack import ViewsMissing
from lfcore.io.images import Frame, check_frame, size_text

FrameSource = Frame | str | Path

# No more frames than these are looked at, so that any input takes about the same time.
_MOST_FRAMES = 7


def read_frames(
    given: Sequence[FrameSource] | FrameSource, scope: Scope
) -> tuple[list[Frame], list[int]]:
    """Return up to `_MOST_FRAMES` frames at even intervals, and their places among all of them."""
    sources = [given] if isinstance(given, np.ndarray | str | Path) else list(given)
    open_file = partial(
        FrameFile,
        cut_views=scope.cut_views,
        frame_shape=scope.frame_shape,
        colour=scope.takes_colour,
    )
    with ExitStack() as files:
        stacks: list[FrameFile | Frame] = []
        # Files are listed together, which puts the names that a shell has sorted in their order.
        for are_files, run in groupby(sources, lambda source: isinstance(source, str | Path)):
            if are_files:
                paths = list_frame_files(Path(str(source)) for source in run)
                try:
                    stacks += [files.enter_context(open_file(path)) for path in paths]
                except ViewsMissing:  # Each view may have a file of its own.
                    stacks.append(files.enter_context(open_file(paths)))
            else:
                stacks += [_as_frames(np.asarray(array), scope) for array in run]
        places = [(stack, index) for stack in stacks for index in range(len(stack))]
        if not places:
            raise InputError("there are no frames to refine the scope with")
        indices = (
            np.linspace(0, len(places) - 1, min(len(places), _MOST_FRAMES)).round().astype(int)
        )
        frames = [check_frame(stack[index]) for stack, index in (places[i] for i in indices)]
    for frame in frames:
        if frame.shape != frames[0].shape:
            first, other = size_text(frames[0].shape), size_text(frame.shape)
            raise InputError(f"the first frame has {first}, and another {other}")
    return frames, indices.tolist()


def _as_frames(array: Frame, scope: Scope) -> Frame:
    """Return an array as (frames, height, width), with any views that were cut out stacked."""
    if array.ndim != 3:
        return check_frame(array)[None]
    views, (count, height, width) = scope.cut_views or 1, array.shape
    is_cut = count % views == 0 and scope.frame_shape == (views * height, width)
    return array.reshape(-1, views * height, width) if is_cut else array
