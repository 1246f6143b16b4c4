"""Measuring how much of a dark frame's pixel-to-pixel pattern is in another frame.

Frames are (height, width) tensors, in counts, and may have NaN on their bad pixels.
"""

import torch
from torch import Tensor

# A longer exposure raises the dark current's part of the dark frame's pattern, but seldom all of
# the pattern by this factor. The fitted factor must exceed it by so many standard errors.
_MAX_PATTERN_SCALE, _STANDARD_ERRORS = 1.7, 6


def dark_pattern_scale(frame: Tensor, dark: Tensor, excess: float) -> float:
    """Return the multiple of `dark` in a frame whose offset is `excess` counts above `dark`.

    If the camera's offset has drifted, the multiple is 1: the dark frame's pattern is there in
    full. If the frame was scaled, or had a dark frame taken off, the pattern has changed by the
    same factor as the offset. A least-squares fit of the differences between neighbouring pixels
    picks the multiple, within about those two bounds.
    """
    scale = 1 + excess / max(float(dark.mean()), 1e-30)
    # The excess is too coarse to tell a very small scale, so from a half down any is allowed.
    least, most = min(max(2 * scale - 1, 0), 1), max(scale, 1)
    return min(max(_fit_pattern_scale(frame, dark)[0], least), most)


def magnified_pattern_score(frame: Tensor, dark: Tensor) -> float:
    """Return a score that is over 1 if a frame was scaled up, and its `dark` pattern with it."""
    share, error = _fit_pattern_scale(frame, dark)
    return (share - _STANDARD_ERRORS * error) / _MAX_PATTERN_SCALE


def _fit_pattern_scale(frame: Tensor, dark: Tensor) -> tuple[float, float]:
    """Fit the dark frame's pixel-to-pixel steps to the frame's; return the factor and its error."""
    steps, dark_steps = (image[1:, 1:] - image[:-1, :-1] for image in (frame, dark))
    products, power = (
        steps * dark_steps,
        (dark_steps.square() * ~steps.isnan()).sum().clamp(min=1e-30),
    )
    share, error = (torch.stack([products.nansum(), products.nan_to_num().norm()]) / power).tolist()
    return share, error
