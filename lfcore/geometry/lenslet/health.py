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


@dataclass(frozen=True)
class CorrectedFrame:
    """A `raw` frame; its `light` on the sensor, with NaN on the bad pixels; and that in `cells`,
    flat-fielded, with their `weight`.

    So many pixels were `saturated`, were `padding`, and were `cut` off below a `threshold`.
    `off_dark` is over 1 where the frame is not at its dark level, and its own is unknown.
    """

    raw: Tensor
    light: Tensor
    cells: Tensor
    weight: Tensor
    saturated: int
    padding: int
    cut: int
    threshold: float
    off_dark: float


class HealthCheck:
    def __init__(
        self,
        layout: LensletLayout,
        kernel: Kernel,
        white: Tensor | None,
        dark: Tensor | None,
        device: torch.device,
    ) -> None:
        self._layout = layout
        # Where pupils overlap this far, a glow is as even as a camera's offset.
        self._even_is_light = kernel.spill > 0.5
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
            bright_field=self._bright_field(frame.cells[:, :, 0], frame.weight[:, :, 0]),
        )

    def _signal_to_noise(self, frame: CorrectedFrame, image: Tensor, level: float) -> float:
        if frame.raw.amin() == frame.raw.amax():
            return 0.0
        even_light = max(level, 0) * self._even_is_light
        found = signal_to_noise(image, self._layout, even_light)
        # Taking off a dark frame whose pattern is not in the frame leaves that pattern behind.
        if found < 2 * self._dark_contrast and not even_light:
            raw = frame.raw.masked_fill(frame.light.isnan(), torch.nan)
            found = min(found, signal_to_noise(self._image(raw)[0], self._layout, 0))
        return found

    def _image(self, counts: Tensor) -> tuple[Tensor, float]:
        """The counts less their median, scaled to within ±1, and the median on that scale."""
        level = counts[::5, ::5].nanmedian().nan_to_num()
        image = (counts - level).nan_to_num_(0, 0, 0)
        scale = max(*torch.stack([image.amax(), -image.amin(), level.abs()]).tolist(), 1e-30)
        return image.div_(scale), float(level) / scale
