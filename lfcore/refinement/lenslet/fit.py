"""Fitting the wavefront to crops of ordinary frames, by Gauss-Newton steps between deconvolutions.

Each step deconvolves the crops with the present PSF, holds those volumes fixed, and asks which
change of the aberrations would best explain what they leave over. A volume cannot make up for a
wrong wavefront, because that moves each view by an amount of its own.

The residual always comes from the full PSF, so the fit ends where that explains the crops best. Its
derivatives need only be roughly right. Most aberrations just move each view, so theirs are the
views' slopes times that shift, which takes four projections for all of them together.

The pupil's size, centre and edge are left to the image of the pupil. That also bounds the relay's
blur, as a rim can be soft for other reasons too. The sensor's distance is not fitted: with the
pupil's image as it is, another distance only stretches the volume in z.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.optimize import lsq_linear
from torch import Tensor
from torch.nn.functional import avg_pool2d

from lfcore.geometry.base import Measurement
from lfcore.lenslets.grid import Doubles
from lfcore.operators.base import ITEM_AXES, ForwardModel, item_sums
from lfcore.optics.aberrations import ZERNIKE_ORDERS, Aberrations
from lfcore.optics.psf import view_rays
from lfcore.optics.pupil import parallax_lenslets_per_um
from lfcore.reconstruction.quality.misfit import Misfit
from lfcore.reconstruction.rld import RichardsonLucy
from lfcore.reconstruction.weights import PixelWeights

from .model import CropModel, as_cells, as_planes, derivative


@dataclass(frozen=True)
class _Unknown:
    """One value of the fit.

    On a real microscope it is `usually` so far from its start, and at `most` so far. A change below
    the `least` may be the fit's own bias.
    """

    usually: float
    least: float
    most: float = math.inf


_WITH_DEPTH, _BLUR = "spherical_nm_per_um", "relay_blur_lenslets"
_MAIN_TERM, _HIGHER_TERM = _Unknown(60, 3), _Unknown(20, 4)
_UNKNOWNS = {
    **{
        name: _MAIN_TERM if n + abs(m) <= 4 or n == 3 else _HIGHER_TERM
        for name, (n, m) in ZERNIKE_ORDERS.items()
    },
    "axis_x": _Unknown(0.04, 0.01, 0.07),
    "axis_y": _Unknown(0.04, 0.01, 0.07),
    # The unknown is the spherical aberration in nm that this adds at the farthest plane.
    _WITH_DEPTH: _Unknown(40, 10),
    # The unknown is the square of the blur.
    _BLUR: _Unknown(0.003, 0.001),
}
_USUAL = np.array([unknown.usually for unknown in _UNKNOWNS.values()])
_LEAST, _MOST = np.array([(one.least, one.most) for one in _UNKNOWNS.values()]).T / _USUAL
# A deconvolution is never quite as sharp as its specimen, which makes the square of the blur seem
# up to this much smaller than it is.
_BLUR_BIAS = 0.001
# A derivative is taken over this share of the usual change.
_DIFFERENCE = 0.25

# The iterations of the first deconvolution, and of each that goes on from the one before. That one
# gets this share of its mean added, so that light can appear where there was none.
_FIRST_ITERATIONS, _FURTHER_ITERATIONS, _FRESH_SHARE = 24, 16, 0.1
# The fit ends after so many steps, or once no value moves by this share of its `least` change.
_MOST_STEPS, _SETTLED = 7, 0.2
# The conjugate-gradient iterations that find what a volume can mimic, and the volumes in a batch.
_MIMICKING_ITERATIONS, _VOLUMES_AT_ONCE = 10, 8
# A pixel's variance is its prediction plus this share of the mean one. Residuals beyond so many
# times their rms count less.
_VARIANCE_FLOOR, _OUTLIER_RMS = 0.03, 3
# The errors come from how far blocks of this many lenslets disagree.
_BLOCK_LENSLETS = 5
# A value is also in doubt by this share of its change, by which the fit falls short in simulations,
# and by so many times its last step.
_SHORTFALL, _FURTHER_STEPS = 0.05, 3
# A change is kept if it is this many standard errors.
_STANDARD_ERRORS = 2
# The derivative by the blur does without this share of its amplitude.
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
    """Fit the wavefront, the objective's axis and the blur to a batch of crops.

    A value stays that of `start` unless the crops clearly ask for another. `on_step` is told the
    share of the work that is done.
    """
    derivatives, change = _Derivatives(model, start), np.zeros(len(_UNKNOWNS))
    # The axis may lie near the grid's centre or near the pupil's, whichever of them it starts at.
    other = {"axis_x": start.pupil_x - 2 * start.axis_x, "axis_y": start.pupil_y - 2 * start.axis_y}
    reach = np.array([other.get(name, 0) for name in _UNKNOWNS]) / _USUAL
    lowest, highest = reach.clip(max=0) - _MOST, reach.clip(min=0) + _MOST
    lowest[-1], highest[-1] = -(start.relay_blur_lenslets**2) / _USUAL[-1], 0
    volumes: Tensor | None = None
    for step in range(_MOST_STEPS):
        on_step(step / _MOST_STEPS)
        operator = model.operator(model.kernel(_changed(model, start, change)))
        if volumes is not None:
            volumes += _FRESH_SHARE * volumes.mean(ITEM_AXES, keepdim=True)
        weights = PixelWeights.of(operator, crops.weight)
        deconvolution = RichardsonLucy(operator, crops.values, weights, start=volumes)
        volumes = deconvolution.after(_FURTHER_ITERATIONS if step else _FIRST_ITERATIONS)
        prediction = operator.forward(volumes).clamp_(min=0)
        if step <= 1:
            columns = derivatives(operator, volumes)
        if step == 1:
            _remove_mimicked(
                columns[: len(_UNKNOWNS) - 1], operator, volumes, _inverse_noise(crops, prediction)
            )
        weighted = _weighted(crops, prediction, columns)
        move, errors = _solve(weighted, change, (lowest - change, highest - change))
        change += move
        if (np.abs(move) < _SETTLED * np.maximum(_LEAST, errors)).all():
            break
    runaway = (np.isclose(change, lowest) | np.isclose(change, highest))[:-1].any()
    # Whatever the model leaves unexplained can pass for a shift of the axis, of about that share of
    # the pupil's radius.
    misfit = float(Misfit(operator, crops.values, weights, prediction).shares().mean())
    least = np.maximum(_LEAST, np.isfinite(_MOST) * misfit / _USUAL)
    change[:-1] *= (np.abs(change) > np.maximum(least, _STANDARD_ERRORS * errors))[:-1]
    change[-1] = min(change[-1] + _BLUR_BIAS / _USUAL[-1], 0)
    doubts = errors, least / 2, _SHORTFALL * change, _FURTHER_STEPS * move
    named = _in_own_units(model, np.linalg.norm(doubts, axis=0))
    del named[_BLUR]  # Its bias outweighs its noise.
    assert volumes is not None
    fitted = _changed(model, start, change)
    if runaway:
        # The axis shows only faintly, so other errors can carry it off and shear the volume.
        fitted = replace(fitted, axis_x=start.pupil_x, axis_y=start.pupil_y)
        del named["axis_x"], named["axis_y"]
    return WavefrontFit(fitted, named, operator.to_zyx(volumes))


class _Derivatives:
    """A call returns how the projection of volumes changes with each of the `_UNKNOWNS`.

    Six more columns follow, for the changes that no frame can tell from another volume: a shift and
    a shear along y and x, and a shift and a stretch along z.
    """

    def __init__(self, model: CropModel, start: Aberrations) -> None:
        *by_rays, by_blur = (
            _changed(model, start, row) for row in _DIFFERENCE * np.eye(len(_UNKNOWNS))
        )
        rays = _ray_shifts(model, start)
        fitted = torch.stack([_ray_shifts(model, one) - rays for one in by_rays]) / _DIFFERENCE
        parallax, none = rays[2:], torch.zeros_like(rays[2:])
        lateral = torch.eye(4)[:, :, None].expand(-1, -1, rays.shape[1])
        axial = torch.stack([torch.cat([parallax, none]), torch.cat([none, parallax])])
        self._shifts = torch.cat([fitted, lateral, axial]).to(model.device)
        self._depths = torch.tensor(model.optics.depths_um, device=model.device)[:, None, None]
        # The blur moves no view, so its derivative is taken from the PSF itself.
        kernel, moved = model.kernel(start), model.kernel(by_blur)
        planes = [(a - b) / _DIFFERENCE for a, b in zip(moved.planes, kernel.planes, strict=True)]
        self._by_blur = model.operator(replace(kernel, planes=planes), _ROUGH_DERIVATIVE)

    def __call__(self, operator: ForwardModel, volumes: Tensor) -> Tensor:
        along = [derivative(as_planes(volumes), axis) for axis in (2, 3)]
        along += [one * self._depths for one in along]
        slopes = torch.stack([operator.forward(as_cells(one)) for one in along])
        columns = -torch.einsum("usp,sbyxp->ubyxp", self._shifts, slopes)
        count = len(_UNKNOWNS) - 1
        return torch.cat([columns[:count], self._by_blur.forward(volumes)[None], columns[count:]])


def _ray_shifts(model: CropModel, aberrations: Aberrations) -> Tensor:
    """Return (4, P): each view's (y, x) shift at the focus, then its shift for each µm."""
    z_um = 1 / parallax_lenslets_per_um(model.optics, aberrations)
    near, far = (
        view_rays(model.optics, aberrations, len(model.kept), z)[1][:, model.kept]
        for z in (-z_um, z_um)
    )
    return torch.cat([(near + far) / 2, (far - near) / (2 * z_um)])


