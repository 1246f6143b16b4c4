"""Fitting the wavefront to crops of ordinary frames, by Gauss-Newton steps between deconvolutions.

Each step deconvolves the crops with the present PSF, holds those volumes fixed, and asks which
change of the aberrations would best explain what they leave over. A volume cannot make up for a
wrong wavefront, because that moves each view by an amount of its own.

The residual always comes from the full PSF, so the fit ends where that explains the crops best. Its
derivatives need only be roughly right. Most aberrations just move each view, so theirs are the
views' slopes times that shift, which takes four projections for all of them together.

The pupil's size, centre and edge and the relay's blur are left to the image of the pupil. A volume
can mimic them, and a fit here would find less blur than there is.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from lfcore.geometry.base import Measurement
from lfcore.lenslets.grid import Doubles
from lfcore.operators.base import ITEM_AXES, ForwardModel
from lfcore.optics.aberrations import BOUNDS, ZERNIKE_ORDERS, Aberrations
from lfcore.optics.psf import view_rays
from lfcore.optics.pupil import parallax_lenslets_per_um
from lfcore.reconstruction.rld import RichardsonLucy
from lfcore.reconstruction.weights import PixelWeights

from .model import CropModel, as_cells, as_planes, derivative


@dataclass(frozen=True)
class _Unknown:
    """How far a real microscope's value is `usually` from its start, and the `least` change of it
    that is more than the fit's own bias."""

    usually: float
    least: float


_MAIN_TERM, _HIGHER_TERM = _Unknown(60, 3), _Unknown(20, 4)
_UNKNOWNS = {
    **{name: _MAIN_TERM if n + abs(m) <= 4 or n == 3 else _HIGHER_TERM for name, (n, m) in ZERNIKE_ORDERS.items()},
    "axis_x": _Unknown(0.05, 0.01),
    "axis_y": _Unknown(0.05, 0.01),
    "spherical_nm_per_um": _Unknown(1, 0.5),
    "sensor_distance": _Unknown(0.05, 0.02),
}
_USUAL = np.array([unknown.usually for unknown in _UNKNOWNS.values()])
# A derivative is taken over this share of the usual change.
_DIFFERENCE = 0.25

# The iterations of the first deconvolution, and of each that goes on from the one before. That one
# gets this share of its mean added, so that light can appear where there was none.
_FIRST_ITERATIONS, _FURTHER_ITERATIONS, _FRESH_SHARE = 20, 12, 0.1
# The fit ends after so many steps, or once no value moves by this share of its `least` change.
_MOST_STEPS, _SETTLED = 9, 0.15
# The volume has already taken up part of each error, so steps after the first fall short by about
# this factor.
_OVERRELAXATION = 1.5
# A pixel's variance is its prediction plus this share of the mean one. Residuals beyond so many
# times their rms count less.
_VARIANCE_FLOOR, _OUTLIER_RMS = 0.03, 3
# The errors come from how far blocks of this many lenslets disagree.
_BLOCK_LENSLETS = 5
# A change is kept if it is this many standard errors.
_STANDARD_ERRORS = 2
# The derivative by the sensor's distance does without this share of its amplitude.
_ROUGH_DERIVATIVE = 0.1


@dataclass(frozen=True)
class WavefrontFit:
    """The fitted `aberrations`, and the standard error of each fitted value by its name.

    `volumes` are the crops' last deconvolution, as (batch, z, y, x).
    """

    aberrations: Aberrations
    errors: dict[str, float]
    volumes: Tensor


def fit_wavefront(
    model: CropModel, crops: Measurement, start: Aberrations, on_step: Callable[[float], None]
) -> WavefrontFit:
    """Fit the wavefront, the objective's axis and the sensor's distance to a batch of crops.

    A value stays that of `start` unless the crops clearly ask for another. `on_step` is told the
    share of the work that is done.
    """
    derivatives, change = _Derivatives(model, start), np.zeros(len(_UNKNOWNS))
    least = np.array([unknown.least for unknown in _UNKNOWNS.values()]) / _USUAL
    volumes: Tensor | None = None
    for step in range(_MOST_STEPS):
        on_step(step / _MOST_STEPS)
        operator = model.operator(model.kernel(_changed(start, change)))
        if volumes is not None:
            volumes += _FRESH_SHARE * volumes.mean(ITEM_AXES, keepdim=True)
        weights = PixelWeights.of(operator, crops.weight)
        deconvolution = RichardsonLucy(operator, crops.values, weights, start=volumes)
        volumes = deconvolution.after(_FURTHER_ITERATIONS if step else _FIRST_ITERATIONS)
        columns = _weighted(crops, operator.forward(volumes), derivatives(operator, volumes))
        move, errors = _solve(columns, change)
        change += move * (_OVERRELAXATION if step else 1)
        if (np.abs(move) < _SETTLED * np.maximum(least, errors)).all():
            break
    change *= np.abs(change) > np.maximum(least, _STANDARD_ERRORS * errors)
    named = dict(zip(_UNKNOWNS, (errors * _USUAL).tolist(), strict=True))
    assert volumes is not None
    return WavefrontFit(_changed(start, change), named, operator.to_zyx(volumes))


