"""Saving movies of the viewers: a tour of one volume, or the volumes as they come."""

from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue

from PySide6.QtCore import QTimer

from lfcore.common.progress import Progress
from lfcore.io.movies import write_movie

from ..images import RgbArray, screenshot
from ..tasks import TaskBar
from ..widgets import button
from .saving import Saver
from .view_model import ViewModel
from .viewers.tabs import ViewerTabs

_TURN_PICTURES, _TURN_FPS, _SERIES_FPS = 120, 24, 10
# No picture is taken while this many wait for the encoder.
_MOST_WAITING = 8
_SHOT_INTERVAL_MS = 20

# A picture, with the share of the movie that is done where that is known.
_Shot = tuple[RgbArray, float | None]
# The shots of a movie, with None in between while there is nothing new to show.
_Shots = Iterator[_Shot | None]


class MovieMaker:
    """A movie maker takes screenshots on the window's thread, and encodes them on another.

    `tasks` is the bar that shows its progress. `following` is true while it films new volumes.
    """

    def __init__(self, view_model: ViewModel, saver: Saver, viewers: ViewerTabs) -> None:
        self._view_model, self._saver, self._viewers = view_model, saver, viewers
        self._queue: SimpleQueue[_Shot | None] = SimpleQueue()
        self._shots: _Shots = iter(())
        self.following = False
        self._timer = QTimer(viewers, interval=_SHOT_INTERVAL_MS)
        self._timer.timeout.connect(self._take_shot)
        self.tasks = TaskBar()
        self.tasks.failed.connect(view_model.problem)
        self.tasks.ended.connect(self._stop)
        self.tasks.cancel_button.setText("Discard")
        self.tasks.add(
            finish := button("Finish", "End the movie, and keep it", lambda: self.follow(False))
        )
        view_model.watch(None, lambda: self.following, lambda: finish.setVisible(self.following))

    def tour(self) -> None:
        """Ask for a file, and film a full turn of the 3D view, or else a sweep through z."""
        if self._viewers.current is self._viewers.volume:
            self._start(self._turn(), _TURN_FPS)
        else:
            self._viewers.tabs.setCurrentIndex(self._viewers.tabs.count() - 1)
            self._start(self._sweep(), _SERIES_FPS)

    def follow(self, following: bool) -> None:
        """Ask for a file and film each new volume, or with False, finish that movie."""
        self.following = following and self._start(self._series(), _SERIES_FPS)

    def _start(self, shots: _Shots, fps: float) -> bool:
        """Ask for a file and begin to write the movie. Return False if none was chosen."""
        if not (path := self._saver.ask("movie", (".mp4",), self.tasks)):
            return False
        self._shots, self._queue = shots, SimpleQueue()
        queue = self._queue
        self._saver.run(path, lambda p: write_movie(path, _pictures(queue, p), fps), self.tasks)
        self._timer.start()
        return True

    def _stop(self) -> None:
        self._timer.stop()
        self._shots, self.following = iter(()), False

    def _take_shot(self) -> None:
        if self._queue.qsize() >= _MOST_WAITING:
            return
        try:
            if (shot := next(self._shots)) is not None:
                self._queue.put(shot)
        except StopIteration:
            self._queue.put(None)
            self._timer.stop()

    def _turn(self) -> _Shots:
        assert self._viewers.volume is not None
        for index in range(_TURN_PICTURES):
            yield screenshot(self._viewers.picture), index / _TURN_PICTURES
            self._viewers.volume.camera.azimuth += 360 / _TURN_PICTURES

    def _sweep(self) -> _Shots:
        if (scene := self._view_model.scene) is None:
            return
        _, y, x = self._view_model.cursor or scene.centre_um
        for index in range(len(scene.data)):
            self._view_model.cursor = (
                float(scene.low_um[0] + (index + 0.5) * scene.voxel_um[0]),
                y,
                x,
            )
            self._view_model.poll(at_once=True)
            yield screenshot(self._viewers.picture), index / len(scene.data)

    def _series(self) -> _Shots:
        last = None
        while self.following or last is None:
            if self._view_model.preview.result is last:
                yield None
                continue
            self._view_model.poll(at_once=True)
            last = self._view_model.preview.result
            yield screenshot(self._viewers.picture), None


def _pictures(queue: SimpleQueue[_Shot | None], progress: Progress) -> Iterator[RgbArray]:
    """Yield the queue's pictures up to a None, and stop sooner if the task is cancelled."""
    while True:
        progress.report(progress.share)
        with suppress(Empty):
            if (shot := queue.get(timeout=0.1)) is None:
                return
            progress.report(shot[1])
            yield shot[0]
