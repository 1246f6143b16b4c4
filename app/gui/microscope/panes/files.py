"""The pane of frames and volumes that come from files."""

from PySide6.QtCore import QSignalBlocker
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QWidget

from lfcore.acquisition.files import FileStatus

from ...stable_layout import ElidedLabel, action_button, retain_size
from ...widgets import ComboBox, Slider, SpinBox, button, checkbox, fill, form, row, set_silently
from ..sources import SourceController
from ..view_model import ViewModel

_INVITATION = "Open or drop frames, a stack, a folder, a recording or finished volumes."


class FilePane(QWidget):
    """The file pane opens, plays and scrubs files, and picks their channel and stage position."""

    def __init__(self, view_model: ViewModel, sources: SourceController, play: QAction) -> None:
        super().__init__()
        self._view_model, self._feed = view_model, view_model.session.feed
        self._about, self._where = ElidedLabel(lines=2), ElidedLabel()
        self.recent = ComboBox({}, "Open again, with the scope that it had")
        self.recent.setPlaceholderText("Recent")
        self.recent.activated.connect(lambda index: sources.open_paths(sources.recent[index]))
        self.position = Slider(0, 0, 0, "The frame on show; the arrow keys step")
        self.position.valueChanged.connect(self._seek)
        self.rate = SpinBox(0.1, 1000, "How fast the series plays", "frames/s", 1)
        self.rate.valueChanged.connect(lambda rate: self._feed.control(lambda s: s.set_rate(rate)))
        self.follow = checkbox("Follow new frames", "Show each frame that another program adds")
        self.follow.toggled.connect(self._follow)
        self.channel = ComboBox({}, "The channel on show")
        self.channel.activated.connect(lambda i: self._feed.control(lambda s: s.choose_channel(i)))
        self.stage = ComboBox({}, "The stage position on show")
        self.stage.activated.connect(self._choose_stage_position)
        self._player = form(
            self.position,
            row(action_button(play), self._where, stretch=1),
            ("Rate", self.rate),
            retain_size(self.follow),
            retain_size(self.channel),
            retain_size(self.stage),
        )
        buttons = row(
            button("Open…", "Frames, a recording or finished volumes", sources.ask_for_frames),
            button("Folder…", "All frames of a folder, in natural order", sources.ask_for_folder),
            self.recent,
        )
        fill(self, form(buttons, self._about, retain_size(self._player)), 6)
        view_model.watch(self, lambda: (self._status, view_model.feed.capture), self._draw)
        view_model.watch(self, lambda: sources.recent, lambda: self._list_recent(sources))
        view_model.disable_while_recording(self)

    @property
    def _status(self) -> FileStatus | None:
        status = self._view_model.feed.status
        return status if isinstance(status, FileStatus) else None

    def _seek(self, position: int) -> None:
        self._feed.play(False)
        self._feed.control(lambda source: source.seek(position))

    def _follow(self, following: bool) -> None:
        self._feed.control(lambda source: source.follow(following))
        self._feed.play(following)

    def _choose_stage_position(self, index: int) -> None:
        if status := self._status:
            position = status.stage_positions[index]
            self._feed.control(lambda source: source.choose_stage_position(position))

    def _list_recent(self, sources: SourceController) -> None:
        self.recent.clear()
        self.recent.addItems([paths[0].name for paths in sources.recent])
        self.recent.setCurrentIndex(-1)
        self.recent.setEnabled(bool(self.recent.count()))

    def _draw(self) -> None:
        status, capture = self._status, self._view_model.feed.capture
        self._player.setVisible(status is not None)
        self._about.setText(self._view_model.feed.name if status else _INVITATION)
        if status is None:
            return
        when = f", {capture.time_s:.2f} s" if capture and capture.time_s is not None else ""
        where = f"{status.position + 1:,} of {status.frames:,}{when}"
        self._where.setText(where if status.frames else "No frame yet")
        if not self.position.isSliderDown():
            with QSignalBlocker(self.position):
                self.position.setMaximum(max(0, status.frames - 1))
            set_silently(self.position, status.position)
        if not self.rate.hasFocus():
            set_silently(self.rate, status.frames_per_second)
        set_silently(self.follow, status.following)
        self.follow.setVisible(not status.finished_volumes)
        names = [name or f"Channel {index}" for index, name in enumerate(status.channels)]
        _offer(self.channel, names, status.channel)
        stages = status.stage_positions
        at = stages.index(status.stage_position) if status.stage_position in stages else 0
        _offer(self.stage, [f"Position {position}" for position in stages], at)


def _offer(choice: ComboBox, names: list[str], chosen: int) -> None:
    """List the names in a combo box, which is hidden unless there are several."""
    choice.setVisible(len(names) > 1)
    if [choice.itemText(index) for index in range(choice.count())] != names:
        choice.clear()
        choice.addItems(names)
    choice.setCurrentIndex(chosen)