class _Derivatives:
    """A call returns how the projection of volumes changes with each of the `_UNKNOWNS`.

    Six more columns follow, for the changes that no frame can tell from another volume: a shift and
    a shear along y and x, and a shift and a stretch along z.
    """

    def __init__(self, model: CropModel, start: Aberrations) -> None:
        *by_rays, by_distance = (_changed(start, row) for row in _DIFFERENCE * np.eye(len(_UNKNOWNS)))
        rays = _ray_shifts(model, start)
        fitted = torch.stack([_ray_shifts(model, one) - rays for one in by_rays]) / _DIFFERENCE
        parallax, none = rays[2:], torch.zeros_like(rays[2:])
        lateral = torch.eye(4)[:, :, None].expand(-1, -1, rays.shape[1])
        axial = torch.stack([torch.cat([parallax, none]), torch.cat([none, parallax])])
        self._shifts = torch.cat([fitted, lateral, axial]).to(model.device)
        self._depths = torch.tensor(model.optics.depths_um, device=model.device)[:, None, None]
        # A sensor off the focus moves the light by where it meets its lenslet, so this one is exact.
        kernel, moved = model.kernel(start), model.kernel(by_distance)
        planes = [(a - b) / _DIFFERENCE for a, b in zip(moved.planes, kernel.planes, strict=True)]
        self._by_distance = model.operator(replace(kernel, planes=planes), _ROUGH_DERIVATIVE)

    def __call__(self, operator: ForwardModel, volumes: Tensor) -> Tensor:
        along = [derivative(as_planes(volumes), axis) for axis in (2, 3)]
        along += [one * self._depths for one in along]
        slopes = torch.stack([operator.forward(as_cells(one)) for one in along])
        columns = -torch.einsum("usp,sbyxp->ubyxp", self._shifts, slopes)
        count = len(_UNKNOWNS) - 1
        return torch.cat([columns[:count], self._by_distance.forward(volumes)[None], columns[count:]])


def _ray_shifts(model: CropModel, aberrations: Aberrations) -> Tensor:
    """Return each view's (y, x) shift at the focus, then its (y, x) shift for each µm, as (4, P)."""
    z_um = 1 / parallax_lenslets_per_um(model.optics, aberrations)
    near, far = (
        view_rays(model.optics, aberrations, len(model.kept), z)[1][:, model.kept]
        for z in (-z_um, z_um)
    )
    return torch.cat([(near + far) / 2, (far - near) / (2 * z_um)])


def _changed(start: Aberrations, change: Doubles) -> Aberrations:
    """Return the aberrations after a change of the `_UNKNOWNS`, in units of their usual ones."""
    values = {
        name: float(np.clip(getattr(start, name) + amount, *BOUNDS[name]))
        for name, amount in zip(_UNKNOWNS, change * _USUAL, strict=True)
    }
    # The pupil's image keeps the size that was measured.
    size = start.pupil_size * start.sensor_distance / values["sensor_distance"]
    return replace(start, **values, pupil_size=float(np.clip(size, *BOUNDS["pupil_size"])))


def _weighted(crops: Measurement, prediction: Tensor, derivatives: Tensor) -> Tensor:
    """Return the derivatives and then the residual, in units of each pixel's noise.

    Each view of each crop has a free gain, so none of them has a part that such a gain explains.
    """
    values, weight = crops
    seen, expected = ((one * weight).sum((1, 2), keepdim=True) for one in (values, prediction))
    gain = seen.clamp(min=0) / expected.clamp(min=1e-30)
    prediction = prediction.clamp(min=0) * gain
    floor = _VARIANCE_FLOOR * prediction.mean(ITEM_AXES, keepdim=True)
    scale = (weight / (prediction + floor)).sqrt()
    columns = torch.cat([derivatives * gain, (values - prediction)[None]]).mul_(scale)
    by_gain = torch.nn.functional.normalize(prediction * scale, dim=(1, 2))  # type: ignore[arg-type]
    columns -= by_gain * (columns * by_gain).sum((2, 3), keepdim=True)
    columns /= columns[-1].square().mean(ITEM_AXES, keepdim=True).sqrt()
    return columns.mul_((_OUTLIER_RMS / columns[-1].abs()).clamp(max=1).sqrt())


def _solve(columns: Tensor, change: Doubles) -> tuple[Doubles, Doubles]:
    """Return the Gauss-Newton step of the unknowns from their `change`, and their standard errors.

    What a real frame leaves over is no white noise. So the data count for as much as the scatter
    between blocks of lenslets says, against the usual size of each unknown.
    """
    flat, count = columns.flatten(1), len(change)
    gram = (flat @ flat.T).double().cpu().numpy()
    normal, gradient = gram[:-1, :-1], gram[:-1, -1]
    inverse = np.linalg.pinv(normal, hermitian=True)
    left = columns[-1] - torch.tensordot(flat.new_tensor(inverse @ gradient), columns[:-1], 1)
    by_lenslet = torch.einsum("ubyxp,byxp->ubyx", columns[:-1], left)
    blocks = avg_pool2d(by_lenslet, _BLOCK_LENSLETS, ceil_mode=True, divisor_override=1)
    moves = inverse @ blocks.flatten(1).double().cpu().numpy()
    inflation = np.square(moves).sum(1) / inverse.diagonal().clip(1e-30)
    typical = max(float(np.median(inflation[:count])), 1)

    prior = np.pad(np.ones(count), (0, len(gradient) - count))
    covariance = np.linalg.pinv(normal / typical + np.diag(prior), hermitian=True)
    move = covariance @ (gradient / typical - np.pad(change, (0, len(gradient) - count)))
    variances = covariance.diagonal() * np.maximum(inflation / typical, 1)
    return move[:count], np.sqrt(variances[:count]).clip(max=1)
