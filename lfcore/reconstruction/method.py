"""The `Method` protocol, through which the pipeline sees RLD, refocusing and each preset of TCD."""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from torch import Tensor

from lfcore.operators.base import ForwardModel

from .quality.checks import Diagnostics
from .quality.icd import InterClassDetector
from .weights import PixelWeights


class Iterations(NamedTuple):
    """The numbers of iterations in an adaptive method's `first` estimate and `last` correction."""

    first: int
    last: int


@dataclass(frozen=True)
class Solution:
    """What a method makes of one frame. The tensors are on the device that made them.

    The (1, z, y, x) `volume` is in proportion to the frame's light, and has a whole number of
    voxels across a view pixel. An adaptive method also gives the two numbers of `Iterations` that
    the frame `called_for`.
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

        An adaptive method waits for the device to learn how long to go on, unless it is given its
        `iterations`. The volumes are then the same, provided that no frame called for more.
        """


class Method(Protocol):
    """A way to make volumes from measurements and their `ForwardModel`."""

    @property
    def smoothed_operator(self) -> bool:
        """Whether it takes the forward model AB, which has the planes' blur B built in."""

    @property
    def adaptive(self) -> bool:
        """Whether each frame decides how many iterations it gets."""

    @property
    def replayable(self) -> bool:
        """Whether a solve can be recorded as a CUDA graph, as it takes nothing from the host."""

    @property
    def detector(self) -> InterClassDetector | None:
        """The detector that judges the ICD features of its solutions, if it has one."""

    def operator_voxels(self, wanted: int) -> int:
        """Return the voxels across a view pixel that it solves for, if a user wants so many."""

    def prepare(self, operator: ForwardModel) -> Solve:
        """Do the work that all frames of this forward model share, and return their solver."""
