"""The one place that picks the operator for a kernel."""

import torch
from torch import Tensor

from ..base import MEMORY_BYTES
from .cells import LensletOperator
from .fft import DROPPED_AMPLITUDE, FftOperator
from .kernel import Kernel
from .symmetric import SymmetricOperator


def lenslet_operator(
    kernel: Kernel,
    lenslets: tuple[int, int],
    *,
    kept: Tensor | None = None,
    device: torch.device | str = "cpu",
    memory_bytes: int = MEMORY_BYTES,
    packed: bool = True,
) -> LensletOperator:
    """Return the fastest forward model of a kernel, for frames of `lenslets` (rows, columns).

    `kept` is the (N, N) mask of the measured pixels under a lenslet, by default those that the
    pupil lights. The frame is cut into tiles, so that the matrices fit in `memory_bytes`. A
    `packed` operator is made for the many projections of a reconstruction: its matrices are
    rearranged, or lose their weakest rows. A simulation wants the plain and exact one.
    """
    if not kernel.symmetric:
        dropped = DROPPED_AMPLITUDE if packed else 0
        return FftOperator(
            kernel, lenslets, kept=kept, device=device, memory_bytes=memory_bytes, dropped=dropped
        )
    return SymmetricOperator(
        kernel, lenslets, kept=kept, device=device, memory_bytes=memory_bytes, packed=packed
    )
