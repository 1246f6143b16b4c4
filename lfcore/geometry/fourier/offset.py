"""Reading a camera's offset from the part of a Fourier microscope's frame that no view lights."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from lfcore.operators.fourier.fields import Fields
from lfcore.preprocessing.offset import Offset

# The frame is read in squares of this many pixels to a side, and needs this many outside the views.
_SQUARE_PX, _FEWEST_SQUARES = 8, 16
# Partial views and stray light fall on some of them, so only this share of the dimmest counts.
_DIMMEST_SHARE = 0.25
# The tails of the PSF put up to this share of the frame's mean light there.
_STRAY_SHARE = 0.02
# Noise is allowed for by this many standard errors.
_STANDARD_ERRORS = 3


class OffsetMeter:
    """A meter that reads the camera's offset from the frames of one scope.

    Without a field stop, the light of a view goes on for `reach_px` beyond its field.
    """

    def __init__(self, fields: Fields, reach_px: int, device: torch.device) -> None:
        height, width = (side + 2 * reach_px for side in fields.shape)
        lit = fields.to_frame(torch.ones(()).expand(len(fields.centres), height, width), reach_px)
        self._side = min(_SQUARE_PX, *fields.frame_shape)
        unlit = (avg_pool2d(lit[None], self._side).flatten() == 0).nonzero()[:, 0]
        self._unlit = unlit.to(device) if len(unlit) >= _FEWEST_SQUARES else None

    def __call__(self, image: Tensor) -> Offset:
        """Measure the offset of a (height, width) frame that has NaN on its bad pixels.

        Where the views fill the frame, the offset is only known to be no higher than their dimmest
        squares. It is then read as 0, or as their mean if that is negative.
        """
        # The even rows choose the squares and the odd ones are read, so noise biases nothing.
        side = max(self._side // 2, 1), self._side
        rows = len(image) // self._side * self._side
        halves = avg_pool2d(torch.stack([image[:rows:2], image[1:rows:2]]), side).flatten(1)
        mean_light = halves.nanmean()
        halves = halves if self._unlit is None else halves[:, self._unlit]
        chosen, read = halves[:, ~halves.isnan().any(0)]
        read = read[chosen.argsort()[: round(_DIMMEST_SHARE * len(chosen))]]
        if len(read) < 2:
            return Offset(0, 0)
        level, scatter, mean = torch.stack([read.mean(), read.std(), mean_light]).tolist()
        if self._unlit is None:
            return Offset(min(level, 0), _STANDARD_ERRORS * scatter)
        noise = _STANDARD_ERRORS * scatter / len(read) ** 0.5
        return Offset(level, noise + _STRAY_SHARE * abs(mean - level))
