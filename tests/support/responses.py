"""How a method answers a cell that brightens, noise, and pixels that it never saw."""

from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage

from lfcore.calibration.scope import LensletScope
from lfcore.common.choices import RLD_ITERATIONS
from lfcore.common.filters import resize_laterally
from lfcore.geometry.selection import geometry_of
from lfcore.reconstruction.rld import RichardsonLucy
from lfcore.reconstruction.tcd.first_estimate import first_estimate
from lfcore.reconstruction.tcd.model_files import load_model, shipped_model
from lfcore.reconstruction.weights import PixelWeights
from plenoscope import reconstruct
from tests.support import reference

SIDE, CELLS = 14, 9


class Cells:
    """Cells that nearly touch, at all depths, through the second simulator at 2,000 photons."""

    def __init__(self, optics, seed):
        self.rng, n = np.random.default_rng(seed), round(optics.pitch_px)
        self.scope = LensletScope.rectified(optics, n)
        depths = np.array(optics.depths_um) / optics.view_pixel_um
        across = (np.arange(SIDE * n) + 0.5) / n
        centres = []
        while len(centres) < CELLS:
            centre = self.rng.uniform(
                (0.7 * depths[0], 3, 3), (0.7 * depths[-1], SIDE - 3, SIDE - 3)
            )
            if all(np.linalg.norm(centre - other) > 2.6 for other in centres):
                centres.append(centre)
        grid = np.ix_(depths, across, across)
        balls = [
            sum((at - c) ** 2 for at, c in zip(grid, centre, strict=True)) < 1 for centre in centres
        ]
        cells = ndimage.gaussian_filter(np.float32(balls), (0, 0.4, 1, 1))
        cells *= self.rng.uniform(0.4, 1, (CELLS, 1, 1, 1))
        self.images = reference.project(optics, cells)
        self.images *= 2000 / self.images.sum(0).max()
        coarse = resize_laterally(torch.from_numpy(cells), (4 * SIDE, 4 * SIDE)).numpy()
        self.regions = coarse > 0.3 * coarse.max((1, 2, 3), keepdims=True)

    def read(self, brightness, **options):
        """For (frames, cells) brightnesses, the light in each cell's region, and the volumes."""
        frames = self.rng.poisson(np.tensordot(brightness, self.images, 1)).astype(np.uint16)
        volumes = reconstruct(frames, self.scope, **options).data
        return np.tensordot(volumes, self.regions, [(1, 2, 3)] * 2), volumes

    def brightening(self, method):
        """Each cell in turn brightens by 20%: what it reads, and what all the others do, in %."""
        light, _ = self.read(
            np.vstack([np.ones((2, CELLS)), 1 + 0.2 * np.eye(CELLS)]), method=method
        )
        change = 100 * (light[2:] / light[:2].mean(0) - 1)
        return change.diagonal(), change[~np.eye(CELLS, dtype=bool)]

    def added_light(self, method):
        """The same, but the frames share their photons, less those that the cell adds."""
        steady = self.rng.poisson(self.images.sum(0))
        frames = [steady, *(steady + self.rng.poisson(0.2 * image) for image in self.images)]
        volumes = reconstruct(np.uint16(frames), self.scope, method=method).data
        light = np.tensordot(volumes, self.regions, [(1, 2, 3)] * 2)
        change = 100 * (light[1:] / light[0] - 1)
        return change.diagonal(), change[~np.eye(CELLS, dtype=bool)]

    def flicker(self, **options):
        """Nothing moves: how far the voxels vary, and the cells' light, in % of their means."""
        light, volumes = self.read(np.ones((6, CELLS)), **options)
        voxels = np.linalg.norm(volumes.std(0, ddof=1)) / np.linalg.norm(volumes.mean(0))
        return 100 * voxels, 100 * np.mean(light.std(0, ddof=1) / light.mean(0))


def backgrounds(optics, method):
    """The volumes of a dark frame, and of an even glow at 200 photons. Read noise is 3 counts."""
    rng, n, margin = np.random.default_rng(0), round(optics.pitch_px), 8
    even = np.ones((1, optics.planes, (2 * margin + 1) * n, (2 * margin + 1) * n), np.float32)
    pupil = reference.project(optics, even)[0, margin * n : -margin * n, margin * n : -margin * n]
    glow = rng.poisson(np.tile(200 * pupil / pupil.max(), (SIDE, SIDE)))
    scope = LensletScope.rectified(replace(optics, dark_level=100), n)
    frames = (np.float32(light + rng.normal(100, 3, glow.shape)) for light in (0, glow))
    return [reconstruct(frame, scope, method=method).data for frame in frames]


def held_out_errors(frame, scope):
    """How far `tcd` and `rld` miss a tenth of the pixels, which they were not shown, in %."""
    geometry = geometry_of(scope, 4, torch.device("cpu"))
    (cells, weight), _ = geometry.preprocessor(frame.shape)(frame)()
    view_shape = geometry.field_of_view(frame.shape).shape
    hidden = torch.rand(cells.shape, generator=torch.Generator().manual_seed(0)) < 0.1
    shown, asked = weight * ~hidden, weight * hidden

    def error(operator, weights, volume):
        prediction = operator.forward(volume)
        unit = cells.mean()
        prediction *= operator.view_gains(cells * shown / unit, prediction / unit, weights.weight)
        return float(100 * ((prediction - cells) * asked).norm() / (cells * asked).norm())

    operator = geometry.forward_model(view_shape, smoothed=True)
    weights = PixelWeights.of(operator, shown)
    rld = error(operator, weights, RichardsonLucy(operator, cells, weights).after(RLD_ITERATIONS))
    operator = geometry.forward_model(view_shape)
    weights = PixelWeights.of(operator, shown)
    solve = load_model(shipped_model()).prepare(operator)
    volume = solve(cells * ~hidden, weights, None)[0].volume
    # What lies outside the frame is not returned, so it is taken from the deconvolution.
    outside, _ = first_estimate(operator, cells, weights)
    return error(operator, weights, operator.from_zyx(volume, outside)), rld
