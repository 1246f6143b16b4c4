"""Correcting a lenslet microscope's raw frame into the measurement of its forward model."""

import torch
from torch import Tensor

from lfcore.calibration.scope import LensletScope
from lfcore.io.images import Frame
from lfcore.lenslets.grid import LensletLayout
from lfcore.lenslets.resample import Resampler
from lfcore.operators.lenslet.kernel import Kernel
from lfcore.preprocessing.dark_pattern import magnified_pattern_score
from lfcore.preprocessing.flat_field import flat_field_gains, unclipped
from lfcore.preprocessing.masking import MaskedFrame, PixelMasker
from lfcore.preprocessing.offset import Offset, without_offset
from lfcore.preprocessing.white_noise import denoised_white

from ..base import Health, Measurement, PendingFrame
from .health import CorrectedFrame, HealthCheck
from .offset import OffsetMeter

# Hot pixels can be told by their width where a diffraction spot is this many pixels wide.
_LEAST_SPOT_PX = 1.5
# A resampled pixel is measured if it draws this share of its value from good pixels.
_LEAST_GOOD_SHARE = 0.98
# A white frame with more than this share of saturated pixels shows the pupils too wide to check by.
_MOST_CLIPPED_PUPIL = 0.2


class FrameCorrector:
    """A corrector turns raw frames into (1, rows, columns, P) measurements.

    Rows and columns count lenslets, and P is the number of lit pixels under each. The corrector
    masks bad pixels, takes off the dark level, resamples those pixels, applies the flat field, and
    gives each pixel a weight.
    """

    def __init__(
        self, scope: LensletScope, layout: LensletLayout, kernel: Kernel, device: torch.device
    ) -> None:
        wide_spots = layout.pixels >= _LEAST_SPOT_PX * scope.optics.lens_cycles
        self._masker = PixelMasker(scope, layout.frame_shape, device, wide_spots=wide_spots)
        self._dark = self._masker.dark
        self._resample = Resampler.of(layout, kernel.lit.to(device))
        self._offset = OffsetMeter(layout, kernel, device)
        white = None if scope.white is None else self._masker.learn_from_white(scope.white)
        self._usual_weight = self._clear_of(self._masker.hot)
        self._gain: Tensor | float = layout.pixel_area
        if white is not None and scope.white is not None:
            saturated = self._masker.saturated_in_white(scope.white)
            white = self._use_white(white, saturated, kernel.white[kernel.lit].to(device))
            if saturated is not None and saturated.float().mean() > _MOST_CLIPPED_PUPIL:
                white = None
        self._bad, self._weight = self._masker.hot, self._usual_weight[None]
        self._examine = HealthCheck(layout, kernel, white, self._dark, device)

    def __call__(self, frame: Frame) -> Measurement:
        """Return the measurement in a (height, width) frame, without the physical checks."""
        return self._correct(self._masker.send(frame)()).measurement

    def send(self, frame: Frame) -> PendingFrame:
        """Start copying a frame to the device, and return a call that corrects and checks it."""
        masked = self._masker.send(frame)

        def examined() -> tuple[Measurement, Health]:
            corrected = self._correct(masked())
            return corrected.measurement, self._examine(corrected)

        return examined

    def _correct(self, frame: MaskedFrame) -> CorrectedFrame:
        if (bad := frame.bad) is not self._bad and (bad ^ self._bad).count_nonzero():
            self._bad, self._weight = bad, (self._usual_weight * self._clear_of(bad))[None]
        light, cells, off_dark = self._light(frame.image)
        measurement = Measurement(cells.mul_(self._gain)[None], self._weight)
        return CorrectedFrame(frame, light, measurement, off_dark)

    def _light(self, image: Tensor) -> tuple[Tensor, Tensor, float]:
        """Take the dark level and any further offset off a (height, width) image.

        Return the result as (height, width), the same resampled to (rows, columns, P), and the
        score `Health.off_dark`. That score is over 1 if the frame is not at the scope's dark level,
        and the pupils overlap too far for its own offset to be read from the gaps between them.
        """

        def measure(light: Tensor) -> tuple[Offset, Tensor]:
            cells = self._resample(light.nan_to_num())
            return self._offset(light, cells, self._weight[0]), cells

        light, offset, certainty, cells = without_offset(image, self._dark, measure)
        off_dark = 0.0
        if self._dark is not None and self._offset.is_rough:
            off_dark = max(2 * certainty, magnified_pattern_score(image, self._dark))
        return light, cells.sub_(offset), off_dark

    def _use_white(self, image: Tensor, saturated: Tensor | None, model: Tensor) -> Tensor:
        """Take the flat field from a white frame, and return that frame less its offset.

        `saturated` masks its clipped pixels, if it has any. `model` is the (P,) light that the PSF
        predicts on a lenslet's lit pixels.
        """
        cells, weight = self._resample(image.nan_to_num()), self._usual_weight
        if self._dark is None:
            offset = max(self._offset(image, cells, weight).level, 0)
            image, cells = image - offset, cells - offset
        if saturated is not None:
            cells = unclipped(
                cells * weight, (weight > 0) & (self._clear_of(saturated) == 0), model
            )
        noise_share = self._resample.noise_share((image.shape[0], image.shape[1]))
        quiet = denoised_white(cells, weight > 0, noise_share)
        gain, self._usual_weight = flat_field_gains(quiet, model)
        self._gain = self._gain * gain
        self._offset.learn_spill(image, cells, self._usual_weight)
        return image

    def _clear_of(self, bad: Tensor) -> Tensor:
        """Return weights that are 1 where resampling draws on good pixels only, and else 0."""
        return (self._resample((~bad).float()) > _LEAST_GOOD_SHARE).float()
