"""The same microscope, with other planes."""

from dataclasses import replace

import numpy as np

from ..errors import InputError
from .given_psf import GivenPsf
from .scope import Scope


def with_depths(scope: Scope, range_um: tuple[float, float] | None, stride: int = 1) -> Scope:
    """Every `stride`-th plane within a range, in step with the scope's own planes.

    A computed PSF serves any range, and a given one only its own planes.
    """
    optics = scope.optics
    first, last = 0, optics.planes - 1
    if range_um is not None:
        low, high = (np.array(range_um) - optics.z_min_um) / optics.z_step_um
        first, last = int(np.ceil(low - 1e-6)), int(np.floor(high + 1e-6))
        if scope.psf is not None:
            first, last = max(first, 0), min(last, optics.planes - 1)
        if last < first:
            raise InputError(f"the scope has no plane from {range_um[0]:g} to {range_um[1]:g} µm")
    if (first, last, stride) == (0, optics.planes - 1, 1):
        return scope
    first += (last - first) % stride // 2
    kept = range(first, last + 1, stride)
    z_min, z_max = (round(optics.z_min_um + i * optics.z_step_um, 9) for i in (kept[0], kept[-1]))
    return replace(
        scope,
        optics=replace(optics, z_min_um=z_min, z_max_um=z_max, z_step_um=stride * optics.z_step_um),
        psf=scope.psf and GivenPsf(scope.psf.pixels, [scope.psf.planes[i] for i in kept]),
    )
