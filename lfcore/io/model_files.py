"""Model files: a network's weights in half precision and its settings, and no code.

The window reads a model's settings before it has loaded torch, and light fields are decoded and
refocused without safetensors. So each library is imported only by the functions that need it.
"""

from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from lfcore.common.errors import InputError

if TYPE_CHECKING:
    from torch import nn

    from .arrays import ArrayFormat, NamedArrays

_Model = TypeVar("_Model", bound="nn.Module")


@dataclass(frozen=True)
class ModelFormat:
    """A model format reads and writes one `kind` of model file.

    It writes files of this `version`, and reads those and all earlier ones.
    """

    kind: str
    version: int

    def save(
        self,
        model: "nn.Module",
        path: Path,
        settings: Mapping[str, Any],
        extra_arrays: "NamedArrays | None" = None,
    ) -> None:
        """Write the model's weights as float16, the settings as JSON, and any `extra_arrays`."""
        weights = {name: value.half().cpu().numpy() for name, value in model.state_dict().items()}
        self._array_format().write(path, weights | (extra_arrays or {}), settings)

    def open(
        self, path: Path, only: Collection[str] | None = None
    ) -> AbstractContextManager[tuple["NamedArrays", dict[str, Any]]]:
        """Return a context that yields the file's arrays, or `only` some, and its settings.

        An InputError that is raised inside the context gets the path before its message.
        """
        return self._array_format().open(path, only)

    def _array_format(self) -> "ArrayFormat":
        from .arrays import ArrayFormat

        return ArrayFormat(self.kind, self.version)


# Version 2 adds ICD's features, and models that belong to a scope whatever its range of depths.
TCD_FORMAT = ModelFormat("model", 2)
DISPARITY_FORMAT = ModelFormat("disparity model", 1)
VIEW_FORMAT = ModelFormat("view model", 1)


def shipped_file(name: str) -> Path:
    """Return the path of the model file `name`.safetensors that is installed with Plenoscope."""
    return Path(str(files("plenoscope_resources") / f"{name}.safetensors"))


def build_with_weights(build: Callable[[], _Model], arrays: "NamedArrays") -> _Model:
    """Build a model whose size a file's settings decide, and give it that file's weights.

    The model is built on torch's meta device, without memory. So damaged settings that describe a
    huge model cost nothing before they are refused.
    """
    import torch

    with torch.device("meta"):
        model = build()
    return fill_weights(model, arrays)


def fill_weights(model: _Model, arrays: "NamedArrays") -> _Model:
    """Give the model a file's weights, as float32 on the CPU, and return it with gradients off.

    Each weight keeps its layout in memory, such as channels last. Raise InputError if the arrays
    do not fit the model or are not finite.
    """
    import torch

    wanted = model.state_dict()
    if any(arrays[name].shape != like.shape for name, like in wanted.items()):
        raise InputError("is damaged: its weights do not fit its settings")
    weights = {
        name: torch.empty_strided(like.shape, like.stride()).copy_(torch.from_numpy(arrays[name]))
        for name, like in wanted.items()
    }
    model.load_state_dict(weights, assign=True)
    if not all(weight.isfinite().all() for weight in weights.values()):
        raise InputError("holds weights that are not numbers")
    return model.requires_grad_(False)
