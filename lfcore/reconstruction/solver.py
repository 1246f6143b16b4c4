"""Running a method on a device: within its memory, and as a CUDA graph where that is possible."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import torch
from torch import Tensor

from lfcore.common.cuda_graphs import GraphReplay
from lfcore.common.errors import InputError
from lfcore.common.gpu_memory import is_gpu_full
from lfcore.geometry.base import Geometry, Measurement
from lfcore.operators.base import MAX_MEMORY_BYTES, MEMORY_BYTES, ForwardModel

from .beyond_range import BeyondRange
from .method import Iterations, Method, Solution, Solve
from .weights import PixelWeights

_LEAST_MEMORY_BYTES = 2**22
# The matrices may take this share of a card. Larger tiles overlap less, and it reads them fast.
_CARD_SHARE = 0.2
# A CUDA graph has a fixed number of iterations. It gets a few more than the frames called for, so
# that it serves the next ones too, and is recorded anew when too many are wasted.
_SPARE_ITERATIONS, _MOST_WASTED = 2, 6
_T = TypeVar("_T")


class Solver:
    """A solver holds a method and its forward model, and solves measurements of one size.

    `view_shape` is the (rows, columns) of their views, and `voxels` the number that the user wants
    across a view pixel. `memory_bytes` bounds the operator's matrices. The method is given each
    measurement less its light from beyond the z range. No frame affects another.
    """

    operator: ForwardModel

    def __init__(
        self,
        method: Method,
        geometry: Geometry,
        view_shape: tuple[int, int],
        voxels: int,
        memory_bytes: int | None,
    ) -> None:
        self.method, self._geometry, self._view_shape = method, geometry, view_shape
        self._voxels, self._memory_bytes = voxels, memory_bytes or _budget(geometry.device)
        self._prepared: Solve | None = None
        self._weights: PixelWeights | None = None
        self._short_of_memory = False
        self._replay = GraphReplay[list[Solution]]() if geometry.device.type == "cuda" else None
        self._iterations: Iterations | None = None
        self._beyond: BeyondRange | None = None
        self._within_memory(lambda _: None)

    def serves(self, method: Method) -> bool:
        """Return whether another method works on the forward model that this solver has."""
        return (
            method.operator_voxels(self._voxels) == self.method.operator_voxels(self._voxels)
            and method.smoothed_operator == self.method.smoothed_operator
        )

    def use(self, method: Method) -> None:
        """Go on with another method, which must be one that the solver `serves`."""
        self.method, self._prepared, self._iterations = method, None, None

    def __call__(self, frames: Sequence[Measurement]) -> list[Solution]:
        """Solve the frames as one batch. The next call may overwrite the solutions' tensors."""

        def solve_all(solve: Solve) -> list[Solution]:
            if self._beyond is None:
                return self._as_batch(solve, frames)
            within, shares = zip(*map(self._beyond.remove, frames), strict=True)
            return [
                replace(one, diagnostics=replace(one.diagnostics, beyond_share=share))
                for one, share in zip(self._as_batch(solve, within), shares, strict=True)
            ]

        return self._within_memory(solve_all)

    def _as_batch(self, solve: Solve, frames: Sequence[Measurement]) -> list[Solution]:
        if self._short_of_memory:
            return [solution for one in frames for solution in self._directly(solve, *one)]
        values, weights = zip(*frames, strict=True)
        shared = all(weight is weights[0] for weight in weights)
        batch = torch.cat(values), weights[0] if shared else torch.cat(weights)
        if self._replay is None or not self.method.replayable:
            return self._directly(solve, *batch)
        return self._replayed(self._replay, solve, *batch)

    def _replayed(
        self, replay: GraphReplay[list[Solution]], solve: Solve, values: Tensor, weight: Tensor
    ) -> list[Solution]:
        """Solve by replaying a CUDA graph, which has a fixed number of iterations.

        If a frame needs more iterations than that, the batch is solved again without the graph.
        """
        fixed = self._iterations

        # A graph takes new weights with each frame, so it can keep nothing of the last.
        def afresh(values: Tensor, weight: Tensor) -> list[Solution]:
            return solve(values, PixelWeights.of(self.operator, weight), fixed)

        if not self.method.adaptive:
            return replay(solve, afresh, values, weight)
        if fixed is not None:
            needed = _called_for(solutions := replay((solve, fixed), afresh, values, weight))
            if needed.first <= fixed.first and needed.last <= fixed.last:
                if sum(fixed) - sum(needed) > _MOST_WASTED:
                    self._iterations = _with_spare(needed)
                return solutions
        solutions = self._directly(solve, values, weight)
        self._iterations = _with_spare(_called_for(solutions))
        return solutions

    def _directly(self, solve: Solve, values: Tensor, weight: Tensor) -> list[Solution]:
        """Solve without a CUDA graph, and keep the `PixelWeights` while `weight` is the same."""
        if self._weights is None or self._weights.weight is not weight:
            self._weights = PixelWeights.of(self.operator, weight)
        return solve(values, self._weights)

    def _within_memory(self, work: Callable[[Solve], _T]) -> _T:
        """Call `work` with the prepared method, and return its result.

        Whenever the GPU runs out of memory, the operator is built anew with half the memory, and
        `work` is tried again. From then on, frames are solved one at a time.
        """
        while True:
            try:
                return work(self._prepared or self._set_up())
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
            self._prepared, self._weights, self._short_of_memory = None, None, True
            self._replay = self._beyond = None
            vars(self).pop("operator", None)
            torch.cuda.empty_cache()

    def _set_up(self) -> Solve:
        """Prepare the method, after building the operator if there is none."""
        if not hasattr(self, "operator"):
            self.operator = self._geometry.forward_model(
                self._view_shape,
                voxels=self.method.operator_voxels(self._voxels),
                smoothed=self.method.smoothed_operator,
                memory_bytes=self._memory_bytes,
            )
        if self._beyond is None and (other_depths := self._geometry.other_depths):
            self._beyond = BeyondRange(other_depths, self.operator, self._memory_bytes)
        self._prepared = self.method.prepare(self.operator)
        return self._prepared


def _called_for(solutions: Sequence[Solution]) -> Iterations:
    counts = [one.called_for for one in solutions if one.called_for is not None]
    return Iterations(*torch.stack(counts).amax(0).int().tolist())


def _with_spare(needed: Iterations) -> Iterations:
    return Iterations(needed.first + _SPARE_ITERATIONS, needed.last)


def _budget(device: torch.device) -> int:
    """Return the bytes that the operator's matrices may take on this device."""
    if device.type != "cuda":
        return MEMORY_BYTES
    card_bytes = torch.cuda.get_device_properties(device).total_memory
    return min(int(_CARD_SHARE * card_bytes), MAX_MEMORY_BYTES)
