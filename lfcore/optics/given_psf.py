"""A PSF that the user gives, in place of the computed one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import InputError
from lfcore.io.images import array_checksum

# These limits apply to every PSF, whether it is given or computed.
MAX_PSF_RADIUS_LENSLETS = 64
MAX_PSF_BYTES = 4 * 2**30


@dataclass(frozen=True, eq=False)
class GivenPsf:
    """A mirror-symmetric PSF, stored as the images of points over a quarter of a lenslet.

    With N `pixels` per lenslet and a support of R lenslets to each side, each of `planes` has the
    shape (⌈N/2⌉, ⌈N/2⌉, (2R+1)·N, (2R+1)·N): the (y, x) of the pixel that the point lies over, then
    the sensor's (y, x). The other points' images are mirror images of these.
    """

    pixels: int
    planes: list[NDArray[np.float32]]

    def __post_init__(self) -> None:
        half = (self.pixels + 1) // 2
        for plane in self.planes:
            width = plane.shape[-1]
            if plane.shape != (half, half, width, width) or width / self.pixels % 2 != 1:
                raise InputError(f"the PSF has a plane of the shape {plane.shape}")
            if not np.isfinite(plane).all():
                raise InputError("the PSF holds NaN or infinite values")

    @cached_property
    def checksum(self) -> str:
        """Eight hexadecimal digits that identify this PSF in the cache and in model files."""
        return f"{array_checksum(self.planes, start=self.pixels):08x}"
