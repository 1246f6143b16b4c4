"""Taking the light from beyond the z range out of a measurement, before a method solves it.

A method can only put light into the planes that it has, so light from further away would spread
through all of them. Each frame's `DepthSpectrum` tells whether there is structure beyond the range.
Only if there is, the frame is deconvolved with a rough model that has planes far beyond both ends.
That predicts each pixel's light from within the range, a, and from beyond it, b. The method is then
given y·a/(a + b), which is the expected share of the pixel's photons that came from within. Unlike
y − b it is never negative, and where b is large it keeps little of that light's noise.
"""

import math
from functools import cached_property
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from lfcore.geometry.base import Measurement, OtherDepths, WideModel
from lfcore.operators.base import ForwardModel

from .depth_spectrum import DepthSpectrum
from .rld import RichardsonLucy
from .weights import PixelWeights

# Depths are counted here as the parallax of the outermost ray, in view pixels.
# The spectrum's range is wider by this parallax and this share, as an unrefined PSF misplaces a
# plane by that much. It is cut into slabs of this thickness, but into no more than so many.
_SLACK, _SLACK_SHARE, _SLAB, _MOST_SLABS = 0.1, 0.05, 1.5, 8
# The thicknesses of the slabs beyond each end, which thicken as defocus blurs the views.
_OUTER_SLABS = 1.5, 2.5, 4.5, 7.5
# The spectrum's fit starts with this share beyond the range, and makes so many iterations.
_OUTER_PRIOR, _FIT_ITERATIONS = 0.05, 10
# No light is removed while the structure beyond the range has under the first share, and all of it
# from the second on.
_GATE_SHARES = 0.018, 0.036
# The wide model's planes are this far apart within the range. Beyond it, they start this far apart,
# and each step is longer by this factor.
_INNER_STEP, _FIRST_STEP, _STEP_GROWTH = 0.8, 0.6, 1.3
# Its deconvolution starts with light in each plane by this power of the structure there, and makes
# so many iterations.
_START_POWER, _ITERATIONS = 0.1, 16
# Its matrices may take this share of the memory that those of the method's operator may.
_MEMORY_SHARE = 0.25


class BeyondRange:
    """The light from beyond the planes of an `operator`, in measurements of that operator.

    The wide model is built when a frame first needs it. `memory_bytes` is the operator's own bound.
    """

    def __init__(self, other: OtherDepths, operator: ForwardModel, memory_bytes: int) -> None:
        self._other, self._sampling = other, operator.sampling
        self._memory_bytes = int(_MEMORY_SHARE * memory_bytes)
        self._faces = self._slab_faces()
        self._spectrum = DepthSpectrum(
            other.epipolar_views(), self._sampling.view_shape, self._faces.tolist()
        )
        outer = len(_OUTER_SLABS)
        self._inner = slice(outer, -outer)
        self._prior = torch.full((len(self._faces) - 1,), _OUTER_PRIOR / (2 * outer))
        self._prior[self._inner] = (1 - _OUTER_PRIOR) / (len(self._prior) - 2 * outer)

    def remove(self, measurement: Measurement) -> tuple[Measurement, Tensor]:
        """Return a measurement less its light from beyond the range, and the share of that light.

        A frame whose specimen lies within the range is returned as it is, with a share of 0. Both
        results are continuous in the frame, and do not depend on its scale.
        """
        covariance = self._spectrum.covariance(measurement)
        structure = self._spectrum.fit(covariance, self._prior, _FIT_ITERATIONS)
        outside = structure.certainty * (1 - float(structure.shares[self._inner].sum()))
        closed, opened = _GATE_SHARES
        gate = min((outside - closed) / (opened - closed), 1)
        if not gate > 0:
            return measurement, torch.zeros(())
        values, weight = measurement
        beyond = self._beyond_shares(measurement, structure.shares).mul_(gate).mul_(values)
        share = (beyond * weight).sum() / (values * weight).sum().clamp(min=1e-30)
        return Measurement(values - beyond, weight), share.clamp(0, 1)

    def _beyond_shares(self, measurement: Measurement, structure: Tensor) -> Tensor:
        """Return b/(a + b) for each pixel, given each slab's share of the frame's `structure`."""
        operator, plane_index = self._wide
        depths, own = self._wide_depths_um, self._sampling.depths_um
        # Views cannot tell the depth of an even haze. It stays where the iteration starts, so that
        # start is made to follow the structure.
        density = (structure.numpy() / np.diff(self._faces)) ** _START_POWER
        middles = (self._faces[1:] + self._faces[:-1]) / 2
        light = np.interp(depths * self._other.parallax_per_um, middles, density)
        by_plane = np.stack([light * np.gradient(depths), (depths < own[0]) | (depths > own[-1])])
        start, outer = torch.from_numpy(by_plane).float().to(operator.device)[:, plane_index]

        values, weight = measurement
        weights = PixelWeights.of(operator, weight)
        start = start * (values.clamp(min=0) * weight).sum() / (start * weights.sensitivity).sum()
        deconvolution = RichardsonLucy(
            operator, values, weights, start=start.expand_as(weights.sensitivity)
        )
        volume = deconvolution.after(_ITERATIONS)
        beyond, whole = (operator.forward(one).clamp_(min=0) for one in (volume * outer, volume))
        return beyond.div_(whole.clamp_(min=1e-30)).clamp_(max=1)

    @cached_property
    def _wide(self) -> WideModel:
        depths_um = self._wide_depths_um.tolist()
        return self._other.wide_model(depths_um, self._sampling.view_shape, self._memory_bytes)

    @cached_property
    def _wide_depths_um(self) -> np.ndarray:
        """The wide model's planes, among which are the first and the last of the range."""
        own, per_um = self._sampling.depths_um, self._other.parallax_per_um
        count = min(len(own), math.ceil((own[-1] - own[0]) * per_um / _INNER_STEP) + 1)
        steps = [max(_FIRST_STEP, self._sampling.z_step_um * per_um)]
        while sum(steps) < sum(_OUTER_SLABS) - _OUTER_SLABS[-1] / 2:
            steps.append(steps[-1] * _STEP_GROWTH)
        offsets = np.cumsum(steps) / per_um
        below, above = (
            outer[np.abs(outer) <= self._other.farthest_um]
            for outer in (own[0] - offsets[::-1], own[-1] + offsets)
        )
        return np.concatenate([below, np.linspace(own[0], own[-1], count), above])

    def _slab_faces(self) -> np.ndarray:
        """Return the parallaxes at which the spectrum's slabs begin and end."""
        own, per_um = self._sampling.depths_um, self._other.parallax_per_um
        half_step = self._sampling.z_step_um / 2
        low, high = (
            (z_um + side * (half_step + _SLACK_SHARE * abs(z_um))) * per_um + side * _SLACK
            for z_um, side in ((own[0], -1), (own[-1], 1))
        )
        offsets = np.array(list(accumulate(_OUTER_SLABS)))
        inner = np.linspace(low, high, min(_MOST_SLABS, math.ceil((high - low) / _SLAB)) + 1)
        return np.concatenate([low - offsets[::-1], inner, high + offsets])
