"""The physical checks that every kind of microscope shares: too much light, or too little."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lfcore.preprocessing.exposure import ScaledImage, clipped_share, signal_to_noise
from lfcore.preprocessing.masking import MaskedFrame

from .base import Health

# A threshold takes the darkest pixels first, which are this share of a frame and show its offset.
_DARKEST_SHARE = 0.1
# A frame with less than this multiple of the dark frame's contrast may show only its pattern.
_DARK_CONTRASTS = 2


class ExposureCheck:
    """A check of a frame's saturation, padding, thresholding and signal-to-noise ratio.

    `dark` is the scope's (height, width) dark frame, if it has one. Signal is told from noise by
    its correlation between pixels that lie (1, 1) apart, or any (dx, dy) of `lags_px`. A uniform
    level counts as the camera's offset, or with `even_is_light` as signal, for optics that can
    light the whole sensor evenly.
    """

    def __init__(
        self,
        dark: Tensor | None,
        lags_px: Sequence[tuple[int, int]] = (),
        *,
        even_is_light: bool = False,
    ) -> None:
        self._lags_px, self._even_is_light = [(1, 1), *lags_px], even_is_light
        self._dark_contrast = 0.0 if dark is None else self._contrast(dark)

    def __call__(self, frame: MaskedFrame, light: Tensor, scaled: ScaledImage) -> Health:
        """Return a frame's `Health`, in which a geometry's own checks are yet to be filled in.

        `light` is the frame's image less its dark level, and `scaled` is `ScaledImage.of(light)`.
        """
        pixels, cut_share = frame.raw.numel(), 0.0
        if frame.cut:
            # Without its darkest pixels a frame's offset is unknown, so all may be off by as much.
            unknown = frame.threshold * min(frame.cut / _DARKEST_SHARE, pixels)
            cut_share = unknown / max(float(light.nan_to_num().sum()), 1e-30)
        return Health(
            saturated_share=frame.saturated / pixels,
            padding_share=frame.padding / pixels,
            clipped_share=clipped_share(frame.raw, frame.saturated, scaled.image),
            cut_share=cut_share,
            signal_to_noise=self._signal_to_noise(frame.raw, light, scaled),
        )

    def _signal_to_noise(self, raw: Tensor, light: Tensor, scaled: ScaledImage) -> float:
        if raw.amin() == raw.amax():
            return 0.0
        even_light = max(scaled.median, 0) * self._even_is_light
        found = signal_to_noise(scaled.image, self._lags_px, even_light)
        # Taking off a dark frame whose pattern is not in the frame leaves that pattern behind.
        if found < _DARK_CONTRASTS * self._dark_contrast and not even_light:
            found = min(found, self._contrast(raw.masked_fill(light.isnan(), torch.nan)))
        return found

    def _contrast(self, counts: Tensor) -> float:
        return signal_to_noise(ScaledImage.of(counts).image, self._lags_px, 0)
