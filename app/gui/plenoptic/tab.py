"""The Lytro tab, which opens a capture, estimates its depth, makes new views and exports."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtWidgets import QWidget

from lfcore.common.errors import InputError
from lfcore.common.progress import Progress
from lfcore.plenoptic.io import file_names as names
from lfcore.plenoptic.light_field import LightField

from .. import dialogs
from ..stable_layout import MessageArea, TaskRow, scroll_area
from ..tasks import TaskBar
from ..widgets import Banner, column, fill, row, set_silently
from .content import (
    Content,
    LightFieldContent,
    OpenResult,
    VirtualLens,
    estimate_depth,
    open_first,
    revise_depth,
)
from .controls import LightFieldControls, ask_export_path
from .viewer import LightFieldViewer

if TYPE_CHECKING:
    from lfcore.plenoptic.depth.depth_map import DepthMap

_SUFFIXES = *names.CAPTURE_SUFFIXES, *names.ARRAY_SUFFIXES, *names.PICTURE_SUFFIXES
_CONTROLS_WIDTH = 280


@dataclass(frozen=True)
class _OpenRequest:
    """These paths are to be opened. With `keep_list`, the list of captures stays as it is."""

    paths: list[Path]
    keep_list: bool


class LytroTab(QWidget):
    """The tab runs each slow step as a task, and hands the results to its viewer.

    Exports have a task bar of their own, so that opening the next capture cannot cancel one.
    """

    def __init__(self) -> None:
        super().__init__()
        self.controls = controls = LightFieldControls()
        self.viewer, self.banner = LightFieldViewer(controls), Banner()
        self.tasks, self.exports = TaskBar(), TaskBar()
        self._calibration: Path | None = None
        # The path, the view order and the disparity method of what is shown.
        self._path: Path | None = None
        self._order: str | None = None
        self._method: str = controls.method.currentData()
        # The light field that is shown, with its depth from the measured views alone.
        self._measured: LightFieldContent | None = None
        self._opening: _OpenRequest | None = None
        side = scroll_area(controls)
        side.setFixedWidth(_CONTROLS_WIDTH)
        status = TaskRow(self.viewer.readout, [self.exports, self.tasks])
        self.message_area = MessageArea(self.viewer, self.banner)
        fill(self, row(side, column(self.message_area, status, stretch=0), stretch=1), 4)

        for source in (self.tasks, self.exports, self.viewer.renderer):
            source.failed.connect(self.banner.show_text)
        self.tasks.ended.connect(self._task_ended)
        for stopped in (self.tasks.cancel_button.clicked, self.tasks.failed):
            stopped.connect(self._revert_controls)
        controls.open_file.connect(self.ask_to_open)
        controls.open_folder.connect(self._ask_for_folder)
        controls.open_calibration.connect(self._ask_for_calibration)
        controls.captures.currentIndexChanged.connect(self._open_chosen)
        controls.order.currentIndexChanged.connect(self._reopen)
        controls.method.currentIndexChanged.connect(self._estimate)
        controls.upsample.currentIndexChanged.connect(self._revise)
        controls.estimate.clicked.connect(self._estimate)
        controls.export.chosen.connect(self._export)

    def ask_to_open(self) -> None:
        """Ask the user for light-field files, and open them."""
        # Cameras write their endings in capitals.
        filters = dialogs.name_filter("Light fields", (*_SUFFIXES, ".LFP", ".LFR", ".RAW"))
        self.open_paths(dialogs.ask_for_files(self, "Open a light field", filters))

    def open_paths(self, paths: list[Path]) -> None:
        """Open the first capture in these files and folders, and list the others.

        A calibration file among them serves these captures, and any that are opened later.
        """
        captures = [path for path in paths if not names.is_calibration(path)]
        calibration = next((path for path in paths if names.is_calibration(path)), None)
        if captures:
            self._calibration = calibration or self._calibration
            set_silently(self.controls.order, None)
            self._open(_OpenRequest(captures, keep_list=False))
        elif calibration:
            self._calibrate_with(calibration)

    def unfinished_work(self) -> str:
        """Return a warning if closing the window would break off an export, and otherwise ""."""
        return "An export is still being written." if self.exports.busy else ""

    def shut_down(self) -> None:
        """Cancel the tasks and stop the renderer's thread, before the window closes."""
        self.tasks.cancel()
        self.exports.cancel()
        self.viewer.renderer.shut_down()

    def _ask_for_folder(self) -> None:
        if folder := dialogs.ask_for_folder(self, "Open a folder of views, or of captures"):
            self.open_paths([folder])

    def _ask_for_calibration(self) -> None:
        filters = "Lytro calibration (*.tar data.C.* MOD_*.RAW);;All files (*)"
        if path := dialogs.ask_for_file(self, "Open the camera's calibration", filters):
            self._calibrate_with(path.parent if path.suffix.lower() == ".raw" else path)

    def _calibrate_with(self, path: Path) -> None:
        self._calibration = path
        self.viewer.readout.setText(f"Raw captures will be decoded with {path.name}.")
        self._reopen()

    def _open_chosen(self) -> None:
        self._open(_OpenRequest([Path(self.controls.captures.currentData())], keep_list=True))

    def _reopen(self) -> None:
        """Open again, with the present settings, what is being opened or else what is shown."""
        if self._opening is not None:
            self._open(self._opening)
        elif self._path is not None:
            self._open(_OpenRequest([self._path], keep_list=True))

    def _open(self, request: _OpenRequest) -> None:
        self.banner.hide()
        order = self.controls.order.currentData()
        work = partial(open_first, request.paths, self._calibration, order)
        self.tasks.run("Opening", work, partial(self._opened, request))
        self._opening = request
        self.controls.estimate.hide()

    def _opened(self, request: _OpenRequest, result: OpenResult) -> None:
        """Show what was opened and start its estimate. After an error, what is shown stays."""
        content, self._opening = result.content, None
        has_any = len(result.captures) > 1 or not isinstance(content, InputError)
        if has_any and not request.keep_list:
            self.controls.offer_captures(result.captures)
        if isinstance(content, InputError):
            self.banner.show_text(str(content))
            self._revert_controls()
            # A calibration that failed is not tried again.
            if self._calibration and str(content).startswith(str(self._calibration)):
                self._calibration = None
            return
        self._path, self._order = result.captures[0], self.controls.order.currentData()
        self._measured = None
        self.viewer.show_content(content, reset=True)
        self._estimate()

    def _estimate(self) -> None:
        """Start to estimate the depth of what is shown, unless another capture is being opened."""
        if (content := self.viewer.light_field) is not None and self._opening is None:
            field, method = content.field, self.controls.method.currentData()
            work = partial(estimate_depth, field, method)
            self.tasks.run("Estimating disparity", work, partial(self._estimated, field, method))
            self.controls.estimate.hide()

    def _estimated(self, field: LightField, method: str, depth: "DepthMap") -> None:
        self._method = method
        self._measured = LightFieldContent(field, depth)
        self._revise()

    def _revise(self) -> None:
        """Show the map from the measured views, and start to make new views if they are wanted."""
        measured, method = self._measured, self.controls.method.currentData()
        if measured is None or measured.depth is None or self._opening is not None:
            return
        if method != self._method:  # The new method's estimate is running, and calls this again.
            return
        from lfcore.plenoptic.depth.estimation import wants_new_views

        self.tasks.cancel()
        self.viewer.show_content(measured, reset=False)
        if wants_new_views(measured.field, self.controls.upsample.currentData()):
            self.tasks.run(
                "Making new views",
                partial(revise_depth, measured.depth, measured.field, method),
                lambda depth: self.viewer.show_content(
                    LightFieldContent(measured.field, depth), reset=False
                ),
            )

    def _revert_controls(self) -> None:
        """Set the controls back to what is shown, after a task has failed or was cancelled."""
        set_silently(self.controls.captures, str(self._path))
        set_silently(self.controls.order, self._order)
        if (content := self.viewer.light_field) is not None and content.depth is not None:
            set_silently(self.controls.method, self._method)

    def _task_ended(self) -> None:
        """Offer the button that estimates again, if a task has ended and left the depth undone."""
        self._opening = None
        content, upsample = self.viewer.light_field, self.controls.upsample.currentData()
        incomplete = content is not None and content.is_incomplete(upsample)
        self.controls.estimate.setVisible(incomplete and not self.tasks.busy)

    def _export(self, kind: str, suffixes: tuple[str, ...]) -> None:
        content, source = self.viewer.content, self._path
        if content is None or source is None:
            return
        if self.exports.busy:
            self.banner.show_text("Wait for the last export to end, or cancel it.")
            return
        exporters = content.exporters() | {
            "picture": partial(_save_picture, content, self.viewer.lens)
        }
        try:
            path = ask_export_path(self, source, kind, suffixes)
        except InputError as error:
            self.banner.show_text(str(error))
            return
        if path is not None:
            self.exports.run(
                "Exporting",
                partial(exporters[kind], path),
                lambda _: self.viewer.readout.setText(f"Wrote {path}"),
            )


def _save_picture(content: Content, lens: VirtualLens, path: Path, progress: Progress) -> None:
    from lfcore.plenoptic.io.images import write_picture

    if (picture := content.render(lens)) is not None:
        write_picture(path, picture)
