"""The wave-optics PSF of a Fourier microscope, whose lenslets share out the objective's pupil.

A point at the depth z gives the place u of `LensletPupils` the phase z·√(n² − u²)/λ, in waves. Each
view is the Fourier transform of the part of the pupil that its lenslet covers.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from lfcore.common.errors import InputError
from lfcore.common.progress import check_cancelled

from .lenslet_pupils import RAY_PLACES, LensletPupils
from .parameters import FourierOptics
from .pupil import zernike
from .views import VIEW_ZERNIKE_ORDERS, ViewPsf, Views

# No patch may reach further than this from its centre, in pixels.
MAX_PATCH_RADIUS_PX = 256


def computed_psf(optics: FourierOptics, views: Views, depths_um: Sequence[float]) -> ViewPsf:
    """Compute the PSF of these views in these planes, with their fitted wavefronts.

    Each patch lies on the camera's own pixels once it is moved by `Views.displacements_um`.
    """
    pupils, pixel_um = LensletPupils.of(optics, views), optics.sample_pixel_um
    wavefronts_nm = torch.zeros(len(views), len(VIEW_ZERNIKE_ORDERS))
    if views.wavefronts_nm is not None:
        wavefronts_nm = torch.from_numpy(views.wavefronts_nm).float()
    radii = [math.ceil((abs(z) * pupils.spread + pupils.tail_um) / pixel_um) for z in depths_um]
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
        first_px = np.rint(origins_px + z_um * pupils.slopes / pixel_um) - radius
        corners_um.append((first_px - origins_px) * pixel_um)
        corners = torch.from_numpy(corners_um[-1]).float()
        planes.append(
            _images(pupils, z_um, corners, 2 * radius + 1, pixel_um, wavefronts_nm).numpy()
        )
    return ViewPsf(pixel_um, planes, np.array(corners_um))


def _images(
    pupils: LensletPupils,
    z_um: float,
    corners_um: Tensor,
    side: int,
    pixel_um: float,
    wavefronts_nm: Tensor,
) -> Tensor:
    """Return each view's (V, side, side) image of a point, whose light is 1 in all the views.

    `corners_um` is (V, 2): the centre of each image's first pixel, from where the point would
    appear at z = 0. `wavefronts_nm` is as `Views` has it.
    """
    cutoff = 2 * pupils.radius / pupils.wavelength_um * pixel_um  # In cycles a pixel.
    # The transform repeats, and its next copy lies a whole image beyond the edge.
    count = max(RAY_PLACES, math.ceil(2 * side * cutoff))
    along, axial, amplitude = (torch.from_numpy(one).float() for one in pupils.sampled(count))
    place = along + 1j * along[:, None]
    terms = torch.stack([zernike(n, m, place) for n, m in VIEW_ZERNIKE_ORDERS.values()])
    path_um = z_um * (axial - pupils.index) + torch.tensordot(wavefronts_nm / 1000, terms, 1)
    field = torch.polar(amplitude, 2 * math.pi / pupils.wavelength_um * path_um)
    finer = max(2, math.ceil(2.5 * cutoff))
    offsets = ((torch.arange(side * finer) + 0.5) / finer - 0.5) * pixel_um
    waves = (corners_um[:, :, None] + offsets)[..., None] * along * pupils.radius
    x, y = (-2j * math.pi / pupils.wavelength_um * waves).exp().unbind(1)
    light = avg_pool2d(torch.view_as_real(y @ field @ x.mT).square().sum(3), finer)
    caught = amplitude.square().sum((1, 2), keepdim=True)
    return light / light.sum((1, 2), keepdim=True) * caught / caught.sum()
