"""All the views in one picture: interleaved pixel by pixel (ESLF), or tiled side by side."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import InputError

from ..light_field import MIN_VIEW_SIDE_PX, ViewArray
from .file_names import is_eslf

ESLF_SIDE = 14
_SIDES = range(2, 18)


def split_picture(picture: NDArray[Any], path: Path, side: int | None) -> ViewArray:
    """The views in a (height, width, 3) picture. `side` says how many are interleaved each way."""
    if side is None:
        side = _interleaved_side(picture)
        if side in (2, 4, 8, 16) and path.suffix.lower() in (".jpg", ".jpeg", ".webp"):
            side = None  # Those are the blocks of its compression.
    if side is None and not is_eslf(path):
        if (views := split_tiles(picture)) is not None:
            return views
        raise InputError(
            "is a single picture, and shows no grid of views; open the folder of views, or for an "
            "ESLF image, give the number of views each way"
        )
    side = side or ESLF_SIDE
    height, width = (size // side for size in picture.shape[:2])
    whole = picture[: height * side, : width * side]
    return whole.reshape(height, side, width, side, 3).transpose(1, 3, 0, 2, 4)


def split_tiles(picture: NDArray[Any]) -> ViewArray | None:
    """The square grid of tiles in which neighbours are most alike, if they are alike at all."""
    best, lowest = None, 0.5
    for side in _SIDES:
        (height, spare_rows), (width, spare_columns) = (divmod(n, side) for n in picture.shape[:2])
        if spare_rows or spare_columns or min(height, width) < MIN_VIEW_SIDE_PX:
            continue
        views = picture.reshape(side, height, side, width, 3).transpose(0, 2, 1, 3, 4)
        grey = views[:, :, ::3, ::3, 1].astype(np.float32)
        apart = max(np.abs(np.diff(grey, axis=axis)).mean() for axis in (0, 1))
        unlike = apart / (
            np.abs(grey - np.roll(grey, (height // 6, width // 6), (2, 3))).mean() + 1e-9
        )
        if 0 < unlike < lowest:
            best, lowest = np.ascontiguousarray(views), unlike
    return best


def _interleaved_side(picture: NDArray[Any]) -> int | None:
    """Neighbouring pixels differ little under a lenslet, and much from one to the next. So their
    differences repeat with the lenslets."""
    scores = np.ones(len(_SIDES))
    for lines in (picture[::5, :, 1], picture[:, ::5, 1].T):
        profile = np.abs(np.diff(lines.astype(np.float32))).mean(0)
        for index, side in enumerate(_SIDES):
            if len(profile) < MIN_VIEW_SIDE_PX * side - 1:
                scores[index] = 0
                continue
            folded = profile[: len(profile) // side * side].reshape(-1, side)
            folded = folded / (folded.mean(1, keepdims=True) + 1e-9)
            scores[index] *= max(0, folded.mean(0).var() - folded.var(0).mean() / len(folded))
    if scores.max() < 0.2**4:
        return None
    return _SIDES[int(np.argmax(scores > 0.7 * scores.max()))]
