"""The regions of each file and camera, kept from one opening to the next."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from lfcore.workflows.live.traces import Point

from .hub import MOST_REGIONS, Hub

_MOST_SOURCES = 500


class RegionMemory:
    """Files or a camera that had regions get them back when they are opened again.

    Any other source takes over the regions on show, as the next trial in the same field needs.
    """

    def __init__(self, hub: Hub) -> None:
        self._hub, self._preferences = hub, hub.preferences
        self._paths: tuple[Path, ...] = ()
        self._stored: list[Any] = []
        hub.watch(None, lambda: (hub.opened, hub.regions), self.keep)

    def keep(self) -> None:
        """Store the regions under the source that they were placed in, and follow a new source."""
        self._store()
        if (paths := self._hub.opened) != self._paths:
            self._paths, self._stored = paths, []
            self._restore()
            self._store()

    @property
    def _key(self) -> str:
        """A series may be thousands of files, so their names are not stored."""
        return hashlib.sha256(b"\0".join(map(os.fsencode, self._paths))).hexdigest()[:16]

    def _store(self) -> None:
        now = [[r.name, list(r.low_um), list(r.high_um)] for r in self._hub.regions]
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
        for entry in entries[:MOST_REGIONS]:
            with suppress(TypeError, ValueError):  # Anything but a name and two corners is damage.
                name, low, high = entry
                regions.append(self._hub.new_region(_point(low), _point(high), str(name)))
        if regions:
            self._hub.set_regions(regions)


def _listed(entries: object) -> list[Any]:
    return entries if isinstance(entries, list) else []


def _point(corner: Any) -> Point:
    z, y, x = map(float, corner)
    return z, y, x
