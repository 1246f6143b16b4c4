"""The one place that picks the `Geometry` of a scope."""

import torch

from lfcore.calibration.scope import Scope

from .base import Geometry
from .lenslet.geometry import LensletGeometry


def geometry_of(
    scope: Scope, voxels: int, device: torch.device, *, progress: bool = False
) -> Geometry:
    """Return a scope's geometry, for volumes with `voxels` across each pixel of a view.

    The PSF is not computed until the geometry needs it, and with `progress` it then shows a bar.
    """
    return LensletGeometry(scope, voxels, device, progress=progress)
