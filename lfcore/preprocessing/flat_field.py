"""Making real pixels respond as the model's do."""

import torch
from torch import Tensor

# Pixels that respond less than this are under dust, or beyond the real pupil or the field stop.
_LEAST_RESPONSE = 0.1


def relative_response(white: Tensor, model: Tensor) -> Tensor:
    """A white frame in cells over the model's (P,), scaled to 1 for a typical lit lenslet."""
    by_lenslet = white.sum(-1).flatten() / model.sum()
    typical = by_lenslet[by_lenslet >= 0.25 * by_lenslet.quantile(0.98).clamp(min=0)].median()
    return white / model / typical.clamp(min=1e-20)


def flat_field_gains(white: Tensor, model: Tensor) -> tuple[Tensor, Tensor]:
    """The gain and the weight of each pixel. One that needs a high gain counts few photons."""
    relative = relative_response(white, model)
    usable = relative > _LEAST_RESPONSE
    return torch.where(usable, 1 / relative, 0), relative.clamp(0, 1) * usable
