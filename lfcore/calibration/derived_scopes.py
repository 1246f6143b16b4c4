"""Scopes derived from a calibrated one, for other planes, wavelengths, regions or binning."""

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import InputError, check_range
from lfcore.io.images import size_text
from lfcore.lenslets.grid import LensletGrid
from lfcore.optics.parameters import MAX_PLANES

from .scope import FourierScope, LensletScope, Scope
from .sensor import SensorRegion, sum_blocks

# The z of the first and of the last plane, and the step between planes, in µm.
Planes = tuple[float, float, float]
_Scope = TypeVar("_Scope", bound=Scope)

# The limits that `Optics` sets to a depth and to a step.
_MAX_DEPTH_UM, _STEP_RANGE_UM = 10_000, (0.01, 1000)
# A typed depth means one of a given PSF's planes if it is within this share of a step of it.
_SAME_PLANE_STEPS = 0.02
# A grid has a pitch of whole pixels if it keeps within this many pixels of such a grid. Within the
# second distance of the pixels' centres, resampling does no harm.
_WHOLE_PITCH_PX, _HARMLESS_OFFSET_PX = 0.1, 0.02
# Of the field that a region of a Fourier scope shows at all, this share must lie in several views.
_LEAST_SHARE_WITH_DEPTH = 0.9


def planes_of(scope: Scope) -> Planes:
    """Return the z of a scope's first and last plane, and the step between its planes."""
    depths_um = scope.optics.depths_um
    return float(depths_um[0]), float(depths_um[-1]), float(scope.optics.z_step_um)


def describe_planes(planes: Sequence[float]) -> str:
    """Return words for the z of a first and a last plane and their step, for the user."""
    return "z from {:g} to {:g} µm in steps of {:g}".format(*planes)


def with_planes(scope: _Scope, z: Sequence[float] | None) -> _Scope:
    """Return the scope for `z`, which is (min, max) or (min, max, step) in µm, or None for its own.

    The planes start at min exactly, and go by the step, or else by the scope's, as far as max. A
    PSF from a file can give only its own planes.
    """
    if z is None:
        return scope
    low, high, step = _checked_planes(z, scope.optics.z_step_um)
    if scope.psf is None:
        optics = replace(scope.optics, z_min_um=low, z_max_um=high, z_step_um=step)
        return replace(scope, optics=optics)
    own_low, own_high, own_step = planes_of(scope)
    count = math.floor((high - low) / step + _SAME_PLANE_STEPS) + 1
    places = (low + step * np.arange(count) - own_low) / own_step
    kept = np.rint(places).astype(int)
    is_between = np.abs(places - kept).max() > _SAME_PLANE_STEPS or 0 in np.diff(kept)
    if is_between or kept[0] < 0 or kept[-1] >= scope.optics.planes:
        raise InputError(
            f"{scope.name}: its PSF is from a file, so z can choose only among its planes, which "
            f"go from {own_low:g} to {own_high:g} µm in steps of {own_step:g}"
        )
    return _with_own_planes(scope, range(kept[0], kept[-1] + 1, max(round(step / own_step), 1)))


def planes_covering(scope: Scope, range_um: tuple[float, float]) -> Planes:
    """Return the fewest planes in step with the scope's own that span the (lowest, highest) z.

    A PSF from a file limits them to its own planes. Where there would be too many, the step is a
    multiple of the scope's.
    """
    start, _, step = planes_of(scope)
    low, high = ((z_um - start) / step for z_um in range_um)
    first, last = math.floor(low + 1e-6), math.ceil(high - 1e-6)
    if scope.psf is not None:
        first, last = (min(max(index, 0), scope.optics.planes - 1) for index in (first, last))
    stride = max(math.ceil((last - first) / (MAX_PLANES - 1)), 1)
    last += (first - last) % stride
    return round(start + first * step, 9), round(start + last * step, 9), stride * step


def with_depths(scope: _Scope, range_um: tuple[float, float] | None, stride: int = 1) -> _Scope:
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
    return _with_own_planes(scope, range(first, last + 1, stride))


def with_wavelength(scope: _Scope, wavelength_nm: float | None) -> _Scope:
    """Return the scope for another channel's emission wavelength, or unchanged for None.

    A PSF from a file holds for one wavelength only, so a scope that has one is refused. If its
    optics give no wavelength, it is taken to have been measured at this one.
    """
    if wavelength_nm is None or scope.optics.wavelength_nm in (None, wavelength_nm):
        return scope
    if scope.psf is not None:
        raise InputError(
            f"{scope.name}: its PSF is from a file, for {scope.optics.wavelength_nm:g} nm and not "
            f"{wavelength_nm:g}; reconstruct each channel with its own scope, by --channels"
        )
    return replace(scope, optics=replace(scope.optics, wavelength_nm=wavelength_nm))


