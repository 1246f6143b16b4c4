"""Frames with known volumes, made on the fly."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool3d, grid_sample

from lfcore.common.errors import InputError
from lfcore.common.filters import gaussian_blur
from lfcore.lenslets.resample import split_cells
from lfcore.preprocessing.flat_field import flat_field_gains
from lfcore.reconstruction.weights import PixelWeights
from lfcore.simulation.canvas import Canvas
from lfcore.simulation.noise import add_camera_noise, log_uniform
from lfcore.simulation.specimens import canvas_for, draw_specimen

from .microscopes import SimulatedMicroscope

_ATTEMPTS = 200


@dataclass(frozen=True)
class Sample:
    """A corrected frame in cells, and the (1, z, y, x) volume that it shows."""

    frame: Tensor
    coverage: PixelWeights
    truth: Tensor


def random_specimen(
    rig: SimulatedMicroscope, rng: np.random.Generator, kinds: Sequence[str]
) -> Tensor:
    """One or two kinds of specimen, perhaps in a haze, and perhaps stretched in depth."""
    canvas = rig_canvas(rig, rng)
    if rng.random() < 0.5:
        deep, *across = canvas.spacing
        canvas = replace(canvas, spacing=(deep * log_uniform(rng, 0.3, 2), across[0], across[1]))
    specimen = draw_specimen(rng.choice(kinds), canvas)
    if rng.random() < 0.15:
        specimen += log_uniform(rng, 0.1, 1) * draw_specimen(rng.choice(kinds), canvas)
    if rng.random() < 0.15:
        specimen *= _blob(canvas)
    if rng.random() < 0.2:
        specimen *= _slab(canvas)
    if rng.random() < 0.25:
        haze = (rng.uniform(0, 0.5) * canvas.noise(canvas.between(8, 40))).exp()
        specimen += log_uniform(rng, 0.1, 30) * specimen.mean() * haze
    elif rng.random() < 0.3:
        rows, columns = (count * rig.real.voxels for count in rig.model.lenslets)
        specimen[:, rows:] = specimen[:, :, columns:] = 0
    return specimen


def random_photons(rng: np.random.Generator) -> float:
    """From 20 to 20,000, in the brightest pixel."""
    return float(20 * 1000 ** rng.beta(2.0, 1.5))


def in_view(rig: SimulatedMicroscope, specimens: Iterator[Tensor]) -> Tensor:
    """The first specimen of which enough lies in the volume to be worth reconstructing."""
    for specimen in islice(specimens, _ATTEMPTS):
        inside = _inside(rig, specimen)
        if inside.max() > 0.1 * specimen.max() and inside.mean() > 0.3 * specimen.mean():
            return specimen
    raise InputError(f"{_ATTEMPTS} specimens in a row left the field of view nearly empty")


def rig_canvas(rig: SimulatedMicroscope, rng: np.random.Generator) -> Canvas:
    """The whole space that the real microscope sees, past the frame's edge and its z range."""
    return canvas_for(rig.real.optics, rig.real.period, rig.real.voxels, rng)


def observe(
    rig: SimulatedMicroscope,
    specimen: Tensor,
    photons: float,
    read_noise: float,
    rng: np.random.Generator,
) -> Sample:
    """The specimen through the real microscope, with `photons` in the brightest pixel."""
    real, model = rig.real, rig.model
    specimen = specimen.to(real.device)
    image = real.to_image(real.project(split_cells(specimen[None], real.voxels).flatten(3)))
    images = torch.stack([image[0], rig.real_white.repeat(real.lenslets)])
    light, white = model.from_image(_misregister(images, rig.flaws, rng)).chunk(2, 2)
    exposure = photons / light.max()
    frame = add_camera_noise(light * exposure, rng, read_noise)

    frame += rig.flaws * rng.uniform(-0.05, 0.05) * light.mean() * exposure

    weight, model_white = (
        torch.ones_like(frame),
        rig.model_kernel.white[model.kept].to(model.device),
    )
    if rig.flaws and rng.random() < 0.6:
        speckle = 1 + rig.flaws * rng.uniform(0, 0.04) * _normal(frame, frame.shape, rng)
        by_lenslet = 1 + rig.flaws * rng.uniform(0, 0.02) * _normal(frame, frame.shape[:2], rng)
        measured = white * speckle * by_lenslet[..., None, None]
        gain, weight = flat_field_gains(measured, model_white)
        frame = frame * gain
    if rng.random() < 0.15:
        weight = weight * (_normal(frame, frame.shape, rng) < 2.5) * (light < 0.8 * light.max())

    # No method can know how much light the flaws lose, so the truth loses as much.
    caught = white.mean((0, 1)).sum() / model_white.sum()
    return Sample(
        frame, PixelWeights.of(model, weight), _inside(rig, specimen)[None] * exposure * caught
    )


def _inside(rig: SimulatedMicroscope, specimen: Tensor) -> Tensor:
    """The light in each voxel of the modelled volume."""
    rows, columns = (count * rig.real.voxels for count in rig.model.lenslets)
    sheets, finer = _sheets(rig), rig.real.voxels // rig.voxels
    inside = specimen[sheets * rig.extra_planes :][: sheets * rig.model.optics.planes]
    inside = inside[None, :, :rows, :columns]
    return avg_pool3d(inside, (sheets, finer, finer), divisor_override=1)[0]


def _sheets(rig: SimulatedMicroscope) -> int:
    return round(rig.model.optics.z_step_um / rig.real.optics.z_step_um)


def _slab(canvas: Canvas) -> Tensor:
    """Some of the depths, with soft faces."""
    depth = torch.linspace(0, 1, canvas.shape[0])[:, None, None]
    outside = (depth - canvas.rng.uniform(0.3, 0.7)).abs() - canvas.rng.uniform(0.1, 0.45)
    return (0.5 - outside * canvas.between(6, 60)).clamp(0, 1)


def _blob(canvas: Canvas) -> Tensor:
    """A soft-edged region, so that some specimens leave parts of the volume empty."""
    return (canvas.noise(canvas.between(4, 12)) * canvas.between(1, 6)).clamp(0, 1)


def _misregister(images: Tensor, flaws: float, rng: np.random.Generator) -> Tensor:
    """(count, height, width) images through a soft relay lens, on a grid that is slightly off."""
    if not flaws:
        return images
    height, width = images.shape[1:]
    sigma = flaws * rng.uniform(0, 0.9)
    warp = np.eye(2, 3) + flaws * rng.normal(size=(2, 3)) * (0.2, 0.2, 0.5) / width
    grid = torch.nn.functional.affine_grid(
        images.new_tensor(warp)[None], [1, 1, height, width], align_corners=False
    )
    images = gaussian_blur(images, (sigma, sigma))[None]
    return grid_sample(images, grid, padding_mode="border", align_corners=False)[0]


def _normal(like: Tensor, shape: tuple[int, ...], rng: np.random.Generator) -> Tensor:
    return like.new_tensor(rng.standard_normal(shape))
