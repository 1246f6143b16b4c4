"""Correcting a Fourier microscope's raw frame into the measurement of its forward model."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from lfcore.calibration.scope import FourierScope
from lfcore.common.filters import gaussian_blur, resize_laterally
from lfcore.io.images import Frame
from lfcore.operators.fourier.fields import Fields
from lfcore.operators.fourier.kernel import ViewKernel
from lfcore.optics.parameters import BLOCK_PX
from lfcore.preprocessing.exposure import ScaledImage, negative_share
from lfcore.preprocessing.flat_field import flat_field_gains
from lfcore.preprocessing.masking import MaskedFrame, PixelMasker
from lfcore.preprocessing.offset import without_offset

from ..base import Health, Measurement, PendingFrame
from ..bright_field_check import BrightFieldCheck
from ..exposure_check import ExposureCheck
from .alignment_check import AlignmentCheck
from .offset import OffsetMeter
from .stop_check import field_stop_score

# Hot pixels can be told by their width where the optics pass no more than this, in cycles a pixel.
_WIDE_SPOT_CUTOFF = 0.6
# A white frame is smoothed by this σ in pixels, as dust is out of focus and its own noise is not.
_WHITE_SIGMA_PX = 1.5
# The check for transmitted light looks at no more than about this many squares across a view.
_MOST_SQUARES = 48


class ViewCorrector:
    """A corrector turns raw frames into (1, V, y, x) measurements, with a picture for each view.

    It masks bad pixels, takes off the dark level, cuts out the views' fields, applies the flat
    field, and bins the pictures to the `kernel`'s voxels. It also runs the physical checks.
    `measured` is the (V, height, width) mask of the pixels that each view measures.
    """

    def __init__(
        self,
        scope: FourierScope,
        fields: Fields,
        measured: Tensor,
        kernel: ViewKernel,
        device: torch.device,
    ) -> None:
        wide_spots = kernel.cutoff_cycles / BLOCK_PX <= _WIDE_SPOT_CUTOFF
        self._masker = PixelMasker(scope, fields.frame_shape, device, wide_spots=wide_spots)
        self._offset = OffsetMeter(fields, kernel.reach * BLOCK_PX // kernel.voxels, device)
        self._fields, self._shape = fields, [kernel.voxels * n for n in fields.view_shape]
        self._usual_weight = measured.float().to(device)
        self._gain: Tensor | float = 1.0
        if scope.white is not None:
            white = self._masker.learn_from_white(scope.white)
            self._gain, self._usual_weight = flat_field(white, fields, self._usual_weight)
        self._weigh(self._masker.hot)
        # The square field of cut views is only the edge of their pages.
        self._knows_stop = fields.stop != ("square" if scope.optics.cut_views else "none")
        self._exposure = ExposureCheck(self._masker.dark)
        self._alignment = AlignmentCheck(kernel, fields.view_shape, device)
        self._square = kernel.voxels * -(-max(fields.view_shape) // _MOST_SQUARES)
        squares = self._squares(self._weight).shape
        self._bright_field = BrightFieldCheck(torch.eye(squares[2]), squares[:2], device)

    def send(self, frame: Frame) -> PendingFrame:
        """Start copying a frame to the device, and return a call that corrects and checks it."""
        masked = self._masker.send(frame)
        return lambda: self._examined(masked())

    def _examined(self, frame: MaskedFrame) -> tuple[Measurement, Health]:
        if (bad := frame.bad) is not self._bad and (bad ^ self._bad).count_nonzero():
            self._weigh(bad)
        light, *_ = without_offset(
            frame.image, self._masker.dark, lambda rest: (self._offset(rest), None)
        )
        weighted = self._binned(self._fields.cut(light.nan_to_num()).mul_(self._factors))
        values = weighted / self._weight.clamp(min=1e-6)
        sums, weights = self._squares(weighted), self._squares(self._weight)
        misaligned, misaligned_px = self._alignment(values[0], self._weight[0])
        return Measurement(values, self._weight), replace(
            self._exposure(frame, light, ScaledImage.of(light)),
            negative_share=negative_share(sums.sum(-1)),
            misaligned=misaligned,
            misaligned_px=misaligned_px,
            unknown_stop=0.0
            if self._knows_stop
            else field_stop_score(weighted[0], self._weight[0]),
            bright_field=self._bright_field(sums / weights.clamp(min=1e-6), weights),
        )

    def _weigh(self, bad: Tensor) -> None:
        """Set the weights of the samples, given the frame's mask of `bad` pixels."""
        weight = self._usual_weight * self._fields.cut(~bad)
        area = weight[0].numel() / (self._shape[0] * self._shape[1])
        self._bad, self._factors = bad, weight * self._gain
        self._weight = (self._binned(weight) / area).clamp_(max=1)

    def _binned(self, pictures: Tensor) -> Tensor:
        return resize_laterally(pictures[None], self._shape)

    def _squares(self, measurement: Tensor) -> Tensor:
        """Return a measurement's means over coarse squares, as (rows, columns, V)."""
        return avg_pool2d(measurement[0], self._square, ceil_mode=True).movedim(0, 2)


def flat_field(white: Tensor, fields: Fields, measured: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (V, height, width) gain and weight of each pixel of the views' fields.

    `white` is a (height, width) frame of an even specimen, with NaN on its bad pixels. `measured`
    is 1 on the pixels that each view measures. Every view keeps its own typical brightness, since
    the PSF has that.
    """
    seen = measured * fields.cut(~white.isnan())
    pictures = fields.cut(white.nan_to_num())
    # Where fields overlap, an even specimen puts the light of each on a pixel.
    layers = fields.cut(fields.to_frame(torch.ones_like(pictures)))
    alone = pictures.masked_fill((seen == 0) | (layers > 1), torch.nan).flatten(1)
    levels = alone[:, ::7].nanmedian(1).values
    levels = levels.where(levels > 0, levels.nanmedian().nan_to_num(1)).clamp(min=1e-20)
    model = fields.cut(fields.to_frame(levels.view(-1, 1, 1).expand_as(pictures)))
    both = torch.stack([pictures / model.clamp(min=1e-20) * seen, seen])
    light, count = gaussian_blur(both, (_WHITE_SIGMA_PX,) * 2)
    responses = light / count.clamp(min=1e-6) * measured
    found = [flat_field_gains(one[..., None], white.new_ones(1)) for one in responses]
    gains, weights = (torch.stack(part)[..., 0] for part in zip(*found, strict=True))
    return gains, weights
