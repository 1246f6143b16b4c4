"""Taking the light from beyond the z range out of a measurement, before a method solves it.

A method can only put light into the planes that it has, so light from further away would spread
through all of them. Each frame's `DepthSpectrum` tells whether there is structure beyond the range.
Only if there is, the frame is deconvolved with a rough model that has planes far beyond both ends.
That predicts each pixel's light from within the range, a, and from beyond it, b. The method is then
given y·a/(a + b), which is the expected part of the pixel's light y that came from within. Unlike
y − b it keeps the sign of y, and where b is large it keeps little of that light's noise.

Depths are counted here as the parallax of the outermost ray, in view pixels.
"""

import math
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lfcore.common.filters import gaussian_blur
from lfcore.geometry.base import Measurement, OtherDepths, WideModel
from lfcore.operators.base import ForwardModel

from .rld import RichardsonLucy
from .weights import PixelWeights

# The spectrum spreads a plane over some depth, and the more so the further it is out of focus. So
# it counts each end of the range as further out, by this polynomial of the end's own parallax.
_SLACK = np.polynomial.Polynomial([0.1, 0.02, 0.007])
# The range is cut into slabs of this thickness, but into no more than so many. The slabs beyond
# each end thicken as defocus blurs the views.
_SLAB, _MOST_SLABS, _OUTER_SLABS = 1.5, 8, (1.5, 2.5, 4.5, 7.5)
# The spectrum's fit starts with this share beyond the range, and makes so many iterations.
_OUTER_PRIOR, _FIT_ITERATIONS = 0.05, 10
# Specimens within the range show up to the first share of their structure beyond it, through
# aliasing or an unrefined PSF. From there to the second share, more and more of the far light is
# removed.
_GATE_SHARES = 0.011, 0.022
# The range ends half a step past its last plane, where a step counts as no longer than this.
_LONGEST_STEP = 4
# Within the range, the wide model has the range's own step, but within these bounds.
_INNER_STEPS = 0.8, 1.5
# Beyond it, the first step is the range's own. The later ones are at least this long, and grow by
# this factor, until they reach this far.
_OUTER_STEP, _STEP_GROWTH, _REACH = 0.6, 1.3, 12
# Views hardly tell the depth of a haze, so it stays where a deconvolution starts. The start is even
# over the slabs with well over the first share of the densest one's structure, and the others get
# the second share of that. With less than the third share of the structure beyond the range, the
# planes there start fainter still.
_OCCUPIED_SHARE, _EMPTY_START, _SURE_SHARE = 0.003, 0.02, 0.055
# Finer volumes need a sharper split. So the deconvolution makes this many iterations for each of
# their voxels across a view pixel, up to this many in all.
_ITERATIONS_PER_VOXEL, _MOST_ITERATIONS = 10, 40
# Far light is haze where it is smooth over this σ in view pixels. At most this many times the far
# structure's own light is removed as haze. A real vesicle's glow has 13 times that of its wall.
_HAZE_SIGMA, _HAZE_PER_STRUCTURE = 2.5, 15
# The wide model's matrices may take this share of the memory that the method's may.
_MEMORY_SHARE = 0.25


