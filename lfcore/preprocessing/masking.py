"""The first step of any geometry's correction: masking the pixels that did not measure light."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from lfcore.calibration.scope import Scope
from lfcore.calibration.sensor import MOST_SATURATED_IN_WHITE, clipping_level, saturated_pixels
from lfcore.common.transfers import DeviceTransfer
from lfcore.io.images import Frame

from .bad_pixels import count_floored_pixels, find_zeroed_pixels, hot_pixels

# A dark frame counts as noisy if its standard deviation is above this, in counts.
_LEAST_DARK_NOISE = 0.5
# A hot pixel stands this many times as high above the frame's floor as its neighbours do.
_SPIKE_CONTRAST = 4
# In a white frame that floor is the light itself, so a hot pixel must also be this many times as
# bright as its neighbours. Otherwise the highest peaks of the shot noise would count.
_WHITE_SPIKE_RATIO = 1.4


@dataclass(frozen=True)
class MaskedFrame:
    """A frame on the device, with its bad pixels found. The tensors are (height, width)."""

    # The frame as it came, and with NaN on the pixels that the mask `bad` marks.
    raw: Tensor
    image: Tensor
    bad: Tensor
    # The numbers of pixels that were saturated, were padding, and were cut off by a `threshold`,
    # which is in counts.
    saturated: int
    padding: int
    cut: int
    threshold: float


class PixelMasker:
    """A masker finds the hot, saturated and padded pixels in a scope's frames of one size.

    `dark` is the scope's dark frame or level as a (height, width) tensor, if it has one. `hot`
    masks the pixels that are bad in every frame, as the dark and white frames show them.
    `wide_spots` says that the optics image any point wider than a pixel. A scope without a dark
    frame then has its hot pixels found in each frame, as lone bright pixels.
    """

    def __init__(
        self, scope: Scope, frame_shape: tuple[int, int], device: torch.device, *, wide_spots: bool
    ) -> None:
        self._device, self._transfer = device, DeviceTransfer(device)
        self._saturation = scope.optics.saturation_level
        level = np.float32(scope.optics.dark_level or 0)
        self._dark_counts = level if scope.dark is None else scope.dark
        self._find_spikes = wide_spots and scope.dark is None
        self.dark: Tensor | None = None
        self.hot = torch.zeros(frame_shape, dtype=torch.bool, device=device)
        # A camera whose dark frame varies cannot give many pixels of one value above that frame's.
        self._noisy_dark_level = None
        if scope.dark is not None:
            self.dark = self._transfer.send(scope.dark)()
            self.hot |= self._transfer.send(hot_pixels(scope.dark))() > 0
            if scope.dark.std() > _LEAST_DARK_NOISE:
                self._noisy_dark_level = float(np.median(scope.dark))
        elif scope.optics.dark_level is not None:
            self.dark = torch.full(frame_shape, float(scope.optics.dark_level), device=device)

    def learn_from_white(self, white: Frame) -> Tensor:
        """Add a white frame's lone bright pixels to `hot`, and return it with NaN on all `hot`."""
        image = self._transfer.send(white)()
        self.hot |= _spikes(image, _WHITE_SPIKE_RATIO)
        return image.masked_fill_(self.hot, torch.nan)

    def saturated_in_white(self, white: Frame) -> Tensor | None:
        """Return a mask of the saturated pixels in a white frame, or None if they are few."""
        counts = white + self._dark_counts
        mask = counts >= clipping_level(counts[::3, ::3], self._saturation)
        many = mask.mean() > MOST_SATURATED_IN_WHITE
        return torch.from_numpy(mask).to(self._device) if many else None

    def send(self, frame: Frame) -> Callable[[], MaskedFrame]:
        """Start copying a frame to the device, and return a call that waits for it and masks it."""
        arrived = self._transfer.send(frame)
        return lambda: self._mask(frame, arrived())

    def _mask(self, frame: Frame, raw: Tensor) -> MaskedFrame:
        bad, saturated, padding, cut = self.hot, 0, 0, 0
        if (mask := saturated_pixels(frame, self._saturation)).any():
            bad = bad | torch.from_numpy(mask).to(self._device)
            saturated = int(bad.count_nonzero() - self.hot.count_nonzero())
        zeros = find_zeroed_pixels(frame)
        if zeros.padding is not None:
            bad = bad | torch.from_numpy(zeros.padding).to(self._device)
            padding = int(zeros.padding.sum())
        image, threshold = raw.masked_fill(bad, 0), zeros.threshold
        if zeros.cut is not None:  # The pixels were dim, and are taken to have had no light.
            floor = threshold if self.dark is None else self.dark.clamp(max=threshold)
            image, cut = image.where(raw != 0, floor), int(zeros.cut.sum())
        if self._noisy_dark_level is not None and not cut:
            cut = count_floored_pixels(frame, self._noisy_dark_level)
            threshold = float(np.nanmin(frame)) - self._noisy_dark_level if cut else 0.0
        if self._find_spikes:
            bad = bad | _spikes(image)
        image.masked_fill_(bad, torch.nan)
        return MaskedFrame(raw, image, bad, saturated, padding, cut, threshold)


def _spikes(image: Tensor, ratio: float | None = None) -> Tensor:
    """Return a mask of single pixels that outshine both their neighbours and every wider spot.

    With a `ratio`, they must also be so many times as bright as their brightest neighbour.
    """
    padded = pad(image[None], (1, 1, 1, 1), "reflect")[0]
    around = torch.maximum(padded[:-2, 1:-1], padded[2:, 1:-1])
    around.clamp_(min=padded[1:-1, :-2]).clamp_(min=padded[1:-1, 2:])
    floor, widest = image[::8, ::8].median().clamp(min=0), image.minimum(around).amax()
    if ratio is not None:
        widest = widest.maximum(ratio * around)
    return image > around.sub_(floor).abs_().mul_(_SPIKE_CONTRAST).add_(floor).clamp_(min=widest)
