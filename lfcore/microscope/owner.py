"""The scope that a model was trained for."""

from dataclasses import asdict, dataclass
from typing import Any, Self

from ..errors import InputError
from .scope import Scope

# These describe the camera, and leave the PSF as it is.
_NOT_OPTICAL = "pixel_size_um", "dark_level", "saturation_level"


@dataclass(frozen=True)
class Owner:
    """`traits` are all that shapes the PSF. So a scope stays the same when its grid, its white
    frame or its name changes."""

    name: str
    traits: dict[str, Any]

    @classmethod
    def of(cls, scope: Scope) -> Self:
        traits = {k: v for k, v in asdict(scope.optics).items() if k not in _NOT_OPTICAL}
        traits["pixels per lenslet"] = scope.pixels
        traits["the PSF"] = "computed" if scope.psf is None else f"file {scope.psf.checksum}"
        return cls(scope.name, traits)

    def check(self, scope: Scope) -> None:
        other = self.of(scope)
        for key, value in other.traits.items():
            if (own := self.traits.get(key)) != value:
                raise InputError(
                    f"belongs to the scope {self.name}, not to {other.name}: {key} is {own} "
                    f"there, and {value} here"
                )
