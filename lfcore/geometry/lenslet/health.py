"""What a raw frame tells of the microscope's state, before any volume is made of it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lfcore.lenslets.grid import LensletLayout
from lfcore.operators.lenslet.kernel import Kernel
from lfcore.preprocessing.exposure import clipped_share, signal_to_noise

from ..base import Health
from .bright_field_check import BrightFieldCheck
from .grid_check import GridCheck
from .orientation_check import OrientationCheck

# A threshold takes the gaps between the pupils first, which are about this share of a frame.
_GAPS = 0.1
# Where the gaps get this share of the pupils' light, a glow is as even as a camera's offset.
_EVEN_SPILL = 0.5
# A frame with less than this multiple of the dark frame's contrast may show only its pattern.
_DARK_CONTRASTS = 2


@dataclass(frozen=True)
class CorrectedFrame:
    """A frame at each stage of its correction, with what was found on the way."""

    # The (height, width) frame as it came, and less its dark level, with NaN on the bad pixels.
    raw: Tensor
    light: Tensor
    # The flat-fielded measurement and its weights, as (1, rows, columns, P).
    cells: Tensor
    weight: Tensor
    # The numbers of pixels that were saturated, were padding, and were cut off by a threshold.
    saturated: int
    padding: int
    cut: int
    threshold: float
    # This is over 1 where the frame is not at its dark level, and its own is unknown.
    off_dark: float


class HealthCheck:
    """Runs the physical checks on each corrected frame of one scope and frame size.

    `white`, less its offset, and `dark` are the scope's (height, width) frames, if it has them.
    """

    def __init__(
        self,
        layout: LensletLayout,
        kernel: Kernel,
        white: Tensor | None,
        dark: Tensor | None,
        device: torch.device,
    ) -> None:
        self._layout = layout
        self._even_is_light = kernel.spill > _EVEN_SPILL
        self._grid = GridCheck(
            layout, kernel, None if white is None else self._image(white)[0], device
        )
        white = None if white is None else white.nan_to_num()
        self._orientation = OrientationCheck(layout, kernel, white, device)
        self._bright_field = BrightFieldCheck(kernel, layout.lenslets, device)
        self._dark_contrast = (
            0.0 if dark is None else signal_to_noise(self._image(dark)[0], layout, 0)
        )

    def __call__(self, frame: CorrectedFrame) -> Health:
        image, level = self._image(frame.light)
        light, pixels = frame.light.nan_to_num(), frame.raw.numel()
        cut_share = 0.0
        if frame.cut:
            # Without its gaps a frame's offset is unknown, so every pixel may be off by that much.
            unknown = frame.threshold * min(frame.cut / _GAPS, pixels)
            cut_share = unknown / max(float(light.sum()), 1e-30)
        pupil_error, wrong_grid = self._grid(image)
        sums = (frame.cells * frame.weight).sum(-1)
        return Health(
            saturated_share=frame.saturated / pixels,
            clipped_share=clipped_share(frame.raw, frame.saturated, image),
            padding_share=frame.padding / pixels,
            cut_share=cut_share,
            off_dark=frame.off_dark,
            negative_share=float(sums.clamp(max=0).sum().abs() / sums.abs().sum().clamp(min=1e-30)),
            signal_to_noise=self._signal_to_noise(frame, image, level),
            pupil_error=pupil_error,
            wrong_grid=wrong_grid,
            flipped=self._orientation(light),
            bright_field=self._bright_field(frame.cells[0], frame.weight[0]),
        )

    def _signal_to_noise(self, frame: CorrectedFrame, image: Tensor, level: float) -> float:
        if frame.raw.amin() == frame.raw.amax():
            return 0.0
        even_light = max(level, 0) * self._even_is_light
        found = signal_to_noise(image, self._layout, even_light)
        # Taking off a dark frame whose pattern is not in the frame leaves that pattern behind.
        if found < _DARK_CONTRASTS * self._dark_contrast and not even_light:
            raw = frame.raw.masked_fill(frame.light.isnan(), torch.nan)
            found = min(found, signal_to_noise(self._image(raw)[0], self._layout, 0))
        return found

    def _image(self, counts: Tensor) -> tuple[Tensor, float]:
        """Return the counts less their median, scaled to ±1, and the median on that scale."""
        level = counts[::5, ::5].nanmedian().nan_to_num()
        image = (counts - level).nan_to_num_(0, 0, 0)
        scale = max(*torch.stack([image.amax(), -image.amin(), level.abs()]).tolist(), 1e-30)
        return image.div_(scale), float(level) / scale
