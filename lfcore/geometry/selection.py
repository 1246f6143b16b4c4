"""The one place that picks the `Geometry` of a scope."""

import torch

from lfcore.calibration.scope import FourierScope, LensletScope, Scope

from .base import Geometry
from .fourier.geometry import FourierGeometry
from .lenslet.geometry import LensletGeometry


def geometry_of(
    scope: Scope, voxels: int, device: torch.device, *, progress: bool = False
) -> Geometry:
    """Return a scope's geometry, for volumes with `voxels` across each pixel of a view.

    The PSF is not computed until the geometry needs it, and with `progress` it then shows a bar.
    """
    if isinstance(scope, FourierScope):
        return FourierGeometry(scope, voxels, device)
    assert isinstance(scope, LensletScope)
    return LensletGeometry(scope, voxels, device, progress=progress)
