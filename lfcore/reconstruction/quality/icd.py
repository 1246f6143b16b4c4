"""Inter-class detection (ICD): how far a volume's features lie from those met in training.

A Gaussian is fitted to the features of the training frames, and a new frame is scored by its
Mahalanobis distance from it. These are equations 11 and 12 of the TCD paper (docs/paper.md).
`features.py` computes the features.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import InputError

# (frames, features), or (features,) for one frame.
FeatureRows = NDArray[np.floating]

MIN_FAMILIAR_FRAMES = 2


@dataclass(frozen=True)
class IcdSettings:
    """The tuned constants of ICD's Gaussian and of its threshold."""

    # The default threshold passes this percentile of the familiar frames.
    percentile: float = 99
    # Features are logarithms, and a change of under 2% tells nothing.
    min_spread: float = 0.02
    # Several features are nearly collinear, so their correlations are shrunk towards 0: wholly
    # where there are this many features for each frame, and always by `min_shrinkage`.
    full_shrinkage_features_per_frame: int = 5
    min_shrinkage: float = 0.01
    # The threshold is cross-validated over this many folds. Neighbouring frames are alike, so they
    # go to a fold in runs, of which it gets about `runs_per_fold`, none over `max_run_frames` long.
    folds: int = 12
    runs_per_fold: int = 3
    max_run_frames: int = 12
    # The threshold stays above 0, even if all familiar frames have the same features.
    min_threshold: float = 1e-3


_SETTINGS = IcdSettings()


@dataclass(frozen=True)
class _Gaussian:
    """A Gaussian with the `mean` μ and the covariance Σ, held as a `whitening` W: WWᵀ = Σ⁻¹."""

    mean: FeatureRows
    whitening: FeatureRows

    @classmethod
    def fit(cls, rows: FeatureRows) -> Self:
        """Estimate μ and Σ from (frames, features) rows, with Σ's correlations shrunk."""
        count, width = rows.shape
        mean, spread = rows.mean(0), np.maximum(rows.std(0), _SETTINGS.min_spread)
        standard = (rows - mean) / spread
        shrinkage = np.clip(
            width / (_SETTINGS.full_shrinkage_features_per_frame * count),
            _SETTINGS.min_shrinkage,
            1,
        )
        correlation = (1 - shrinkage) * standard.T @ standard / count + shrinkage * np.eye(width)
        return cls(mean, np.linalg.inv(np.linalg.cholesky(correlation)).T / spread[:, None])

    def mahalanobis_distances(self, rows: FeatureRows) -> FeatureRows:
        """Return |(x − μ)W| for each row x."""
        return np.asarray(np.linalg.norm((rows - self.mean) @ self.whitening, axis=-1))


@dataclass(frozen=True, eq=False)
class InterClassDetector:
    """A detector of frames that are unlike those that a model was trained on.

    `familiar` is the (frames, features) array of the training frames, with like frames adjacent.
    `bead_slides` is a second class of familiar frames, with a Gaussian of its own, because
    they lie at the rim of the first. It leaves the threshold as it is.
    """

    familiar: FeatureRows
    bead_slides: "InterClassDetector | None" = None

    def __post_init__(self) -> None:
        rows = self.familiar
        if rows.ndim != 2 or len(rows) < MIN_FAMILIAR_FRAMES or not np.isfinite(rows).all():
            raise InputError("ICD needs the features of two or more frames, and all as numbers")

    def distance(self, features: FeatureRows) -> float:
        """Return the Mahalanobis distance of one frame's features x from the familiar frames.

            d = √((x − μ)ᵀ Σ⁻¹ (x − μ))

        μ and Σ are the familiar frames' mean and shrunk covariance. The distance from the
        `bead_slides` counts if it is shorter, once it is scaled to have the same default threshold.
        """
        distance, slides = float(self._gaussian.mahalanobis_distances(features)), self.bead_slides
        if slides is None:
            return distance
        return min(distance, slides.distance(features) * self.threshold() / slides.threshold())

    def threshold(self, percentile: float | None = None) -> float:
        """Return the distance that this `percentile` of the familiar frames stay within.

        Without a `percentile`, it is that of `IcdSettings.percentile` times 1 + 1/√n for n familiar
        frames, because a percentile of few frames is uncertain.
        """
        margin = 1.0 if percentile is not None else 1 + len(self.familiar) ** -0.5
        found = np.percentile(self._held_out_distances, percentile or _SETTINGS.percentile)
        return max(float(found) * margin, _SETTINGS.min_threshold)

    @cached_property
    def _gaussian(self) -> _Gaussian:
        return _Gaussian.fit(self.familiar.astype(float))

    @cached_property
    def _held_out_distances(self) -> FeatureRows:
        """Each familiar frame's distance from a Gaussian fitted without it or its neighbours.

        A Gaussian that has seen a frame puts it nearer than it would put a new one.
        """
        rows = self.familiar.astype(float)
        run = len(rows) // (_SETTINGS.runs_per_fold * _SETTINGS.folds)
        folds = np.arange(len(rows)) // np.clip(run, 1, _SETTINGS.max_run_frames) % _SETTINGS.folds
        return np.concatenate(
            [
                _Gaussian.fit(rows[folds != k]).mahalanobis_distances(rows[folds == k])
                for k in np.unique(folds)
            ]
        )
