"""Movies of the view: a tour of one volume, or the volumes as they come."""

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

_TURN_PICTURES, _TURN_RATE, _SERIES_RATE = 120, 24, 10
# Pictures that may wait for the encoder.
_MOST_WAITING = 8

# The next picture with the share that is done, or None while there is no new one.
_Script = Iterator[tuple[RgbArray, float | None] | None]


class MovieMaker:
    """Pictures are taken on the window's thread, one at a time, and encoded on another."""

    def __init__(self, hub: ViewModel, saving: Saver, views: ViewerTabs) -> None:
        self._view_model, self._saving, self._views = hub, saving, views
        self._queue: SimpleQueue[tuple[RgbArray, float | None] | None] = SimpleQueue()
        self._script: _Script = iter(())
        self.following = False
        self._timer = QTimer(views, interval=20)
        self._timer.timeout.connect(self._shoot)
        self.tasks = TaskBar()
        self.tasks.failed.connect(hub.problem)
        self.tasks.ended.connect(self._stop)
        self.tasks.cancel_button.setText("Discard")
        self.tasks.add(
            finish := button("Finish", "End the movie, and keep it", lambda: self.follow(False))
        )
        hub.watch(None, lambda: self.following, lambda: finish.setVisible(self.following))

    def tour(self) -> None:
        """A turn around the 3D view, or else a sweep through the slices."""
        if self._views.current is self._views.volume:
            self._start(self._turn(), _TURN_RATE)
        else:
            self._views.tabs.setCurrentIndex(self._views.tabs.count() - 1)
            self._start(self._sweep(), _SERIES_RATE)

    def follow(self, following: bool) -> None:
        """A picture of each new volume, until it is switched off."""
        self.following = following and self._start(self._series(), _SERIES_RATE)

    def _start(self, script: _Script, per_second: float) -> bool:
        if not (path := self._saving.ask("movie", (".mp4",), self.tasks)):
            return False
        self._script, self._queue = script, SimpleQueue()
        queue = self._queue
        self._saving.run(
            path, lambda p: write_movie(path, _pictures(queue, p), per_second), self.tasks
        )
        self._timer.start()
        return True

    def _stop(self) -> None:
        self._timer.stop()
        self._script, self.following = iter(()), False

    def _shoot(self) -> None:
        if self._queue.qsize() >= _MOST_WAITING:
            return
        try:
            if (shot := next(self._script)) is not None:
                self._queue.put(shot)
        except StopIteration:
            self._queue.put(None)
            self._timer.stop()

    def _turn(self) -> _Script:
        assert self._views.volume is not None
        for index in range(_TURN_PICTURES):
            yield screenshot(self._views.picture), index / _TURN_PICTURES
            self._views.volume.camera.azimuth += 360 / _TURN_PICTURES

    def _sweep(self) -> _Script:
        if (scene := self._view_model.scene) is None:
            return
        _, y, x = self._view_model.cursor or (scene.low + scene.high) / 2
        for index in range(len(scene.data)):
            self._view_model.cursor = float(scene.low[0] + (index + 0.5) * scene.voxel[0]), y, x
            self._view_model.poll(at_once=True)
            yield screenshot(self._views.picture), index / len(scene.data)

    def _series(self) -> _Script:
        last = None
        while self.following or last is None:
            if self._view_model.preview.result is last:
                yield None
                continue
            self._view_model.poll(at_once=True)
            last = self._view_model.preview.result
            yield screenshot(self._views.picture), None


def _pictures(
    queue: SimpleQueue[tuple[RgbArray, float | None] | None], progress: Progress
) -> Iterator[RgbArray]:
    while True:
        progress.report(progress.share)
        with suppress(Empty):
            if (shot := queue.get(timeout=0.1)) is None:
                return
            progress.report(shot[1])
            yield shot[0]
