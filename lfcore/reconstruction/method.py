"""The `Method` protocol, through which the pipeline sees RLD, refocusing and each preset of TCD."""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from torch import Tensor

from lfcore.operators.base import ForwardModel

from .quality.checks import Diagnostics
from .quality.icd import InterClassDetector
from .weights import PixelWeights


class Iterations(NamedTuple):
    """How many Richardson-Lucy iterations a method makes where each frame decides the number.

    `first` counts those of TCD's first estimate, and `last` those of its consistency correction.
    """

    first: int
    last: int


@dataclass(frozen=True)
class Solution:
    """What a method makes of one frame. The tensors are on the device that made them.

    The (1, z, y, x) `volume` is in proportion to the frame's light, and has a whole number of
    voxels across a view pixel. For a method that is `adaptive`, `called_for` is a (2,) tensor of
    the `Iterations` that this frame needed.
    """

    volume: Tensor
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    called_for: Tensor | None = None


class Solve(Protocol):
    """A method that has been prepared for one forward model."""

    def __call__(
        self, measurements: Tensor, weights: PixelWeights, iterations: Iterations | None = None, /
    ) -> list[Solution]:
        """Solve a batch of measurements, each as if it were alone.

        An adaptive method reads values back from the device to learn when to stop. Given
        `iterations`, it makes that many and reads nothing back. The volumes are the same either
        way, provided that no frame needed more.
        """


class Method(Protocol):
    """A way to make volumes from measurements and their `ForwardModel`."""

    @property
    def smoothed_operator(self) -> bool:
        """Whether it needs a `smoothed` forward model, which blurs the planes before projecting."""

    @property
    def adaptive(self) -> bool:
        """Whether each frame decides how many iterations it gets."""

    @property
    def replayable(self) -> bool:
        """Whether a solve can be recorded as a CUDA graph, which needs it to use no CPU data."""

    @property
    def detector(self) -> InterClassDetector | None:
        """The detector that judges the ICD features of its solutions, if it has one."""

    def operator_voxels(self, wanted: int) -> int:
        """Return the voxels across a view pixel that it solves for, when a user wants `wanted`."""

    def prepare(self, operator: ForwardModel) -> Solve:
        """Do the work that all frames of this forward model share, and return their solver."""
