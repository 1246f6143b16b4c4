"""The `live` preset of three-step conditional diffusion (TCD), and its `draft` for previews.

The networks never see raw views. They see volumes that the operator made, so the optics stay
outside the weights and one model serves any microscope. A frame goes through the first estimate,
the sampler's denoising steps, and the consistency correction.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from lfcore.common import choices
from lfcore.common.errors import check_count
from lfcore.operators.base import ITEM_AXES, ForwardModel

from ..method import Iterations, Solution, Solve
from ..quality.checks import Diagnostics
from ..quality.features import icd_features
from ..quality.misfit import Misfit
from ..weights import PixelWeights
from .base import Tcd
from .consistency import enforce_consistency
from .first_estimate import DRAFT_BUDGET, FULL_BUDGET, Regularisation, SolverBudget, first_estimate
from .live_step import Conditioning, DenoisingStep
from .sampler import reverse_diffusion

# With an exact PSF, a volume leaves up to 0.14 of a frame unexplained.
_MISFIT_LIMIT = 0.2
# With fewer voxels across a view pixel than this, or in a draft, an exact PSF leaves up to 0.26.
_FINE_VOXELS, _COARSE_MISFIT_LIMIT = 3, 0.35


@dataclass(frozen=True)
class LiveConfig:
    """The size of a `live` model: its sampling `steps`, and each U-Net's top-level channels."""

    steps: int = 3
    width: int = 32

    def __post_init__(self) -> None:
        check_count("sampling_steps", self.steps, 1, 8)
        check_count("width", self.width, 4, 128)


class LiveTcd(Tcd):
    """A `live` model runs the deterministic sampler, with a 3D network for each step."""

    preset = "live"
    adaptive = True
    config: LiveConfig
    budget: ClassVar[SolverBudget] = FULL_BUDGET

    def __init__(self, config: LiveConfig) -> None:
        super().__init__()
        self.config = config
        self.steps = nn.ModuleList(DenoisingStep(config.width) for _ in range(config.steps))
        self.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    @staticmethod
    def operator_voxels(wanted: int) -> int:
        """Return the wanted voxels across a view pixel, within the range that it was trained on."""
        return min(max(wanted, 2), choices.MAX_SOLVED_VOXELS_PER_LENSLET)

    def prepare(self, operator: ForwardModel) -> Solve:
        """Set up the networks' `Conditioning` for a forward model, and return the solver."""
        return partial(self._solve, self.conditioning(operator))

    def conditioning(self, operator: ForwardModel) -> Conditioning:
        """Work out what this model's networks are told of a forward model."""
        return Conditioning(operator, self.budget)

    def forward(
        self,
        conditioning: Conditioning,
        measurements: Tensor,
        weights: PixelWeights,
        start: Tensor,
        regularisation: Regularisation,
        start_projected: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Run the sampler, and return the clean volumes of its first step and of its last.

        `start` and `regularisation` come from `first_estimate`. Measurements and volumes are in the
        operator's layout. A caller that has A·start can pass it as `start_projected`, to save work.
        """
        operator = conditioning.operator
        level = (measurements.abs() * weights.weight).mean(ITEM_AXES, keepdim=True)
        unit = level.clamp(min=1e-30)
        weighted, start = measurements * weights.weight / unit, start / unit
        condition, planes = operator.to_zyx(start), conditioning.plane_features(regularisation)

        def predict(step: int, _: int, volume: Tensor) -> Tensor:
            if step or start_projected is None:
                prediction = operator.forward(volume)
            else:
                prediction = start_projected / unit
            clean: Tensor = self.steps[step](
                conditioning, weighted, weights, volume, prediction, condition, planes
            )
            return clean

        # It starts from the condition and not from noise, so a still specimen does not flicker.
        first, last = reverse_diffusion(predict, start, len(self.steps))
        return first * level, last * level

    @torch.no_grad()
    def volumes(
        self,
        conditioning: Conditioning,
        measurements: Tensor,
        weights: PixelWeights,
        start: Tensor,
        regularisation: Regularisation,
        start_projected: Tensor | None = None,
        last_iterations: int | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return the first step's volumes and the finished ones, both as (batch, z, y, x).

        The finished ones have had the consistency correction, with `last_iterations` if given.
        """
        operator, mismatch = conditioning.operator, regularisation.psf_mismatch
        wanted = self._last_iterations(operator, mismatch)
        count = last_iterations or int(wanted.max().ceil())
        first, last = map(
            operator.to_zyx,
            self(conditioning, measurements, weights, start, regularisation, start_projected),
        )
        return first, enforce_consistency(
            operator, measurements, weights, last, start, mismatch, wanted, count
        )

    def _last_iterations(self, operator: ForwardModel, psf_mismatch: Tensor) -> Tensor:
        if not operator.sampling.interleaved:
            return torch.full_like(psf_mismatch, self.budget.resolved_iterations)
        return 1 + self.budget.further_iterations * psf_mismatch

    def _solve(
        self,
        conditioning: Conditioning,
        measurements: Tensor,
        weights: PixelWeights,
        iterations: Iterations | None = None,
    ) -> list[Solution]:
        operator = conditioning.operator
        first, last = iterations or (None, None)
        start, used = first_estimate(operator, measurements, weights, self.budget, first)
        projected = operator.forward(start)
        firsts, volumes = self.volumes(
            conditioning, measurements, weights, start, used, projected, last
        )
        misfit_of = partial(Misfit, operator, measurements, weights)
        broad = misfit_of(projected).broad_shares()
        misfit = misfit_of(operator.forward(operator.from_zyx(volumes, start)))
        features = icd_features(firsts, operator.sampling, self.budget.examined_pixels)
        coarse = operator.sampling.voxels < _FINE_VOXELS or self.budget != FULL_BUDGET
        limit = _COARSE_MISFIT_LIMIT if coarse else _MISFIT_LIMIT
        diagnostics = [
            Diagnostics(row, own, least, residual=residual, misfit_limit=limit, view_shift=shift)
            for row, own, least, residual, shift in zip(
                features,
                misfit.shares(),
                broad.minimum(misfit.broad_shares()),
                misfit.maps(),
                used.view_shifts,
                strict=True,
            )
        ]
        wanted = self._last_iterations(operator, used.psf_mismatch).ceil()
        called_for = torch.stack([used.iterations, wanted], 1)
        return list(map(Solution, volumes[:, None], diagnostics, called_for))


class DraftTcd(LiveTcd):
    """A `draft` model makes previews, with a single step from a shorter deconvolution."""

    preset = "draft"
    budget = DRAFT_BUDGET

    @classmethod
    def cut_from(cls, model: LiveTcd) -> Self:
        """Return a draft with the weights of a `live` model's last step, to be trained further."""
        draft = cls(replace(model.config, steps=1))
        draft.steps[0].load_state_dict(model.steps[-1].state_dict())
        return draft
