"""What a raw frame tells of a lenslet microscope's state, before any volume is made of it."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lfcore.lenslets.grid import LensletLayout
from lfcore.operators.lenslet.kernel import Kernel
from lfcore.optics.aberrations import IDEAL, WIDTH_AND_EDGE, is_usual
from lfcore.preprocessing.exposure import ScaledImage, negative_share
from lfcore.preprocessing.masking import MaskedFrame

from ..base import Health, Measurement
from ..bright_field_check import BrightFieldCheck
from ..exposure_check import ExposureCheck
from .grid_check import GridCheck
from .orientation_check import OrientationCheck

# Where the gaps get this share of the pupils' light, a glow is as even as a camera's offset.
_EVEN_SPILL = 0.5
# Shadows are sought in this many parts across the pupil, which keeps them sharp and lowers noise.
_PARTS_ACROSS = 3


@dataclass(frozen=True)
class CorrectedFrame:
    """A frame at each stage of its correction, with what was found on the way."""

    masked: MaskedFrame
    # The (height, width) frame less its dark level, with NaN on the bad pixels.
    light: Tensor
    # The flat-fielded cells and their weights, as (1, rows, columns, P).
    measurement: Measurement
    # This is over 1 where the frame is not at its dark level, and its own is unknown.
    off_dark: float


class HealthCheck:
    """A health check runs the physical checks on each corrected frame of one scope and size.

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
        # A pixel also shares its light with the same pixel under the next lenslet on the diagonal.
        dx, dy = np.abs(np.rint(layout.grid.steps_px.sum(0))).astype(int).tolist()
        self._exposure = ExposureCheck(dark, [(dx, dy)], even_is_light=kernel.spill > _EVEN_SPILL)
        self._grid = GridCheck(
            layout, kernel, None if white is None else ScaledImage.of(white).image, device
        )
        white = None if white is None else white.nan_to_num()
        self._orientation = OrientationCheck(layout, kernel, white, device)
        self._bright_field = BrightFieldCheck(_pupil_parts(kernel), layout.lenslets, device)
        # A fitted pupil explains the frames even where a typed value is wrong, but the volume then
        # has a wrong scale. Once the scope is refined, that pupil is taken for the real one.
        fitted = kernel.aberrations
        from_white = replace(IDEAL, **{name: getattr(fitted, name) for name in WIDTH_AND_EDGE})
        self._typed_growth = self._grid.white_growth
        if white is not None and fitted == from_white and not is_usual(fitted):
            self._typed_growth = fitted.pupil_size - 1

    def __call__(self, frame: CorrectedFrame) -> Health:
        scaled, (cells, weight) = ScaledImage.of(frame.light), frame.measurement
        grid = self._grid(scaled.image)
        return replace(
            self._exposure(frame.masked, frame.light, scaled),
            off_dark=frame.off_dark,
            negative_share=negative_share((cells * weight).sum(-1)),
            pupil_error=grid.pupil_error,
            aperture_error=grid.aperture_error,
            pupil_shift_px=grid.shift_px,
            pupil_growth=grid.growth,
            wrong_grid=grid.wrong_grid,
            typed_growth=self._typed_growth,
            flipped=self._orientation(frame.light.nan_to_num()),
            bright_field=self._bright_field(cells[0], weight[0]),
        )


def _pupil_parts(kernel: Kernel) -> Tensor:
    """Return the (P, parts) matrix that adds a lenslet's lit pixels up into coarse views."""
    at = kernel.lit.nonzero()
    part = (at - at.amin(0)) * _PARTS_ACROSS // (at.amax(0) - at.amin(0) + 1)
    views = torch.nn.functional.one_hot(part[:, 0] * _PARTS_ACROSS + part[:, 1])
    return views[:, views.any(0)].float()
