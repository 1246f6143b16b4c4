"""From what was measured of a frame and its volume to a verdict."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lfcore.geometry.base import Health
from lfcore.operators.base import ITEM_AXES, ForwardModel

from ..weights import PixelWeights
from .icd import InterClassDetector
from .verdict import BRIGHT_FIELD, CALIBRATION, DARK, LEVELS, SATURATION, UNFAMILIAR, Verdict


@dataclass(frozen=True)
class VerdictLimits:
    """The values at which a frame's `Health` and a method's `Diagnostics` flag the frame."""

    saturated_share: float = 0.05
    clipped_share: float = 0.1
    cut_share: float = 0.03
    # Half of the light is negative in noise alone, and all of it in an inverted frame.
    negative_share: float = 0.85
    # Noise alone reads up to 0.25, and the dimmest frames of the shipped model's training over 0.4.
    signal_to_noise: float = 0.35
    # Through the most flawed microscopes of the training, a model's volume leaves up to 0.3 of a
    # frame unexplained, and a deconvolution up to 0.12.
    misfit: float = 0.35
    least_misfit: float = 0.2
    # A failed check scores at most this many times the threshold.
    excess: float = 5.0
    # A residual counts as a misfit only beyond this many standard errors of its noise.
    standard_errors: float = 4


LIMITS = VerdictLimits()


@dataclass(frozen=True)
class Diagnostics:
    """What a method measured of one volume for its verdict. A value that it cannot tell is None.

    `features` are those of `icd_features`. `misfit` is the share of the frame that the volume
    leaves unexplained, from `misfits`. `least_misfit` is the lowest such share among the method's
    volumes, a deconvolution included. A deconvolution assumes nothing of the specimen, so a high
    value points to the calibration. `beyond_share` is the share of the frame's light that comes
    from beyond the z range. `residual` is (rows, columns): the amplitude that stays unexplained at
    each view pixel, as a share of the light around it.
    """

    features: Tensor | None = None
    misfit: Tensor | None = None
    least_misfit: Tensor | None = None
    beyond_share: Tensor | None = None
    residual: Tensor | None = None


def judge(
    health: Health,
    diagnostics: Diagnostics | None = None,
    detector: InterClassDetector | None = None,
    percentile: float | None = None,
) -> Verdict:
    """Decide whether a frame's volume can be trusted, and name the cause if it cannot.

    Each fault spoils the later checks, so the first that fails is the cause. `percentile` sets the
    detector's threshold. Without `diagnostics`, only the raw frame is judged.
    """
    found = diagnostics or Diagnostics()
    misfit, least = (None if x is None else float(x) for x in (found.misfit, found.least_misfit))
    distance, threshold = None, 1.0
    if detector and found.features is not None:
        distance = detector.distance(found.features.cpu().numpy())
        threshold = detector.threshold(percentile)
    unexplained = (least or 0) / LIMITS.least_misfit
    misplaced = max(health.pupil_error, health.flipped, LIMITS.excess * health.wrong_grid)
    saturated = health.saturated_share / LIMITS.saturated_share
    # Light also turns negative where the pupils lie on the scope's gaps.
    inverted = (health.negative_share - 0.5) / (LIMITS.negative_share - 0.5) * (misplaced <= 1)
    # Each is over 1 where its check fails.
    excess = {
        SATURATION: max(saturated, health.clipped_share / LIMITS.clipped_share),
        DARK: LIMITS.signal_to_noise / max(health.signal_to_noise, 1e-9),
        LEVELS: max(health.cut_share / LIMITS.cut_share, health.off_dark, inverted),
        CALIBRATION: max(misplaced, unexplained),
        BRIGHT_FIELD: health.bright_field,
        UNFAMILIAR: (misfit or 0) / LIMITS.misfit,
    }
    cause = next((cause for cause, value in excess.items() if value > 1), "")
    score = threshold * min(excess[cause] if cause else max(excess.values()), LIMITS.excess)
    if distance is not None:
        score = max(score, distance) if cause else distance
    flagged = score > threshold
    cause = cause or (UNFAMILIAR if flagged else "")
    return Verdict(score, threshold, flagged, cause, distance, misfit)


def misfits(
    operator: ForwardModel, measurements: Tensor, weights: PixelWeights, predictions: Tensor
) -> Tensor:
    """Return the (batch,) share of each measurement's amplitude that its prediction Ax misses.

    Noise does not count, and the camera need not be known: the missed power is taken as the
    residual's autocorrelation at one of `Sampling.correlation_lags`, where noise has none, less
    some standard errors of it.
    """
    weight = weights.weight
    measured = measurements.clamp(min=0) * weight
    unit = measured.amax(ITEM_AXES, keepdim=True).clamp(min=1e-30)
    measured, predicted = measured / unit, predictions.clamp(min=0).div_(unit)
    predicted = predicted * operator.view_gains(measured, predicted, weight) * weight
    image = operator.to_image(measured - predicted)
    shared = []
    for lag in operator.sampling.correlation_lags:
        products = image[:, lag:, lag:] * (image[:, :-lag, lag:] + image[:, lag:, :-lag]) / 2
        error = torch.linalg.vector_norm(products, dim=(1, 2))
        shared.append(products.sum((1, 2)) - LIMITS.standard_errors * error)
    power = measured.square().sum(ITEM_AXES).clamp(min=1e-30)
    return (torch.stack(shared).amax(0) / power).nan_to_num(1).clamp(0, 1).sqrt()
