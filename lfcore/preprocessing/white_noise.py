"""Taking the shot noise out of a white frame, so that the flat field does not print it on frames.

All lenslets show much the same pupil. They differ in a few ways only: in brightness, in how the
pupil is moved, tilted or cut by vignetting, and in where the pixels fall on it. So the matrix of
lenslets by pixels has a low rank, and its leading singular vectors hold all of that with little
noise. What they leave is kept as far as it is real: the camera's pixel-to-pixel gain, and dust or
dead pixels that stand out of the noise.
"""

import itertools

import torch
from torch import Tensor

# The singular vectors come from an even sample of the lenslets, with about this many pixels in all.
_SAMPLED_PIXELS = 2**20
# With fewer whole lenslets, or fewer pixels under each, noise cannot be told from the pupil.
_LEAST_SIDE = 16
# Lenslets with under this share of the brightest ones' light are left as they are. Those are taken
# at a quantile, so that a few outliers do not count.
_LEAST_LIGHT, _BRIGHT_QUANTILE = 0.05, 0.98
# Resampling smooths the noise, which raises its largest singular values by about this factor.
_SMOOTHED_NOISE = 1.25
# The variance is measured at this many levels of light, on about this many pixels in all.
_LEVELS, _VARIANCE_PIXELS = 12, 2**17
# The rms by which a camera's pixels differ in gain, at the least. Where the shot noise is as small,
# the two cannot be told apart, and the white frame is good as it is.
_LEAST_GAIN_RMS = 0.003
# A pixel, or a lenslet as a whole, stands out from this many standard deviations on.
_STANDS_OUT = 4
# The median of the square of a normal variable.
_MEDIAN_SQUARE = 0.455


def denoised_white(white: Tensor, measured: Tensor, noise_share: Tensor) -> Tensor:
    """Return the (rows, columns, P) cells of a `white` frame with less noise.

    The mask `measured` marks the pixels that count, and the others come back as 0. `noise_share` is
    the factor by which resampling has lowered each pixel's variance. Both have the same shape.
    """
    result = (white * measured).flatten(0, 1)
    light = result.sum(1)
    lit = light > _LEAST_LIGHT * light.quantile(_BRIGHT_QUANTILE).clamp(min=0)
    cells, known, share = result[lit], measured.flatten(0, 1)[lit], noise_share.flatten(0, 1)[lit]
    whole = known.all(1).nonzero()[:, 0]
    if min(len(whole), cells.shape[1]) >= _LEAST_SIDE:
        # A unit near 1 keeps the squares below within the range of floats.
        unit = cells.mean()
        cells = cells / unit
        sample = whole[:: -(-len(whole) * cells.shape[1] // _SAMPLED_PIXELS)]
        smooth, freedom = _low_rank(cells, known, sample)
        rest = (cells - smooth) * known
        real = _real_share(rest.square() / (share * freedom), smooth.clamp(min=0), known, sample)
        result[lit] = (smooth + real * rest) * known * unit
    return result.view_as(white)


def _low_rank(cells: Tensor, known: Tensor, sample: Tensor) -> tuple[Tensor, Tensor]:
    """Project (lenslets, P) cells on the singular vectors that rise above the noise in a `sample`.

    Also return the (P,) share of each pixel's noise variance that the projection leaves out.
    """
    pupil = cells[sample].mean(0)
    pupil = pupil.clamp(min=_LEAST_LIGHT * float(pupil.max()))
    expected = cells.sum(1, keepdim=True) / (known * pupil).sum(1, keepdim=True) * pupil
    # Shot noise grows with the root of the light, so this scale makes it even.
    scale = expected.sqrt()
    even = cells.where(known, expected) / scale
    _, values, vectors = torch.linalg.svd(even[sample], full_matrices=False)
    # The best hard threshold for noise of an unknown level (Gavish and Donoho 2014).
    aspect = len(values) / max(len(sample), len(pupil))
    threshold = 0.56 * aspect**3 - 0.95 * aspect**2 + 1.82 * aspect + 1.43
    rank = max(1, int((values > _SMOOTHED_NOISE * threshold * values.median()).sum()))
    basis = vectors[:rank]
    freedom = (1 - basis.square().sum(0)).clamp(min=0.1)
    return (even @ basis.T @ basis).mul_(scale), freedom


def _real_share(squares: Tensor, light: Tensor, known: Tensor, sample: Tensor) -> Tensor:
    """Return the share of each pixel's departure from its smooth `light` that is not noise.

    `squares` holds the squared departures, scaled to those of the sensor's own pixels.
    """
    few = sample[:: -(-len(sample) * light.shape[1] // _VARIANCE_PIXELS)]
    read, shot, gain = _variance_terms(squares[few].flatten(), light[few].flatten())
    variance = (read + (shot + gain * light) * light).clamp_(min=1e-12)
    real = (max(gain, _LEAST_GAIN_RMS**2) * light.square() / variance).clamp_(max=1)
    scores, count = squares / variance, known.sum(1, keepdim=True)
    # Resampling leaves about half of a lenslet's pixels independent.
    usual = 1 + _STANDS_OUT * (4 / count).sqrt()
    by_lenslet = 1 - usual / (scores.sum(1, keepdim=True) / count).clamp(min=1)
    by_pixel = 1 - (_STANDS_OUT**2 / scores.clamp_(min=1)).square_()
    return real.maximum(by_lenslet).maximum(by_pixel)


def _variance_terms(squares: Tensor, light: Tensor) -> list[float]:
    """Fit variance = read + shot·light + gain·light² to squared departures, with no negative term.

    Shot noise and the pixels' gains both vary from pixel to pixel, and only this law parts them.
    """
    groups = light.argsort().tensor_split(_LEVELS)
    levels = torch.stack([light[group].mean() for group in groups]).cpu().double()
    variances = torch.stack([_mean_without_outliers(squares[group]) for group in groups])
    terms = levels[:, None] ** torch.arange(3) / variances.cpu().clamp(min=1e-12)[:, None]
    fits = [
        (terms * torch.tensor(used)).pinverse().sum(1).clamp(min=0)
        for used in itertools.product((0, 1), repeat=3)
    ]
    # Most pixels have much the same light, so chance alone often seems to ask for a gain term.
    chance = _STANDS_OUT**2 * 2 / len(groups[0])

    def cost(fit: Tensor) -> float:
        return float((terms @ fit - 1).square().sum() + chance * (fit[2] > 1e-12))

    return min(fits, key=cost).tolist()


def _mean_without_outliers(squares: Tensor) -> Tensor:
    return squares[squares <= _STANDS_OUT**2 * squares.median() / _MEDIAN_SQUARE].mean()