def with_grid_on_pixels(scope: LensletScope) -> LensletScope:
    """Return the same microscope with its grid on the sensor's pixels, if its pitch allows that.

    Frames that were rectified have a whole number of pixels to a lenslet, but a grid that is fitted
    to their pupils lies a little off the pixels. Resampling would then blur them for nothing. So
    the grid is moved onto the pixels, and the PSF's pupil and axis move the other way. Any other
    scope is returned as it is.
    """
    if scope.frame_shape is None or scope.psf is not None:
        return scope
    layout, n = scope.layout(scope.frame_shape), scope.pixels
    rows, columns = np.indices(layout.lenslets) + np.reshape(layout.first, (2, 1, 1))
    origins = scope.grid.to_pixels(columns, rows) - n * np.stack([columns, rows], -1)
    origin = origins.mean((0, 1))
    on_pixels = np.round(origin - (n - 1) / 2) + (n - 1) / 2
    offset = origin - on_pixels
    if (
        np.abs(origins - origin).max() > _WHOLE_PITCH_PX
        or np.abs(offset).max() < _HARMLESS_OFFSET_PX
    ):
        return scope
    old = scope.aberrations
    x, y = offset / (n / 2 * old.pupil_fill(scope.optics))
    moved = old.changed(
        pupil_x=old.pupil_x + x,
        pupil_y=old.pupil_y + y,
        axis_x=old.axis_x + x,
        axis_y=old.axis_y + y,
    )
    return replace(scope, grid=LensletGrid.regular(on_pixels, (n, 0), (0, n)), aberrations=moved)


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


def with_region(scope: _Scope, old: SensorRegion, new: SensorRegion) -> _Scope:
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
    offset_px = np.subtract((old.x, old.y), (new.x, new.y)) / new.binning + (scale - 1) / 2
    same_binning = old.binning == new.binning
    optics = replace(
        scope.optics,
        pixel_size_um=scope.optics.pixel_size_um / scale,
        dark_level=scope.optics.dark_level if same_binning else None,
    )
    derived = replace(
        scope.moved(scale, offset_px),
        optics=optics,
        frame_shape=new.frame_shape,
        dark=_crop_and_bin(scope.dark, old, new) if same_binning else None,
        # Linear interpolation would blur the pupils.
        white=_crop_and_bin(scope.white, old, new, order=3),
        region=new,
    )
    if isinstance(derived, FourierScope) and _share_with_depth(derived) < _LEAST_SHARE_WITH_DEPTH:
        raise InputError(
            f"the region of {new} cuts off too many of the views of {scope.name}; depth needs the "
            "field in two views or more, so choose a larger region"
        )
    return derived


def with_binning(scope: _Scope, frame_shape: tuple[int, int], bins: int) -> _Scope:
    """Return the scope for (height, width) frames once `bin_frame` has binned them by `bins`."""
    if bins == 1:
        return scope
    old = SensorRegion(0, 0, frame_shape[1], frame_shape[0])
    new = replace(old, binning=bins)
    binned, level = with_region(scope, old, new), scope.optics.dark_level
    optics = replace(binned.optics, dark_level=level and level * bins**2, saturation_level=None)
    return replace(binned, optics=optics, dark=_crop_and_bin(scope.dark, old, new), region=None)


def _checked_planes(z: Sequence[float], usual_step_um: float) -> Planes:
    """Return a user's (min, max) or (min, max, step) as three numbers, or raise InputError."""
    values = list(z) if np.iterable(z) and not isinstance(z, bytes) else []
    if len(values) not in (2, 3) or not all(isinstance(value, Real) for value in values):
        raise InputError(f"z is {z!r}, but must be (min, max) or (min, max, step) in micrometres")
    low, high, step = map(float, [*values, usual_step_um][:3])
    for name, depth in (("the lowest z", low), ("the highest z", high)):
        check_range(name, depth, -_MAX_DEPTH_UM, _MAX_DEPTH_UM, " micrometres")
    check_range("the step in z", step, *_STEP_RANGE_UM, " micrometres")
    if high < low:
        raise InputError(f"z goes from {low:g} to {high:g} µm, but the lower must come first")
    if (count := math.floor((high - low) / step + 1e-6) + 1) > MAX_PLANES:
        raise InputError(
            f"{describe_planes((low, high, step))} gives {count:,} planes, and the limit is "
            f"{MAX_PLANES}; give a larger step"
        )
    return low, high, step


def _with_own_planes(scope: _Scope, kept: range) -> _Scope:
    """Return the scope with these planes, which are counted in its own steps from its first."""
    start, _, step = planes_of(scope)
    z_min, z_max = (round(start + index * step, 9) for index in (kept[0], kept[-1]))
    return replace(
        scope,
        optics=replace(scope.optics, z_min_um=z_min, z_max_um=z_max, z_step_um=kept.step * step),
        psf=scope.psf and scope.psf.of_planes(kept),
    )


def _share_with_depth(scope: FourierScope) -> float:
    """Return the share of the field on the frames that two views or more show, or 0 if none."""
    steps, summary = np.linspace(-0.45, 0.45, 16), scope.summary()
    within = np.dstack(np.meshgrid(steps, steps)) * summary["field_px"]
    places = scope.views.centres_px[:, None, None] + within
    views = ((places >= 0) & (places < scope.frame_shape[::-1])).all(-1).sum(0)
    return int((views > 1).sum()) / max(int((views > 0).sum()), 1)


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
