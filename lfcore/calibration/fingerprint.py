"""The optics fingerprint, which ties a trained model to the microscope that it was trained for."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any, Self

from lfcore.common.errors import InputError

from .scope import Scope

# What users change from day to day on one microscope. A PSF from a file changes with the depths.
_DEPTH_TRAITS = "z_min_um", "z_max_um", "z_step_um", "the PSF"


@dataclass(frozen=True)
class OpticsFingerprint:
    """The identity of a microscope's optics, as a model file stores it.

    `traits` are the values that determine the PSF, from `Scope.psf_traits`. So a scope keeps its
    fingerprint when its grid or its white frame changes. `name` is the scope's, for messages.
    """

    name: str
    traits: dict[str, Any]

    @classmethod
    def of(cls, scope: Scope) -> Self:
        """Return the fingerprint of a scope with exactly its planes."""
        return cls(scope.name, scope.psf_traits)

    @classmethod
    def at_any_depths(cls, scope: Scope) -> Self:
        """Return a fingerprint that matches the scope's microscope with any planes."""
        traits = {key: value for key, value in scope.psf_traits.items() if key not in _DEPTH_TRAITS}
        return cls(scope.name, traits)

    @property
    def key(self) -> str:
        """A hash of the traits in twelve hexadecimal digits, which can name a folder."""
        return hashlib.sha256(json.dumps(self.traits, sort_keys=True).encode()).hexdigest()[:12]

    def check(self, scope: Scope | None) -> None:
        """Raise `InputError`, naming the first trait that differs, unless the scope matches."""
        if scope is None:
            raise InputError(f"belongs to the scope {self.name}; give it too")
        for key, value in scope.psf_traits.items():
            if (own := self.traits.get(key, value if key in _DEPTH_TRAITS else None)) != value:
                raise InputError(
                    f"belongs to the scope {self.name}, not to {scope.name}: {key} is {own} "
                    f"there, and {value} here"
                )
