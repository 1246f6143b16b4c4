"""The settings of a training, as users give them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self, get_args

from lfcore.calibration.scope import Scope
from lfcore.common import choices
from lfcore.common.errors import InputError, check_choice, check_count, check_range, prefix_errors
from lfcore.io.settings import check_keys, get_bool, get_number, parse_settings, read_small_file
from lfcore.plenoptic.choices import VIEW_PRESETS

_LISTS = "specimens", "stacks", "light_fields", "blocks"
_FILES = "scope", "stacks", "pairs", "refine", "light_fields"
_DATA = "specimens", "stacks", "pairs", "light_fields"
_PAPER_ONLY = "sampler", "injector", "pruned"
VIEW_SHAPE = "blocks", "attention", "angular_kernel", "dense"
_SHAPE = "width", "sampling_steps", *_PAPER_ONLY, *VIEW_SHAPE
_VIEWS_ONLY = "light_fields", "optimiser", *VIEW_SHAPE
_TCD_ONLY = (
    *("scope", "specimens", "stacks", "pairs", "voxels_per_lenslet", "lenslets", "photons"),
    *("flaws", "sampling_steps", *_PAPER_ONLY),
)
_COUNTS = {
    "steps": (1, 10**8),
    "seed": (0, 2**53),
    "batch": (1, 256),
    "voxels_per_lenslet": (1, choices.MAX_VOXELS_PER_LENSLET),
    "lenslets": (4, 64),
}
_RANGES = {
    "minutes": (0.01, 100_000),
    "learning_rate": (1e-6, 0.1),
    "photons": (1, 1e7),
    "flaws": (0.0, 1.0),
}


@dataclass(frozen=True)
class Recipe:
    """The field names are the keys of a training file; docs/training.md has their meanings.

    None leaves a choice to the preset.
    """

    scope: Path | Scope | None = None
    preset: str | None = None
    specimens: tuple[str, ...] = ()
    stacks: tuple[Path, ...] = ()
    pairs: Path | None = None
    refine: Path | None = None
    from_scratch: bool = False
    steps: int | None = None
    minutes: float | None = None
    seed: int = 0
    learning_rate: float | None = None
    batch: int | None = None
    voxels_per_lenslet: int | None = None
    lenslets: int | None = None
    photons: float | None = None
    flaws: float | None = None
    width: int | None = None
    sampling_steps: int | None = None
    sampler: str | None = None
    injector: bool | None = None
    pruned: bool | None = None
    light_fields: tuple[Path, ...] = ()
    optimiser: str | None = None
    blocks: tuple[int, ...] = ()
    attention: bool | None = None
    angular_kernel: int | None = None
    dense: bool | None = None

    def __post_init__(self) -> None:
        for key in self.given(*self._foreign):
            whose = "microscopes' models" if self.is_for_views else "the presets for new views"
            raise InputError(f"{key} is a setting of {whose}")
        self._one_of(*_DATA)
        self._one_of("refine", "from_scratch")
        for key in _SHAPE:
            self._one_of("refine", key)
        for key in ("photons", "flaws"):
            self._one_of("pairs", key)
        if self.scope is None:
            for key in self.given("stacks", "pairs", "voxels_per_lenslet", "lenslets"):
                raise InputError(f"{key} needs a scope")
            if self.preset == "paper":
                raise InputError("the preset paper needs a scope")
        if self.preset != "paper":
            for key in self.given(*_PAPER_ONLY):
                raise InputError(f"{key} is a setting of the preset paper")

    @classmethod
    def of(cls, file: str | Path | None, overrides: Mapping[str, Any]) -> Self:
        """From a YAML file, whose paths start at its own folder, and settings that replace its."""
        values = {}
        if file is not None:
            with prefix_errors(file):
                typed = parse_settings(read_small_file(Path(file)), lists=_LISTS)
                values = _converted(typed, Path(file).parent)
        given = _converted({k: v for k, v in overrides.items() if v is not None}, Path())
        if any(key in given for key in _DATA):
            values = {key: value for key, value in values.items() if key not in _DATA}
        values |= given
        if file is None:
            return cls(**values)
        with prefix_errors(file):
            return cls(**values)

    @property
    def is_for_views(self) -> bool:
        return self.preset in VIEW_PRESETS if self.preset else bool(self.light_fields)

    @property
    def own_settings(self) -> dict[str, Any]:
        """All that apply to its kind of model."""
        return {key: value for key, value in vars(self).items() if key not in self._foreign}

    @property
    def shapes_a_model(self) -> bool:
        return bool(self.given(*_SHAPE))

    @property
    def files(self) -> list[Path]:
        given = self.scope, self.pairs, self.refine, *self.stacks, *self.light_fields
        return [path for path in given if isinstance(path, Path)]

    def given(self, *keys: str) -> list[str]:
        return [key for key in keys if getattr(self, key) != getattr(Recipe, key)]

    @property
    def _foreign(self) -> tuple[str, ...]:
        return _TCD_ONLY if self.is_for_views else _VIEWS_ONLY

    def _one_of(self, *keys: str) -> None:
        if len(given := self.given(*keys)) > 1:
            raise InputError(f"give either {given[0]} or {given[1]}, not both")


def _converted(settings: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Values of the fields' own types, from text or from Python."""
    types = {field.name: get_args(field.type) or (field.type,) for field in fields(Recipe)}
    check_keys(settings, (), types)
    values: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Scope):
            values[key] = value
            continue
        if key in _LISTS:
            parts = value if isinstance(value, list | tuple) else str(value).split("\n")
        else:
            parts = [value]
        if not all(str(part) for part in parts):
            raise InputError(f"{key} has no value")
        if key in _FILES:
            paths = tuple(folder / os.path.expanduser(part) for part in parts)  # noqa: PTH111
            values[key] = paths if key in _LISTS else paths[0]
        elif key in _LISTS:
            words = " ".join(map(str, parts)).lower().replace(",", " ").split()
            values[key] = tuple(words if key == "specimens" else (_whole(key, w) for w in words))
        elif bool in types[key]:
            values[key] = get_bool(settings, key)
        elif str in types[key]:
            values[key] = str(value).lower()
        else:
            values[key] = _whole(key, value) if int in types[key] else get_number(settings, key)
    _check(values)
    return values


def _whole(key: str, value: object) -> float:
    """A fraction stays one, for the checks to refuse."""
    figure = get_number({key: value}, key)
    return int(figure) if figure.is_integer() else figure


def _check(values: Mapping[str, Any]) -> None:
    for key, value in values.items():
        if key in _COUNTS:
            check_count(key, value, *_COUNTS[key])
        elif key in _RANGES:
            check_range(key, value, *_RANGES[key])
    check_choice("preset", values.get("preset", "live"), (*choices.PRESETS, *VIEW_PRESETS))
    check_choice("optimiser", values.get("optimiser", "muon"), ("muon", "adam"))
    for kind in values.get("specimens", ()):
        check_choice("specimen", kind, choices.SPECIMENS)
