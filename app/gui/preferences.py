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
_LOCK_TIMEOUT_S = 2.0

_T = TypeVar("_T")
_Values = dict[str, Any]
_log = logging.getLogger(__name__)


class Preferences:
    """Preferences are the keys and values of one JSON file in the data folder.

    A change is applied to what the file holds at that moment, under a lock, so that no window
    undoes what another has stored. A change that cannot be written holds in this window, and is
    tried again with the next. If the file is never to be written, `problem` tells the user why.

    Qt's own settings files are not used, because they may hold pickles.
    """

    def __init__(self, name: str = "window.json") -> None:
        self._path, self.problem = data_folder() / name, ""
        self._lock = FileLock(self._path.with_name(f".{name}.lock"), timeout=_LOCK_TIMEOUT_S)
        self._warnings: set[str] = set()
        self._pending_edits: list[Callable[[_Values], _Values]] = []
        self._stored: _Values = {}
        self._values = self._read()

    def get(self, key: str, default: _T) -> _T:
        """Return a value as of the last `sync`, or `default` if it is absent or of another type."""
        return _checked_type(self._values.get(key), default)

    def set(self, key: str, value: object) -> None:
        """Store a value that JSON can hold, and write the file at once."""
        self._pending_edits.append(lambda values: values | {key: value})
        self.sync()

    def change(self, key: str, default: _T, edit: Callable[[_T], _T]) -> None:
        """Store `edit(value)`, where `value` is what the file holds now, or else `default`.

        `edit` must not modify its argument, because it is called again if the write fails.
        """
        self._pending_edits.append(
            lambda values: values | {key: edit(_checked_type(values.get(key), default))}
        )
        self.sync()

    def sync(self) -> None:
        """Take in what other windows have stored, and write this window's changes on top of it."""
        with self.locked():
            values = stored = self._read()
            for edit in self._pending_edits:
                values = edit(values)
            self._values = values
            if values == stored or self.problem or self._write(values):
                self._stored, self._pending_edits = values, []

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other windows from changing the file within the block. Blocks can be nested."""
        with ExitStack() as held:
            try:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                held.enter_context(self._lock)
            except OSError as error:
                self._warn_once(f"{self._path} cannot be locked, so it is not written: {error}")
            yield

    def _read(self) -> _Values:
        """Return the file's values, or the last ones read if it is missing, damaged or newer."""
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
            self._warn_once(f"{self._path} cannot be read: {error}")
        return self._stored

    def _write(self, values: _Values) -> bool:
        """Write the file if the lock is held, and return whether that succeeded."""
        if not self._lock.is_locked:
            return False
        try:
            with atomic_write(self._path, durable=False) as partial:
                partial.write_text(json.dumps(values | {"version": VERSION}, indent=1))
        except InputError as error:
            self._warn_once(str(error))
            return False
        return True

    def _warn_once(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            _log.warning("%s", text)


def _checked_type(value: object, default: _T) -> _T:
    return value if isinstance(value, type(default)) else default
