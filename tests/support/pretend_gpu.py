"""A second device without a card: it computes on the CPU, and refuses what CUDA would."""

import weakref

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

CARD = torch.device("cpu", 7)

_held = weakref.WeakValueDictionary()
_READS = {"item", "tolist", "cpu", "__float__", "__int__", "__bool__", "nonzero", "unique"}
_FROM_PYTHON = {"tensor", "new_tensor", "as_tensor"}
_MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "expand_as"}


class PretendGpu(TorchFunctionMode):
    """Within it, tensors can be on `CARD`. `crossings` names each call that waits for the card, or
    sends it something; a CUDA graph may hold none."""

    def __init__(self):
        self.crossings = []

    def holds(self, one):
        return id(one.untyped_storage()) in _held

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, kwargs or {}
        if name in ("device", "_parse_to"):
            return func(*args, **kwargs)
        given = tree_leaves((args, kwargs))
        tensors = [one for one in given if isinstance(one, torch.Tensor) and not one.is_mkldnn]
        there = [self.holds(one) for one in tensors]
        if func == torch.Tensor.device.__get__:
            return CARD if any(there) else func(*args)
        asked = [one for one in given if isinstance(one, torch.device)]
        wanted = CARD in asked if asked else any(there)
        if name == "to" and len(tensors) == 2:
            wanted = there[1]
        elif name == "cpu":
            wanted = False
        elif name in ("__getitem__", "__setitem__"):
            assert there[0] or not any(there), "the card's tensor indexes one of the host's"
            masks = any(one.dtype == torch.bool for one in tensors[1:])
            number = name == "__setitem__" and len(tensors) == 1 and not args[0][args[1]].ndim
            if there[0] and (masks or number or not all(there)):
                self.crossings.append(name)
        elif any(there) and name not in _MAY_MIX:
            strays = [one for one, on in zip(tensors, there, strict=True) if not on and one.ndim]
            assert not strays and name not in ("numpy", "__array__"), f"{name} mixes devices"

        moves = name in ("to", "cpu") and wanted != there[0]
        if moves or (any(there) and name in _READS) or (wanted and name in _FROM_PYTHON):
            self.crossings.append(name)
        args, kwargs = tree_map(
            lambda one: torch.device("cpu") if _is_card(one) else one, (args, kwargs)
        )
        result = func(*args, **kwargs)
        result = result.clone() if moves else result
        for one in tree_leaves(result) if wanted else ():
            if isinstance(one, torch.Tensor):
                _held[id(one.untyped_storage())] = one.untyped_storage()
        return result


def _is_card(one):
    return isinstance(one, torch.device) and one == CARD
