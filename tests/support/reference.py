"""A second light-field simulator, which shares no code with the product.

It sums plane waves over a two-dimensional pupil where the product integrates Bessel functions,
propagates exactly where the product is paraxial, and has a point over every pixel where the
product has tents. Its PSF has the layout of Prevedel's `H`.
"""

from dataclasses import dataclass
from functools import lru_cache

import h5py
import numpy as np
from scipy import fft, ndimage

OVERSAMPLING = 3


@dataclass(frozen=True)
class Flaws:
    """Wavefronts in waves rms, and the pupil's shift in its own radii. Pairs are (x, y) or the
    (cosine, sine) terms. Another aperture, index or sensor distance goes in the optics."""

    astigmatism: tuple = (0, 0)
    coma: tuple = (0, 0)
    trefoil: tuple = (0, 0)
    spherical: float = 0
    shift: tuple = (0, 0)
    # The light at the pupil's rim falls to this share, as a parabola.
    rim: float = 1
    blur_px: float = 0

    def wavefront(self, y, x):
        r, angle = np.hypot(y, x), np.arctan2(y, x)
        total = self.spherical * 5**0.5 * (6 * r**4 - 6 * r**2 + 1)
        for (a, b), m, radial in (
            (self.astigmatism, 2, 6**0.5 * r**2),
            (self.coma, 1, 8**0.5 * (3 * r**3 - 2 * r)),
            (self.trefoil, 3, 8**0.5 * r**3),
        ):
            total = total + radial * (a * np.cos(m * angle) + b * np.sin(m * angle))
        return total


FLAWLESS = Flaws()