def _in_own_units(model: CropModel, change: Doubles) -> dict[str, float]:
    """Return changes of the `_UNKNOWNS`, given in units of their usual ones, by their names."""
    amounts = dict(zip(_UNKNOWNS, (change * _USUAL).tolist(), strict=True))
    optics = model.optics
    amounts[_WITH_DEPTH] /= max(-optics.z_min_um, optics.z_max_um, optics.z_step_um)
    return amounts


def _changed(model: CropModel, start: Aberrations, change: Doubles) -> Aberrations:
    """Return the aberrations after a change of the `_UNKNOWNS`, in units of their usual ones."""
    amounts = _in_own_units(model, change)
    values = {name: getattr(start, name) + amount for name, amount in amounts.items()}
    if amounts[_BLUR]:
        values[_BLUR] = max(start.relay_blur_lenslets**2 + amounts[_BLUR], 0) ** 0.5
    return start.changed(**values)


def _inverse_noise(crops: Measurement, prediction: Tensor) -> Tensor:
    """Return 1/σ of each pixel's photon noise, up to a factor, and 0 for unmeasured pixels."""
    floor = _VARIANCE_FLOOR * prediction.mean(ITEM_AXES, keepdim=True)
    return (crops.weight / (prediction + floor)).sqrt()


def _remove_mimicked(
    derivatives: Tensor, operator: ForwardModel, volumes: Tensor, scale: Tensor
) -> None:
    """Take from each derivative, in place, the part that a change of the volumes would give too.

    Astigmatism, say, only moves a straight fibre in z. The deconvolution has taken up that part of
    an error, so it tells nothing. Counted, it would make the steps too short and the errors too
    small. It is found by conjugate gradients, with each voxel free in proportion to its light.
    """
    for part in torch.split(derivatives, max(1, _VOLUMES_AT_ONCE // len(volumes))):
        freedom, weight = (one.repeat(len(part), 1, 1, 1) for one in (volumes, scale.square()))
        left, direction, last = part.flatten(0, 1), torch.zeros_like(freedom), None
        for _ in range(_MIMICKING_ITERATIONS):
            gradient = operator.adjoint(left * weight)
            downhill = gradient * freedom
            power = item_sums(gradient.mul_(downhill))
            direction = downhill if last is None else downhill.addcmul_(direction, power / last)
            projected, last = operator.forward(direction), power.clamp(min=1e-30)
            left -= projected * (power / item_sums(projected.square() * weight).clamp(min=1e-30))


def _weighted(crops: Measurement, prediction: Tensor, derivatives: Tensor) -> Tensor:
    """Return the derivatives and then the residual, in units of each pixel's noise.

    Each view of each crop has a free gain, so none of them has a part that such a gain explains.
    """
    values, weight = crops
    seen, expected = ((one * weight).sum((1, 2), keepdim=True) for one in (values, prediction))
    gain = seen.clamp(min=0) / expected.clamp(min=1e-30)
    scale = _inverse_noise(crops, prediction := prediction * gain)
    columns = torch.cat([derivatives * gain, (values - prediction)[None]]).mul_(scale)
    by_gain = torch.nn.functional.normalize(prediction * scale, dim=(1, 2))  # type: ignore[arg-type]
    columns -= by_gain * (columns * by_gain).sum((2, 3), keepdim=True)
    columns /= columns[-1].square().mean(ITEM_AXES, keepdim=True).sqrt()
    return columns.mul_((_OUTLIER_RMS / columns[-1].abs()).clamp(max=1).sqrt())


def _solve(
    columns: Tensor, change: Doubles, bounds: tuple[Doubles, Doubles]
) -> tuple[Doubles, Doubles]:
    """Return the Gauss-Newton step of the unknowns from their `change`, and their standard errors.

    The step stays within the lower and upper `bounds`. What a real frame leaves over is no
    white noise. So the data count for as much as the scatter between blocks of lenslets says,
    against the usual size of each unknown.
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

    gauges = 0, len(gradient) - count
    prior = np.pad(np.ones(count), gauges, constant_values=1e-6)
    covariance = np.linalg.inv(precision := normal / typical + np.diag(prior))
    root = np.linalg.cholesky(precision).T
    free = covariance @ (gradient / typical - np.pad(change, gauges))
    low, high = (
        np.pad(b + s * 1e-9, gauges, constant_values=s * np.inf)
        for b, s in zip(bounds, (-1, 1), strict=True)
    )
    move = lsq_linear(root, root @ free, (low, high), method="bvls").x
    variances = covariance.diagonal() * np.maximum(inflation / typical, 1)
    return move[:count], np.sqrt(variances[:count]).clip(max=1)
