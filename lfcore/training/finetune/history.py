"""The models that fine-tuning has made, and which one each microscope uses. It needs no torch."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lfcore.calibration.fingerprint import OpticsFingerprint
from lfcore.calibration.scope import Scope
from lfcore.common.errors import InputError, NewerVersionError
from lfcore.io.arrays import ArrayFormat
from lfcore.io.damage import header_values
from lfcore.io.model_files import TCD_FORMAT

from .queue import tuning_folder

_CHOICE = ArrayFormat("choice of model", 1)


@dataclass(frozen=True)
class TunedModel:
    """Made from the model called `base` and this many `frames`, at `made` seconds since 1970.

    Beside `base`, it gains `gain_db` on held-out frames, and `standard_db` on standard specimens.
    """

    path: Path
    made: float
    base: str
    frames: int
    gain_db: float
    standard_db: float


class ModelHistory:
    """A folder for each microscope. Nothing here ever removes or replaces a model.

    `problems` has a message for each file that was met and cannot be read.
    """

    def __init__(self, folder: str | Path | None = None) -> None:
        self.folder = tuning_folder(folder) / "models"
        self.problems: dict[Path, InputError] = {}
        self._known: dict[Path, TunedModel] = {}

    def models(self, scope: Scope) -> list[TunedModel]:
        """Those of the scope's microscope that can be read, newest first."""
        paths = list(self._home(scope).glob("*.safetensors"))
        for path in set(paths) - set(self._known):
            with self._noting(path), TCD_FORMAT.open(path, ()) as (_, settings), header_values():
                self._known[path] = TunedModel(path, **settings["training"]["fine-tuned"])
        found = (self._known[path] for path in paths if path in self._known)
        return sorted(found, key=lambda model: -model.made)

    def offered(self, scope: Scope) -> TunedModel | None:
        """The newest, if it was made since the user last chose one."""
        newest = next(iter(self.models(scope)), None)
        return newest if newest and newest.path.name != self._choice(scope)[1] else None

    def chosen(self, scope: Scope) -> Path | None:
        """None for the shipped model, and for one whose file is gone."""
        name = self._choice(scope)[0]
        return path if name and (path := self._home(scope) / name).is_file() else None

    def choose(self, scope: Scope, model: Path | None) -> None:
        """Remember a model, or None for the shipped one. To decline an offer, choose the old."""
        home = self._home(scope)
        name = model and (model.name if model.parent == home else str(model.absolute()))
        newest = next((one.path.name for one in self.models(scope)), None)
        self._choice(scope)
        if isinstance(problem := self.problems.get(home / "choice"), NewerVersionError):
            raise problem
        _CHOICE.write(home / "choice", {}, {"chosen": name, "newest": newest})

    def new_path(self, scope: Scope) -> Path:
        stamp = time.strftime("%Y-%m-%d-%H%M")
        return self._home(scope) / f"tuned-{stamp}-{uuid.uuid4().hex[:4]}.safetensors"

    def _choice(self, scope: Scope) -> tuple[str, str]:
        if (path := self._home(scope) / "choice").exists():
            with self._noting(path), _CHOICE.open(path) as (_, told):
                return str(told["chosen"] or ""), str(told["newest"])
        return "", ""

    @contextmanager
    def _noting(self, path: Path) -> Iterator[None]:
        self.problems.pop(path, None)
        try:
            yield
        except InputError as error:
            self.problems[path] = error

    def _home(self, scope: Scope) -> Path:
        return self.folder / OpticsFingerprint.at_any_depths(scope).key
