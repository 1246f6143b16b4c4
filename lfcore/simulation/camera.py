"""The frames that a calibrated microscope would record of a volume."""

from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from lfcore.calibration.scope import FourierScope, LensletScope, Scope
from lfcore.common.filters import resize_laterally
from lfcore.geometry.fourier.correction import flat_field
from lfcore.geometry.fourier.geometry import FourierGeometry
from lfcore.lenslets.resample import Resampler, to_sensor
from lfcore.operators.fourier.fields import Fields
from lfcore.operators.lenslet.kernel import Kernel
from lfcore.operators.lenslet.selection import lenslet_operator
from lfcore.optics.parameters import BLOCK_PX
from lfcore.preprocessing.flat_field import relative_response
from lfcore.preprocessing.white_noise import denoised_white

# A view pixel is in the common field if it is measured this share as well as the best one is.
_COMMON_SHARE = 0.7


class SimulatedCamera(Protocol):
    """A simulated camera projects ZYX volumes through a scope, onto frames of one size."""

    # The (rows, columns) masks of the view pixels that a volume can show, and of those that it
    # shows well, where a user would put the specimen.
    field: Tensor
    best_field: Tensor

    def light(self, volume: Tensor) -> Tensor:
        """Return the (height, width) light that a ZYX volume casts, in the volume's own units."""


def camera_for(
    scope: Scope, frame_shape: tuple[int, int], voxels: int, *, progress: bool = False
) -> SimulatedCamera:
    """Return a scope's camera, for volumes with `voxels` across a view pixel."""
    if isinstance(scope, FourierScope):
        return FourierCamera(scope)
    assert isinstance(scope, LensletScope)
    return LensletCamera(scope, frame_shape, voxels, progress=progress)


def common_field(fields: Fields) -> Tensor:
    """Return the (rows, columns) mask of the view pixels that most of the views measure."""
    measured = avg_pool2d(fields.owned.float().mean(0, keepdim=True), BLOCK_PX)[0]
    return measured >= _COMMON_SHARE * measured.max()


class FourierCamera:
    """The `SimulatedCamera` of a Fourier scope, with its vignetting and dust.

    It resamples any volume to the camera's pixels.
    """

    def __init__(self, scope: FourierScope) -> None:
        geometry = FourierGeometry(scope, BLOCK_PX, torch.device("cpu"))
        self._fields = geometry.fields
        self._operator = geometry.forward_model(self._fields.view_shape)
        self.field = geometry.field_of_view(scope.frame_shape)
        self.best_field = common_field(self._fields)
        self._response = torch.ones(())
        if scope.white is not None:
            owned = self._fields.owned.float()
            gains, _ = flat_field(torch.tensor(scope.white), self._fields, owned)
            # Each pixel has one owner. Those that have none keep the light of the model.
            changes = (gains.reciprocal().where(gains > 0, 0) - 1) * owned
            self._response = 1 + self._fields.to_frame(changes)

    def light(self, volume: Tensor) -> Tensor:
        """Return the (height, width) light that a ZYX volume casts, in the volume's own units."""
        operator = self._operator
        volume = operator.from_zyx(resize_laterally(volume[None], self._fields.shape))
        frame = self._fields.to_frame(operator.pictures(volume)[0], operator.margin)
        return frame.mul_(self._response).clamp_(min=0)


class LensletCamera:
    """The `SimulatedCamera` of a lenslet scope, with its vignetting and dust."""

    def __init__(
        self,
        scope: LensletScope,
        frame_shape: tuple[int, int],
        voxels: int,
        *,
        progress: bool = False,
    ) -> None:
        self.layout = scope.layout(frame_shape)
        self.field = self.best_field = torch.ones(self.layout.lenslets, dtype=torch.bool)
        kernel = Kernel.of(scope, voxels, progress=progress)
        every_pixel = torch.ones_like(kernel.lit)
        self._operator = lenslet_operator(
            kernel, self.layout.lenslets, kept=every_pixel, packed=False
        )
        self._response = torch.ones(())
        if scope.white is not None:
            resample = Resampler.of(self.layout, every_pixel)
            white = resample(torch.tensor(scope.white))
            white = denoised_white(white, white != 0, resample.noise_share(frame_shape))
            model = kernel.white.flatten().clamp(min=0.01 * float(kernel.white.max()))
            self._response = relative_response(white, model).clamp(min=0)

    def light(self, volume: Tensor) -> Tensor:
        """Return the (height, width) light that a ZYX volume casts, in the volume's own units."""
        cells = self._operator.forward(self._operator.from_zyx(volume[None])) * self._response
        return to_sensor(self.layout, self._operator.to_image(cells)[0]).clamp_(min=0)
