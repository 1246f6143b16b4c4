"""Carrying a calibration over to another region or binning of the same sensor."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..io.frames import Frame, size_text
from ..lenslets.grid import LensletGrid
from .bad_pixels import saturated
from .scope import Scope
from .sensor_region import SensorRegion


def placed(scope: Scope, current: SensorRegion, sensor_shape: tuple[int, int]) -> Scope:
    """The scope with its `region` known. One that was made from files does not tell it: it is the
    whole sensor if its frames have that size, and else the camera's `current` region."""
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


def reframed(scope: Scope, old: SensorRegion, new: SensorRegion) -> Scope:
    """A scope for frames of `new`, from one for frames of `old`.

    The dark frame is left behind at another binning, because cameras differ in whether they add,
    average or keep their offset when they bin. So is a white frame that cannot be binned to fit.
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
    same = old.binning == new.binning
    optics = replace(
        scope.optics,
        pixel_size_um=scope.optics.pixel_size_um / scale,
        dark_level=scope.optics.dark_level if same else None,
    )
    return replace(
        scope,
        optics=optics,
        grid=LensletGrid(coefficients),
        frame_shape=new.frame_shape,
        dark=_cut(scope.dark, old, new) if same else None,
        white=_cut(scope.white, old, new, order=3),  # A straight line would blur the pupils.
        grid_error_px=scope.grid_error_px and scope.grid_error_px * scale,
        region=new,
    )


def summed_scope(scope: Scope, frame_shape: tuple[int, int], bins: int) -> Scope:
    """A scope for what `summed_frame` makes of its frames."""
    if bins == 1:
        return scope
    old, new = _regions(frame_shape, bins)
    binned, level = reframed(scope, old, new), scope.optics.dark_level
    optics = replace(binned.optics, dark_level=level and level * bins**2, saturation_level=None)
    return replace(binned, optics=optics, dark=_cut(scope.dark, old, new), region=None)


def summed_frame(frame: Frame, bins: int, saturation_level: float | None) -> Frame:
    """Blocks of pixels added up. One that holds a saturated pixel is infinite, and so masked."""
    if bins == 1:
        return frame
    light = frame.astype(np.float32)
    light[saturated(frame, saturation_level)] = np.inf
    return summed(light, bins)


def summed(frame: Frame, bins: int) -> NDArray[np.float32]:
    """Whole blocks of `bins`² pixels added up."""
    height, width = (side // bins for side in frame.shape)
    rows = frame[: height * bins, : width * bins].reshape(height, bins, -1).sum(1, np.float32)
    return np.asarray(sum(rows[:, offset::bins] for offset in range(bins)))


def _regions(shape: tuple[int, ...], bins: int) -> tuple[SensorRegion, SensorRegion]:
    return SensorRegion(0, 0, shape[1], shape[0]), SensorRegion(0, 0, shape[1], shape[0], bins)


def _cut(
    frame: NDArray[np.float32] | None, old: SensorRegion, new: SensorRegion, order: int = 1
) -> NDArray[np.float32] | None:
    """The part of a frame of `old` that `new` shows, or None if its bins cannot make the new ones.

    If `new` begins inside a bin, the frame is moved there with a spline of this `order`.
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
    return summed(frame[top : top + height * bins, left : left + width * bins], bins)
