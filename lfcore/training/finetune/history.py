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

_CHOICE_FORMAT = ArrayFormat("choice of model", 1)


@dataclass(frozen=True)
class TunedModel:
    """A fine-tuned model's file, and how it came about. The file stores the other fields by name.

    It was `made`, in seconds since 1970, from the model called `base` and this many `frames`.
    Against `base`, it gains `gain_db` on held-out frames, and `standard_db` of PSNR on standard
    specimens, which are simulated ones of the kinds that the shipped model was trained on.
    """

    path: Path
    made: float
    base: str
    frames: int
    gain_db: float
    standard_db: float


class ModelHistory:
    """The history keeps each microscope's fine-tuned models, and the user's choice among them.

    It never removes or replaces a model. `problems` holds the error of each file that it has met
    and cannot read.
    """

    def __init__(self, folder: str | Path | None = None) -> None:
        self.folder = tuning_folder(folder) / "models"
        self.problems: dict[Path, InputError] = {}
        self._known: dict[Path, TunedModel] = {}

    def models(self, scope: Scope) -> list[TunedModel]:
        """Return the readable models of the scope's microscope, newest first."""
        paths = list(self._folder_of(scope).glob("*.safetensors"))
        for path in set(paths) - set(self._known):
            with (
                self._noting_problem(path),
                TCD_FORMAT.open(path, ()) as (_, settings),
                header_values(),
            ):
                self._known[path] = TunedModel(path, **settings["training"]["fine-tuned"])
        found = (self._known[path] for path in paths if path in self._known)
        return sorted(found, key=lambda model: -model.made)

    def offered(self, scope: Scope) -> TunedModel | None:
        """Return the model to offer the user: the newest, if it came after their last choice."""
        newest = next(iter(self.models(scope)), None)
        return newest if newest and newest.path.name != self._read_choice(scope)[1] else None

    def chosen(self, scope: Scope) -> Path | None:
        """Return the file of the chosen model, or None if that is the shipped one or is gone."""
        name = self._read_choice(scope)[0]
        return path if name and (path := self._folder_of(scope) / name).is_file() else None

    def choose(self, scope: Scope, model: Path | None) -> None:
        """Remember the user's choice of a model's file, or of None for the shipped model.

        Any choice ends the current offer, so to decline one, choose the model that is in use.
        """
        folder = self._folder_of(scope)
        name = model and (model.name if model.parent == folder else str(model.absolute()))
        newest = next((one.path.name for one in self.models(scope)), None)
        self._read_choice(scope)  # A file of a newer Plenoscope must not be replaced.
        if isinstance(problem := self.problems.get(folder / "choice"), NewerVersionError):
            raise problem
        _CHOICE_FORMAT.write(folder / "choice", {}, {"chosen": name, "newest": newest})

    def new_path(self, scope: Scope) -> Path:
        """Return an unused path at which a new model joins the history of the microscope."""
        stamp = time.strftime("%Y-%m-%d-%H%M")
        return self._folder_of(scope) / f"tuned-{stamp}-{uuid.uuid4().hex[:4]}.safetensors"

    def _read_choice(self, scope: Scope) -> tuple[str, str]:
        """Return the names of the chosen model and of the newest one at the time of that choice.

        Both are "" if there is no readable choice. The first is also "" for the shipped model.
        """
        if (path := self._folder_of(scope) / "choice").exists():
            with self._noting_problem(path), _CHOICE_FORMAT.open(path) as (_, metadata):
                return str(metadata["chosen"] or ""), str(metadata["newest"])
        return "", ""

    @contextmanager
    def _noting_problem(self, path: Path) -> Iterator[None]:
        """Put an InputError from the block into `problems`, and do not raise it."""
        self.problems.pop(path, None)
        try:
            yield
        except InputError as error:
            self.problems[path] = error

    def _folder_of(self, scope: Scope) -> Path:
        return self.folder / OpticsFingerprint.at_any_depths(scope).key
