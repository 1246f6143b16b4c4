"""The actions of the microscope tab, for its menus, its toolbar and its panes."""

from collections.abc import Callable

from PySide6.QtCore import QObject
from PySide6.QtGui import QAction, QActionGroup, QKeySequence

from ..stable_layout import reserve_texts
from .movie_maker import MovieMaker
from .saving import Saver
from .sources import SourceController
from .view_model import ViewModel

_PAUSE, _LIVE, _PLAY = "❚❚ Pause", "▶ Live", "▶ Play"
_RECORD, _STOP = "● Record", "■ Stop recording"


class MicroscopeActions(QActionGroup):
    """Each is enabled only where it can work. Switching the group off silences all shortcuts."""

    def __init__(
        self,
        parent: QObject,
        hub: ViewModel,
        sources: SourceController,
        saving: Saver,
        filming: MovieMaker,
    ) -> None:
        super().__init__(parent)
        self.setExclusive(False)
        self._view_model, self._filming = hub, filming
        feed, add = hub.session.feed, self._add
        self.open = add("Open…", "", "Frames, a recording or volumes", sources.ask_for_frames)
        self.open_folder = add(
            "Open folder…", "Ctrl+Shift+O", "A folder as one series", sources.ask_for_folder
        )
        self.follow = add(
            "Follow folder…",
            "",
            "Show the frames that another program writes",
            lambda: sources.ask_for_folder(follow=True),
        )
        self.camera = add("Connect camera…", "", "Through Micro-Manager", sources.ask_for_camera)
        self.choose_scope = add("Choose scope…", "Ctrl+L", "A calibration", sources.ask_for_scope)
        self.calibrate = add("Calibrate…", "Ctrl+K", "Make a scope, step by step")
        self.play = add("Live", "Space", "Run or pause", lambda: feed.play(not hub.feed.playing))
        self.snap = add("Snap", "F5", "Pause, and take one frame", feed.snap)
        self.record = add(_RECORD, "Ctrl+R", "Write every raw frame to disk")
        self.add_region = add(
            "Add region", "Ctrl+T", "Trace the light at the cursor", hub.add_region
        )
        self.save_volume = add("Save volume…", "Ctrl+S", "OME-TIFF, at full detail", saving.volume)
        self.save_frame = add("Save frame…", "", "The raw frame, as TIFF", saving.frame)
        self.save_picture = add("Save picture…", "Ctrl+P", "The view, as PNG", saving.picture)
        self.save_tour = add(
            "Save movie of this volume…", "", "A turn in 3D, or a sweep through z", filming.tour
        )
        self.film = add("Film the volumes as they come…", "", "Choose it again to end the movie")
        self.film.triggered.connect(self._film)
        self.export = add("Export traces…", "Ctrl+E", "Every sample, as CSV", saving.traces)
        self.export.setIconText("Export…")
        reserve_texts(self.play, _PAUSE, _LIVE, _PLAY)
        reserve_texts(self.record, _RECORD, _STOP)
        self.record.setCheckable(True)
        self.film.setCheckable(True)
        # A recording may fail to start, which changes nothing but the button.
        hub.watch(None, lambda: (self._facts(), self.record.isChecked()), self._enable)

    def _add(
        self, text: str, keys: str, tip: str, run: Callable[[], object] | None = None
    ) -> QAction:
        action = QAction(text, self, shortcut=QKeySequence(keys))
        native = action.shortcut().toString(QKeySequence.SequenceFormat.NativeText)
        action.setToolTip(f"{tip} ({native})" if keys else tip)
        if run is not None:
            action.triggered.connect(lambda: run())
        return action

    def _film(self, wanted: bool) -> None:
        self._filming.follow(wanted)
        self.film.setChecked(self._filming.following)

    def _facts(self) -> tuple[bool, ...]:
        hub, feed = self._view_model, self._view_model.feed
        has_frame = feed.capture is not None and feed.capture.pixels is not None
        source = feed.playing, feed.streams, feed.recordable, has_frame
        others = hub.preview.result is not None, bool(hub.regions), self._filming.following
        return hub.is_recording, *source, *others

    def _enable(self) -> None:
        recording, playing, streams, recordable, has_frame, shown, regions, filming = self._facts()
        for action in (self.open, self.open_folder, self.follow, self.camera, self.choose_scope):
            action.setEnabled(not recording)
        self.calibrate.setEnabled(not recording)
        self.play.setEnabled(streams and not recording)
        self.play.setText(_PAUSE if playing else _LIVE if recordable else _PLAY)
        self.snap.setEnabled(recordable and not recording)
        self.record.setEnabled(recordable)
        self.record.setChecked(recording)
        self.record.setText(_STOP if recording else _RECORD)
        for action in (self.save_volume, self.save_picture, self.save_tour, self.add_region):
            action.setEnabled(shown)
        self.film.setEnabled(shown or filming)
        self.film.setChecked(filming)
        self.save_frame.setEnabled(has_frame)
        self.export.setEnabled(regions)
