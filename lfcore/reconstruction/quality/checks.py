"""From what was measured of a frame and its volume to a verdict."""

import torch
from torch import Tensor

from lfcore.geometry.base import Health
from lfcore.operators.lenslet.symmetric import SymmetricOperator

from ..method import Solution
from ..weights import PixelWeights
from .icd import InterClassDetector
from .verdict import BRIGHT_FIELD, CALIBRATION, DARK, LEVELS, SATURATION, UNFAMILIAR, Verdict

_MOST_SATURATED, _MOST_CLIPPED = 0.05, 0.1
# The share of the light that a threshold may leave in doubt.
_MOST_CUT = 0.03
# Half of the light is negative in noise alone, and all of it in an inverted frame.
_MOST_NEGATIVE = 0.85
# Noise alone reads up to 0.25, and the dimmest frames that the shipped model trained on over 0.4.
_LEAST_SIGNAL_TO_NOISE = 0.35
# Through the most flawed microscopes of the training, a model's volume leaves up to 0.3 of a frame
# unexplained, and a deconvolution up to 0.12.
_MOST_MISFIT, _MOST_LEAST_MISFIT = 0.35, 0.2
_MOST_EXCESS = 5.0


def judge(
    health: Health,
    solution: Solution | None = None,
    detector: InterClassDetector | None = None,
    percentile: float | None = None,
) -> Verdict:
    """Each fault spoils the later checks, so the first that fails is the cause."""
    distance, threshold, misfit, least = None, 1.0, None, None
    if solution and solution.misfit is not None and solution.least_misfit is not None:
        misfit, least = float(solution.misfit), float(solution.least_misfit)
    if detector and solution and solution.features is not None:
        distance = detector.distance(solution.features.cpu().numpy())
        threshold = detector.threshold(percentile)
    unexplained = (least or 0) / _MOST_LEAST_MISFIT
    misplaced = max(health.pupil_error, health.flipped, _MOST_EXCESS * health.wrong_grid)
    saturated = health.saturated_share / _MOST_SATURATED
    # Light also turns negative where the pupils lie on the scope's gaps.
    inverted = (health.negative_share - 0.5) / (_MOST_NEGATIVE - 0.5) * (misplaced <= 1)
    # Each is over 1 where its check fails.
    excess = {
        SATURATION: max(saturated, health.clipped_share / _MOST_CLIPPED),
        DARK: _LEAST_SIGNAL_TO_NOISE / max(health.signal_to_noise, 1e-9),
        LEVELS: max(health.cut_share / _MOST_CUT, health.off_dark, inverted),
        CALIBRATION: max(misplaced, unexplained),
        BRIGHT_FIELD: health.bright_field,
        UNFAMILIAR: (misfit or 0) / _MOST_MISFIT,
    }
    cause = next((cause for cause, value in excess.items() if value > 1), "")
    score = threshold * min(excess[cause] if cause else max(excess.values()), _MOST_EXCESS)
    if distance is not None:
        score = max(score, distance) if cause else distance
    flagged = score > threshold
    cause = cause or (UNFAMILIAR if flagged else "")
    return Verdict(score, threshold, flagged, cause, distance, misfit)


# JOINED: How well a volume, projected again, explains its frame, given the frame's noise.


_STANDARD_ERRORS = 4


def misfits(
    projector: SymmetricOperator, frame: Tensor, coverage: PixelWeights, volume: Tensor
) -> Tensor:
    """For a batch in cells, the share of each frame's amplitude that is unexplained and not noise.

    Noise is what a pixel shares with no other, so the camera need not be known. What counts is
    the power that the residual clearly shares with the pixels two further, past the reach of
    resampling, or with the same pixels of the next lenslets.
    """
    frame = frame.clamp(min=0) * coverage.weight
    unit = frame.amax((0, 1, 3), keepdim=True).clamp(min=1e-30)
    frame, prediction = frame / unit, projector.project(volume).clamp_(min=0) / unit
    prediction = prediction * coverage.view_gains(frame, prediction) * coverage.weight
    image = projector.to_image(frame - prediction)
    shared = []
    for lag in (2, len(projector.kept)):
        products = image[:, lag:, lag:] * (image[:, :-lag, lag:] + image[:, lag:, :-lag]) / 2
        error = torch.linalg.vector_norm(products, dim=(1, 2))
        shared.append(products.sum((1, 2)) - _STANDARD_ERRORS * error)
    power = frame.square().sum((0, 1, 3)).clamp(min=1e-30)
    return (torch.maximum(*shared) / power).nan_to_num(1).clamp(0, 1).sqrt()
