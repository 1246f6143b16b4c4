"""The flat field: gains, from a white frame, that make real pixels respond as the model's do.

A white frame is given as (rows, columns, P) cells, with P pixels under each lenslet. `model` is the
(P,) light that the PSF predicts on those pixels for an even specimen.
"""

import torch
from torch import Tensor

# Pixels that respond less than this are under dust, or beyond the real pupil or the field stop.
_MIN_RESPONSE = 0.1
# A lenslet counts as lit if it has this share of the light of the brightest ones. Those are taken
# at a quantile, so that a few outliers do not count.
_MIN_LIT_SHARE, _BRIGHT_QUANTILE = 0.25, 0.98
# A saturated lenslet's brightness is read from its other pixels if it has this many, and the
# pupil's shape from the unsaturated lenslets if they are this share of all.
_LEAST_UNCLIPPED_PIXELS, _LEAST_UNCLIPPED_SHARE = 4, 0.2


def relative_response(white: Tensor, model: Tensor) -> Tensor:
    """Return white / model for each pixel, scaled to 1 for a typical lit lenslet."""
    by_lenslet = white.sum(-1).flatten() / model.sum()
    brightest = by_lenslet.quantile(_BRIGHT_QUANTILE).clamp(min=0)
    typical = by_lenslet[by_lenslet >= _MIN_LIT_SHARE * brightest].median()
    return white / model / typical.clamp(min=1e-20)


def unclipped(white: Tensor, clipped: Tensor, model: Tensor) -> Tensor:
    """Return `white` with its `clipped` pixels raised to the light that the others imply.

    Left as they are, they would make the pupil's rim seem too bright. The pupil's shape is that of
    the lit lenslets without such pixels, or the `model`'s if those are few.
    """
    by_lenslet = white.sum(-1)
    lit = by_lenslet >= _MIN_LIT_SHARE * by_lenslet.quantile(_BRIGHT_QUANTILE)
    intact = lit & ~clipped.any(-1)
    enough = intact.sum() >= _LEAST_UNCLIPPED_SHARE * lit.sum()
    pupil = white[intact].mean(0) if enough else model
    good = ~clipped & (white != 0)
    level = (white * good).sum(-1) / (pupil * good).sum(-1).clamp(min=1e-30)
    # Without good pixels, the least light that saturates all of the model's is taken.
    read = good.sum(-1, keepdim=True) >= _LEAST_UNCLIPPED_PIXELS
    implied = (level[..., None] * pupil).where(read, (white / model).amax(-1, True) * model)
    return white.maximum(implied).where(clipped, white)


def flat_field_gains(white: Tensor, model: Tensor) -> tuple[Tensor, Tensor]:
    """Return the gain and the weight of each pixel, both in the shape of `white`.

    The gain is 1 / response. A pixel that needs a high gain counts few photons, so its weight is
    its response, up to 1. Both are 0 for a pixel that hardly responds.
    """
    relative = relative_response(white, model)
    usable = relative > _MIN_RESPONSE
    return torch.where(usable, 1 / relative, 0), relative.clamp(0, 1) * usable
