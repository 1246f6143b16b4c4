"""Correcting a Fourier microscope's raw frame into the measurement of its forward model."""

import torch
from torch import Tensor

from lfcore.calibration.scope import FourierScope
from lfcore.common.filters import resize_laterally
from lfcore.io.images import Frame
from lfcore.operators.fourier.fields import Fields
from lfcore.operators.fourier.kernel import ViewKernel
from lfcore.optics.parameters import BLOCK_PX
from lfcore.preprocessing.exposure import ScaledImage
from lfcore.preprocessing.masking import MaskedFrame, PixelMasker

from ..base import Health, Measurement, PendingFrame
from ..exposure_check import ExposureCheck

# Hot pixels can be told by their width where the optics pass no more than this, in cycles a pixel.
_WIDE_SPOT_CUTOFF = 0.6


class ViewCorrector:
    """A corrector turns raw frames into (1, V, y, x) measurements, with a picture for each view.

    It masks bad pixels, takes off the dark level, cuts out the views' fields, and bins them to the
    `kernel`'s voxels.
    """

    def __init__(
        self, scope: FourierScope, fields: Fields, kernel: ViewKernel, device: torch.device
    ) -> None:
        wide_spots = kernel.cutoff_cycles / BLOCK_PX <= _WIDE_SPOT_CUTOFF
        self._masker = PixelMasker(scope, fields.frame_shape, device, wide_spots=wide_spots)
        self._fields, self._usual_weight = fields, fields.owned.float().to(device)
        self._shape = [kernel.voxels * count for count in fields.view_shape]
        self._exposure = ExposureCheck(self._masker.dark)
        self._weigh(self._masker.hot)

    def send(self, frame: Frame) -> PendingFrame:
        """Start copying a frame to the device, and return a call that corrects and checks it."""
        masked = self._masker.send(frame)
        return lambda: self._examined(masked())

    def _examined(self, frame: MaskedFrame) -> tuple[Measurement, Health]:
        if (bad := frame.bad) is not self._bad and (bad ^ self._bad).count_nonzero():
            self._weigh(bad)
        dark = self._masker.dark
        light = frame.image if dark is None else frame.image - dark
        values = self._binned(self._fields.cut(light.nan_to_num()).mul_(self._pixel_weight))
        measurement = Measurement(values.div_(self._weight.clamp(min=1e-6)), self._weight)
        return measurement, self._exposure(frame, light, ScaledImage.of(light))

    def _weigh(self, bad: Tensor) -> None:
        """Set the weights of the pixels and the samples, given the frame's mask of `bad` ones."""
        self._bad, self._pixel_weight = bad, self._usual_weight * self._fields.cut(~bad)
        area = self._pixel_weight[0].numel() / (self._shape[0] * self._shape[1])
        self._weight = (self._binned(self._pixel_weight) / area).clamp_(max=1)

    def _binned(self, pictures: Tensor) -> Tensor:
        return resize_laterally(pictures[None], self._shape)
