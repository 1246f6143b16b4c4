"""Movies for talks and for a quick look: H.264 in MP4."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import InputError

from .atomic import atomic_write

# Without cpu-independent, x264's AVX-512 code gives other bytes each time for the same pictures.
_X264_OPTIONS = {"crf": "16", "preset": "veryfast", "x264-params": "cpu-independent=1"}


def check_movie_name(path: Path) -> None:
    """Raise InputError unless a movie's name ends in .mp4."""
    if path.suffix.lower() != ".mp4":
        raise InputError(f"{path}: the movie is an MP4, so its name must end in .mp4")


def write_movie(path: Path, pictures: Iterable[NDArray[np.uint8]], per_second: float) -> None:
    """Encode (height, width, 3) RGB pictures as they come, `per_second` of them to a second.

    The movie has the size of the first picture, and is written atomically.
    """
    import av  # It loads FFmpeg's libraries.

    check_movie_name(path)
    with atomic_write(path) as partial, av.open(partial, "w", format="mp4") as movie:
        rate = Fraction(per_second).limit_denominator(1000)
        stream = movie.add_stream("h264", rate, options=_X264_OPTIONS)
        for index, picture in enumerate(pictures):
            if not index:  # Players need even sides.
                stream.height, stream.width = (side + side % 2 for side in picture.shape[:2])
            movie.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        movie.mux(stream.encode())
