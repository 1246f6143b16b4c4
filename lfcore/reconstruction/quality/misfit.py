"""How much of a frame a volume leaves unexplained, in all and from place to place.

Noise does not count, and the camera need not be known: the missed power is taken as the residual's
autocorrelation at one of `Sampling.correlation_lags`, where noise has none, less some standard
errors of it.
"""

import math

import torch
from torch import Tensor

from lfcore.common.filters import gaussian_blur
from lfcore.operators.base import ITEM_AXES, ForwardModel

from ..weights import PixelWeights

# A residual counts only beyond this many standard errors of its noise. A verdict must be sure,
# whereas a map may show a faint speckle.
_STANDARD_ERRORS, _MAP_STANDARD_ERRORS = 4, 2
# The map is averaged by a Gaussian with this σ, which takes in about so many view pixels.
_MAP_SIGMA = 0.9
_MAP_PIXELS = 4 * math.pi * _MAP_SIGMA**2
# In the map, every place has at least this share of the frame's mean power. Else a dark background
# would show as wholly unexplained, although it has no light to explain.
_MAP_FLOOR = 0.1


class Misfit:
    """The difference between a batch of measurements and their `predictions` Ax.

    Each view may have its own gain, as it does in the deconvolution.
    """

    def __init__(
        self,
        operator: ForwardModel,
        measurements: Tensor,
        weights: PixelWeights,
        predictions: Tensor,
    ) -> None:
        weight = weights.weight
        measured = measurements.clamp(min=0) * weight
        unit = measured.amax(ITEM_AXES, keepdim=True).clamp(min=1e-30)
        measured, predicted = measured / unit, predictions.clamp(min=0).div_(unit)
        predicted = predicted * operator.view_gains(measured, predicted, weight) * weight
        image = operator.to_image(measured - predicted)
        self._operator, self._power = operator, measured.square_()
        # For each lag, each pixel times the mean of those that far above it and to its left.
        self._products = {
            lag: image[:, lag:, lag:] * (image[:, :-lag, lag:] + image[:, lag:, :-lag]) / 2
            for lag in operator.sampling.correlation_lags
        }

    def shares(self) -> Tensor:
        """Return the (batch,) share of each measurement's amplitude that stays unexplained."""
        return torch.stack([self._share_at(lag) for lag in self._products]).amax(0)

    def broad_shares(self) -> Tensor:
        """Return the (batch,) part of `shares` that is correlated over the longest lag.

        Behind a lenslet grid, that is from one lenslet to the next. Coarse voxels and a flawed PSF
        leave little of it, as they only change the pattern under each lenslet.
        """
        return self._share_at(max(self._products))

    def maps(self) -> Tensor:
        """Return the `shares` around each view pixel, as (batch, rows, columns)."""
        operator, owners = self._operator, self._view_pixel_numbers()
        power = _local_mean(operator.to_views(self._power).sum(1))

        def around(values: Tensor, lag: int) -> Tensor:
            sums = values.new_zeros(len(values), 1 + power[0].numel())
            sums.scatter_add_(1, owners[lag:, lag:].flatten().expand(len(values), -1), values)
            return _local_mean(sums[:, 1:].view(power.shape))

        missed = []
        for lag, products in self._products.items():
            error = (around(products.square().flatten(1), lag) / _MAP_PIXELS).sqrt()
            missed.append(around(products.flatten(1), lag) - _MAP_STANDARD_ERRORS * error)
        floor = _MAP_FLOOR * power.mean((1, 2), keepdim=True)
        return _amplitude_share(torch.stack(missed).amax(0), power + floor)

    def _share_at(self, lag: int) -> Tensor:
        products = self._products[lag]
        error = torch.linalg.vector_norm(products, dim=(1, 2))
        missed = products.sum((1, 2)) - _STANDARD_ERRORS * error
        return _amplitude_share(missed, self._power.sum(ITEM_AXES))

    def _view_pixel_numbers(self) -> Tensor:
        """Return the view pixel that each pixel of `to_image` belongs to: from 1, and 0 if none."""
        operator = self._operator
        _, views, rows, columns = operator.to_views(self._power).shape
        numbers = torch.arange(1.0, rows * columns + 1, device=self._power.device)
        measurement = operator.from_views(numbers.view(rows, columns).expand(1, views, -1, -1))
        return operator.to_image(measurement)[0].long()


def _local_mean(maps: Tensor) -> Tensor:
    return gaussian_blur(maps, (_MAP_SIGMA,) * 2)


def _amplitude_share(missed_power: Tensor, power: Tensor) -> Tensor:
    return (missed_power / power.clamp(min=1e-30)).nan_to_num(1).clamp(0, 1).sqrt()
