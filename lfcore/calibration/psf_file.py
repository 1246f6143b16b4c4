"""Reading a PSF from the `.mat` files of Prevedel et al. (2014) and of VCD-Net.

`H[:, :, i, j, z]` is the image, centred on the point, of a point over pixel (i, j) of a lenslet.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import InputError, check_range, prefix_errors
from lfcore.io.matlab import matlab_arrays
from lfcore.lenslets.grid import MAX_PIXELS_PER_LENSLET, MIN_PIXELS_PER_LENSLET
from lfcore.optics.given_psf import MAX_PSF_BYTES, MAX_PSF_RADIUS_LENSLETS, GivenPsf
from lfcore.optics.parameters import MAX_PLANES, Optics

Images = NDArray[np.float32]

# The share of each plane's light that is kept. The faint rest would only widen the operator.
_KEPT_LIGHT = 0.998
# A PSF is made mirror-symmetric, for the faster operator, if that changes no plane by more than
# this share of its amplitude.
_SYMMETRY_TOLERANCE = 0.01
# The file's magnification, aperture and pitch may differ from the optics' by this share.
_OPTICS_TOLERANCE = 0.03
_MAX_VALUES_IN_A_PLANE = 2**29


def read_psf(path: Path, optics: Optics) -> tuple[GivenPsf, Optics]:
    """Read a .mat file's PSF, and return it with the optics that have the file's depths.

    The PSF is cropped, put in ascending order of z, and scaled so that a point's light averages 1.
    Of a mirror-symmetric one, only a quarter is kept.
    """
    names = "H", "x3objspace", "M", "NA", "pixelPitch"
    with prefix_errors(path), matlab_arrays(path, names) as arrays:
        if missing := [name for name in names[:2] if name not in arrays]:
            raise InputError(f"has no {missing[0]}, so it is not a Prevedel or VCD-Net PSF")
        stored = arrays["H"]
        # MATLAB drops the last axis of a single plane.
        shape = (1,) * (len(stored.shape) == 4) + stored.shape
        pixels = _check_shape(shape, arrays["x3objspace"].size)
        _check_optics(arrays, optics, pixels)
        depths = np.asarray(arrays["x3objspace"], float).ravel() * 1e6

        symmetric = all(map(_is_symmetric, _planes_of(stored)))
        planes: list[Images] = []
        for plane in _planes_of(stored):
            spare_bytes = MAX_PSF_BYTES - sum(done.nbytes for done in planes)
            planes.append(
                _on_lenslets(_quarter(plane) if symmetric else plane, pixels, spare_bytes)
            )
        light = np.mean([plane.sum((2, 3)).mean() for plane in planes])
        if not light > 0:
            raise InputError("H holds no light")
        # Tools differ in which way z runs, and the PSF itself tells.
        if np.sign(depths) @ [_parallax(plane, pixels) for plane in planes] < 0:
            depths = -depths
        for plane in planes:
            plane /= np.float32(light)
        order = depths.argsort()
        psf = GivenPsf(pixels, [planes[i] for i in order])
        return psf, _optics_with_depths(optics, depths[order])


def _check_shape(shape: tuple[int, ...], depths: int) -> int:
    """Refuse an H of an unusable (z, N, N, x, y) shape, and return N, its pixels per lenslet."""
    if len(shape) != 5 or shape[1] != shape[2] or not all(n % 2 for n in shape[3:]):
        raise InputError(
            f"H has the size {shape[::-1]}, but must be (y, x, Nnum, Nnum, z), with odd y and x"
        )
    check_range("Nnum", shape[1], MIN_PIXELS_PER_LENSLET, MAX_PIXELS_PER_LENSLET)
    check_range("the number of planes", shape[0], 1, MAX_PLANES)
    check_range(
        "the radius of H in lenslets", max(shape[3:]) // shape[1] // 2, 0, MAX_PSF_RADIUS_LENSLETS
    )
    check_range(
        "the size of a plane of H", np.prod(shape[1:], dtype=float), 1, _MAX_VALUES_IN_A_PLANE
    )
    if depths != shape[0]:
        raise InputError(f"H has {shape[0]} planes, but x3objspace has {depths}")
    return shape[1]


def _check_optics(arrays: dict[str, Any], optics: Optics, pixels: int) -> None:
    """Refuse a file that was computed for other optics, as far as it records them."""
    for name, key, factor in (
        ("M", "magnification", 1),
        ("NA", "numerical_aperture", 1),
        ("pixelPitch", "lenslet_pitch_um", 1e6 * pixels),
    ):
        if name in arrays and arrays[name].size == 1:
            theirs, ours = np.asarray(arrays[name]).item() * factor, getattr(optics, key)
            if not abs(theirs / ours - 1) < _OPTICS_TOLERANCE:
                raise InputError(
                    f"was made for a {key} of {theirs:g}, but the optics have {ours:g}"
                )


def _planes_of(stored: Any) -> Iterator[Images]:
    """Read H one (N, N, y, x) plane at a time, for N pixels per lenslet."""
    for z in range(stored.shape[0]) if len(stored.shape) == 5 else [...]:
        plane = np.asarray(stored[z], np.float32)
        if not np.isfinite(plane).all():
            raise InputError("H holds NaN or infinite values")
        yield plane.clip(0, out=plane).transpose(1, 0, 3, 2)


def _mirror_images(plane: Images) -> Iterator[Images]:
    """Yield, for each point of a quarter, the (4, y, x) images that symmetry would make equal."""
    half = (len(plane) + 1) // 2
    for i, j in np.ndindex(half, half):
        yield np.stack([plane[::y, ::x, ::y, ::x][i, j] for y in (1, -1) for x in (1, -1)])


def _is_symmetric(plane: Images) -> bool:
    changed = whole = 0.0
    for four in _mirror_images(plane):
        changed += np.square(four - four.mean(0), dtype=float).sum()
        whole += np.square(four, dtype=float).sum()
    return changed <= _SYMMETRY_TOLERANCE**2 * whole


def _quarter(plane: Images) -> Images:
    """Return the first half of a plane's points in y and x, averaged with their mirror images."""
    means = np.stack([four.mean(0) for four in _mirror_images(plane)])
    return means.reshape((len(plane) + 1) // 2, -1, *plane.shape[2:])


def _on_lenslets(plane: Images, pixels: int, spare_bytes: int) -> Images:
    """Turn a plane of H, or a quarter of it, into a plane of a `GivenPsf`.

    Each image is centred on its point's lenslet, and all are cropped to the fewest lenslets that
    hold nearly all their light. A result of over `spare_bytes` is refused before it is made.
    """
    reach = max(plane.shape[2:]) // 2 // pixels + 1
    side, points = 2 * reach + 1, list(np.ndindex(plane.shape[:2]))

    def centred(i: int, j: int) -> Images:
        image, (height, width) = np.zeros((side * pixels,) * 2, np.float32), plane.shape[2:]
        top, left = reach * pixels + i - height // 2, reach * pixels + j - width // 2
        image[top : top + height, left : left + width] = plane[i, j]
        return image

    light = sum(centred(*point).reshape(side, pixels, side, pixels).sum((1, 3)) for point in points)
    offsets = np.abs(np.arange(side) - reach)
    within = np.bincount(np.maximum.outer(offsets, offsets).ravel(), np.ravel(light)).cumsum()
    radius = int(np.argmax(within >= _KEPT_LIGHT * within[-1]))
    first, width = (reach - radius) * pixels, (2 * radius + 1) * pixels
    if len(points) * width**2 * plane.itemsize > spare_bytes:
        raise InputError(f"H is past the limit of {MAX_PSF_BYTES / 2**30:g} GB; use fewer planes")
    images = np.empty((*plane.shape[:2], width, width), np.float32)
    for point in points:
        images[point] = centred(*point)[first : first + width, first : first + width]
    return images


def _parallax(plane: Images, pixels: int) -> float:
    """Return a number that has the sign of z, given one plane of a `GivenPsf`.

    A point beyond the native plane, at a positive z, lights the outer lenslets on their outer side.
    So the number is the covariance of the lenslet and the pixel under it, summed over y and x.
    """
    image, total = plane[(pixels - 1) // 2, (pixels - 1) // 2], 0.0
    for axis in (0, 1) if image.any() else ():
        light = image.sum(axis).reshape(-1, pixels) / image.sum()
        lenslet, pixel = map(np.arange, light.shape)
        total += (lenslet - lenslet @ light.sum(1)) @ light @ pixel
    return float(total)


def _optics_with_depths(optics: Optics, depths: NDArray[np.float64]) -> Optics:
    """Return the optics with these ascending depths in µm, which must be evenly spaced."""
    step = (
        float(f"{np.ptp(depths) / (len(depths) - 1):.6g}") if len(depths) > 1 else optics.z_step_um
    )
    if not np.allclose(np.diff(depths), step, rtol=0.01):
        raise InputError("x3objspace must be evenly spaced")
    first = round(float(depths[0]), 4)
    with prefix_errors("x3objspace, which must be in metres"):
        last = first + step * (len(depths) - 1)
        return replace(optics, z_min_um=first, z_max_um=last, z_step_um=step)
