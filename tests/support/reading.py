"""Frames that are all different, and reading them back as a series."""

import numpy as np

from lfcore.io.frames.inputs import scan_inputs
from lfcore.io.frames.series import FrameSeries
from lfcore.io.frames.stack import InputOptions

# TCYX frames of two channels, and TYX frames of one.
TWO = np.random.default_rng(0).integers(0, 60_000, (12, 2, 20, 30), np.uint16)
ONE = TWO[:, 0]


def series_of(inputs, options):
    return FrameSeries(scan_inputs(inputs, options), options)


def read(inputs, *options, **named):
    """Return the TCYX frames, with -1 for a missing one, and the first channel's times."""
    with series_of(inputs, InputOptions(*options, **named)) as series:
        channels = len(series.channels)
        results = [[series.read(t, c) for c in range(channels)] for t in range(len(series))]
    gap = np.full(series.shape, -1)
    pixels = np.array([[gap if one.frame is None else one.frame for one in row] for row in results])
    return pixels[:, 0] if channels == 1 else pixels, [row[0].time_s for row in results]


def same(found, expected):
    """Assert that what `read` has found holds the expected frames."""
    np.testing.assert_array_equal(found[0], expected)


def without(frames, *lost):
    """Return the frames as `read` gives them when those at these indices are lost."""
    frames = frames.astype(int)
    for index in lost:
        frames[index] = -1
    return frames


def timeline(inputs, **options):
    return series_of(inputs, InputOptions(**options)).timeline
