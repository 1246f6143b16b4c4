"""The scope that a model was trained for."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any, Self

from lfcore.common.errors import InputError

from .scope import Scope

# What users change from day to day on one microscope. A PSF from a file changes with the depths.
_SETTINGS = "z_min_um", "z_max_um", "z_step_um", "the PSF"


@dataclass(frozen=True)
class OpticsFingerprint:
    """`traits` are all that shapes the PSF. So a scope stays the same when its grid, its white
    frame or its name changes."""

    name: str
    traits: dict[str, Any]

    @classmethod
    def of(cls, scope: Scope) -> Self:
        return cls(scope.name, scope.psf_traits)

    @classmethod
    def at_any_depths(cls, scope: Scope) -> Self:
        """The scope's microscope, whatever planes are asked of it."""
        return cls(scope.name, {k: v for k, v in scope.psf_traits.items() if k not in _SETTINGS})

    @property
    def key(self) -> str:
        """Short, and the same for the same traits."""
        return hashlib.sha256(json.dumps(self.traits, sort_keys=True).encode()).hexdigest()[:12]

    def check(self, scope: Scope | None) -> None:
        if scope is None:
            raise InputError(f"belongs to the scope {self.name}; give it too")
        for key, value in scope.psf_traits.items():
            if (own := self.traits.get(key, value if key in _SETTINGS else None)) != value:
                raise InputError(
                    f"belongs to the scope {self.name}, not to {scope.name}: {key} is {own} "
                    f"there, and {value} here"
                )
