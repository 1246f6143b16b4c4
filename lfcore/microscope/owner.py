"""The scope that a model was trained for."""

from dataclasses import dataclass
from typing import Any, Self

from ..errors import InputError
from .scope import Scope


@dataclass(frozen=True)
class Owner:
    """`traits` are all that shapes the PSF. So a scope stays the same when its grid, its white
    frame or its name changes."""

    name: str
    traits: dict[str, Any]

    @classmethod
    def of(cls, scope: Scope) -> Self:
        return cls(scope.name, scope.psf_traits)

    def check(self, scope: Scope | None) -> None:
        if scope is None:
            raise InputError(f"belongs to the scope {self.name}; give it too")
        for key, value in scope.psf_traits.items():
            if (own := self.traits.get(key)) != value:
                raise InputError(
                    f"belongs to the scope {self.name}, not to {scope.name}: {key} is {own} "
                    f"there, and {value} here"
                )
