"""The field in the objective's pupil, for a point at some depth.

Places in the pupil are spatial frequencies θ, in cycles per lenslet. The ideal pupil is a disc
whose diameter is `Optics.cycles_per_lenslet`. A ray through it leaves the specimen at the angle α,
where sin α is in proportion to its distance from the axis. In waves, the scalar Debye model gives a
point at the depth z the phase

    n·z·(cos α − 1)/λ + wavefront

and the amplitude 1/√(cos α).
"""

import math

import torch
from torch import Tensor

from .aberrations import ZERNIKE_ORDERS, Aberrations
from .parameters import Optics


def pupil_field(
    optics: Optics, aberrations: Aberrations, z_um: float, places: Tensor, edge: float
) -> tuple[Tensor, Tensor]:
    """Return the amplitude and the phase in waves, on the square grid of these `places` (y, x).

    The rim fades over the width `edge`, so that the grid samples it evenly.
    """
    radius = optics.cycles_per_lenslet / 2 * aberrations.pupil_size
    along = places / radius
    y, x = along[:, None] - aberrations.pupil_y, along - aberrations.pupil_x
    squared = y.square() + x.square()
    off_axis = (along[:, None] - aberrations.axis_y) ** 2 + (along - aberrations.axis_x) ** 2
    sine = optics.numerical_aperture / optics.medium_index * aberrations.pupil_size
    cosine = (1 - (off_axis * sine**2).clamp(max=_steepest_sine(optics) ** 2)).sqrt()

    defocus_nm = 1000 * z_um * aberrations.depth_scale * optics.medium_index * (cosine - 1)
    path_nm = defocus_nm + wavefront_nm(aberrations, y, x, z_um)
    inside = (0.5 + (1 - (squared + 1e-9).sqrt()) * radius / edge).clamp(0, 1)
    light = aberrations.edge_transmission ** squared.clamp(max=1) / cosine
    return (inside * math.pi / 2).sin() * light.sqrt(), path_nm / optics.wavelength_nm


def wavefront_nm(aberrations: Aberrations, y: Tensor, x: Tensor, z_um: float = 0) -> Tensor:
    """Return the path difference at the places (y, x) of a pupil of radius 1, which broadcast."""
    place = x + 1j * y
    terms = {orders: getattr(aberrations, name) for name, orders in ZERNIKE_ORDERS.items()}
    terms[4, 0] = terms[4, 0] + z_um * aberrations.spherical_nm_per_um
    total = torch.zeros_like(place.real)
    for (n, m), rms_nm in terms.items():
        if isinstance(rms_nm, Tensor) or rms_nm:
            total = total + rms_nm * zernike(n, m, place)
    return total


def parallax_lenslets_per_um(optics: Optics, aberrations: Aberrations) -> float:
    """Return the distance in lenslets that the steepest ray moves for each µm of defocus."""
    decentre = math.hypot(
        aberrations.pupil_y - aberrations.axis_y, aberrations.pupil_x - aberrations.axis_x
    )
    sine = optics.numerical_aperture / optics.medium_index * aberrations.pupil_size * (1 + decentre)
    return optics.ray_lenslets_per_um(min(sine, _steepest_sine(optics))) * aberrations.depth_scale


def _steepest_sine(optics: Optics) -> float:
    """Return a bound on sin α, between the typed one and 1, so that no ray grazes the plane."""
    return (optics.numerical_aperture / optics.medium_index + 1) / 2


def zernike(n: int, m: int, place: Tensor) -> Tensor:
    """Return a Zernike polynomial whose rms over the unit disc is 1, at the places x + iy."""
    half, squared = (n - abs(m)) // 2, place.real.square() + place.imag.square()
    radial = torch.zeros_like(squared)
    for k in range(half + 1):
        radial = radial * squared + (-1) ** k * math.comb(n - k, k) * math.comb(n - 2 * k, half - k)
    turning = math.prod([place] * abs(m), start=torch.ones_like(place))
    return math.sqrt((n + 1) * (2 if m else 1)) * radial * (turning.imag if m < 0 else turning.real)
