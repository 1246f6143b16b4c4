"""Scopes derived from a calibrated one, for other planes, wavelengths, regions or binning."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import InputError
from lfcore.io.images import size_text
from lfcore.lenslets.grid import LensletGrid
from lfcore.optics.given_psf import GivenPsf

from .scope import Scope
from .sensor import SensorRegion, sum_blocks


def with_depths(scope: Scope, range_um: tuple[float, float] | None, stride: int = 1) -> Scope:
    """Return the scope with every `stride`-th plane in the (lowest, highest) z of `range_um`.

    The planes stay in step with the scope's own, whose range applies if none is given. A computed
    PSF serves any range, and a given one only its own planes.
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


def with_wavelength(scope: Scope, wavelength_nm: float | None) -> Scope:
    """Return the scope for another channel's emission wavelength, or unchanged for None.

    A PSF from a file holds for one wavelength only, so a scope that has one is refused.
    """
    if wavelength_nm is None or wavelength_nm == scope.optics.wavelength_nm:
        return scope
    if scope.psf is not None:
        raise InputError(
            f"{scope.name}: its PSF is from a file, for {scope.optics.wavelength_nm:g} nm and not "
            f"{wavelength_nm:g}; reconstruct each channel with its own scope, by --channels"
        )
    return replace(scope, optics=replace(scope.optics, wavelength_nm=wavelength_nm))


def locate_on_sensor(scope: Scope, current: SensorRegion, sensor_shape: tuple[int, int]) -> Scope:
    """Return the scope with its `region` filled in, for a sensor of (height, width) pixels.

    A scope that was calibrated from files has no region. It is taken to be the whole sensor if the
    scope's frames have that size, and else the camera's `current` region.
    """
    if scope.region is not None:
        return scope
    whole = SensorRegion(0, 0, sensor_shape[1], sensor_shape[0])
    if scope.frame_shape == whole.frame_shape:
        return replace(scope, region=whole)
    if scope.frame_shape in (None, current.frame_shape):
        return replace(scope, region=current)
    raise InputError(
        f"{scope.name} was calibrated for {size_text(scope.frame_shape or ())}, and does not say "
        "where those lie on the sensor. Set the region and binning that it was made with, or "
        "calibrate with the camera"
    )


def with_region(scope: Scope, old: SensorRegion, new: SensorRegion) -> Scope:
    """Return the scope for frames of the `new` region, given one for frames of the `old`.

    If the binning changes, the result has no dark frame, because cameras differ in whether they
    add, average or keep their offset when they bin. It has no white frame either if the new binning
    is not a multiple of the old.
    """
    if new == old:
        return scope
    if not old.holds(new):
        raise InputError(
            f"{scope.name} covers {old}, and the region of {new} reaches beyond that; choose a "
            "region inside it, or calibrate on the whole sensor"
        )
    scale = old.binning / new.binning
    coefficients = scope.grid.coefficients * scale
    coefficients[0, 0] += np.subtract((old.x, old.y), (new.x, new.y)) / new.binning
    coefficients[0, 0] += (scale - 1) / 2
    same_binning = old.binning == new.binning
    optics = replace(
        scope.optics,
        pixel_size_um=scope.optics.pixel_size_um / scale,
        dark_level=scope.optics.dark_level if same_binning else None,
    )
    return replace(
        scope,
        optics=optics,
        grid=LensletGrid(coefficients),
        frame_shape=new.frame_shape,
        dark=_crop_and_bin(scope.dark, old, new) if same_binning else None,
        # Linear interpolation would blur the pupils.
        white=_crop_and_bin(scope.white, old, new, order=3),
        grid_error_px=scope.grid_error_px and scope.grid_error_px * scale,
        region=new,
    )


def with_binning(scope: Scope, frame_shape: tuple[int, int], bins: int) -> Scope:
    """Return the scope for (height, width) frames once `bin_frame` has binned them by `bins`."""
    if bins == 1:
        return scope
    old = SensorRegion(0, 0, frame_shape[1], frame_shape[0])
    new = replace(old, binning=bins)
    binned, level = with_region(scope, old, new), scope.optics.dark_level
    optics = replace(binned.optics, dark_level=level and level * bins**2, saturation_level=None)
    return replace(binned, optics=optics, dark=_crop_and_bin(scope.dark, old, new), region=None)


def _crop_and_bin(
    frame: NDArray[np.float32] | None, old: SensorRegion, new: SensorRegion, order: int = 1
) -> NDArray[np.float32] | None:
    """Crop and bin a frame of the `old` sensor region into a frame of the `new` one.

    Return None if the new binning is not a multiple of the old. If `new` begins inside an old bin,
    the frame is shifted there with a spline of this `order`.
    """
    bins, rest = divmod(new.binning, old.binning)
    if frame is None or rest:
        return None
    corner = np.subtract((new.y, new.x), (old.y, old.x)) / old.binning
    top, left = whole = corner.astype(int)
    if (corner != whole).any():
        from scipy import ndimage  # It is slow to load, and seldom needed.

        frame = ndimage.shift(frame, whole - corner, order=order, mode="nearest")
    height, width = new.frame_shape
    return sum_blocks(frame[top : top + height * bins, left : left + width * bins], bins)
