"""Split one picture into its views, which are interleaved (ESLF) or tiled side by side."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import InputError

from ..light_field import MIN_VIEW_SIDE_PX, ViewArray
from .file_names import is_eslf

# A picture that is named as ESLF, but shows no period, is taken to have an Illum's 14×14 views.
_ILLUM_ESLF_SIDE = 14
_CANDIDATE_SIDES = range(2, 18)
# Tiles are views if neighbours differ by less than this fraction of what unrelated pixels do.
_MAX_TILE_DIFFERENCE = 0.5
# Views are interleaved if the pixel differences vary over a period by a fifth of their mean, along
# both axes. A score is the product of those two variances.
_MIN_PERIOD_SCORE = 0.2**4
# Multiples of the true period score as well, so the shortest within this of the best is taken.
_PERIOD_TOLERANCE = 0.7


def split_picture(picture: NDArray[Any], path: Path, side: int | None) -> ViewArray:
    """Split a (height, width, 3) picture into (rows, columns, height, width, 3) views.

    `side` is the number of views that are interleaved each way. Without it, the layout is found
    from the pixels and from the name of `path`.
    """
    if side is None:
        side = _find_interleaved_side(picture)
        if side in (2, 4, 8, 16) and path.suffix.lower() in (".jpg", ".jpeg", ".webp"):
            side = None  # That period comes from the blocks of its compression.
    if side is None and not is_eslf(path):
        if (views := split_tiles(picture)) is not None:
            return views
        raise InputError(
            "is a single picture, and shows no grid of views; open the folder of views, or for an "
            "ESLF image, give the number of views each way"
        )
    side = side or _ILLUM_ESLF_SIDE
    height, width = (size // side for size in picture.shape[:2])
    whole = picture[: height * side, : width * side]
    return whole.reshape(height, side, width, side, 3).transpose(1, 3, 0, 2, 4)


def split_tiles(picture: NDArray[Any]) -> ViewArray | None:
    """Split a (height, width, 3) picture into the square grid of tiles that are most alike.

    Return None if no grid has tiles that are alike enough to be views of one scene.
    """
    best, lowest = None, _MAX_TILE_DIFFERENCE
    for side in _CANDIDATE_SIDES:
        (height, spare_rows), (width, spare_columns) = (divmod(n, side) for n in picture.shape[:2])
        if spare_rows or spare_columns or min(height, width) < MIN_VIEW_SIDE_PX:
            continue
        views = picture.reshape(side, height, side, width, 3).transpose(0, 2, 1, 3, 4)
        grey = views[:, :, ::3, ::3, 1].astype(np.float32)
        adjacent = max(np.abs(np.diff(grey, axis=axis)).mean() for axis in (0, 1))
        unrelated = np.abs(grey - np.roll(grey, (height // 6, width // 6), (2, 3))).mean()
        ratio = adjacent / (unrelated + 1e-9)
        if 0 < ratio < lowest:
            best, lowest = np.ascontiguousarray(views), ratio
    return best


def _find_interleaved_side(picture: NDArray[Any]) -> int | None:
    """Return how many views a picture interleaves each way, or None if it shows no such period.

    Adjacent pixels differ little under a lenslet, and much from one lenslet to the next. So their
    differences repeat with the lenslets.
    """
    scores = np.ones(len(_CANDIDATE_SIDES))
    for lines in (picture[::5, :, 1], picture[:, ::5, 1].T):
        profile = np.abs(np.diff(lines.astype(np.float32))).mean(0)
        for index, side in enumerate(_CANDIDATE_SIDES):
            if len(profile) < MIN_VIEW_SIDE_PX * side - 1:
                scores[index] = 0
                continue
            folded = profile[: len(profile) // side * side].reshape(-1, side)
            folded = folded / (folded.mean(1, keepdims=True) + 1e-9)
            scores[index] *= max(0, folded.mean(0).var() - folded.var(0).mean() / len(folded))
    if scores.max() < _MIN_PERIOD_SCORE:
        return None
    return _CANDIDATE_SIDES[int(np.argmax(scores > _PERIOD_TOLERANCE * scores.max()))]
