"""Fitting each view's place, parallax, gain and wavefront to patches, by Fisher scoring.

Some changes of the views only give another volume: a shift, a shear, a gain or a wavefront that
they all share, and a shift or a stretch along z. Those are held as they are.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space

from lfcore.calibration.scope import FourierScope
from lfcore.optics.views import VIEW_ZERNIKE_ORDERS, Rows

from .optics import GAIN, SHIFT, TILT, WAVEFRONT, Otfs, Rays, changed_scope, view_brightness
from .patch import Band, Model, Patch


class _Unknown(NamedTuple):
    """The `columns` of an array of `Views`, which is `usually` so far off on a real microscope.

    An rms change below the `least` may be the fit's own bias.
    """

    columns: slice
    usually: float
    least: float


# The units are waves, shares of the outermost view's parallax, shares of the light, and pixels.
# Each is kept or dropped in this order.
_UNKNOWNS = {
    "wavefronts_nm": _Unknown(WAVEFRONT, 0.04, 0.005),
    "tilts": _Unknown(TILT, 0.04, 0.005),
    "brightness": _Unknown(GAIN, 0.3, 0.02),
    "shifts_um": _Unknown(SHIFT, 5, 0.05),
}
# The first steps use this share of the band and leave the wavefronts, so that views may be off by a
# pixel or two. The depths are surveyed on it as well.
_FIRST_STEPS, _FIRST_BAND = 2, 0.55
# The fit ends after so many steps, or once no array moves by this share of its error or its bias.
_MOST_STEPS, _SETTLED = 9, 0.5
# What is known of each patch's specimen is updated so many times at first, and before each step.
_SURVEY_ITERATIONS, _ITERATIONS = 10, 3
# The derivatives by the wavefronts are slow to compute, and serve for this many steps.
_STEPS_A_DERIVATIVE = 3
# The change of an array is kept if its rms is this many standard errors.
_STANDARD_ERRORS = 1.4
# Windows overlap, and so do their sectors. So in simulations, the variance of a value is this many
# times what their scatter says.
_OVERLAP = 2.5


class Start(NamedTuple):
    """What whole views tell: (V, 2) `shifts` in pixels, and `rough_gains` if there are any.

    Their detail alone could not tell a dim view from a blurred one, so the gains stay near these.
    """

    shifts: Rows
    gains: tuple[Rows, float] | None


class ViewFit(NamedTuple):
    """The fitted `scope`, and the rms standard error of each fitted array of its `Views`.

    `place_error_px` is that of the views' places at the specimen's own depth.
    """

    scope: FourierScope
    errors: dict[str, float]
    place_error_px: float


def survey(patches: Sequence[Patch], model: Model) -> None:
    """Find the depths at which each patch has its specimen."""
    for patch in patches:
        patch.learn(model._replace(band=model.band.lower(_FIRST_BAND)), _SURVEY_ITERATIONS)
        patch.focus()


def fit_views(
    scope: FourierScope,
    patches: Sequence[Patch],
    band: Band,
    range_um: tuple[float, float],
    start: Start,
    on_step: Callable[[float], None],
) -> ViewFit:
    """Fit a scope's views to surveyed patches, whose specimen lies in the z of `range_um`.

    An array stays as the scope has it unless the patches clearly ask for another. `on_step` is told
    the share of the work that is done.
    """
    rays, terms = Rays.of(scope), 0 if scope.psf else len(VIEW_ZERNIKE_ORDERS)
    expected = np.zeros((len(scope.views), WAVEFRONT.start + terms))
    units, usual, least = np.ones((3, expected.shape[1]))
    units[TILT], units[WAVEFRONT] = 1 / rays.pixel_depth_um, scope.optics.wavelength_nm or 1
    for columns, usually, bias in _UNKNOWNS.values():
        usual[columns], least[columns] = usually * units[columns], bias * units[columns]
    if start.gains:
        gains = start.gains[0] - np.log(view_brightness(scope))
        expected[:, GAIN.start] = gains - gains.mean()
        usual[GAIN] = np.hypot(start.gains[1], least[GAIN] / 2)
    fitted = {name: one.columns for name, one in _UNKNOWNS.items() if usual[one.columns].size}
    change, otfs = expected.copy(), None
    change[:, SHIFT] = start.shifts

    for step in range(_MOST_STEPS):
        on_step(step / _MOST_STEPS)
        is_first, now = step < _FIRST_STEPS, changed_scope(scope, change)
        if is_first or (step - _FIRST_STEPS) % _STEPS_A_DERIVATIVE == 0 or otfs is None:
            otfs = Otfs.of(now, band.waves, range_um, 0 if is_first else terms)
        else:
            otfs = Otfs.of(now, band.waves, range_um).with_derivatives_of(otfs)
        model = Model(band.lower(_FIRST_BAND if is_first else 1), rays.changed(change), otfs)
        for patch in patches:
            if step == _FIRST_STEPS:
                patch.focus()
            if step in (0, _FIRST_STEPS):
                patch.centre(model.rays)
            patch.learn(model, _ITERATIONS * (2 if step == _FIRST_STEPS else 1))
        equations = _Equations(patches, model, change, expected, usual, rays)
        before, (change, errors) = change, equations.solve([WAVEFRONT] * is_first)
        moves, doubts = change - before, np.maximum(errors, least)
        if step > _FIRST_STEPS and all(
            _rms(moves[:, one]) < _SETTLED * _rms(doubts[:, one]) for one in fitted.values()
        ):
            break

    dropped: list[slice] = []
    for columns in fitted.values():
        bound = max(_STANDARD_ERRORS * _rms(errors[:, columns]), _rms(least[columns]))
        # Far from z = 0, a tilt is only right together with its shift.
        if _rms(change[:, columns]) <= bound and (columns != SHIFT or TILT in dropped):
            dropped.append(columns)
            change, narrower = equations.solve(dropped)
            errors = np.where(narrower > 0, narrower, errors)
    errors = np.hypot(errors, np.hypot(least / 2, moves))
    errors[:, : TILT.stop] *= scope.optics.sample_pixel_um
    named = {name: _rms(errors[:, columns]) for name, columns in fitted.items()}
    place_error_px = _rms(equations.solve([TILT, WAVEFRONT])[1][:, SHIFT])
    return ViewFit(changed_scope(scope, change), named, place_error_px)


class _Equations:
    """The likelihood of the patches as a parabola, near a (V, values) `change` of the `start`.

    Beforehand, each change is known to lie about its `usual` distance from the `expected` one.
    """

    def __init__(
        self,
        patches: Sequence[Patch],
        model: Model,
        change: Rows,
        expected: Rows,
        usual: Rows,
        start: Rays,
    ) -> None:
        self._change, self._expected = change, expected.ravel()
        self._usual, numbers = np.tile(usual, len(change)), np.arange(change.size)
        self._curvature, blocks = np.zeros((change.size, change.size)), []
        for patch in patches:
            curvature, slopes = patch.equations(model)
            own = numbers.reshape(change.shape)[patch.views, : len(curvature) // len(patch.views)]
            self._curvature[np.ix_(own.ravel(), own.ravel())] += curvature
            blocks.append(np.zeros((len(slopes), change.size)))
            blocks[-1][:, own.ravel()] = slopes
        self._slopes = np.concatenate(blocks)
        held = np.zeros((len(usual) + 2, *change.shape))
        held[:-2] = np.eye(len(usual))[:, None]
        held[-2, :, SHIFT] = held[-1, :, TILT] = start.slopes * start.pixel_depth_um
        self._held = held.reshape(len(held), -1)

    def solve(self, dropped: Sequence[slice]) -> tuple[Rows, Rows]:
        """Return the likeliest change that leaves the `dropped` columns 0, and its standard errors.

        No specimen is Gaussian. So the patches count for as much as the scatter between them and
        between their sectors says.
        """
        shape, is_free = self._change.shape, np.ones(self._change.shape, bool)
        for columns in dropped:
            is_free[:, columns] = False
        kept, expected = is_free.ravel(), self._expected * is_free.ravel()
        free = null_space(self._held[:, kept])
        basis = np.zeros((len(kept), free.shape[1]))
        basis[kept] = self._usual[kept, None] * free
        curvature, prior = basis.T @ self._curvature @ basis, np.eye(free.shape[1])
        responses = basis @ np.linalg.inv(curvature + prior)
        scatter = np.square((self._slopes - self._slopes.mean(0)) @ basis @ responses.T).sum(0)
        inflation = _OVERLAP * scatter / (responses @ curvature * responses).sum(1).clip(1e-30)
        typical = max(float(np.median(inflation[kept])) if kept.any() else 1, 1)
        responses = basis @ np.linalg.inv(curvature / typical + prior)
        slopes = self._slopes.sum(0) + self._curvature @ (self._change.ravel() - expected)
        change = expected + responses @ (slopes @ basis / typical)
        variances = (responses * basis).sum(1) * np.maximum(inflation / typical, 1)
        return change.reshape(shape), np.minimum(np.sqrt(variances), self._usual).reshape(shape)


def _rms(values: Rows) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
