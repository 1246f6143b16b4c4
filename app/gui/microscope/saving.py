"""Saving the volume, the frame, a picture and the traces."""

from collections.abc import Callable, Sequence
from pathlib import Path

from PIL import Image

from lfcore.errors import InputError
from lfcore.io.atomic import whole_or_absent
from lfcore.io.volumes import write_frame
from lfcore.progress import Progress
from lfcore.workflows.live.traces import write_csv

from .. import dialogs
from ..images import picture_of
from ..tasks import TaskBar
from .hub import Hub
from .sources import Sources
from .views import Views


class Saving:
    """It saves what was on show when it was asked, however long the dialog stays open."""

    def __init__(self, hub: Hub, sources: Sources, views: Views) -> None:
        self._hub, self._sources, self._views = hub, sources, views
        # Its own, so that no other task takes the place of one that saves.
        self.tasks = TaskBar()
        self.tasks.failed.connect(hub.problem)

    def volume(self) -> None:
        if (shown := self._hub.preview.shown) is None:
            return
        preview = self._hub.session.preview
        settings = preview.settings

        def write(path: Path, progress: Progress) -> None:
            volume = preview.in_full(shown, settings, progress).to_save()
            progress.report()
            volume.save(path, overwrite=True)

        self._save("volume", (".ome.tif", ".tif", ".tiff"), write)

    def frame(self) -> None:
        capture = self._hub.feed.capture
        if capture is not None and (pixels := capture.pixels) is not None:
            self._save("frame", (".tif", ".tiff"), lambda path, _: write_frame(path, pixels))

    def picture(self) -> None:
        picture = Image.fromarray(picture_of(self._views.picture))

        def write(path: Path, _: Progress) -> None:
            with whole_or_absent(path) as partial:
                picture.save(partial, "PNG")

        self._save("picture", (".png",), write)

    def traces(self) -> None:
        traces = self._hub.session.preview.traces

        def write(path: Path, _: Progress) -> None:
            added = traces.added
            write_csv(path, traces.read())
            self._hub.traces_saved = added

        self._save("traces", (".csv",), write)

    def ask(self, name: str, suffixes: Sequence[str], tasks: TaskBar) -> Path | None:
        try:
            if tasks.busy:
                raise InputError("Another file is still being saved.")
            return dialogs.ask_where_to_save(
                self._views, f"Save the {name}", name + suffixes[0], suffixes, self._sources.inputs
            )
        except InputError as error:
            self._hub.problem.emit(str(error))
            return None

    def run(self, path: Path, write: Callable[[Progress], None], tasks: TaskBar) -> None:
        tasks.run(f"Saving {path.name}", write, lambda _: self._hub.notice.emit(f"Saved {path}"))

    def _save(
        self, name: str, suffixes: Sequence[str], write: Callable[[Path, Progress], None]
    ) -> None:
        if path := self.ask(name, suffixes, self.tasks):
            self.run(path, lambda progress: write(path, progress), self.tasks)
