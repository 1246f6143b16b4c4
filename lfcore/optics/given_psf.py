"""A PSF that the user gives, in place of the computed one."""

import zlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import InputError

# Of any PSF, given or computed: its radius in lenslets, and its size.
MAX_PSF_RADIUS_LENSLETS = 64
MAX_PSF_BYTES = 4 * 2**30


@dataclass(frozen=True, eq=False)
class GivenPsf:
    """For each plane, the images of the points over one quarter of a lenslet's pixels.

    With N `pixels` per lenslet and a support of R lenslets to each side, a plane has the shape
    (⌈N/2⌉, ⌈N/2⌉, (2R+1)·N, (2R+1)·N). The other points' images are mirror images.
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
        total = self.pixels
        for plane in self.planes:
            total = zlib.crc32(plane.ravel().data, total)
        return f"{total:08x}"
