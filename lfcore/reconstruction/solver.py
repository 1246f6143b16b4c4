"""One method's operator for one frame size, within the memory that the device has."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from lfcore.common.cuda_graphs import GraphReplay
from lfcore.common.errors import InputError
from lfcore.common.gpu_memory import is_gpu_full
from lfcore.geometry.lenslet.correction import Measured
from lfcore.operators.lenslet.kernel import Kernel, smoothed_kernel
from lfcore.operators.lenslet.symmetric import MAX_MEMORY_BYTES, MEMORY_BYTES, SymmetricOperator

from .method import Iterations, Method, Solution
from .rld import rld_method
from .tcd.base import Tcd
from .tcd.live import LiveTcd
from .tcd.paper import PaperTcd
from .weights import PixelWeights

_LEAST_MEMORY_BYTES = 2**22
# A CUDA graph has a fixed number of iterations. It gets a few more than the frames called for, so
# that it serves the next ones too, and is recorded anew when too many are wasted.
_SPARE_ITERATIONS, _MOST_WASTED = 2, 6
_T = TypeVar("_T")


class Solver:
    """Solves by a model, or by a number of iterations of RLD. No frame affects another."""

    projector: SymmetricOperator

    def __init__(
        self,
        kernel: Kernel,
        kept: Tensor,
        lenslets: tuple[int, int],
        how: Tcd | int,
        device: torch.device,
        memory_bytes: int | None,
    ) -> None:
        self._kernel = smoothed_kernel(kernel) if isinstance(how, int) else kernel
        self._kept, self._lenslets, self._how = kept, lenslets, how
        self._device, self._memory_bytes = device, memory_bytes or _budget(device)
        self._method: Method | None = None
        self._coverage: PixelWeights | None = None
        self._short_of_memory = False
        self._replay = GraphReplay[list[Solution]]() if device.type == "cuda" else None
        self._iterations: Iterations | None = None
        self._within_memory(lambda _: None)

    def use(self, model: Tcd) -> None:
        """Take another model that works on the same operator."""
        self._how, self._method = model, None

    def __call__(self, frames: Sequence[Measured]) -> list[Solution]:
        """The solutions hold until the next call."""

        def solve(method: Method) -> list[Solution]:
            if self._short_of_memory:
                return [s for one in frames for s in self._solve(method, *one)]
            cells, weights = zip(*frames, strict=True)
            shared = all(weight is weights[0] for weight in weights)
            joined = torch.cat(cells, 2), weights[0] if shared else torch.cat(weights, 2)
            # DDPM's noise comes from the host, which a graph cannot ask.
            ddpm = isinstance(self._how, PaperTcd) and self._how.config.sampler == "ddpm"
            if self._replay is None or ddpm:
                return self._solve(method, *joined)
            return self._replayed(self._replay, method, *joined)

        return self._within_memory(solve)

    def _replayed(
        self, replay: GraphReplay[list[Solution]], method: Method, cells: Tensor, weight: Tensor
    ) -> list[Solution]:
        """Solve by a graph, and again without one if a frame calls for more than it has."""
        fixed = self._iterations

        # A graph takes new weights with each frame, so it can keep nothing of the last.
        def afresh(cells: Tensor, weight: Tensor) -> list[Solution]:
            return method(cells, PixelWeights.of(self.projector, weight), fixed)

        if not isinstance(self._how, LiveTcd):
            return replay(method, afresh, cells, weight)
        if fixed is not None:
            needed = _called_for(solutions := replay((method, fixed), afresh, cells, weight))
            if needed.first <= fixed.first and needed.last <= fixed.last:
                if sum(fixed) - sum(needed) > _MOST_WASTED:
                    self._iterations = _with_spare(needed)
                return solutions
        solutions = self._solve(method, cells, weight)
        self._iterations = _with_spare(_called_for(solutions))
        return solutions

    def _solve(self, method: Method, cells: Tensor, weight: Tensor) -> list[Solution]:
        if self._coverage is None or self._coverage.weight is not weight:
            self._coverage = PixelWeights.of(self.projector, weight)
        return method(cells, self._coverage, None)

    def _within_memory(self, work: Callable[[Method], _T]) -> _T:
        """Do the work. While the device runs out of memory, do it again with smaller tiles, and
        one frame at a time."""
        while True:
            try:
                return work(self._method or self._set_up())
            except RuntimeError as error:
                if not is_gpu_full(error):
                    raise
                self._memory_bytes //= 2
                if self._memory_bytes < _LEAST_MEMORY_BYTES:
                    raise InputError(
                        "the GPU has too little free memory, even for the smallest tiles; close "
                        "other programs that use it, or use fewer planes or a smaller region"
                    ) from error
            # Only out here has the error let go of the tensors that were in use.
            self._method, self._coverage, self._short_of_memory = None, None, True
            self._replay = None
            vars(self).pop("projector", None)
            torch.cuda.empty_cache()

    def _set_up(self) -> Method:
        if not hasattr(self, "projector"):
            self.projector = SymmetricOperator(
                self._kernel,
                self._lenslets,
                kept=self._kept,
                device=self._device,
                memory_bytes=self._memory_bytes,
            )
        how, projector = self._how, self.projector
        self._method = rld_method(projector, how) if isinstance(how, int) else how.method(projector)
        return self._method


def _called_for(solutions: Sequence[Solution]) -> Iterations:
    counts = [one.called_for for one in solutions if one.called_for is not None]
    return Iterations(*torch.stack(counts).amax(0).int().tolist())


def _with_spare(needed: Iterations) -> Iterations:
    return Iterations(needed.first + _SPARE_ITERATIONS, needed.last)


def _budget(device: torch.device) -> int:
    """For the matrices. Larger tiles have less overlap, and a large card reads them fast."""
    if device.type != "cuda":
        return MEMORY_BYTES
    return min(torch.cuda.get_device_properties(device).total_memory // 5, MAX_MEMORY_BYTES)
