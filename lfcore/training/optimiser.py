"""The optimisers, each with its schedule of learning rates."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from lfcore.common.devices import network_dtype


class _InFloat32(TorchFunctionMode):
    """torch's Muon always multiplies in bfloat16, which is several times slower than float32 on a
    device that has to emulate it. Within this block, a conversion to bfloat16 only copies."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return args[0].clone() if func is Tensor.bfloat16 else func(*args, **kwargs or {})


class Optimiser:
    """`muon` is Muon for the convolutions and Adam for the rest. Its rate rises over the first 2%
    of training, and then falls linearly to nearly nothing.

    `adam` is the DDASR paper's: Adam alone, whose rate halves after each fifth of training.
    """

    def __init__(self, model: nn.Module, rate: float, kind: str = "muon") -> None:
        self._rate, self._model, self._muon = rate, model, kind == "muon"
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
            rule = "match_rms_adamw"
            self._parts.insert(
                0, torch.optim.Muon(self._matrices, weight_decay=0.1, adjust_lr_fn=rule)
            )

    def step(self, progress: float) -> bool:
        """Apply and clear the gradients, at this share of the way through training.

        Gradients that are not numbers are dropped, and the result is False.
        """
        sound = bool(nn.utils.clip_grad_norm_(self._model.parameters(), 1.0).isfinite())
        if sound:
            for matrix, kernel in zip(self._matrices, self._kernels, strict=True):
                matrix.grad = None if kernel.grad is None else kernel.grad.movedim(1, -1).flatten(1)
            falling = min(0.05 + progress / 0.02, 1.01 - progress)
            share = falling if self._muon else 0.5 ** min(4, int(5 * progress))
            for part in self._parts:
                part.param_groups[0]["lr"] = self._rate * share
                with _InFloat32() if self._lacks_bfloat16 else nullcontext():
                    part.step()
        self._model.zero_grad()
        return sound

    def moments(self) -> dict[str, Tensor]:
        return {
            f"{p}.{index}.{name}": value
            for p, part in enumerate(self._parts)
            for index, state in part.state_dict()["state"].items()
            for name, value in state.items()
        }

    def restore(self, moments: dict[str, Tensor]) -> None:
        for key, value in moments.items():
            p, index, name = key.split(".")
            part = self._parts[int(p)]
            parameter = part.param_groups[0]["params"][int(index)]
            # The fused step takes a moment's memory to be laid out as its parameter's is.
            like = parameter.new_empty(()) if name == "step" else torch.empty_like(parameter)
            part.state[parameter][name] = like.copy_(value.view(like.shape))
