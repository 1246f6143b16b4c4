"""The files and cameras that were opened last, each with the scope file that it had."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..preferences import Preferences

_MOST = 10

_Scopes = dict[tuple[Path, ...], Path | None]


class Recent:
    """All windows add to the same list."""

    def __init__(self, preferences: Preferences) -> None:
        self._preferences = preferences
        self._scopes = _scopes(preferences.get("recent", list[Any]()))

    @property
    def paths(self) -> list[list[Path]]:
        """The newest first."""
        return [list(paths) for paths in self._scopes]

    def scope_of(self, paths: Sequence[Path]) -> Path | None:
        self._preferences.sync()
        return _scopes(self._preferences.get("recent", list[Any]())).get(tuple(paths))

    def add(self, paths: tuple[Path, ...], scope: Path | None) -> None:
        def put_first(entries: list[Any]) -> list[Any]:
            others = _scopes(entries)
            earlier = others.pop(paths, None)
            return [
                {"paths": list(map(str, opened)), "scope": file and str(file)}
                for opened, file in [(paths, scope or earlier), *others.items()][:_MOST]
            ]

        self._preferences.change("recent", list[Any](), put_first)
        self._scopes = _scopes(self._preferences.get("recent", list[Any]()))


def _scopes(entries: list[Any]) -> _Scopes:
    scopes: _Scopes = {}
    for entry in entries:
        with suppress(AttributeError, LookupError, TypeError):  # Anything but names is damage.
            if paths := tuple(map(Path, entry["paths"])):
                scopes[paths] = Path(entry["scope"]) if entry.get("scope") else None
    return scopes
