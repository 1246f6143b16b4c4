"""What the window remembers from one run to the next, in files that several windows share."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from filelock import FileLock

from lfcore.common.errors import InputError
from lfcore.io.atomic import atomic_write
from lfcore.io.places import data_folder

VERSION = 1
# Another window holds the lock only while it reads and writes this small file.
_PATIENCE_S = 2.0

_T = TypeVar("_T")
_Values = dict[str, Any]
_log = logging.getLogger(__name__)


class Preferences:
    """The values of one JSON file. Qt's own settings files are not used, as they may hold pickles.

    A change is applied to what the file holds at that moment, under a lock, so that no window
    undoes what another has stored. A change that cannot be written holds in this window, and is
    tried again with the next. `problem` tells the user why the file is not written at all.
    """

    def __init__(self, name: str = "window.json") -> None:
        self._path, self.problem = data_folder() / name, ""
        self._lock = FileLock(self._path.with_name(f".{name}.lock"), timeout=_PATIENCE_S)
        self._complaints: set[str] = set()
        self._edits: list[Callable[[_Values], _Values]] = []
        self._stored: _Values = {}
        self._values = self._read()

    def get(self, key: str, default: _T) -> _T:
        """The value as it was at the last `sync`, or the default if it is of another type."""
        return _typed(self._values.get(key), default)

    def set(self, key: str, value: object) -> None:
        self._edits.append(lambda values: values | {key: value})
        self.sync()

    def change(self, key: str, default: _T, edit: Callable[[_T], _T]) -> None:
        """Store what `edit` makes of the file's present value, which it must leave unchanged."""
        self._edits.append(lambda values: values | {key: edit(_typed(values.get(key), default))})
        self.sync()

    def sync(self) -> None:
        """Take in what other windows have stored, and write this window's changes on top of it."""
        with self.locked():
            values = stored = self._read()
            for edit in self._edits:
                values = edit(values)
            self._values = values
            if values == stored or self.problem or self._write(values):
                self._stored, self._edits = values, []

    @contextmanager
    def locked(self) -> Iterator[None]:
        """No other window changes the file within this block. Blocks can be nested."""
        with ExitStack() as held:
            try:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                held.enter_context(self._lock)
            except OSError as error:
                self._complain(f"{self._path} cannot be locked, so it is not written: {error}")
            yield

    def _read(self) -> _Values:
        """Where the file is missing, damaged or newer, the values last read from it still hold."""
        try:
            values = dict(json.loads(self._path.read_bytes()))
            if values["version"] > VERSION:
                self.problem = (
                    f"{self._path} is from a newer Plenoscope. It is left as it is, and this run's "
                    "settings will not be remembered."
                )
            elif not self.problem:
                self._stored = values
        except FileNotFoundError:
            pass
        except (OSError, LookupError, TypeError, ValueError) as error:
            self._complain(f"{self._path} cannot be read: {error}")
        return self._stored

    def _write(self, values: _Values) -> bool:
        """Whether the values are now in the file."""
        if not self._lock.is_locked:
            return False
        try:
            with atomic_write(self._path, durable=False) as partial:
                partial.write_text(json.dumps(values | {"version": VERSION}, indent=1))
        except InputError as error:
            self._complain(str(error))
            return False
        return True

    def _complain(self, text: str) -> None:
        if text not in self._complaints:
            self._complaints.add(text)
            _log.warning("%s", text)


def _typed(value: object, default: _T) -> _T:
    return value if isinstance(value, type(default)) else default
