"""What the microscope tab remembers between openings: recent sources, regions and models.

Several windows may run at once, so each edits the stored lists in place of overwriting them.
"""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from lfcore.analysis.regions import Point

from ..preferences import Preferences
from .view_model import MAX_REGIONS, ViewModel

_MAX_RECENT = 10
_MAX_SOURCES_WITH_REGIONS = 500

_Scopes = dict[tuple[Path, ...], Path | None]


class RecentSources:
    """The recent sources are the files and cameras opened last, each with its scope file.

    They are stored in the preferences, and all windows add to the same list.
    """

    def __init__(self, preferences: Preferences) -> None:
        self._preferences = preferences
        self._scopes = _parse_recent(preferences.get("recent", list[Any]()))

    @property
    def paths(self) -> list[list[Path]]:
        """Return each source's files, or its camera configuration, with the newest source first."""
        return [list(paths) for paths in self._scopes]

    def scope_of(self, paths: Sequence[Path]) -> Path | None:
        """Return the scope file that a source last had, in any window, or None."""
        self._preferences.sync()
        return _parse_recent(self._preferences.get("recent", list[Any]())).get(tuple(paths))

    def add(self, paths: tuple[Path, ...], scope: Path | None) -> None:
        """Put a source first in the list. Without a `scope` file, it keeps the one that it had."""

        def put_first(entries: list[Any]) -> list[Any]:
            others = _parse_recent(entries)
            earlier = others.pop(paths, None)
            return [
                {"paths": list(map(str, opened)), "scope": file and str(file)}
                for opened, file in [(paths, scope or earlier), *others.items()][:_MAX_RECENT]
            ]

        self._preferences.change("recent", list[Any](), put_first)
        self._scopes = _parse_recent(self._preferences.get("recent", list[Any]()))


def _parse_recent(entries: list[Any]) -> _Scopes:
    """Return the scope file of each source in the stored list, and skip damaged entries."""
    scopes: _Scopes = {}
    for entry in entries:
        with suppress(AttributeError, LookupError, TypeError):  # Anything but names is damage.
            if paths := tuple(map(Path, entry["paths"])):
                scopes[paths] = Path(entry["scope"]) if entry.get("scope") else None
    return scopes


class RegionMemory:
    """The region memory gives files or a camera their regions back when they are opened again.

    A source that had none takes over the regions on show, because it is often the next trial in
    the same field of view.
    """

    def __init__(self, view_model: ViewModel) -> None:
        self._view_model, self._preferences = view_model, view_model.preferences
        self._paths: tuple[Path, ...] = ()
        self._stored: list[Any] = []
        view_model.watch(None, lambda: (view_model.opened, view_model.regions), self.sync)

    def sync(self) -> None:
        """Store the regions under the source that they were placed in, and follow a new source."""
        self._store()
        if (paths := self._view_model.opened) != self._paths:
            self._paths, self._stored = paths, []
            self._restore()
            self._store()

    @property
    def _key(self) -> str:
        """Return a digest of the paths, because a series may be thousands of files."""
        return hashlib.sha256(b"\0".join(map(os.fsencode, self._paths))).hexdigest()[:16]

    def _store(self) -> None:
        now = [[r.name, list(r.low_um), list(r.high_um)] for r in self._view_model.regions]
        if not self._paths or now == self._stored:
            return
        key, ours = self._key, [*self._stored, *now]

        def edit(sources: dict[str, Any]) -> dict[str, Any]:
            """Replace this window's regions, and keep those that another has placed."""
            others = dict(sources)
            entries = [one for one in _listed(others.pop(key, None)) if one not in ours] + now
            if entries:
                others[key] = entries
            return dict(list(others.items())[-_MAX_SOURCES_WITH_REGIONS:])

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


class ModelChoice:
    """The model choice gives each microscope the model that the user last chose for it.

    A model file of the user's own is remembered only once it has made a volume, so that a bad one
    does not come back. It also serves the next microscope, if that has no choice of its own.
    """

    def __init__(self, view_model: ViewModel) -> None:
        self._view_model, self._queue_worker = view_model, view_model.session.queue_worker
        self._untried: Path | None = None
        view_model.watch(None, lambda: view_model.queue.scope, self._follow_the_microscope)
        view_model.watch(None, lambda: view_model.preview.result, self._remember_if_it_works)

    @property
    def current(self) -> Path | None:
        """Return the preview's model file, or None for the shipped model."""
        return self._view_model.preview_settings.model

    def use(self, model: Path | None) -> None:
        """Give the preview this model, or the shipped one for None, and remember the choice."""
        self._view_model.change_preview(model=model)
        self._untried = model if self._is_the_users(model) else None
        if self._untried is None:
            self.remember()

    def remember(self) -> None:
        """Store the current model as the microscope's choice. That declines a new one on offer."""
        if (scope := self._view_model.feed.scope) is not None:
            self._queue_worker.choose(scope, None if self._untried else self.current)

    def _is_the_users(self, model: Path | None) -> bool:
        """Return whether the model is a file that the user opened, and not a fine-tuned one."""
        return model is not None and not model.is_relative_to(self._queue_worker.history.folder)

    def _remember_if_it_works(self) -> None:
        result, model = self._view_model.preview.result, self._untried
        if result and model and result.volume.info.provenance.get("model") == model.name:
            self._untried = None
            self.remember()

    def _follow_the_microscope(self) -> None:
        state = self._view_model.queue
        stays = self._untried or (state.chosen is None and self._is_the_users(self.current))
        if state.scope is not None and not stays and state.chosen != self.current:
            self._view_model.change_preview(model=state.chosen)
            name = state.chosen.stem if state.chosen else "the shipped one"
            self._view_model.notice.emit(f"The model for {state.scope.name} is {name}.")
