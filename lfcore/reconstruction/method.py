"""What every method makes of a frame."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from .weights import PixelWeights


class Iterations(NamedTuple):
    """Those of a `live` model's `first` estimate, and of its `last` correction."""

    first: int
    last: int


@dataclass(frozen=True)
class Solution:
    """A (1, z, y, x) `volume` in proportion to the frame's light.

    Where the method has them: ICD's `features`; the volume's `misfit`; the `least_misfit`, that of
    a deconvolution, which assumes nothing of the specimen; and the two counts of `Iterations`
    that the frame `called_for`. The tensors are on the device that made them.
    """

    volume: Tensor
    features: Tensor | None = None
    misfit: Tensor | None = None
    least_misfit: Tensor | None = None
    called_for: Tensor | None = None


# Solves a batch of frames in cells, each as if it were alone. A method that lets the frames say
# how long to go on waits for the device to hear them, unless it is given its iterations. Then it
# can be recorded as a CUDA graph, and the volumes are the same if no frame called for more.
Method = Callable[[Tensor, PixelWeights, Iterations | None], list[Solution]]
