"""The views of a Fourier microscope: where they lie on a frame, and the PSF of each.

Arrays have a row for each of the V views, and pairs are (x, y) as on the sensor. Lengths in µm are
in the sample unless they are said not to be, so they hold for any binning.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import InputError, check_choice, check_count
from lfcore.io.arrays import NamedArrays
from lfcore.io.images import array_checksum

from .aberrations import ZERNIKE_ORDERS
from .parameters import MAX_VIEWS, MIN_VIEWS

Rows = NDArray[np.float64]

# The shapes of a field stop. With "none", a view's light goes on into its neighbours.
STOPS = "none", "round", "square"
# The Zernike terms of a lenslet's own wavefront, with their orders as `ZERNIKE_ORDERS` has them.
VIEW_ZERNIKE_ORDERS = {"defocus_nm": (2, 0)} | {
    name: (n, m) for name, (n, m) in ZERNIKE_ORDERS.items() if n <= 3 or (n, m) == (4, 0)
}
# The squares of an Airy pattern's pixels sum to this times its squared cutoff, in cycles a pixel.
_AIRY_SHARPNESS = 0.361
# The shape of one view's row in each array of `Views`.
_ROW_SHAPES = {
    "centres_px": (2,),
    "lenslets_um": (2,),
    "brightness": (),
    "shifts_um": (2,),
    "tilts": (2,),
    "wavefronts_nm": (len(VIEW_ZERNIKE_ORDERS),),
}


@dataclass(frozen=True, eq=False)
class Views:
    """The views that a Fourier microscope's lenslets put on a frame.

    `centres_px` is (V, 2): the centre of each view's field, where it shows the volume's centre at
    z = 0. A pixel's centre has whole coordinates. `field_um` is the (height, width) that the volume
    spans. A field `stop` of that size cuts off each view, and the fields may overlap.

    `lenslets_um` is (V, 2): each lenslet's centre on the array itself, from the optical axis. Only
    a computed PSF needs it. The rest are fitted, and None until then:

    - `brightness` is (V,), in any unit. It takes the place of the light that the PSF gives a view.
    - A point at the depth z appears moved by (V, 2) `shifts_um` + z·`tilts`, from where the PSF
      has it.
    - `wavefronts_nm` is each lenslet's rms path difference in the `VIEW_ZERNIKE_ORDERS`, over its
      own aperture. Only a computed PSF has them.
    """

    centres_px: Rows
    field_um: tuple[float, float]
    stop: str = "none"
    lenslets_um: Rows | None = None
    brightness: Rows | None = None
    shifts_um: Rows | None = None
    tilts: Rows | None = None
    wavefronts_nm: Rows | None = None

    def __post_init__(self) -> None:
        check_count("the number of views", len(self), MIN_VIEWS, MAX_VIEWS)
        check_choice("field stop", self.stop, STOPS)
        for name, array in self.arrays().items():
            if array.shape != (len(self), *_ROW_SHAPES[name]) or not np.isfinite(array).all():
                raise InputError(f"the views' {name} are not numbers for each of the views")
        lengths = [*self.field_um, *(() if self.brightness is None else self.brightness)]
        if not all(0 < length < np.inf for length in lengths):
            raise InputError("the views' field and brightness must be above 0")

    def __len__(self) -> int:
        return len(self.centres_px)

    @classmethod
    def from_arrays(cls, arrays: NamedArrays, field_um: tuple[float, float], stop: str) -> Self:
        """Return the views whose `arrays` are among these."""
        optional = {name: arrays.get(name) for name in _ROW_SHAPES if name != "centres_px"}
        return cls(arrays["centres_px"], field_um, stop, **optional)

    def arrays(self) -> NamedArrays:
        """Return the arrays that it has, by the names of their fields."""
        return {name: one for name in _ROW_SHAPES if (one := getattr(self, name)) is not None}

    def displacements_um(self, depths_um: Iterable[float]) -> Rows:
        """Return the (planes, V, 2) moves of the views that `shifts_um` and `tilts` give."""
        shifts, tilts = (
            np.zeros((len(self), 2)) if one is None else one for one in (self.shifts_um, self.tilts)
        )
        return np.array([shifts + z_um * tilts for z_um in depths_um])


@dataclass(frozen=True, eq=False)
class ViewPsf:
    """The image that each view gives of a point on the volume's axis, in each plane.

    Each of the `planes` is (V, height, width): a patch around the point's image in each view, with
    pixels of `pixel_um`. Its values are not negative, and sum to 1. `corners_um` is (planes, V, 2):
    the centre of each patch's first pixel, from the centre of its view.
    """

    pixel_um: float
    planes: list[NDArray[np.float32]]
    corners_um: Rows

    def __post_init__(self) -> None:
        views = self.corners_um.shape[1:2]
        if self.corners_um.shape != (len(self.planes), *views, 2):
            raise InputError("the PSF does not have a place for each of its planes")
        for plane in self.planes:
            if plane.ndim != 3 or plane.shape[:1] != views or not plane.size:
                raise InputError(f"the PSF has a plane of the shape {plane.shape}")
        if not (
            np.isfinite(self.corners_um).all() and np.isfinite([*map(np.sum, self.planes)]).all()
        ):
            raise InputError("the PSF holds NaN or infinite values")

    def of_planes(self, kept: Iterable[int]) -> Self:
        """Return the PSF of the planes with these indices."""
        kept = list(kept)
        planes = [self.planes[i] for i in kept]
        return replace(self, planes=planes, corners_um=self.corners_um[kept])

    @cached_property
    def checksum(self) -> str:
        """Eight hexadecimal digits that identify this PSF in model files."""
        return f"{array_checksum([*self.planes, self.corners_um]):08x}"

    @cached_property
    def centroids_um(self) -> Rows:
        """The (planes, V, 2) centre of each patch's light, from the centre of its view."""
        return self.corners_um + self.pixel_um * patch_centroids(self.planes)

    @cached_property
    def brightness(self) -> Rows:
        """The (V,) share of a point's light that each view gets, as a mean over the planes."""
        return np.asarray(np.mean([plane.sum((1, 2), dtype=float) for plane in self.planes], 0))

    @cached_property
    def areas_um2(self) -> Rows:
        """The (planes, V) area of the even disc that is as sharp as each image of a point."""
        sharpness = [np.square(p).sum((1, 2)) / p.sum((1, 2)).clip(1e-12) ** 2 for p in self.planes]
        return np.asarray(self.pixel_um**2 / np.clip(sharpness, 1e-30, None), float)

    @property
    def cutoff_per_um(self) -> float:
        """The cutoff frequency of the Airy pattern that is as sharp as a view in its best plane."""
        return float(np.sqrt(np.mean(1 / self.areas_um2.min(0)) / _AIRY_SHARPNESS))


def view_slopes(places_um: Rows, depths_um: Sequence[float]) -> Rows:
    """Return the (V, 2) µm that each view moves for a µm of z, from its (planes, V, 2) places.

    A single plane gives slopes of 0.
    """
    z_um = np.subtract(depths_um, np.mean(depths_um))
    return np.tensordot(z_um, places_um, 1) / max(z_um @ z_um, 1e-30)


def patch_centroids(planes: Iterable[NDArray[np.float32]]) -> Rows:
    """Return the (planes, V, 2) centre (x, y) of the light in (V, height, width) patches."""
    found = []
    for plane in planes:
        light = plane.sum((1, 2), dtype=float).clip(1e-30)
        lines = plane.sum(1), plane.sum(2)
        found.append([line @ np.arange(line.shape[1]) / light for line in lines])
    return np.array(found).transpose(0, 2, 1)
