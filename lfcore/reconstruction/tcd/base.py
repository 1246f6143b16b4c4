"""What the presets of three-step conditional diffusion (TCD) have in common."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from torch import Tensor, nn
from torch.nn.functional import silu

from lfcore.calibration.fingerprint import OpticsFingerprint
from lfcore.operators.base import ForwardModel

from ..method import Solve
from ..quality.icd import InterClassDetector


class Tcd(nn.Module, ABC):
    """A TCD model: its networks, its ICD detector, and the `Method` that reconstructs with them.

    `config` is the preset's dataclass of sizes. A model with an `owner` was trained for the scope
    with that fingerprint, and serves no other.
    """

    preset: ClassVar[str]
    config: Any
    owner: OpticsFingerprint | None = None
    detector: InterClassDetector | None = None
    smoothed_operator = False
    adaptive = False

    @property
    def replayable(self) -> bool:
        """Whether a solve can be recorded as a CUDA graph, which by default it can."""
        return True

    @staticmethod
    @abstractmethod
    def operator_voxels(wanted: int) -> int:
        """Return the voxels across a view pixel to solve for, when a user wants `wanted`."""

    def truth_voxels(self, solved: int) -> int:
        """Return the voxels across a view pixel of the model's volumes, and so of its truths.

        `solved` is the number that its forward model has, from `operator_voxels`.
        """
        return solved

    @abstractmethod
    def prepare(self, operator: ForwardModel) -> Solve:
        """Return the function that reconstructs this forward model's measurements."""


class Injector(nn.Module):
    """The Injector adds the condition c to a network's hidden features h.

    It is the paper's equation 10, SiLU(Conv(h) + c).
    """

    def __init__(self, conv: nn.Module) -> None:
        super().__init__()
        self.conv = conv

    def forward(self, hidden: Tensor, embedding: Tensor) -> Tensor:
        """Return SiLU(Conv(`hidden`) + `embedding`), where the embedding is the condition c."""
        return silu(self.conv(hidden).add_(embedding), inplace=True)
