"""Frames that are all different, and reading them back as a series."""

import numpy as np

from lfcore.io.inputs import survey
from lfcore.io.series import Series
from lfcore.io.stacks import Selection

TWO = np.random.default_rng(0).integers(0, 60_000, (12, 2, 20, 30), np.uint16)
ONE = TWO[:, 0]


def series_of(inputs, selection):
    return Series(survey(inputs, selection), selection)


def read(inputs, *selection, **named):
    """The TCYX frames, with -1 for a missing one, and the first channel's times."""
    with series_of(inputs, Selection(*selection, **named)) as series:
        channels = len(series.channels)
        taken = [[series.read(t, c) for c in range(channels)] for t in range(len(series))]
    gap = np.full(series.shape, -1)
    pixels = np.array([[gap if one.frame is None else one.frame for one in row] for row in taken])
    return pixels[:, 0] if channels == 1 else pixels, [row[0].time_s for row in taken]


def same(found, expected):
    np.testing.assert_array_equal(found[0], expected)


def without(frames, *lost):
    """The frames as `read` gives them when those at these indices are lost."""
    frames = frames.astype(int)
    for index in lost:
        frames[index] = -1
    return frames


def timeline(inputs, **selection):
    return series_of(inputs, Selection(**selection)).timeline
