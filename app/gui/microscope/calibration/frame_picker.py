"""Choosing the frames of a calibration: a white or a dark one, a bead stack, or several frames."""

from concurrent.futures import wait
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from lfcore.calibration.scope import FourierScope
from lfcore.common.progress import Progress
from lfcore.io.folders import natural_key
from lfcore.io.frames.formats import FRAME_SUFFIXES
from lfcore.io.frames.series import read_mean_frame

from ... import dialogs
from ...stable_layout import ElidedLabel, TaskRow
from ...tasks import TaskBar
from ...widgets import button, column, fill, row
from ..sources import STACK_SUFFIXES
from ..view_model import ViewModel
from .scope_builder import PickedFrame

# The mean of this many frames has a quarter of one frame's noise.
_FRAMES_AVERAGED = 16
_IMAGES = dialogs.name_filter("Images", FRAME_SUFFIXES)
_STACKS = dialogs.name_filter("Bead stacks", STACK_SUFFIXES)
_STACK_ADVICE = "Image one small bead on the axis, with a raw frame for each z above."


class _FrameButtons(QWidget):
    """These buttons get frames from the camera, from the frame on show, or from files.

    A subclass says what becomes of a frame in `pick`, and asks for files in `_open`. `about` shows
    `advice` while there is no frame, and `changed` is emitted whenever the frames are set.
    """

    changed = Signal()

    def __init__(self, view_model: ViewModel, kind: str, advice: str, open_tip: str) -> None:
        super().__init__()
        self._view_model, self._kind, self._advice = view_model, kind, advice
        self.about, self.tasks = ElidedLabel(advice, lines=2), TaskBar()
        self.tasks.failed.connect(self._fail)
        self.capture_button = button(
            "Capture", f"Average the camera's next {_FRAMES_AVERAGED} frames", self._capture
        )
        self.take_button = button("Frame on show", "Take the frame that is open", self._take)
        self.open_button = button("Open…", open_tip, self._open)
        self.clear_button = button("Clear", f"Do without the {kind}", lambda: self.pick(None))
        self.clear_button.setEnabled(False)
        buttons = row(self.capture_button, self.take_button, self.open_button, self.clear_button)
        fill(self, column(TaskRow(self.about, [self.tasks]), buttons))
        view_model.watch(
            None,
            lambda: (view_model.feed.recordable, view_model.feed.capture is None),
            self._enable_buttons,
        )

    def pick(self, picked: PickedFrame | None) -> None:
        """Take this frame, or for None drop all that were taken."""
        raise NotImplementedError

    def _open(self) -> None:
        raise NotImplementedError

    def _announce(self, names: str) -> None:
        """Show the names of what is picked, and cancel any reading or capture that is under way."""
        self.tasks.cancel()
        self.about.setText(f"✓ {names}" if names else self._advice)
        self.clear_button.setEnabled(bool(names))
        self.changed.emit()

    def _enable_buttons(self) -> None:
        feed = self._view_model.feed
        self.capture_button.setEnabled(feed.recordable)
        self.take_button.setEnabled(not feed.recordable and feed.capture is not None)

    def _take(self) -> None:
        feed = self._view_model.feed
        if (capture := feed.capture) is not None and capture.pixels is not None:
            cut_views = capture.scope.cut_views if capture.scope else None
            self.pick(PickedFrame(feed.name, capture.pixels, capture.path, cut_views=cut_views))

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
        self.about.setText(f"That did not work: {text}")


class FramePicker(_FrameButtons):
    """A picker gets one frame, which is `picked`. `kind` names it, as in "dark frame".

    While it `takes_colour`, a colour file is read as the mean of its colours, and is not refused.
    """

    def __init__(self, view_model: ViewModel, kind: str, advice: str) -> None:
        super().__init__(view_model, kind, advice, "A file's pages are averaged")
        self.picked: PickedFrame | None = None
        self.takes_colour = False

    def advise(self, advice: str) -> None:
        """Show this advice from now on, while no frame is picked."""
        self._advice = advice
        if self.picked is None:
            self.about.setText(advice)

    def open(self, path: Path) -> None:
        """Read a file in the background, and pick the mean of its pages."""

        def read(_: Progress) -> PickedFrame:
            return PickedFrame(path.name, read_mean_frame(path, colour=self.takes_colour), path)

        self.tasks.run(f"Reading {path.name}", read, self.pick)

    def pick(self, picked: PickedFrame | None) -> None:
        """Take this frame in the place of the last one, or do without for None."""
        self.picked = picked
        self._announce(picked.name if picked else "")

    def _open(self) -> None:
        if path := dialogs.ask_for_file(self, f"Open the {self._kind}", _IMAGES):
            self.open(path)

    def _fail(self, text: str) -> None:
        self.pick(None)
        super()._fail(text)


class FrameCollector(_FrameButtons):
    """A collector gathers frames and files, which `picked` lists in the order that they came."""

    def __init__(self, view_model: ViewModel, advice: str) -> None:
        super().__init__(view_model, "frames", advice, "Add files. Each page is a frame.")
        self.picked: list[PickedFrame | Path] = []

    def pick(self, picked: PickedFrame | None) -> None:
        """Add this frame to the others, or for None drop them all."""
        self._set([] if picked is None else [*self.picked, picked])

    def _open(self) -> None:
        # A file dialog gives them in any order, and that of a stage sweep matters.
        if paths := dialogs.ask_for_files(self, "Open the frames", _IMAGES):
            self._set([*self.picked, *sorted(paths, key=natural_key)])

    def _set(self, picked: list[PickedFrame | Path]) -> None:
        self.picked = picked
        names = ", ".join(one.name for one in picked)
        self._announce(f"{len(picked)} chosen: {names}" if len(picked) > 1 else names)


class StackPicker(QWidget):
    """A stack picker gets the source of a measured PSF, and emits `changed` when that is set.

    `picked` is a bead stack's file, a scope that has such a PSF already, or None.
    """

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.picked: Path | FourierScope | None = None
        self.about = ElidedLabel(_STACK_ADVICE, lines=2)
        self.open_button = button("Open stack…", "TIFF, HDF5 or MATLAB", self._open)
        fill(self, row(self.about, self.open_button, stretch=0))

    def pick(self, picked: Path | FourierScope | None) -> None:
        """Take this file or scope in the place of the last one, or do without for None."""
        self.picked, owner = picked, "" if isinstance(picked, Path) else "The measured PSF of "
        self.about.setText(f"✓ {owner}{picked.name}" if picked else _STACK_ADVICE)
        self.changed.emit()

    def _open(self) -> None:
        if path := dialogs.ask_for_file(self, "Open the bead stack", _STACKS):
            self.pick(path)
