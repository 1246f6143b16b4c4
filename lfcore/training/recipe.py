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

_LIST_KEYS = "specimens", "stacks", "light_fields", "blocks"
_PATH_KEYS = "scope", "stacks", "pairs", "refine", "light_fields"
# Each of these names what a model learns from, so a recipe gives one at most.
_DATA_KEYS = "specimens", "stacks", "pairs", "light_fields"
# Only TCD's preset `paper` takes these.
_PAPER_KEYS = "sampler", "injector", "pruned"
VIEW_ARCHITECTURE_KEYS = "blocks", "attention", "angular_kernel", "dense"
_ARCHITECTURE_KEYS = "width", "sampling_steps", *_PAPER_KEYS, *VIEW_ARCHITECTURE_KEYS
# Only view models take these, and only TCD models the next.
_VIEW_KEYS = "light_fields", "optimiser", *VIEW_ARCHITECTURE_KEYS
_TCD_KEYS = (
    *("scope", "specimens", "stacks", "pairs", "voxels_per_lenslet", "lenslets", "photons"),
    *("flaws", "fourier_share", "sampling_steps", *_PAPER_KEYS),
)
_COUNT_BOUNDS = {
    "steps": (1, 10**8),
    "seed": (0, 2**53),
    "batch": (1, 256),
    "voxels_per_lenslet": (1, choices.MAX_VOXELS_PER_LENSLET),
    "lenslets": (4, 64),
}
_NUMBER_BOUNDS = {
    "minutes": (0.01, 100_000),
    "learning_rate": (1e-6, 0.1),
    "photons": (1, 1e7),
    "flaws": (0.0, 1.0),
    "fourier_share": (0.0, 1.0),
}


@dataclass(frozen=True)
class Recipe:
    """A recipe holds the settings of a training, and refuses those that do not go together.

    The field names are the keys of a training file, and docs/training.md has their meanings. None
    leaves a choice to the preset.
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
    fourier_share: float | None = None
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
        for key in self.given(*self._inapplicable_keys):
            whose = "microscopes' models" if self.is_for_views else "the presets for new views"
            raise InputError(f"{key} is a setting of {whose}")
        self._check_exclusive(*_DATA_KEYS)
        self._check_exclusive("refine", "from_scratch")
        self._check_exclusive("scope", "fourier_share")
        for key in _ARCHITECTURE_KEYS:
            self._check_exclusive("refine", key)
        for key in ("photons", "flaws"):
            self._check_exclusive("pairs", key)
        if self.scope is None:
            for key in self.given("stacks", "pairs", "voxels_per_lenslet", "lenslets"):
                raise InputError(f"{key} needs a scope")
            if self.preset == "paper":
                raise InputError("the preset paper needs a scope")
        if self.preset != "paper":
            for key in self.given(*_PAPER_KEYS):
                raise InputError(f"{key} is a setting of the preset paper")

    @classmethod
    def of(cls, file: str | Path | None, overrides: Mapping[str, Any]) -> Self:
        """Read a recipe from a YAML `file`, if there is one, and replace values by `overrides`.

        Paths in the file start at its own folder. An override of None is ignored, and one that
        names training data replaces the file's data of any kind.
        """
        values = {}
        if file is not None:
            with prefix_errors(file):
                typed = parse_settings(read_small_file(Path(file)), lists=_LIST_KEYS)
                values = _converted(typed, Path(file).parent)
        given = _converted({k: v for k, v in overrides.items() if v is not None}, Path())
        if any(key in given for key in _DATA_KEYS):
            values = {key: value for key, value in values.items() if key not in _DATA_KEYS}
        values |= given
        if file is None:
            return cls(**values)
        with prefix_errors(file):
            return cls(**values)

    @property
    def is_for_views(self) -> bool:
        """Whether it trains a model that makes a light-field camera's new views, and not TCD."""
        return self.preset in choices.VIEW_PRESETS if self.preset else bool(self.light_fields)

    @property
    def applicable_settings(self) -> dict[str, Any]:
        """The settings that its kind of model takes, by key, whether given or not."""
        return {
            key: value for key, value in vars(self).items() if key not in self._inapplicable_keys
        }

    @property
    def sets_architecture(self) -> bool:
        """Whether it sets the networks' size or structure, which rules out the shipped weights."""
        return bool(self.given(*_ARCHITECTURE_KEYS))

    @property
    def files(self) -> list[Path]:
        """The files and folders that it names."""
        given = self.scope, self.pairs, self.refine, *self.stacks, *self.light_fields
        return [path for path in given if isinstance(path, Path)]

    def given(self, *keys: str) -> list[str]:
        """Return those of the `keys` whose values are not the default."""
        return [key for key in keys if getattr(self, key) != getattr(Recipe, key)]

    def check_refined_preset(self, preset: str) -> None:
        """Refuse the model in `refine`, whose preset is `preset`, if the recipe names another."""
        if self.preset not in (None, preset):
            raise InputError(f"{self.refine}: is of the preset {preset}, not {self.preset}")

    @property
    def _inapplicable_keys(self) -> tuple[str, ...]:
        return _TCD_KEYS if self.is_for_views else _VIEW_KEYS

    def _check_exclusive(self, *keys: str) -> None:
        if len(given := self.given(*keys)) > 1:
            raise InputError(f"give either {given[0]} or {given[1]}, not both")


def check_bounds(values: Mapping[str, Any]) -> None:
    """Refuse any number that lies outside the bounds of the recipe's key of that name."""
    for key, value in values.items():
        if key in _COUNT_BOUNDS:
            check_count(key, value, *_COUNT_BOUNDS[key])
        elif key in _NUMBER_BOUNDS:
            check_range(key, value, *_NUMBER_BOUNDS[key])


def _converted(settings: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Return settings, from text or from Python, as checked values of the fields' own types."""
    types = {field.name: get_args(field.type) or (field.type,) for field in fields(Recipe)}
    check_keys(settings, (), types)
    values: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Scope):
            values[key] = value
            continue
        if key in _LIST_KEYS:
            parts = value if isinstance(value, list | tuple) else str(value).split("\n")
        else:
            parts = [value]
        if not all(str(part) for part in parts):
            raise InputError(f"{key} has no value")
        if key in _PATH_KEYS:
            paths = tuple(folder / os.path.expanduser(part) for part in parts)  # noqa: PTH111
            values[key] = paths if key in _LIST_KEYS else paths[0]
        elif key in _LIST_KEYS:
            words = " ".join(map(str, parts)).lower().replace(",", " ").split()
            values[key] = tuple(
                words if key == "specimens" else (_int_if_whole(key, w) for w in words)
            )
        elif bool in types[key]:
            values[key] = get_bool(settings, key)
        elif str in types[key]:
            values[key] = str(value).lower()
        else:
            values[key] = (
                _int_if_whole(key, value) if int in types[key] else get_number(settings, key)
            )
    check_bounds(values)
    _check_choices(values)
    return values


def _int_if_whole(key: str, value: object) -> float:
    """Return the number as an int. A fraction stays a float, for `check_bounds` to refuse."""
    figure = get_number({key: value}, key)
    return int(figure) if figure.is_integer() else figure


def _check_choices(values: Mapping[str, Any]) -> None:
    check_choice("preset", values.get("preset", "live"), (*choices.PRESETS, *choices.VIEW_PRESETS))
    check_choice("optimiser", values.get("optimiser", "muon"), ("muon", "adam"))
    for kind in values.get("specimens", ()):
        check_choice("specimen", kind, choices.SPECIMENS)
