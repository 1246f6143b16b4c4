"""From a raw frame to the measurement that the projection operator models."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from lfcore.calibration.scope import Scope
from lfcore.calibration.sensor import saturated_pixels
from lfcore.common.transfers import DeviceTransfer
from lfcore.io.images import Frame
from lfcore.lenslets.grid import LensletLayout
from lfcore.lenslets.resample import Resampler
from lfcore.operators.lenslet.kernel import Kernel
from lfcore.preprocessing.bad_pixels import count_floored_pixels, find_zeroed_pixels, hot_pixels
from lfcore.preprocessing.flat_field import flat_field_gains
from lfcore.preprocessing.offset import (
    Offset,
    OffsetMeter,
    dark_pattern_scale,
    magnified_pattern_score,
)

from ..base import Health, Measurement, PendingFrame
from .health import CorrectedFrame, HealthCheck

# A dark frame that varies by less than this, in counts, was made up or rounded flat.
_LEAST_DARK_NOISE = 0.5
# Hot pixels can be told by their width where a diffraction spot is this many pixels wide.
_LEAST_SPOT_PX = 1.5
# A hot pixel stands this many times as high above the frame's floor as its neighbours do.
_SPIKE_CONTRAST = 4
# A resampled pixel is measured if it draws this share of its value from good pixels.
_LEAST_GOOD_SHARE = 0.98


class FrameCorrector:
    """Turns raw frames into measurements, which are (1, rows, columns, P) for a lenslet grid.

    It masks bad pixels, takes off the dark level, resamples each lenslet's lit pixels, applies the
    flat field, and weighs each pixel.
    """

    def __init__(
        self, scope: Scope, layout: LensletLayout, kernel: Kernel, device: torch.device
    ) -> None:
        self._layout, self._kernel, self._device, optics = layout, kernel, device, scope.optics
        self._saturation, self._link = optics.saturation_level, DeviceTransfer(device)
        self._dark = None if scope.dark is None else self._tensor(scope.dark)
        if self._dark is None and optics.dark_level is not None:
            self._dark = torch.full(layout.frame_shape, float(optics.dark_level), device=device)
        # A camera whose dark frame varies cannot give many pixels of one value above that frame's.
        self._noisy_dark_level = None
        if scope.dark is not None and scope.dark.std() > _LEAST_DARK_NOISE:
            self._noisy_dark_level = float(np.median(scope.dark))
        self._resample = Resampler.of(layout, kernel.lit.to(device))
        self._offset = OffsetMeter(layout, kernel, device)
        # A dark frame shows the hot pixels. Without one they are told from the specimen by
        # their width, which takes a diffraction spot wider than a pixel.
        self._find_spikes = (
            scope.dark is None and layout.pixels >= _LEAST_SPOT_PX * optics.lens_cycles
        )

        self._hot = torch.zeros(layout.frame_shape, dtype=torch.bool, device=device)
        if scope.dark is not None:
            self._hot |= self._tensor(hot_pixels(scope.dark)) > 0
        white = None if scope.white is None else self._tensor(scope.white)
        if white is not None:
            self._hot |= _spikes(white)
            white.masked_fill_(self._hot, torch.nan)
        self._usual_weight = self._clear_of(self._hot)
        self._gain: Tensor | float = layout.pixel_area
        if white is not None:
            white = self._use_white(white)
        self._bad, self._weight = self._hot, self._usual_weight[None]
        self._examine = HealthCheck(layout, kernel, white, self._dark, device)

    def __call__(self, frame: Frame) -> Measurement:
        """Return the measurement in a (height, width) frame, without the physical checks."""
        corrected = self._correct(frame, self._tensor(frame))
        return Measurement(corrected.cells, corrected.weight)

    def send(self, frame: Frame) -> PendingFrame:
        """Start a frame on its way to the device, to be corrected and examined there."""
        arrived = self._link.send(frame)

        def examined() -> tuple[Measurement, Health]:
            corrected = self._correct(frame, arrived())
            return Measurement(corrected.cells, corrected.weight), self._examine(corrected)

        return examined

    def _correct(self, frame: Frame, raw: Tensor) -> CorrectedFrame:
        bad, lost, padded, cut = self._hot, 0, 0, 0
        if (mask := saturated_pixels(frame, self._saturation)).any():
            bad = bad | torch.from_numpy(mask).to(self._device)
            lost = int(bad.count_nonzero() - self._hot.count_nonzero())
        zeros = find_zeroed_pixels(frame)
        if zeros.padding is not None:
            bad = bad | torch.from_numpy(zeros.padding).to(self._device)
            padded = int(zeros.padding.sum())
        image = raw.masked_fill(bad, 0)
        if zeros.cut is not None:  # The pixels were dim, and are taken to have had no light.
            floor = zeros.threshold if self._dark is None else self._dark.clamp(max=zeros.threshold)
            image, cut = image.where(raw != 0, floor), int(zeros.cut.sum())
        threshold = zeros.threshold
        if self._noisy_dark_level is not None and not cut:
            cut = count_floored_pixels(frame, self._noisy_dark_level)
            threshold = float(np.nanmin(frame)) - self._noisy_dark_level if cut else 0.0
        if self._find_spikes:
            bad = bad | _spikes(image)
        if bad is not self._bad and (bad ^ self._bad).count_nonzero():
            self._bad, self._weight = bad, (self._usual_weight * self._clear_of(bad))[None]
        light, cells, off_dark = self._light(image.masked_fill_(bad, torch.nan))
        cells = cells.mul_(self._gain)[None]
        return CorrectedFrame(
            raw, light, cells, self._weight, lost, padded, cut, threshold, off_dark
        )

    def _light(self, image: Tensor) -> tuple[Tensor, Tensor, float]:
        """Return the frame less its dark level, on the sensor and in cells, and `Health.off_dark`.

        That is over 1 where the frame contradicts the level, and the gaps cannot tell its own.
        """

        def less(dark: Tensor | float) -> tuple[Tensor, Tensor, Offset]:
            cells = self._resample((light := image - dark).nan_to_num())
            return light, cells, self._offset(light, cells, self._weight[0])

        light, cells, excess = less(0 if self._dark is None else self._dark)
        # A dark level that was given holds as far as the frame does not contradict it.
        certainty = 1 if self._dark is None and excess.level > 0 else excess.certainty
        offset = certainty * excess.level
        if self._dark is not None and certainty:
            share = 1 - certainty + certainty * dark_pattern_scale(image, self._dark, excess.level)
            if share != 1:
                light, cells, rest = less(share * self._dark)
                offset = rest.level - (1 - certainty) * excess.level
        off_dark = 0.0
        if self._dark is not None and self._offset.is_rough:
            off_dark = max(2 * certainty, magnified_pattern_score(image, self._dark))
        return light.sub_(offset), cells.sub_(offset), off_dark

    def _use_white(self, image: Tensor) -> Tensor:
        """Take the flat field from a white frame, and return that frame less its offset."""
        cells, weight = self._resample(image.nan_to_num()), self._usual_weight
        if self._dark is None:
            offset = max(self._offset(image, cells, weight).level, 0)
            image, cells = image - offset, cells - offset
        model = self._kernel.white[self._kernel.lit].to(self._device)
        gain, self._usual_weight = flat_field_gains(cells * weight, model)
        self._gain = self._gain * gain
        self._offset.learn_spill(image, cells, self._usual_weight)
        return image

    def _tensor(self, image: NDArray[Any]) -> Tensor:
        return self._link.send(image)()

    def _clear_of(self, bad: Tensor) -> Tensor:
        """Return weights that are 1 where resampling draws on good pixels only, and else 0."""
        return (self._resample((~bad).float()) > _LEAST_GOOD_SHARE).float()


def _spikes(image: Tensor) -> Tensor:
    """Return a mask of single pixels that outshine both their neighbours and every wider spot."""
    padded = pad(image[None], (1, 1, 1, 1), "reflect")[0]
    around = torch.maximum(padded[:-2, 1:-1], padded[2:, 1:-1])
    around.clamp_(min=padded[1:-1, :-2]).clamp_(min=padded[1:-1, 2:])
    floor, widest = image[::8, ::8].median().clamp(min=0), image.minimum(around).amax()
    return image > around.sub_(floor).abs_().mul_(_SPIKE_CONTRAST).add_(floor).clamp_(min=widest)
