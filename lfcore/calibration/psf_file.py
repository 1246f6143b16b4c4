"""Reading a PSF from the `.mat` files of Prevedel et al. (2014) and of VCD-Net.

`H[:, :, i, j, z]` is the image, centred on the point, of a point over pixel (i, j) of a lenslet.
"""

import itertools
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
# A file's PSF is made mirror-symmetric, which may change up to this share of its amplitude.
_MAX_ASYMMETRY = 0.1
# The file's magnification, aperture and pitch may differ from the optics' by this share.
_OPTICS_TOLERANCE = 0.03
_MAX_VALUES_IN_A_PLANE = 2**29


def read_psf(path: Path, optics: Optics) -> tuple[GivenPsf, Optics]:
    """Read a .mat file's PSF, and return it with the optics that have the file's depths.

    The PSF is made mirror-symmetric, cropped, put in ascending order of z, and scaled so that a
    point's light averages 1.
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

        planes, asymmetry = [], np.zeros(2)
        for z in range(shape[0]):
            plane = np.asarray(stored[z] if len(stored.shape) == 5 else stored, np.float32)
            if not np.isfinite(plane).all():
                raise InputError("H holds NaN or infinite values")
            quarter, powers = _symmetric_quarter(plane.transpose(1, 0, 3, 2).clip(0))
            planes.append(_crop_support(quarter, pixels))
            asymmetry += powers
            if sum(plane.nbytes for plane in planes) > MAX_PSF_BYTES:
                raise InputError(
                    f"H is past the limit of {MAX_PSF_BYTES / 2**30:g} GB; use fewer planes"
                )
        light = np.mean([plane.sum((2, 3)).mean() for plane in planes])
        if not light > 0:
            raise InputError("H holds no light")
        if (share := np.sqrt(asymmetry[0] / asymmetry[1])) > _MAX_ASYMMETRY:
            raise InputError(
                f"H differs from its mirror images by {share:.0%}, and the limit is "
                f"{_MAX_ASYMMETRY:.0%}: only PSFs that are symmetric in x and in y are supported"
            )
        # Tools differ in which way z runs, and the PSF itself tells.
        if np.sign(depths) @ [_parallax(plane, pixels) for plane in planes] < 0:
            depths = -depths
        order = depths.argsort()
        psf = GivenPsf(pixels, [planes[i] / np.float32(light) for i in order])
        return psf, _optics_with_depths(optics, depths[order])


def _check_shape(shape: tuple[int, ...], depths: int) -> int:
    """Refuse an H of an unusable (z, N, N, x, y) shape, and return N, its pixels per lenslet."""
    if len(shape) != 5 or shape[1] != shape[2] or not all(n % 2 for n in shape[1:]):
        raise InputError(
            f"H has the size {shape[::-1]}, but must be (y, x, Nnum, Nnum, z), with odd "
            "y, x and Nnum"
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


def _symmetric_quarter(plane: Images) -> tuple[Images, tuple[float, float]]:
    """Turn one (N, N, y, x) plane of H into a plane of a `GivenPsf`, for N pixels per lenslet.

    Each image is averaged with its three mirror images, and centred on its lenslet. The second
    result holds two sums of squares: of what the averaging changed, and of the images themselves.
    """
    n, half = len(plane), (len(plane) + 1) // 2
    width = (2 * (max(plane.shape[2:]) // 2 // n + 1) + 1) * n
    quarter = np.zeros((half, half, width, width), np.float32)
    removed = whole = 0.0
    for i, j in itertools.product(range(half), repeat=2):
        four = np.stack([plane[::y, ::x, ::y, ::x][i, j] for y in (1, -1) for x in (1, -1)])
        mean = four.mean(0)
        removed += np.square(four - mean, dtype=float).sum()
        whole += np.square(four, dtype=float).sum()
        top, left = (
            (width - size) // 2 + at - n // 2 for size, at in zip(mean.shape, (i, j), strict=True)
        )
        quarter[i, j, top : top + mean.shape[0], left : left + mean.shape[1]] = mean
    return quarter, (removed, whole)


def _crop_support(quarter: Images, pixels: int) -> Images:
    """Crop a plane's images to the fewest lenslets that hold nearly all their light."""
    lenslets = quarter.shape[-1] // pixels
    light = quarter.sum((0, 1)).reshape(lenslets, pixels, lenslets, pixels).sum((1, 3))
    offsets = np.abs(np.arange(lenslets) - lenslets // 2)
    within = np.bincount(np.maximum.outer(offsets, offsets).ravel(), light.ravel()).cumsum()
    cut = (lenslets // 2 - int(np.argmax(within >= _KEPT_LIGHT * within[-1]))) * pixels
    return quarter[:, :, cut : -cut or None, cut : -cut or None].copy()


def _parallax(quarter: Images, pixels: int) -> float:
    """Return a number that has the sign of z, given one plane of a `GivenPsf`.

    A point beyond the native plane, at a positive z, lights the outer lenslets on their outer side.
    """
    light = quarter[-1, -1].sum(0).reshape(-1, pixels)
    lenslet, pixel = (np.arange(n) - n // 2 for n in light.shape)
    return float(lenslet @ light @ pixel)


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
