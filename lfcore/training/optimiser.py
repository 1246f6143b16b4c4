"""The optimisers, each with its schedule of learning rates."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from lfcore.common.devices import network_dtype

# Gradients are clipped to this norm, so that one odd example cannot upset the weights.
_MAX_GRADIENT_NORM = 1.0
# With Muon, the rate rises over the share `_WARM_UP` of a run, and then falls. The other two are
# its values at the start and at the end, as shares of the learning rate.
_WARM_UP, _FIRST_RATE_SHARE, _LAST_RATE_SHARE = 0.02, 0.05, 0.01
_MUON_WEIGHT_DECAY = 0.1
# The DDASR paper trains in five equal stages, and halves the rate between them.
_ADAM_STAGES = 5


class _InFloat32(TorchFunctionMode):
    """Within this block, a conversion to bfloat16 only copies.

    torch's Muon always multiplies in bfloat16, which is several times slower than float32 on a
    device that has to emulate it.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return args[0].clone() if func is Tensor.bfloat16 else func(*args, **kwargs or {})


class Optimiser:
    """An optimiser of a model's weights, whose learning rate follows the progress of the run.

    The `kind` "muon" is Muon for the convolutions and Adam for the rest. Its rate rises to
    `learning_rate` over the first 2% of the run, and then falls linearly to nearly nothing.

    "adam" is the DDASR paper's: Adam alone, whose rate halves after each fifth of the run.
    """

    def __init__(self, model: nn.Module, learning_rate: float, kind: str = "muon") -> None:
        self._learning_rate, self._model, self._muon = learning_rate, model, kind == "muon"
        self._lacks_bfloat16 = network_dtype(next(model.parameters()).device) != torch.bfloat16
        self._kernels = [
            p
            for name, p in model.named_parameters()
            if self._muon and p.ndim > 3 and "head" not in name
        ]
        others = [p for p in model.parameters() if all(p is not k for k in self._kernels)]
        # Muon takes matrices only, so it gets views of the kernels' own memory.
        self._matrices = [k.detach().movedim(1, -1).view(len(k), -1) for k in self._kernels]
        self._parts: list[torch.optim.Optimizer] = [
            torch.optim.Adam(others, betas=(0.9, 0.99 if self._muon else 0.999), fused=True)
        ]
        if self._muon:
            muon = torch.optim.Muon(
                self._matrices, weight_decay=_MUON_WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw"
            )
            self._parts.insert(0, muon)

    def step(self, progress: float) -> bool:
        """Apply and clear the gradients. `progress` is the share of the run that is done.

        Return whether the gradients were finite. If they were not, the weights stay as they are.
        """
        norm = nn.utils.clip_grad_norm_(self._model.parameters(), _MAX_GRADIENT_NORM)
        if finite := bool(norm.isfinite()):
            for matrix, kernel in zip(self._matrices, self._kernels, strict=True):
                matrix.grad = None if kernel.grad is None else kernel.grad.movedim(1, -1).flatten(1)
            for part in self._parts:
                part.param_groups[0]["lr"] = self._learning_rate * self._rate_share(progress)
                with _InFloat32() if self._lacks_bfloat16 else nullcontext():
                    part.step()
        self._model.zero_grad()
        return finite

    def moments(self) -> dict[str, Tensor]:
        """Return the optimiser's state as a flat mapping, for a checkpoint."""
        return {
            f"{p}.{index}.{name}": value
            for p, part in enumerate(self._parts)
            for index, state in part.state_dict()["state"].items()
            for name, value in state.items()
        }

    def restore(self, moments: dict[str, Tensor]) -> None:
        """Take on the state that `moments` returned."""
        for key, value in moments.items():
            p, index, name = key.split(".")
            part = self._parts[int(p)]
            parameter = part.param_groups[0]["params"][int(index)]
            # The fused step takes a moment's memory to be laid out as its parameter's is.
            like = parameter.new_empty(()) if name == "step" else torch.empty_like(parameter)
            part.state[parameter][name] = like.copy_(value.view(like.shape))

    def _rate_share(self, progress: float) -> float:
        if self._muon:
            return min(_FIRST_RATE_SHARE + progress / _WARM_UP, 1 + _LAST_RATE_SHARE - progress)
        return 0.5 ** min(_ADAM_STAGES - 1, int(_ADAM_STAGES * progress))
