"""What every method makes of a frame."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from torch import Tensor

from .coverage import Coverage

if TYPE_CHECKING:
    from .first_estimate import Regularisation


@dataclass(frozen=True)
class Solution:
    """A (1, z, y, x) `volume` in proportion to the frame's light.

    Where the method has them: the `first_step`'s volume, the `prediction` of the frame in cells,
    and the `regularisation` that was used.
    """

    volume: Tensor
    first_step: Tensor | None = None
    prediction: Tensor | None = None
    regularisation: "Regularisation | None" = None


# Solves a batch of frames in cells. Without a regularisation, a single frame picks its own.
Method = Callable[[Tensor, Coverage, "Regularisation | None"], list[Solution]]
