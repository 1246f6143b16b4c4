"""The files and cameras that were opened last, each with the scope file that it had."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from lfcore.analysis.regions import Point

from ..preferences import Preferences
from .view_model import MAX_REGIONS, ViewModel

_MOST = 10

_Scopes = dict[tuple[Path, ...], Path | None]


class RecentSources:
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


# JOINED: The regions of each file and camera, kept from one opening to the next.


_MOST_SOURCES = 500


class RegionMemory:
    """Files or a camera that had regions get them back when they are opened again.

    Any other source takes over the regions on show, as the next trial in the same field needs.
    """

    def __init__(self, hub: ViewModel) -> None:
        self._view_model, self._preferences = hub, hub.preferences
        self._paths: tuple[Path, ...] = ()
        self._stored: list[Any] = []
        hub.watch(None, lambda: (hub.opened, hub.regions), self.keep)

    def keep(self) -> None:
        """Store the regions under the source that they were placed in, and follow a new source."""
        self._store()
        if (paths := self._view_model.opened) != self._paths:
            self._paths, self._stored = paths, []
            self._restore()
            self._store()

    @property
    def _key(self) -> str:
        """A series may be thousands of files, so their names are not stored."""
        return hashlib.sha256(b"\0".join(map(os.fsencode, self._paths))).hexdigest()[:16]

    def _store(self) -> None:
        now = [[r.name, list(r.low_um), list(r.high_um)] for r in self._view_model.regions]
        if not self._paths or now == self._stored:
            return
        key, ours = self._key, [*self._stored, *now]

        def edit(sources: dict[str, Any]) -> dict[str, Any]:
            """Regions that another window has placed in the same source stay."""
            others = dict(sources)
            entries = [one for one in _listed(others.pop(key, None)) if one not in ours] + now
            return dict([*others.items(), *[(key, entries)] * bool(entries)][-_MOST_SOURCES:])

        self._preferences.change("regions", dict[str, Any](), edit)
        self._stored = now

    def _restore(self) -> None:
        self._preferences.sync()
        entries = _listed(self._preferences.get("regions", dict[str, Any]()).get(self._key))
        regions = []
        for entry in entries[:MAX_REGIONS]:
            with suppress(TypeError, ValueError):  # Anything but a name and two corners is damage.
                name, low, high = entry
                regions.append(self._view_model.new_region(_point(low), _point(high), str(name)))
        if regions:
            self._view_model.set_regions(regions)


def _listed(entries: object) -> list[Any]:
    return entries if isinstance(entries, list) else []


def _point(corner: Any) -> Point:
    z, y, x = map(float, corner)
    return z, y, x


# JOINED: Which model each microscope uses.


class ModelChoice:
    """A choice is remembered for its microscope, but that of a file only once the file has made a
    volume. Such a file also serves a next microscope that has no choice of its own."""

    def __init__(self, hub: ViewModel) -> None:
        self._view_model, self._keeper = hub, hub.session.queue_worker
        self._untried: Path | None = None
        hub.watch(None, lambda: hub.kept.scope, self._follow_the_microscope)
        hub.watch(None, lambda: hub.preview.result, self._remember_if_it_works)

    @property
    def current(self) -> Path | None:
        return self._view_model.session.preview.settings.model

    def use(self, model: Path | None) -> None:
        self._view_model.change_preview(model=model)
        self._untried = model if self._is_the_users(model) else None
        if self._untried is None:
            self.keep()

    def keep(self) -> None:
        """This also ends the offer of a new one."""
        if (scope := self._view_model.feed.scope) is not None:
            self._keeper.choose(scope, None if self._untried else self.current)

    def _is_the_users(self, model: Path | None) -> bool:
        return model is not None and not model.is_relative_to(self._keeper.history.folder)

    def _remember_if_it_works(self) -> None:
        shown, model = self._view_model.preview.result, self._untried
        if shown and model and shown.volume.info.provenance.get("model") == model.name:
            self._untried = None
            self.keep()

    def _follow_the_microscope(self) -> None:
        kept = self._view_model.kept
        stays = self._untried or (kept.chosen is None and self._is_the_users(self.current))
        if kept.scope is not None and not stays and kept.chosen != self.current:
            self._view_model.change_preview(model=kept.chosen)
            name = kept.chosen.stem if kept.chosen else "the shipped one"
            self._view_model.notice.emit(f"The model for {kept.scope.name} is {name}.")
