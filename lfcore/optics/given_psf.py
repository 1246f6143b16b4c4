"""A PSF that the user gives, in place of the computed one."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import InputError
from lfcore.io.images import array_checksum

# These limits apply to every PSF, whether it is given or computed.
MAX_PSF_RADIUS_LENSLETS = 64
MAX_PSF_BYTES = 4 * 2**30


@dataclass(frozen=True, eq=False)
class GivenPsf:
    """A PSF, stored as the images of the points over the pixels of one lenslet.

    With N `pixels` per lenslet and a support of R lenslets to each side, each of `planes` has the
    shape (N, N, (2R+1)·N, (2R+1)·N): the (y, x) of the pixel that the point lies over, then the
    sensor's (y, x). A `symmetric` PSF holds only the first ⌈N/2⌉×⌈N/2⌉ points, as the others'
    images are their mirror images.
    """

    pixels: int
    planes: list[NDArray[np.float32]]

    def __post_init__(self) -> None:
        points = (self.pixels + 1) // 2 if self.symmetric else self.pixels
        for plane in self.planes:
            width = plane.shape[-1]
            if plane.shape != (points, points, width, width) or width / self.pixels % 2 != 1:
                raise InputError(f"the PSF has a plane of the shape {plane.shape}")
            if not np.isfinite(plane).all():
                raise InputError("the PSF holds NaN or infinite values")

    @property
    def symmetric(self) -> bool:
        """Whether the PSF is its own mirror image in y and in x, and only a quarter is stored."""
        return all(plane.shape[:1] != (self.pixels,) for plane in self.planes)

    def of_planes(self, kept: Iterable[int]) -> Self:
        """Return the PSF of the planes with these indices."""
        return replace(self, planes=[self.planes[i] for i in kept])

    @cached_property
    def checksum(self) -> str:
        """Eight hexadecimal digits that identify this PSF in the cache and in model files."""
        return f"{array_checksum(self.planes, start=self.pixels):08x}"
