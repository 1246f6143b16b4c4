"""Choosing the white or the dark frame of a calibration."""

from concurrent.futures import wait
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from lfcore.common.progress import Progress
from lfcore.io.frames.formats import FRAME_SUFFIXES
from lfcore.io.frames.series import read_mean_frame

from ... import dialogs
from ...stable_layout import ElidedLabel, TaskRow
from ...tasks import TaskBar
from ...widgets import button, column, fill, row
from ..view_model import ViewModel
from .scope_builder import PickedFrame

# The mean of this many frames has a quarter of one frame's noise.
_FRAMES_AVERAGED = 16


class FramePicker(QWidget):
    """A picker gets one frame from the camera, from the frame on show, or from a file.

    `kind` names the frame, as in "dark frame", and `advice` is shown while there is none. `picked`
    is the frame or None, and `changed` is emitted whenever it is set.
    """

    changed = Signal()

    def __init__(self, view_model: ViewModel, kind: str, advice: str) -> None:
        super().__init__()
        self._view_model, self._kind, self._advice = view_model, kind, advice
        self.picked: PickedFrame | None = None
        self.about, self.tasks = ElidedLabel(advice, lines=2), TaskBar()
        self.tasks.failed.connect(self._fail)
        self.capture_button = button(
            "Capture", f"Average the camera's next {_FRAMES_AVERAGED} frames", self._capture
        )
        self.take_button = button("Frame on show", "Take the frame that is open", self._take)
        self.open_button = button("Open…", "A file's pages are averaged", self._open)
        self._clear_button = button("Clear", f"Do without the {kind}", lambda: self.pick(None))
        buttons = row(self.capture_button, self.take_button, self.open_button, self._clear_button)
        fill(self, column(TaskRow(self.about, [self.tasks]), buttons))
        view_model.watch(
            None,
            lambda: (view_model.feed.recordable, view_model.feed.capture is None),
            self._enable_buttons,
        )
        self.pick(None)

    def open(self, path: Path) -> None:
        """Read a file in the background, and pick the mean of its pages."""
        work = f"Reading {path.name}"
        self.tasks.run(
            work, lambda _: PickedFrame(path.name, read_mean_frame(path), path), self.pick
        )

    def _enable_buttons(self) -> None:
        feed = self._view_model.feed
        self.capture_button.setEnabled(feed.recordable)
        self.take_button.setEnabled(not feed.recordable and feed.capture is not None)

    def _open(self) -> None:
        filters = dialogs.name_filter("Images", FRAME_SUFFIXES)
        if path := dialogs.ask_for_file(self, f"Open the {self._kind}", filters):
            self.open(path)

    def _take(self) -> None:
        feed = self._view_model.feed
        if feed.capture is not None and feed.capture.pixels is not None:
            self.pick(PickedFrame(feed.name, feed.capture.pixels))

    def _capture(self) -> None:
        result = self._view_model.session.feed.average(_FRAMES_AVERAGED)

        def work(progress: Progress) -> PickedFrame:
            try:
                while not wait([result], 0.1).done:
                    progress.report()
            finally:
                result.cancel()
            mean = result.result()
            assert mean.pixels is not None
            return PickedFrame(
                f"The mean of {_FRAMES_AVERAGED} frames", mean.pixels, None, mean.region
            )

        self.tasks.run("Capturing", work, self.pick)

    def _fail(self, text: str) -> None:
        self.pick(None)
        self.about.setText(f"That did not work: {text}")

    def pick(self, picked: PickedFrame | None) -> None:
        """Take this frame, or none, and cancel any reading or capture that is under way."""
        self.tasks.cancel()
        self.picked = picked
        self.about.setText(f"✓ {picked.name}" if picked else self._advice)
        self._clear_button.setEnabled(picked is not None)
        self.changed.emit()
