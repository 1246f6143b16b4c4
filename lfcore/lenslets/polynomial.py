"""Fitting a smooth map of the plane, with no more terms than the data supports."""

import numpy as np
from numpy.polynomial.polynomial import polyvander2d
from numpy.typing import NDArray

from .grid import Doubles

MAX_DEGREE = 3  # the lowest that holds radial distortion; higher ones follow dirt and vignetting
# A degree is tried only if there are this many points for each of its terms.
_POINTS_PER_TERM = 5
# The fit is made this many times. After each, a point whose weighted squared misfit is this many
# times the median gets half of its given weight, and a worse point less.
_ROBUST_ROUNDS, _OUTLIER_MEDIANS = 3, 8
# The jackknife divides the points into this many regions each way.
_REGIONS_ACROSS = 4


def fit_polynomial(
    points: Doubles,
    values: Doubles,
    weights: Doubles,
    probes: Doubles,
    degrees: range = range(1, MAX_DEGREE + 1),
    evidence: float = 3,
) -> tuple[Doubles, float]:
    """Fit a polynomial to (N, 2) `values` at (N, 2) `points`, robustly and with (N,) `weights`.

    `probes` are the (M, 2) places at which the fit will be used. A higher one of the `degrees` is
    taken only if the mean square of its change at the probes exceeds `evidence` times its variance
    there. That keeps the fit from swinging where there are no points. Return the (k, k, 2)
    coefficients for `polyval2d`, and the rms standard error at the probes.
    """
    scale, size = np.abs(probes).max(), degrees.stop
    terms, probe_terms = (
        polyvander2d(at[:, 0] / scale, at[:, 1] / scale, [size - 1] * 2) for at in (points, probes)
    )
    powers = np.indices((size, size)).sum(axis=0).ravel()
    regions = _regions(points)
    robust = weights
    for _ in range(_ROBUST_ROUNDS):
        best, best_degree, best_variance = np.zeros((size**2, 2)), 0, np.inf
        for degree in degrees:
            used = powers <= degree
            if best_degree and len(points) < _POINTS_PER_TERM * used.sum():
                break
            fits = np.zeros((len(regions), size**2, 2))
            fits[:, used] = _leave_one_out(terms[:, used], values, robust, regions)
            fit = fits.mean(axis=0)
            variance = (len(regions) - 1) * (probe_terms @ fits).var(axis=0).mean()
            if not best_degree or np.mean((probe_terms @ (fit - best)) ** 2) > evidence * variance:
                best, best_degree, best_variance = fit, degree, variance
        misfit = weights * np.square(terms @ best - values).sum(axis=-1)
        robust = weights / (1 + misfit / (_OUTLIER_MEDIANS * np.median(misfit) + 1e-12))
    coefficients = (best / scale ** powers[:, None]).reshape(size, size, 2)
    return coefficients[: best_degree + 1, : best_degree + 1], float(np.sqrt(2 * best_variance))


def _regions(points: Doubles) -> list[NDArray[np.intp]]:
    """Divide the points into compact regions of equal count, and return each one's indices."""
    return [
        region
        for strip in np.array_split(np.argsort(points[:, 0], kind="stable"), _REGIONS_ACROSS)
        for region in np.array_split(
            strip[np.argsort(points[strip, 1], kind="stable")], _REGIONS_ACROSS
        )
    ]


def _leave_one_out(
    terms: Doubles, values: Doubles, weights: Doubles, regions: list[NDArray[np.intp]]
) -> Doubles:
    """Return the (regions, terms, 2) least-squares solutions, each without one region.

    Dirt and specimens move neighbouring centres together, so only a jackknife over whole regions
    gives an honest error.
    """
    weighted = terms.T * weights
    normal = np.array([weighted[:, region] @ terms[region] for region in regions])
    target = np.array([weighted[:, region] @ values[region] for region in regions])
    inverse = np.linalg.pinv(normal.sum(axis=0) - normal, hermitian=True)
    return np.asarray(inverse @ (target.sum(axis=0) - target))