@lru_cache(16)
def plane_of_h(optics, z_um, flaws=FLAWLESS):
    """(y, x, N, N): the image of a point over each pixel of a lenslet, centred on that point."""
    n, pitch, wavelength = round(optics.pitch_px), optics.lenslet_pitch_um, optics.wavelength_um
    sine = optics.numerical_aperture / optics.medium_index
    steepest = np.arcsin(sine * (1 + np.hypot(*flaws.shift)))
    radius = int(abs(z_um) * np.tan(steepest) * optics.magnification / pitch + 2.5)
    size, step = (2 * radius + 3) * n * OVERSAMPLING, pitch / n / OVERSAMPLING
    x = (np.arange(size) - size // 2) * step

    # Plane waves repeat, so there are enough of them to put the next copy well off the sensor.
    edge = optics.numerical_aperture / optics.magnification / wavelength
    count = int(3 * size * step * edge) | 1
    across = np.linspace(-1, 1, count + 2)
    rho = np.hypot(across[:, None], across)
    along_x, along_y = (across + shift for shift in flaws.shift)
    off_axis = np.hypot(along_y[:, None], along_x)
    cosine = np.sqrt(1 - (sine * off_axis).clip(0, np.sin(steepest)) ** 2)
    aperture = (0.5 + (1 - rho) / (across[1] - across[0])).clip(0, 1)
    pupil = aperture * np.exp(2j * np.pi * z_um * optics.medium_index / wavelength * cosine)
    pupil *= np.exp(2j * np.pi * flaws.wavefront(across[:, None], across))
    pupil = (pupil * np.sqrt((1 - (1 - flaws.rim) * rho.clip(0, 1) ** 2) / cosine)).astype(
        np.complex64
    )

    local = (x + pitch / 2) % pitch - pitch / 2
    lens = np.exp(-1j * np.pi * local**2 / wavelength / optics.lenslet_focal_length_um)
    padded = fft.next_fast_len(size)
    f = fft.fftfreq(padded, step)
    axial = np.sqrt(wavelength**-2 - f[:, None] ** 2 - f**2)
    transfer = np.exp(2j * np.pi * optics.sensor_gap_um * axial).astype(np.complex64)

    def waves(pixel, along):
        phases = np.outer(x - (pixel - n // 2) * pitch / n, edge * along)
        return (lens[:, None] * np.exp(2j * np.pi * phases)).astype(np.complex64)

    width = (2 * radius + 1) * n
    h = np.empty((width, width, n, n), np.float32)
    symmetric = not np.any([flaws.astigmatism, flaws.coma, flaws.trefoil, flaws.shift])
    twins = [h]
    if symmetric:
        views = h, h.transpose(1, 0, 3, 2)
        twins = [view[::a, ::b, ::a, ::b] for view in views for a in (1, -1) for b in (1, -1)]
    for i in range(n // 2 + 1 if symmetric else n):
        rows = waves(i, along_y) @ pupil
        for j in range(i + 1 if symmetric else n):
            field = fft.fft2(rows @ waves(j, along_x).T, (padded, padded))
            light = np.abs(fft.ifft2(field * transfer)[:size, :size]) ** 2
            if flaws.blur_px:
                light = ndimage.gaussian_filter(light, flaws.blur_px * OVERSAMPLING, truncate=3)
            image = light.reshape(-1, OVERSAMPLING, size // OVERSAMPLING, OVERSAMPLING).sum((1, 3))
            image = image[n + i - n // 2 :, n + j - n // 2 :][:width, :width]
            for twin in twins:
                twin[:, :, i, j] = image / image.sum()
    return h


def pupil_image(optics, flaws=FLAWLESS):
    """(N, N): what lies under each lenslet of a white frame, with a mean of 1."""
    h = plane_of_h(optics, 0, flaws)
    n = h.shape[-1]
    moved = (np.roll(h[:, :, i, j], (i - n // 2, j - n // 2), (0, 1)) for i, j in np.ndindex(n, n))
    cell = sum(moved).reshape(-1, n, len(h) // n, n).sum((0, 2))
    return cell / cell.mean()


def project(optics, volumes, flaws=FLAWLESS):
    """(count, z, y, x) volumes with a voxel over each pixel, to (count, y, x) frames."""
    n, (count, _, height, width) = round(optics.pitch_px), volumes.shape
    frames = np.zeros((count, height, width), np.float32)
    for z, z_um in enumerate(optics.depths_um):
        h = np.pad(plane_of_h(optics, z_um, flaws), ((n, n), (n, n), (0, 0), (0, 0)))
        for i, j in np.ndindex(n, n):
            h[:, :, i, j] = np.roll(h[:, :, i, j], (i - n // 2, j - n // 2), (0, 1))
        side = len(h) // n
        grid = [fft.next_fast_len(size // n + side // 2) for size in (height, width)]
        grid = [max(size, side) for size in grid]
        kernel = h.reshape(side, n, side, n, n * n).transpose(0, 2, 1, 3, 4)
        kernel = fft.rfft2(kernel.reshape(side, side, n * n, n * n), grid, (0, 1))
        cells = volumes[:, z].reshape(count, -1, n, width // n, n).transpose(1, 3, 2, 4, 0)
        cells = fft.rfft2(cells.reshape(*cells.shape[:2], n * n, count), grid, (0, 1))
        light = np.roll(fft.irfft2(kernel @ cells, grid, (0, 1)), (-(side // 2),) * 2, (0, 1))
        light = light[: height // n, : width // n].reshape(height // n, width // n, n, n, count)
        frames += light.transpose(4, 0, 2, 1, 3).reshape(frames.shape)
    return frames.clip(0)


def psf_variables(optics, flaws=FLAWLESS):
    """What Prevedel's program saves, with MATLAB's own order of axes."""
    planes = [plane_of_h(optics, z, flaws) for z in optics.depths_um]
    pads = [(max(map(len, planes)) - len(plane)) // 2 for plane in planes]
    padded = [np.pad(h, [(p, p)] * 2 + [(0, 0)] * 2) for h, p in zip(planes, pads, strict=True)]
    n = round(optics.pitch_px)
    return {
        "H": np.stack(padded, -1) / max(plane.max() for plane in planes),
        "CAindex": np.array([(1 + p, len(padded[0]) - p) for p in pads], float),
        "x3objspace": np.array([optics.depths_um]) * 1e-6,
        "Nnum": np.array([[n]], float),
        "M": np.array([[optics.magnification]], float),
        "NA": np.array([[optics.numerical_aperture]]),
        "pixelPitch": np.array([[optics.lenslet_pitch_um / n * 1e-6]]),
    }


def save_mat_73(path, variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            file[name] = value.T
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def phantom(kind, shape, pixels, depth_px, rng):
    """A (z, y, x) specimen. A lenslet is `pixels` wide, and a plane `depth_px` deep."""
    spacing = np.array([depth_px, 1, 1]) / pixels
    extent, volume = shape * spacing, np.zeros(shape, np.float32)

    def ball(centre, radius, value, wall=None):
        low = np.clip((centre - radius) / spacing - 1, 0, shape).astype(int)
        high = np.clip((centre + radius) / spacing + 2, 0, shape).astype(int)
        box = tuple(map(slice, low, high))
        axes = zip(np.ogrid[box], spacing, centre, strict=True)
        distance = np.sqrt(sum((at * step - middle) ** 2 for at, step, middle in axes))
        inside = (distance < radius) & (distance > radius - (wall or 2 * radius))
        volume[box] = np.maximum(volume[box], inside * value)

    def walk(stride, bend):
        turns = rng.normal(size=3) + bend * rng.normal(size=(int(30 / stride), 3)).cumsum(0)
        turns[:, 0] *= 0.5
        path = (stride * turns / np.linalg.norm(turns, axis=1, keepdims=True)).cumsum(0)
        return path - path[len(path) // 2] + rng.random(3) * extent

    def mark(points, value):
        at = np.round(points / spacing).astype(int)
        np.add.at(volume, tuple(at[((at >= 0) & (at < shape)).all(1)].T), value)

    softness = 0.1
    if kind == "filaments":
        softness = rng.uniform(0.12, 0.25)
        for _ in range(rng.integers(10, 40)):
            mark(walk(0.05, 0.05), rng.uniform(0.4, 1))
    elif kind == "beads":
        softness, count = rng.uniform(0.15, 0.4), rng.integers(30, 200)
        for point in rng.random((count, 1, 3)) * extent:
            mark(point, rng.uniform(0.4, 1))
    elif kind == "vessels":
        for _ in range(rng.integers(4, 10)):
            radius, value = rng.uniform(0.35, 0.9), rng.uniform(0.5, 1)
            for point in walk(0.15, 0.1):
                ball(point, radius, value)
    else:
        radius, wall = {"cells": (1.2, None), "shells": (2.5, 0.6)}[kind]
        for centre in rng.random((int(rng.uniform(25, 60) / radius), 3)) * extent:
            ball(centre, radius * rng.uniform(0.6, 1.4), rng.uniform(0.4, 1), wall)
    return ndimage.gaussian_filter(volume, np.maximum(softness / spacing, 0.5))


PHANTOMS = "filaments", "beads", "vessels", "cells", "shells"
