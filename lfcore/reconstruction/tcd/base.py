"""What the presets of three-step conditional diffusion (TCD) have in common."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from torch import Tensor, nn
from torch.nn.functional import silu

from lfcore.calibration.fingerprint import OpticsFingerprint
from lfcore.operators.lenslet.symmetric import SymmetricOperator

from ..method import Method
from ..quality.icd import InterClassDetector


class Tcd(nn.Module, ABC):
    """A model with an `owner` serves that scope and no other. `config` is a dataclass."""

    preset: ClassVar[str]
    config: Any
    owner: OpticsFingerprint | None = None
    detector: InterClassDetector | None = None

    @staticmethod
    @abstractmethod
    def operator_voxels(wanted: int) -> int:
        """The voxels per lenslet of the projector that `method` takes."""

    def truth_voxels(self, solved: int) -> int:
        """The voxels per lenslet of its volumes, with a projector of `solved`."""
        return solved

    @abstractmethod
    def method(self, projector: SymmetricOperator) -> Method: ...


class Injector(nn.Module):
    """Equation 10: SiLU(Conv(h) + c)."""

    def __init__(self, conv: nn.Module) -> None:
        super().__init__()
        self.conv = conv

    def forward(self, hidden: Tensor, embedding: Tensor) -> Tensor:
        return silu(self.conv(hidden).add_(embedding), inplace=True)
