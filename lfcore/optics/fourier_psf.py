"""The wave-optics PSF of a Fourier microscope, whose lenslets share out the objective's pupil.

A place u in the pupil is counted as n·sin α, for the angle α of its ray in the specimen. By the
sine condition, a place r on the lenslet array has u = r·M/f, for the magnification M and the
lenslets' focal length f. A point at the depth z gives the pupil the phase z·√(n² − u²)/λ in waves,
and the amplitude 1/√(cos α). Each view is the Fourier transform of the part that its lenslet
covers. So a point further from the objective moves every view towards the axis.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from lfcore.common.errors import InputError
from lfcore.common.progress import check_cancelled

from .parameters import FourierOptics
from .pupil import zernike
from .views import VIEW_ZERNIKE_ORDERS, ViewPsf, Views

# A patch reaches this many Airy radii beyond the rays, which leaves out 2% of the light.
_AIRY_RADII = 8
# No patch may reach further than this from its centre, in pixels.
MAX_PATCH_RADIUS_PX = 256
# The rays' reach is taken without this share of the light, since the last rays may graze the plane.
_STRAY_SHARE = 0.005
# The rays are traced on this many places across a lenslet, and the waves on no fewer.
_PUPIL_PLACES = 48
# A lenslet that gets less than this share of its light lies outside the objective's pupil.
_LEAST_LIT_SHARE = 0.05


@dataclass(frozen=True)
class LensletPupils:
    """The parts of the objective's pupil that V lenslets cover, with the microscope's constants.

    `centres` is (V, 2): the (x, y) of each lenslet in the pupil, and `radius` is half its width.
    """

    centres: Tensor
    radius: float
    square: bool
    aperture: float
    index: float
    wavelength_um: float
    pixel_um: float

    @classmethod
    def of(cls, optics: FourierOptics, views: Views) -> Self:
        """Return the pupils of these views, or raise `InputError` if the optics light too few."""
        optics.check_computable()
        assert views.lenslets_um is not None
        per_um = optics.magnification / (optics.lenslet_focal_length_um or 0)
        pupils = cls(
            torch.from_numpy(views.lenslets_um * per_um).float(),
            (optics.lenslet_diameter_um or optics.lenslet_pitch_um or 0) * per_um / 2,
            optics.lenslet_shape == "square",
            optics.numerical_aperture or 0,
            optics.medium_index or 0,
            (optics.wavelength_nm or 0) / 1000,
            optics.sample_pixel_um,
        )
        if (pupils.sampled(_PUPIL_PLACES)[2].square().mean((1, 2)) < _LEAST_LIT_SHARE).any():
            needed = float(pupils.centres.norm(dim=1).max())
            raise InputError(
                f"the outermost lenslet lies at a numerical aperture of {needed:.2f}, so the "
                f"objective's {pupils.aperture:g} would not light it; check numerical_aperture, "
                "lenslet_focal_length_um, and that magnification is from the sample to the sensor"
            )
        return pupils

    def sampled(self, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return each lenslet's part of the pupil on a square of `count` places to a side.

        The results are the (count,) places along a side, in radii from the lenslet's centre, then
        n·cos α and the amplitude, both as (V, count, count).
        """
        along = (2 * torch.arange(count) + 1) / count - 1
        x, y = (self.centres[:, axis, None] + self.radius * along for axis in (0, 1))
        off_axis = torch.hypot(y[:, :, None], x[:, None])
        # The rims fade over one step, so that the grid samples them evenly.
        clear = (0.5 + (self.aperture - off_axis) * count / (2 * self.radius)).clamp(0, 1)
        if not self.square:
            clear *= (0.5 + (1 - torch.hypot(along[:, None], along)) * count / 2).clamp(0, 1)
        axial = (self.index**2 - off_axis.clamp(max=self.aperture).square()).sqrt()
        return along, axial, clear * (self.index / axial).sqrt()

    def rays(self) -> tuple[Tensor, float]:
        """Return how the light of a point moves and spreads for each µm of z.

        The first result is (V, 2): the µm that the centre of each view's light moves. The second is
        the µm by which its rays spread to any side of that.
        """
        along, axial, amplitude = self.sampled(_PUPIL_PLACES)
        x, y = (self.centres[:, axis, None] + self.radius * along for axis in (0, 1))
        slopes = -torch.stack([x[:, None].expand_as(axial), y[:, :, None].expand_as(axial)], 1)
        slopes, light = (slopes / axial[:, None]).flatten(2), amplitude.square().flatten(1)
        light = light / light.sum(1, keepdim=True)
        means = (slopes * light[:, None]).sum(2)
        spread, order = (slopes - means[..., None]).abs().amax(1).sort(1)
        within = light.gather(1, order).cumsum(1) <= 1 - _STRAY_SHARE
        return means, float(spread[within].max())

    @property
    def tail_um(self) -> float:
        """How far a patch reaches beyond the rays of its point."""
        return _AIRY_RADII * 0.61 * self.wavelength_um / self.radius

    def images(self, z_um: float, corners_um: Tensor, side: int, wavefronts_nm: Tensor) -> Tensor:
        """Return each view's (V, side, side) image of a point, whose light is 1 in all the views.

        `corners_um` is (V, 2): the centre of each image's first pixel, from where the point would
        appear at z = 0. `wavefronts_nm` is as `Views` has it. Gradients reach both.
        """
        cutoff = 2 * self.radius / self.wavelength_um * self.pixel_um  # In cycles a pixel.
        # The transform repeats, and its next copy lies a whole image beyond the edge.
        along, axial, amplitude = self.sampled(max(_PUPIL_PLACES, math.ceil(2 * side * cutoff)))
        place = along + 1j * along[:, None]
        terms = torch.stack([zernike(n, m, place) for n, m in VIEW_ZERNIKE_ORDERS.values()])
        path_um = z_um * (axial - self.index) + torch.tensordot(wavefronts_nm / 1000, terms, 1)
        field = torch.polar(amplitude, 2 * math.pi / self.wavelength_um * path_um)
        finer = max(2, math.ceil(2.5 * cutoff))
        offsets = ((torch.arange(side * finer) + 0.5) / finer - 0.5) * self.pixel_um
        waves = (corners_um[:, :, None] + offsets)[..., None] * along * self.radius
        x, y = (-2j * math.pi / self.wavelength_um * waves).exp().unbind(1)
        light = avg_pool2d(torch.view_as_real(y @ field @ x.mT).square().sum(3), finer)
        caught = amplitude.square().sum((1, 2), keepdim=True)
        return light / light.sum((1, 2), keepdim=True) * caught / caught.sum()


