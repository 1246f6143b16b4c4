"""Saving the volume, the frame, a picture and the traces."""

from collections.abc import Callable, Sequence
from pathlib import Path

from PIL import Image

from lfcore.acquisition.files import FileStatus
from lfcore.analysis.traces import check_samples
from lfcore.common.errors import InputError
from lfcore.common.progress import Progress
from lfcore.io.atomic import atomic_write
from lfcore.io.volumes.volume import write_frame

from .. import dialogs
from ..images import screenshot
from ..tasks import TaskBar
from .sources import SourceController
from .view_model import ViewModel
from .viewers.tabs import ViewerTabs


class Saver:
    """A saver asks where to save the volume, frame, picture or traces, and writes on a thread.

    It saves the volume, frame or picture that was on show when it was asked, however long the
    dialog stays open.
    """

    def __init__(
        self, view_model: ViewModel, sources: SourceController, viewers: ViewerTabs
    ) -> None:
        self._view_model, self._sources, self._viewers = view_model, sources, viewers
        # A new task cancels the old, so saving has a bar of its own.
        self.tasks = TaskBar()
        self.tasks.failed.connect(view_model.problem)

    def save_volume(self) -> None:
        """Save the volume on show as OME-TIFF, reconstructed at full detail if it is not yet."""
        if (result := self._view_model.preview.result) is None:
            return
        preview = self._view_model.session.preview
        settings = preview.settings

        def write(path: Path, progress: Progress) -> None:
            volume = preview.full_detail(result, settings, progress).to_saved_volume()
            progress.report()
            volume.save(path, overwrite=True)

        self._save("volume", (".ome.tif", ".tif", ".tiff"), write)

    def save_frame(self) -> None:
        """Save the raw frame on show as TIFF."""
        capture = self._view_model.feed.capture
        if capture is not None and (pixels := capture.pixels) is not None:
            self._save("frame", (".tif", ".tiff"), lambda path, _: write_frame(path, pixels))

    def save_picture(self) -> None:
        """Save the present view as PNG."""
        picture = Image.fromarray(screenshot(self._viewers.picture))

        def write(path: Path, _: Progress) -> None:
            with atomic_write(path) as partial:
                picture.save(partial, "PNG")

        self._save("picture", (".png",), write)

    def export_traces(self) -> None:
        """Export every sample of the traces as CSV."""
        traces = self._view_model.session.preview.traces
        try:
            check_samples(traces.read(1, earlier=1))
        except InputError as error:
            self._view_model.problem.emit(str(error))
            return
        status = self._view_model.feed.status
        frames = status.frames if isinstance(status, FileStatus) else 0

        def write(path: Path, _: Progress) -> str:
            """Export, and return a remark if some frames of a file have no sample yet."""
            counts = {trace.title: len(trace.frame) for trace in traces.read()}
            traces.export(path)
            name = min(counts, key=counts.__getitem__)
            if counts[name] >= frames:
                return ""
            return f"{name} has {counts[name]:,} of the {frames:,} frames so far."

        self._save("traces", (".csv",), write)

    def ask(self, name: str, suffixes: Sequence[str], tasks: TaskBar) -> Path | None:
        """Ask where to save a `name`, such as "movie", and return the path.

        Return None if the user cancels, or after telling them that `tasks` is still saving or that
        the path is one of the inputs.
        """
        try:
            if tasks.busy:
                raise InputError("Another file is still being saved.")
            return dialogs.ask_where_to_save(
                self._viewers,
                f"Save the {name}",
                name + suffixes[0],
                suffixes,
                self._sources.inputs,
            )
        except InputError as error:
            self._view_model.problem.emit(str(error))
            return None

    def run(self, path: Path, write: Callable[[Progress], str | None], tasks: TaskBar) -> None:
        """Run `write` as a task of `tasks`, and then tell the user that `path` is saved.

        `write` may return a sentence to add to that notice.
        """

        def saved(remark: str | None) -> None:
            self._view_model.notice.emit(f"Saved {path}. {remark}" if remark else f"Saved {path}")

        tasks.run(f"Saving {path.name}", write, saved)

    def _save(
        self, name: str, suffixes: Sequence[str], write: Callable[[Path, Progress], str | None]
    ) -> None:
        if path := self.ask(name, suffixes, self.tasks):
            self.run(path, lambda progress: write(path, progress), self.tasks)
