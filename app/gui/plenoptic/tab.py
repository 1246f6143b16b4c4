"""From a light-field camera's capture to its depth."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtWidgets import QWidget

from lfcore.common.errors import InputError
from lfcore.common.progress import Progress
from lfcore.plenoptic.io import file_names as names

from .. import dialogs
from ..stable_layout import MessageArea, TaskRow, scroll_area
from ..tasks import TaskBar
from ..widgets import Banner, column, fill, row, set_silently
from .content import (
    FocalStackContent,
    LightFieldContent,
    OpenResult,
    VirtualLens,
    find_depth,
    open_first,
    revise_depth,
)
from .controls import LightFieldControls, ask_export_path
from .viewer import LightFieldViewer

if TYPE_CHECKING:
    from lfcore.plenoptic.depth.depth_map import DepthMap
    from lfcore.plenoptic.light_field import LightField

_SUFFIXES = *names.CAPTURE_SUFFIXES, *names.ARRAY_SUFFIXES, *names.PICTURE_SUFFIXES
_CONTROLS_WIDTH = 280


class LytroTab(QWidget):
    """Exports have a task bar of their own, so that opening the next capture cannot cancel one."""

    def __init__(self) -> None:
        super().__init__()
        self.controls = controls = LightFieldControls()
        self.viewer, self.banner = LightFieldViewer(controls), Banner()
        self.tasks, self.exports = TaskBar(), TaskBar()
        self._path: Path | None = None
        self._calibration: Path | None = None
        # The order and the method of what is shown, and what is being opened in its place.
        self._order: str | None = None
        self._method: str = controls.method.currentData()
        self._first: LightFieldContent | None = (
            None  # What is shown, with its depth before any new views.
        )
        self._opening: tuple[list[Path], bool] | None = None
        side = scroll_area(controls)
        side.setFixedWidth(_CONTROLS_WIDTH)
        status = TaskRow(self.viewer.readout, [self.exports, self.tasks])
        self.message_area = MessageArea(self.viewer, self.banner)
        fill(self, row(side, column(self.message_area, status, stretch=0), stretch=1), 4)

        for source in (self.tasks, self.exports, self.viewer.drawing):
            source.failed.connect(self.banner.show_text)
        self.tasks.ended.connect(self._task_ended)
        for stopped in (self.tasks.cancel_button.clicked, self.tasks.failed):
            stopped.connect(self._name_what_is_shown)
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
        # Cameras write their endings in capitals.
        filters = dialogs.name_filter("Light fields", (*_SUFFIXES, ".LFP", ".LFR", ".RAW"))
        self.open_paths(dialogs.ask_for_files(self, "Open a light field", filters))

    def open_paths(self, paths: list[Path]) -> None:
        """Calibration files among them serve the captures, and any that are opened later."""
        captures = [path for path in paths if not names.is_calibration(path)]
        calibration = next((path for path in paths if names.is_calibration(path)), None)
        if captures:
            self._calibration = calibration or self._calibration
            set_silently(self.controls.order, None)
            self._open(captures, listed=False)
        elif calibration:
            self._calibrate_with(calibration)

    def unfinished_work(self) -> str:
        return "An export is still being written." if self.exports.busy else ""

    def shut_down(self) -> None:
        self.tasks.cancel()
        self.exports.cancel()
        self.viewer.drawing.shut_down()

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
        self._open([Path(self.controls.captures.currentData())], listed=True)

    def _reopen(self) -> None:
        if self._opening is not None:
            self._open(self._opening[0], listed=self._opening[1])
        elif self._path is not None:
            self._open([self._path], listed=True)

    def _open(self, paths: list[Path], *, listed: bool) -> None:
        self.banner.hide()
        settings = {"calibration": self._calibration, "order": self.controls.order.currentData()}
        work = partial(open_first, paths, settings)
        self.tasks.run("Opening", work, partial(self._opened, listed=listed))
        self._opening = paths, listed
        self.controls.estimate.hide()

    def _opened(self, opened: OpenResult, *, listed: bool) -> None:
        from lfcore.plenoptic.io.lytro import ProcessedPicture

        content, self._opening = opened.content, None
        if not listed and (len(opened.choices) > 1 or not isinstance(content, InputError)):
            self.controls.offer_captures(opened.choices)
        if isinstance(content, InputError):
            self.banner.show_text(str(content))
            self._name_what_is_shown()
            # A calibration that failed is not tried again.
            if self._calibration and str(content).startswith(str(self._calibration)):
                self._calibration = None
            return
        self._path, self._order = opened.path, self.controls.order.currentData()
        self._first = None
        subject = (
            FocalStackContent(content)
            if isinstance(content, ProcessedPicture)
            else LightFieldContent(content)
        )
        self.viewer.show_subject(subject, fresh=True)
        self._estimate()

    def _estimate(self) -> None:
        """What is being opened gets its estimate once it is open."""
        if isinstance(subject := self.viewer.subject, LightFieldContent) and self._opening is None:
            field, method = subject.field, self.controls.method.currentData()
            work = partial(find_depth, field, method)
            self.tasks.run("Estimating disparity", work, partial(self._estimated, field, method))
            self.controls.estimate.hide()

    def _estimated(self, field: "LightField", method: str, depth: "DepthMap") -> None:
        self._method = method
        self._first = LightFieldContent(field, depth)
        self._revise()

    def _revise(self) -> None:
        """The map from the measured views is shown while the new ones are made."""
        first, method = self._first, self.controls.method.currentData()
        if first is None or first.depth is None or self._opening is not None:
            return
        if method != self._method:  # Its estimate is on its way, and will come here.
            return
        from lfcore.plenoptic.depth.estimation import wants_new_views

        self.tasks.cancel()
        self.viewer.show_subject(first, fresh=False)
        if wants_new_views(first.field, self.controls.upsample.currentData()):
            self.tasks.run(
                "Making new views",
                partial(revise_depth, first.depth, first.field, method),
                lambda depth: self.viewer.show_subject(
                    LightFieldContent(first.field, depth), fresh=False
                ),
            )

    def _name_what_is_shown(self) -> None:
        """Undo the choices whose work has failed or was cancelled."""
        set_silently(self.controls.captures, str(self._path))
        set_silently(self.controls.order, self._order)
        if (
            isinstance(self.viewer.subject, LightFieldContent)
            and self.viewer.subject.depth is not None
        ):
            set_silently(self.controls.method, self._method)

    def _task_ended(self) -> None:
        self._opening = None
        subject = self.viewer.subject
        lacking = isinstance(subject, LightFieldContent) and subject.lacks(
            self.controls.upsample.currentData()
        )
        self.controls.estimate.setVisible(lacking and not self.tasks.busy)

    def _export(self, kind: str, suffixes: tuple[str, ...]) -> None:
        subject, source = self.viewer.subject, self._path
        if subject is None or source is None:
            return
        if self.exports.busy:
            self.banner.show_text("Wait for the last export to end, or cancel it.")
            return
        ways = subject.exports() | {"picture": partial(_save_picture, subject, self.viewer.lens)}
        try:
            path = ask_export_path(self, source, kind, suffixes)
        except InputError as error:
            self.banner.show_text(str(error))
            return
        if path is not None:
            self.exports.run(
                "Exporting",
                partial(ways[kind], path),
                lambda _: self.viewer.readout.setText(f"Wrote {path}"),
            )


def _save_picture(
    subject: LightFieldContent | FocalStackContent,
    lens: VirtualLens,
    path: Path,
    progress: Progress,
) -> None:
    from lfcore.plenoptic.io.images import write_picture

    if (picture := subject.picture(lens)) is not None:
        write_picture(path, picture)