def computed_psf(optics: FourierOptics, views: Views, depths_um: Sequence[float]) -> ViewPsf:
    """Compute the PSF of these views in these planes, with their fitted wavefronts.

    Each patch lies on the camera's own pixels once it is moved by `Views.displacements_um`.
    """
    pupils, pixel_um = LensletPupils.of(optics, views), optics.sample_pixel_um
    slopes, spread = pupils.rays()
    wavefronts_nm = torch.zeros(len(views), len(VIEW_ZERNIKE_ORDERS))
    if views.wavefronts_nm is not None:
        wavefronts_nm = torch.from_numpy(views.wavefronts_nm).float()
    radii = [math.ceil((abs(z_um) * spread + pupils.tail_um) / pixel_um) for z_um in depths_um]
    if max(radii) > MAX_PATCH_RADIUS_PX:
        raise InputError(
            f"for z from {depths_um[0]:g} to {depths_um[-1]:g} µm a point's image would reach "
            f"{max(radii)} pixels, and the limit is {MAX_PATCH_RADIUS_PX}. Narrow the z range "
            "(z_min_um and z_max_um, or --z), or check the optics"
        )
    planes, corners_um = [], []
    places_px = views.centres_px + views.displacements_um(depths_um) / pixel_um
    for z_um, radius, origins_px in zip(depths_um, radii, places_px, strict=True):
        check_cancelled()
        first_px = np.rint(origins_px + z_um * slopes.numpy() / pixel_um) - radius
        corners_um.append((first_px - origins_px) * pixel_um)
        corners = torch.from_numpy(corners_um[-1]).float()
        planes.append(pupils.images(z_um, corners, 2 * radius + 1, wavefronts_nm).numpy())
    return ViewPsf(pixel_um, planes, np.array(corners_um))
