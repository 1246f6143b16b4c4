"""The `live` preset of three-step conditional diffusion (TCD).

The networks never see raw views. They see volumes that the operator made, so the optics stay
outside the weights and one model serves any microscope.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from lfcore.common import choices
from lfcore.common.errors import check_count
from lfcore.operators.lenslet.symmetric import SymmetricOperator

from ..method import Iterations, Method, Solution
from ..quality.checks import misfits
from ..quality.features import icd_features
from ..weights import PixelWeights
from .base import Tcd
from .consistency import enforce_consistency
from .first_estimate import DRAFT_BUDGET, FULL_BUDGET, Regularisation, SolverBudget, first_estimate
from .live_step import Conditioning, DenoisingStep
from .sampler import reverse_diffusion


@dataclass(frozen=True)
class LiveConfig:
    """`width` is the channel count of the networks' first level."""

    steps: int = 3
    width: int = 32

    def __post_init__(self) -> None:
        check_count("sampling_steps", self.steps, 1, 8)
        check_count("width", self.width, 4, 128)


class LiveTcd(Tcd):
    """The deterministic sampler, with a network for each step."""

    preset = "live"
    config: LiveConfig
    effort: ClassVar[SolverBudget] = FULL_BUDGET

    def __init__(self, config: LiveConfig) -> None:
        super().__init__()
        self.config = config
        self.steps = nn.ModuleList(DenoisingStep(config.width) for _ in range(config.steps))
        self.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    @staticmethod
    def operator_voxels(wanted: int) -> int:
        return min(max(wanted, 2), choices.MAX_SOLVED_VOXELS_PER_LENSLET)

    def method(self, projector: SymmetricOperator) -> Method:
        return partial(self._solve, self.instrument(projector))

    def instrument(self, projector: SymmetricOperator) -> Conditioning:
        return Conditioning(projector, self.effort)

    def forward(
        self,
        instrument: Conditioning,
        frame: Tensor,
        coverage: PixelWeights,
        start: Tensor,
        regularisation: Regularisation,
    ) -> tuple[Tensor, Tensor]:
        """Frames and their `first_estimate`, to the volumes of the first step and of the last.

        All are in cells.
        """
        level = (frame.abs() * coverage.weight).mean((0, 1, 3), keepdim=True)
        unit = level.clamp(min=1e-30)
        frame, start = frame * coverage.weight / unit, start / unit
        condition = instrument.projector.to_zyx(start)
        told = torch.stack(
            [(regularisation.smoothing / 0.05 + 0.01).log(), 2 * regularisation.doubt - 1], 1
        )
        planes = instrument.planes.expand(len(told), -1, -1)
        planes = torch.cat([planes, told[:, None].expand(-1, planes.shape[1], -1)], 2)

        def predict(step: int, _: int, volume: Tensor) -> Tensor:
            clean: Tensor = self.steps[step](instrument, frame, coverage, volume, condition, planes)
            return clean

        # It starts from the condition and not from noise, so a still specimen does not flicker.
        first, last = reverse_diffusion(predict, start, len(self.steps))
        return first * level, last * level

    @torch.no_grad()
    def volumes(
        self,
        instrument: Conditioning,
        frame: Tensor,
        coverage: PixelWeights,
        start: Tensor,
        regularisation: Regularisation,
        last_iterations: int | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Like calling it, but as (batch, z, y, x), and with the last volume as users get it."""
        projector, doubt = instrument.projector, regularisation.doubt
        wanted = self._last_iterations(doubt)
        count = last_iterations or int(wanted.max().ceil())
        first, last = map(
            projector.to_zyx, self(instrument, frame, coverage, start, regularisation)
        )
        return first, enforce_consistency(
            projector, frame, coverage, last, start, doubt, wanted, count
        )

    def _last_iterations(self, doubt: Tensor) -> Tensor:
        return 1 + self.effort.further_iterations * doubt

    def _solve(
        self,
        instrument: Conditioning,
        frames: Tensor,
        coverage: PixelWeights,
        iterations: Iterations | None,
    ) -> list[Solution]:
        projector = instrument.projector
        first, last = iterations or (None, None)
        start, used = first_estimate(projector, frames, coverage, self.effort, first)
        firsts, volumes = self.volumes(instrument, frames, coverage, start, used, last)
        own = misfits(projector, frames, coverage, projector.from_zyx(volumes, start))
        least = own.minimum(misfits(projector, frames, coverage, start))
        measured = icd_features(firsts, projector, self.effort.examined_lenslets)
        called_for = torch.stack([used.iterations, self._last_iterations(used.doubt).ceil()], 1)
        parts = zip(volumes[:, None], measured, own, least, called_for, strict=True)
        return [Solution(*part) for part in parts]


class DraftTcd(LiveTcd):
    """For previews: a single step from a shorter deconvolution."""

    preset = "draft"
    effort = DRAFT_BUDGET

    @classmethod
    def cut_from(cls, model: Tcd) -> Self:
        """With the weights of its last step, to be trained on."""
        assert isinstance(model, LiveTcd)
        draft = cls(replace(model.config, steps=1))
        draft.steps[0].load_state_dict(model.steps[-1].state_dict())
        return draft