class BeyondRange:
    """The light from beyond the planes of an `operator`, in measurements of that operator.

    The wide model is built when a frame first needs it. `memory_bytes` is the operator's own bound.
    """

    def __init__(self, other: OtherDepths, operator: ForwardModel, memory_bytes: int) -> None:
        self._other, self._sampling = other, operator.sampling
        self._memory_bytes = int(_MEMORY_SHARE * memory_bytes)
        self._step = min(self._sampling.z_step_um * other.parallax_per_um, _LONGEST_STEP)
        self._faces = self._slab_faces()
        self._spectrum = other.spectrum(self._sampling.view_shape, self._faces.tolist())
        outer = len(_OUTER_SLABS)
        self._inner = slice(outer, -outer)
        self._prior = torch.full((len(self._faces) - 1,), _OUTER_PRIOR / (2 * outer))
        self._prior[self._inner] = (1 - _OUTER_PRIOR) / (len(self._prior) - 2 * outer)

    def remove(self, measurement: Measurement) -> tuple[Measurement, Tensor]:
        """Return a measurement less its light from beyond the range, and the share of that light.

        A frame whose specimen lies within the range is returned as it is, with a share of 0. Both
        results are continuous in the frame, and the share does not depend on its scale.
        """
        covariance = self._spectrum.covariance(*measurement)
        structure, certainty = self._spectrum.fit(covariance, self._prior, _FIT_ITERATIONS)
        outside = certainty * (1 - float(structure[self._inner].sum()))
        if not (gate := float(np.interp(outside, _GATE_SHARES, (0, 1)))) > 0:
            return measurement, torch.zeros(())
        values, weight = binned = self._wide.binned(measurement)
        beyond = self._pixel_shares(binned, self._start(structure, outside)).mul_(gate)
        light = values.clamp(min=0) * weight
        light /= light.amax().clamp(min=1e-30)
        share = (beyond * light).sum() / light.sum().clamp(min=1)
        within = measurement.values * (1 - self._wide.unbinned(beyond, weight))
        return Measurement(within, measurement.weight), share

    def _start(self, structure: Tensor, outside: float) -> Tensor:
        """Return the (planes,) light that the wide deconvolution starts from, in any unit.

        `structure` has each slab's share of the frame's structure, and `outside` is the share that
        lies beyond the range.
        """
        density = structure.numpy() / np.diff(self._faces)
        occupied = density / (density + _OCCUPIED_SHARE * density.max())
        middles = (self._faces[1:] + self._faces[:-1]) / 2
        parallax = self._depths_um * self._other.parallax_per_um
        light = (np.interp(parallax, middles, occupied) + _EMPTY_START) * np.gradient(parallax)
        light[self._is_outer] *= min(outside / _SURE_SHARE, 1) ** 2
        return torch.from_numpy(light).float()

    def _pixel_shares(self, measurement: Measurement, start: Tensor) -> Tensor:
        """Return b/(a + b) for each pixel, from a deconvolution with this (planes,) `start`."""
        operator, plane_index = self._wide.operator, self._wide.plane_index
        by_plane = torch.stack([start, torch.from_numpy(self._is_outer).float()])
        start, outer = by_plane.to(operator.device)[:, plane_index]
        weights = PixelWeights.of(operator, measurement.weight)
        # The frame's scale is taken out, so that no sum overflows.
        values = measurement.values.clamp(min=0) * (weights.weight > 0)
        values /= values.amax().clamp(min=1e-30)
        start = start * (values * weights.weight).sum() / (start * weights.sensitivity).sum()
        iterations = min(_ITERATIONS_PER_VOXEL * self._sampling.voxels, _MOST_ITERATIONS)
        volume = RichardsonLucy(
            operator, values, weights, start=start.expand_as(weights.sensitivity)
        ).after(iterations)
        beyond, whole = (operator.forward(one).clamp_(min=0) for one in (volume * outer, volume))
        return _less_doubtful_haze(operator, beyond).div_(whole.clamp_(min=1e-30)).clamp_(max=1)

    @cached_property
    def _wide(self) -> WideModel:
        depths_um = self._depths_um.tolist()
        return self._other.wide_model(depths_um, self._sampling.view_shape, self._memory_bytes)

    @cached_property
    def _depths_um(self) -> NDArray[np.float64]:
        """The wide model's planes, among which are the first and the last of the range."""
        own, per_um = self._sampling.depths_um, self._other.parallax_per_um
        count = (
            math.ceil((own[-1] - own[0]) * per_um / np.clip(self._step, *_INNER_STEPS) - 1e-6) + 1
        )
        steps = [self._step]
        while sum(steps) < _REACH:
            steps.append(max(steps[-1] * _STEP_GROWTH, _OUTER_STEP))
        offsets = np.cumsum(steps) / per_um
        below, above = (
            outer[np.abs(outer) <= self._other.farthest_um]
            for outer in (own[0] - offsets[::-1], own[-1] + offsets)
        )
        return np.concatenate([below, np.linspace(own[0], own[-1], count), above])

    @property
    def _is_outer(self) -> NDArray[np.bool_]:
        own = self._sampling.depths_um
        return (self._depths_um < own[0]) | (self._depths_um > own[-1])

    def _slab_faces(self) -> NDArray[np.float64]:
        """Return the parallaxes at which the spectrum's slabs begin and end."""
        own, sides = self._sampling.depths_um, np.array([-1, 1])
        ends = np.array([own[0], own[-1]]) * self._other.parallax_per_um + sides * self._step / 2
        low, high = ends + sides * _SLACK(np.abs(ends))
        offsets = np.cumsum(_OUTER_SLABS)
        inner = np.linspace(low, high, min(_MOST_SLABS, math.ceil((high - low) / _SLAB)) + 1)
        return np.concatenate([low - offsets[::-1], inner, high + offsets])


def _less_doubtful_haze(operator: ForwardModel, beyond: Tensor) -> Tensor:
    """Return a prediction of the far light, with only as much haze as its structure vouches for.

    The haze could as well lie within the range, where it stays in a frame with no far structure.
    Were all of it removed, one far cell that fires would take it from every cell within the range.
    """
    views = operator.to_views(beyond)
    haze = views.minimum(gaussian_blur(views, (_HAZE_SIGMA,) * 2))
    vouched = _HAZE_PER_STRUCTURE * (views.sum() - haze.sum()) / haze.sum().clamp(min=1e-30)
    return operator.from_views(views - haze * (1 - vouched.clamp(max=1)))
