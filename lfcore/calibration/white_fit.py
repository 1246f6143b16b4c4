"""Fitting the objective's pupil to its image under the lenslets, as a white frame shows it.

The image gives the pupil's width, how its light falls towards the rim, and how soft the rim is.
The width is in proportion to NA·gap/M, and one frame cannot tell these three apart, so all of it
goes to `Aberrations.pupil_size`. Lenslets that are 15% narrower change the image by only about 1%,
and much as a blur does, so their fill is not fitted.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage, optimize

from lfcore.lenslets.grid import Doubles
from lfcore.optics.aberrations import BOUNDS, IDEAL, WIDTH_AND_EDGE, Aberrations
from lfcore.optics.parameters import Optics
from lfcore.optics.psf import view_rays

from .scope import LensletScope
from .sensor import MOST_SATURATED_IN_WHITE, clipping_level

# About this many pixels are sampled each way, so that a frame of any size takes the same time.
_SAMPLED_PX = 800
# A lenslet is lit if it has this share of the light of the brightest ones. Those are taken at a
# quantile, so that a few outliers do not count.
_LIT_SHARE, _BRIGHT_QUANTILE = 0.25, 0.98
# Vignetting and dust only darken, so this brightest share of the lit lenslets shows whole pupils.
_CLEAR_SHARE = 0.5

# The search starts from the best of these sizes, with a rim of this softness in lenslets.
_START_SIZES, _START_BLUR_LENSLETS = np.geomspace(0.45, 1.55, 14), 0.04
# The step by which each derivative is taken. That of the blur is a step of its square.
_STEPS = {
    "pupil_size": 0.004,
    "edge_transmission": 0.01,
    "relay_blur_lenslets": 5e-5,
    "pupil_x": 0.004,
    "pupil_y": 0.004,
}
_MOST_STEPS = 12
# A value is kept if it is so many standard errors from the ideal one, and if no other value can
# make up for it to within this rms share of the cell's contrast, which is the model's own accuracy.
_STANDARD_ERRORS, _MODEL_ACCURACY = 3, 0.008
# A size within this share of the typed one is no better known than that, and changes no volume.
_SAME_SIZE = 0.01
# A cell that the fit misses by more than this rms share of its contrast does not show a pupil.
MOST_MISFIT = 0.35
# With fewer pixels across, a symmetric cell holds fewer values than the fit has unknowns.
LEAST_PIXELS = 5


@dataclass(frozen=True)
class CellFit:
    """The `aberrations` that best explain a mean cell.

    `errors` holds the standard error of each value that departs from the ideal. `misfit` is the
    rms of what is left unexplained, as a share of the cell's own standard deviation, and
    `typed_misfit` is the same for the ideal pupil.
    """

    aberrations: Aberrations
    errors: dict[str, float]
    misfit: float
    typed_misfit: float


@dataclass(frozen=True)
class WhiteCells:
    """An even sample of the lenslets of a white frame, resampled as any other frame is.

    `cells` is (rows, columns, N, N). `lit` marks the whole lenslets that get light, and `clear`
    the brighter of them. `clipped` is the share of each one's pixels that are saturated.
    `resampling_blur_px` is the σ of the blur that the resampling itself has added.
    """

    cells: NDArray[np.float32]
    lit: NDArray[np.bool_]
    clear: NDArray[np.bool_]
    clipped: Doubles
    resampling_blur_px: float

    @classmethod
    def of(cls, scope: LensletScope) -> Self | None:
        """Sample the scope's white frame. Return None if it has none, or one without light."""
        if scope.white is None or scope.frame_shape is None:
            return None
        layout, n = scope.layout(scope.frame_shape), scope.pixels
        rows, columns = (
            np.linspace(0, count - 1, min(count, _SAMPLED_PX // n)).round()
            for count in layout.lenslets
        )
        places = layout.pixel_positions(rows, columns).reshape(len(rows), n, len(columns), n, 2)
        places = places.transpose(4, 0, 2, 1, 3)[::-1]
        cells = ndimage.map_coordinates(scope.white, places, order=1, mode="nearest")
        last = np.reshape(scope.frame_shape, (2, 1, 1, 1, 1)) - 1
        whole = (np.abs(places - last / 2) < last / 2 + 0.5).all((0, 3, 4))
        # Unlike the mean, the contrast does not depend on the camera's offset.
        contrast = cells.std((2, 3), dtype=np.float64)
        if not contrast[whole].any():
            return None
        lit = whole & (contrast >= _LIT_SHARE * np.quantile(contrast[whole], _BRIGHT_QUANTILE))
        level = cells.mean((2, 3))
        clear = lit & (level >= np.quantile(level[lit], 1 - _CLEAR_SHARE))

        nearest = tuple(places.round().astype(int).clip(0, last))
        dark = scope.optics.dark_level or 0 if scope.dark is None else scope.dark[nearest]
        counts = scope.white[nearest] + dark
        clipped = counts >= clipping_level(counts, scope.optics.saturation_level)
        between = places[:, clear] % 1
        blur_px = float(np.mean(between * (1 - between))) ** 0.5
        return cls(cells, lit, clear, clipped.mean((2, 3)), blur_px)

    def pupil(self) -> Doubles | None:
        """Return the (N, N) mean cell of the clear lenslets, or None if they are saturated."""
        if self.clipped[self.clear].mean() > MOST_SATURATED_IN_WHITE:
            return None
        return robust_mean(self.cells[self.clear])


def with_fitted_pupil(scope: LensletScope) -> LensletScope:
    """Return the scope with the pupil that its white frame shows.

    Only values with rotational symmetry are fitted, and its other aberrations stay. The scope is
    returned as it is if its PSF is from a file, or if it has no white frame that shows the pupil.
    """
    white = WhiteCells.of(scope) if scope.psf is None else None
    if white is None or (cell := white.pupil()) is None:
        return scope
    fit = fit_cell(scope.optics, cell, scope.aberrations)
    return scope if fit.misfit > MOST_MISFIT else replace(scope, aberrations=fit.aberrations)


def fit_cell(
    optics: Optics, cell: ArrayLike, known: Aberrations = IDEAL, *, centre: bool = False
) -> CellFit:
    """Fit the pupil's size, its edge and the blur to a mean (N, N) cell.

    With `centre`, `pupil_x` and `pupil_y` are fitted too. Each of these values stays ideal unless
    the cell clearly shows another, and all other aberrations are those of `known`. The cell may
    have any scale, offset and tilt of its brightness. Distrust a fit that is over `MOST_MISFIT`.
    """
    cell = np.asarray(cell, np.float64)
    names = [*WIDTH_AND_EDGE, *(("pupil_x", "pupil_y") if centre else ())]
    typed = _with_ideal(known, names)
    if len(cell) < LEAST_PIXELS or not cell.std():
        return CellFit(typed, {}, misfit=1, typed_misfit=1)
    starts = [
        replace(typed, pupil_size=float(size), relay_blur_lenslets=_START_BLUR_LENSLETS)
        for size in _START_SIZES
    ]
    fit = _Solution.of(optics, cell, min(starts, key=lambda a: _misfit(optics, a, cell)), names)
    while fit.evidence and min(fit.evidence.values()) < 1:
        weakest = min(fit.evidence, key=fit.evidence.__getitem__)
        rest = [name for name in fit.evidence if name != weakest]
        fit = _Solution.of(optics, cell, _with_ideal(fit.aberrations, [weakest]), rest)
    if abs(fit.aberrations.pupil_size - 1) < _SAME_SIZE:
        errors = {name: error for name, error in fit.errors.items() if name != "pupil_size"}
        fit = replace(fit, aberrations=replace(fit.aberrations, pupil_size=1.0), errors=errors)
    return CellFit(fit.aberrations, fit.errors, fit.misfit, _misfit(optics, typed, cell))


def misfit_at_best_size(optics: Optics, aberrations: Aberrations, cell: Doubles) -> float:
    """Return the misfit to an (N, N) cell when nothing but the pupil's size is free to change."""
    return _Solution.of(optics, cell, aberrations, ["pupil_size"]).misfit


def cell_residual(optics: Optics, aberrations: Aberrations, cell: Doubles) -> Doubles:
    """Return what the model leaves of an (N, N) cell, in units of the cell's standard deviation.

    The model gets the scale, the offset and the tilt of its brightness that suit it best.
    """
    model = view_rays(optics, aberrations, len(cell))[0].double().numpy()
    y, x = np.indices(cell.shape) - (len(cell) - 1) / 2
    terms = np.stack([model, model * x, model * y, np.ones_like(model)], -1).reshape(-1, 4)
    centred = np.asarray((cell - cell.mean()) / (cell.std() or 1))
    factors = np.linalg.lstsq(terms, centred.ravel())[0]
    # Overlapping pupils look like the negative of separate ones, which must not count as a match.
    if factors[0] <= 0:
        return centred
    return np.asarray(centred - (terms @ factors).reshape(cell.shape))


def robust_mean(cells: NDArray[np.float32]) -> Doubles:
    """Return the mean of (count, N, N) cells, without the tenth that are least like the rest."""
    shapes = cells - cells.mean((1, 2), keepdims=True)
    shapes /= shapes.std((1, 2), np.float64, keepdims=True) + 1e-30
    likeness = np.tensordot(shapes, shapes.mean(0))
    kept = np.argsort(likeness)[len(cells) // 10 :]
    return np.asarray(cells[kept].mean(0, dtype=np.float64))


@dataclass(frozen=True)
class _Solution:
    """A least-squares solution. A value's `evidence` is over 1 if the cell clearly asks for it."""

    aberrations: Aberrations
    misfit: float
    errors: dict[str, float]
    evidence: dict[str, float]

    @classmethod
    def of(cls, optics: Optics, cell: Doubles, start: Aberrations, names: Sequence[str]) -> Self:
        """Fit the values of these `names`, from those of `start`."""
        if not names:
            return cls(start, _misfit(optics, start, cell), {}, {})
        # The cell changes with the square of the blur, so that is the unknown.
        powers = np.array([2 if name == "relay_blur_lenslets" else 1 for name in names])
        steps = np.array([_STEPS[name] for name in names])
        low, high = np.transpose([BOUNDS[name] for name in names]) ** powers / steps
        first, ideal = (
            np.array([getattr(a, name) for name in names]) ** powers / steps for a in (start, IDEAL)
        )

        def aberrations(unknowns: Doubles) -> Aberrations:
            values = (unknowns * steps) ** (1 / powers)
            bounded = (float(np.clip(v, *BOUNDS[k])) for k, v in zip(names, values, strict=True))
            return replace(start, **dict(zip(names, bounded, strict=True)))

        def residual(unknowns: Doubles) -> Doubles:
            return cell_residual(optics, aberrations(unknowns), cell).ravel()

        def jacobian(unknowns: Doubles) -> Doubles:
            here, signs = residual(unknowns), np.where(unknowns + 1 > high, -1, 1)
            changes = [residual(unknowns + step) - here for step in np.diag(signs)]
            return np.asarray(np.transpose(changes) * signs)

        solved = optimize.least_squares(
            residual, first.clip(low, high), jacobian, (low, high), ftol=1e-3, max_nfev=_MOST_STEPS
        )
        misfit = float(np.sqrt(np.mean(solved.fun**2)))
        normal = solved.jac.T @ solved.jac + 1e-12 * np.eye(len(names))
        spread = np.sqrt(np.linalg.inv(normal).diagonal())
        noise = max(_STANDARD_ERRORS * misfit, _MODEL_ACCURACY * len(cell))
        evidence = np.abs(solved.x - ideal) / spread / noise
        values, above = (
            (x * steps) ** (1 / powers) for x in (solved.x, solved.x + misfit * spread)
        )
        return cls(
            aberrations(solved.x),
            misfit,
            dict(zip(names, (above - values).tolist(), strict=True)),
            dict(zip(names, evidence.tolist(), strict=True)),
        )


def _misfit(optics: Optics, aberrations: Aberrations, cell: Doubles) -> float:
    return float(np.sqrt(np.mean(cell_residual(optics, aberrations, cell) ** 2)))


def _with_ideal(aberrations: Aberrations, names: Sequence[str]) -> Aberrations:
    return replace(aberrations, **{name: getattr(IDEAL, name) for name in names})
