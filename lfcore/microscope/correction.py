"""From a raw frame to the measurement that the projection operator models."""

import numpy as np
import torch
from torch import Tensor

from ..io.frames import Frame
from ..lenslets.layout import Layout
from ..lenslets.resample import Resampler
from .bad_pixels import Mask, hot_in_dark, padding, saturated, spikes
from .flat_field import flat_field
from .health import Health, HealthCheck
from .kernel import Kernel
from .offset import OffsetMeter
from .scope import Scope


class Corrector:
    """Takes off the dark level, resamples to cells, flat-fields, and weighs each pixel."""

    def __init__(self, scope: Scope, layout: Layout, kernel: Kernel, device: torch.device) -> None:
        self._layout, self._kernel, self._device, optics = layout, kernel, device, scope.optics
        self._saturation = optics.saturation_level
        self._dark = optics.dark_level if scope.dark is None else scope.dark
        self._resample = Resampler.of(layout, kernel.lit.to(device))
        self._offset = OffsetMeter(layout, kernel, device)
        # A dark frame shows the hot pixels. Without one they are told from the specimen by
        # their width, which takes a diffraction spot wider than a pixel.
        self._find_spikes = scope.dark is None and layout.pixels >= 1.5 * optics.lens_cycles

        self._hot = np.zeros(layout.frame_shape, bool)
        if scope.dark is not None:
            self._hot |= hot_in_dark(scope.dark)
        if scope.white is not None:
            self._hot |= spikes(scope.white)
        self._usual_weight = self._clear_of(self._hot)
        self._gain: Tensor | float = layout.pixel_area
        if scope.white is not None:
            self._use_white(scope.white)
        self._bad, self.weight = self._hot, self._usual_weight[:, :, None]
        white = None if scope.white is None else np.where(self._hot, np.nan, scope.white)
        self._examine = HealthCheck(layout, kernel, white, device)

    def __call__(self, frame: Frame) -> tuple[Tensor, Tensor]:
        """The (rows, columns, 1, P) measurement and its weights.

        The weights are the same object for as long as the bad pixels stay the same.
        """
        return self._cells(*self._counts(frame)[:2])

    def examined(self, frame: Frame) -> tuple[tuple[Tensor, Tensor], Health]:
        """The same, and what the frame tells of the microscope's state."""
        counts, bad, lost = self._counts(frame)
        return self._cells(counts, bad), self._examine(frame, lost, counts)

    def _counts(self, frame: Frame) -> tuple[Frame, Mask, int]:
        """The light, with NaN on the bad pixels; those; and how many of them are saturated."""
        lost = saturated(frame, self._saturation)
        bad = lost | padding(frame) | self._hot
        counts = np.subtract(frame, 0 if self._dark is None else self._dark, dtype=np.float32)
        if self._find_spikes:
            counts[bad] = 0
            bad |= spikes(counts)
        counts[bad] = np.nan
        return counts, bad, int(np.count_nonzero(lost & ~self._hot))

    def _cells(self, counts: Frame, bad: Mask) -> tuple[Tensor, Tensor]:
        if not np.array_equal(bad, self._bad):
            self._bad, self.weight = bad, (self._usual_weight * self._clear_of(bad))[:, :, None]
        image = self._tensor(counts)
        cells = self._resample(image.nan_to_num())
        cells -= self._offset(image, cells, self.weight[:, :, 0], dark_known=self._dark is not None)
        return cells.mul_(self._gain)[:, :, None], self.weight

    def _use_white(self, white: Frame) -> None:
        image, weight = self._tensor(np.where(self._hot, np.nan, white)), self._usual_weight
        cells = self._resample(image.nan_to_num())
        if self._dark is None:
            offset = self._offset(image, cells, weight, dark_known=False)
            image, cells = image - offset, cells - offset
        model = self._kernel.white[self._kernel.lit].to(self._device)
        gain, self._usual_weight = flat_field(cells * weight, model)
        self._gain = self._gain * gain
        self._offset.learn_spill(image, cells, self._usual_weight)

    def _tensor(self, image: Frame) -> Tensor:
        return torch.as_tensor(image, device=self._device).float()

    def _clear_of(self, bad: Mask) -> Tensor:
        """1 where resampling draws on good pixels inside the frame only, and 0 elsewhere."""
        return (self._resample(self._tensor(~bad)) > 0.98).float()
