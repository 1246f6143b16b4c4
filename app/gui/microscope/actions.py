"""The actions of the microscope tab, for its menus, its toolbar and its panes."""

from collections.abc import Callable
from dataclasses import dataclass

from PySide6.QtCore import QObject
from PySide6.QtGui import QAction, QActionGroup, QKeySequence

from ..stable_layout import reserve_texts
from .movie_maker import MovieMaker
from .saving import Saver
from .sources import SourceController
from .view_model import ViewModel

_PAUSE, _LIVE, _PLAY = "❚❚ Pause", "▶ Live", "▶ Play"
_RECORD, _STOP = "● Record", "■ Stop recording"


@dataclass(frozen=True)
class _Situation:
    """A situation is all that decides which actions are enabled, and what they are called."""

    recording: bool
    playing: bool
    streams: bool
    recordable: bool
    has_frame: bool
    has_volume: bool
    has_regions: bool
    filming: bool


class MicroscopeActions(QActionGroup):
    """This group holds the tab's actions, and enables each only while it can work.

    Disabling the whole group silences all their shortcuts. The tab connects `calibrate`, and the
    recording pane connects `record`.
    """

    def __init__(
        self,
        parent: QObject,
        view_model: ViewModel,
        sources: SourceController,
        saver: Saver,
        movie_maker: MovieMaker,
    ) -> None:
        super().__init__(parent)
        self.setExclusive(False)
        self._view_model, self._movie_maker = view_model, movie_maker
        feed, add = view_model.session.feed, self._add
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
        self.play = add(
            "Live", "Space", "Run or pause", lambda: feed.play(not view_model.feed.playing)
        )
        self.snap = add("Snap", "F5", "Pause, and take one frame", feed.snap)
        self.record = add(_RECORD, "Ctrl+R", "Write every raw frame to disk")
        self.add_region = add(
            "Add region", "Ctrl+T", "Trace the light at the cursor", view_model.add_region
        )
        self.save_volume = add(
            "Save volume…", "Ctrl+S", "OME-TIFF, at full detail", saver.save_volume
        )
        self.save_frame = add("Save frame…", "", "The raw frame, as TIFF", saver.save_frame)
        self.save_picture = add("Save picture…", "Ctrl+P", "The view, as PNG", saver.save_picture)
        self.save_tour = add(
            "Save movie of this volume…", "", "A turn in 3D, or a sweep through z", movie_maker.tour
        )
        self.film = add("Film the volumes as they come…", "", "Choose it again to end the movie")
        self.film.triggered.connect(self._film)
        self.export = add("Export traces…", "Ctrl+E", "Every sample, as CSV", saver.export_traces)
        self.export.setIconText("Export…")
        reserve_texts(self.play, _PAUSE, _LIVE, _PLAY)
        reserve_texts(self.record, _RECORD, _STOP)
        self.record.setCheckable(True)
        self.film.setCheckable(True)
        # A recording may fail to start, which changes nothing but the button.
        view_model.watch(None, lambda: (self._situation(), self.record.isChecked()), self._enable)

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
        self._movie_maker.follow(wanted)
        self.film.setChecked(self._movie_maker.following)

    def _situation(self) -> _Situation:
        view_model, feed = self._view_model, self._view_model.feed
        return _Situation(
            recording=view_model.is_recording,
            playing=feed.playing,
            streams=feed.streams,
            recordable=feed.recordable,
            has_frame=feed.capture is not None and feed.capture.pixels is not None,
            has_volume=view_model.preview.result is not None,
            has_regions=bool(view_model.regions),
            filming=self._movie_maker.following,
        )

    def _enable(self) -> None:
        now = self._situation()
        for action in (self.open, self.open_folder, self.follow, self.camera, self.choose_scope):
            action.setEnabled(not now.recording)
        self.calibrate.setEnabled(not now.recording)
        self.play.setEnabled(now.streams and not now.recording)
        self.play.setText(_PAUSE if now.playing else _LIVE if now.recordable else _PLAY)
        self.snap.setEnabled(now.recordable and not now.recording)
        self.record.setEnabled(now.recordable)
        self.record.setChecked(now.recording)
        self.record.setText(_STOP if now.recording else _RECORD)
        for action in (self.save_volume, self.save_picture, self.save_tour, self.add_region):
            action.setEnabled(now.has_volume)
        self.film.setEnabled(now.has_volume or now.filming)
        self.film.setChecked(now.filming)
        self.save_frame.setEnabled(now.has_frame)
        self.export.setEnabled(now.has_regions)
