"""Inter-class detection (ICD): how far a volume's features lie from those met in training."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import InputError

FeatureRows = NDArray[np.floating]

MIN_FAMILIAR_FRAMES = 2
_FOLDS = 12
_DEFAULT_PERCENTILE = 99
# Features are logarithms, and a change of under 2% tells nothing.
_LEAST_SPREAD = 0.02


@dataclass(frozen=True)
class _Gaussian:
    """Equation 11."""

    mean: FeatureRows
    whitening: FeatureRows

    @classmethod
    def fit(cls, rows: FeatureRows) -> Self:
        """Several features are nearly collinear, so their correlations are shrunk towards 0."""
        count, width = rows.shape
        mean, spread = rows.mean(0), np.maximum(rows.std(0), _LEAST_SPREAD)
        standard, shrinkage = (rows - mean) / spread, np.clip(width / (5 * count), 0.01, 1)
        correlation = (1 - shrinkage) * standard.T @ standard / count + shrinkage * np.eye(width)
        return cls(mean, np.linalg.inv(np.linalg.cholesky(correlation)).T / spread[:, None])

    def distances(self, rows: FeatureRows) -> FeatureRows:
        """Equation 12."""
        return np.asarray(np.linalg.norm((rows - self.mean) @ self.whitening, axis=-1))


@dataclass(frozen=True, eq=False)
class InterClassDetector:
    """`familiar` has the features of a training frame in each row, with like frames together."""

    familiar: FeatureRows

    def __post_init__(self) -> None:
        rows = self.familiar
        if rows.ndim != 2 or len(rows) < MIN_FAMILIAR_FRAMES or not np.isfinite(rows).all():
            raise InputError("ICD needs the features of two or more frames, and all as numbers")

    def distance(self, features: FeatureRows) -> float:
        """The Mahalanobis distance."""
        return float(self._gaussian.distances(features))

    def threshold(self, percentile: float | None = None) -> float:
        """The distance that this percentile of familiar frames stay within.

        By default it is the 99th, raised as far as a percentile of so few frames is uncertain.
        """
        margin = 1.0 if percentile is not None else 1 + len(self.familiar) ** -0.5
        found = np.percentile(self._held_out, percentile or _DEFAULT_PERCENTILE)
        return max(float(found) * margin, 1e-3)

    @cached_property
    def _gaussian(self) -> _Gaussian:
        return _Gaussian.fit(self.familiar.astype(float))

    @cached_property
    def _held_out(self) -> FeatureRows:
        """Each frame's distance from a Gaussian that has seen neither it nor its neighbours.
        From one that has, the distances are smaller than a new frame's."""
        rows = self.familiar.astype(float)
        folds = np.arange(len(rows)) // np.clip(len(rows) // (3 * _FOLDS), 1, 12) % _FOLDS
        return np.concatenate(
            [_Gaussian.fit(rows[folds != k]).distances(rows[folds == k]) for k in np.unique(folds)]
        )
