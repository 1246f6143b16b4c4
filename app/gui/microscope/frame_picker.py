"""One frame of a calibration: captured, or opened from a file."""

from concurrent.futures import wait
from dataclasses import dataclass
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from lfcore.io.frames import FRAME_SUFFIXES, Frame
from lfcore.io.series import read_mean_frame
from lfcore.microscope.sensor_region import SensorRegion
from lfcore.progress import Progress

from .. import dialogs
from ..tasks import TaskBar
from ..widgets import button, column, fill, plain_label, row
from .hub import Hub

_FRAMES_AVERAGED = 16


@dataclass(frozen=True, eq=False)
class Picked:
    name: str
    pixels: Frame
    path: Path | None = None
    region: SensorRegion | None = None


class FramePicker(QWidget):
    changed = Signal()

    def __init__(self, hub: Hub, kind: str, advice: str) -> None:
        super().__init__()
        self._hub, self._kind, self._advice = hub, kind, advice
        self.picked: Picked | None = None
        self.about, self.tasks = plain_label(advice), TaskBar()
        self.tasks.failed.connect(self._fail)
        self.capture_button = button(
            "Capture", f"Average the camera's next {_FRAMES_AVERAGED} frames", self._capture
        )
        self.take_button = button("Frame on show", "Take the frame that is open", self._take)
        self.open_button = button("Open…", "A file's pages are averaged", self._open)
        self._clear_button = button("Clear", f"Do without the {kind}", lambda: self._pick(None))
        buttons = row(self.capture_button, self.take_button, self.open_button, self._clear_button)
        fill(self, column(self.about, buttons, self.tasks))
        hub.watch(self, lambda: (hub.feed.recordable, hub.feed.capture is None), self._offer)
        self._pick(None)

    def open(self, path: Path) -> None:
        work = f"Reading {path.name}"
        self.tasks.run(work, lambda _: Picked(path.name, read_mean_frame(path), path), self._pick)

    def _offer(self) -> None:
        feed = self._hub.feed
        self.capture_button.setVisible(feed.recordable)
        self.take_button.setVisible(not feed.recordable and feed.capture is not None)

    def _open(self) -> None:
        kinds = dialogs.kinds("Images", FRAME_SUFFIXES)
        if path := dialogs.ask_for_file(self, f"Open the {self._kind}", kinds):
            self.open(path)

    def _take(self) -> None:
        feed = self._hub.feed
        if feed.capture is not None and feed.capture.pixels is not None:
            self._pick(Picked(feed.name, feed.capture.pixels))

    def _capture(self) -> None:
        result = self._hub.session.feed.average(_FRAMES_AVERAGED)

        def work(progress: Progress) -> Picked:
            try:
                while not wait([result], 0.1).done:
                    progress.report()
            finally:
                result.cancel()
            mean = result.result()
            assert mean.pixels is not None
            return Picked(f"The mean of {_FRAMES_AVERAGED} frames", mean.pixels, None, mean.region)

        self.tasks.run("Capturing", work, self._pick)

    def _fail(self, text: str) -> None:
        self._pick(None)
        self.about.setText(f"That did not work: {text}")

    def _pick(self, picked: Picked | None) -> None:
        self.picked = picked
        self.about.setText(f"✓ {picked.name}" if picked else self._advice)
        self._clear_button.setEnabled(picked is not None)
        self.changed.emit()
