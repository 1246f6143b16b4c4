"""Movies of the view: a tour of one volume, or the volumes as they come."""

from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue

from PySide6.QtCore import QTimer

from lfcore.io.movies import write_movie
from lfcore.progress import Progress

from ..images import Bytes, picture_of
from ..tasks import TaskBar
from ..widgets import button
from .hub import Hub
from .saving import Saving
from .views import Views

_TURN_PICTURES, _TURN_RATE, _SERIES_RATE = 120, 24, 10
# Pictures that may wait for the encoder.
_MOST_WAITING = 8

# The next picture with the share that is done, or None while there is no new one.
_Script = Iterator[tuple[Bytes, float | None] | None]


class Filming:
    """Pictures are taken on the window's thread, one at a time, and encoded on another."""

    def __init__(self, hub: Hub, saving: Saving, views: Views) -> None:
        self._hub, self._saving, self._views = hub, saving, views
        self._queue: SimpleQueue[tuple[Bytes, float | None] | None] = SimpleQueue()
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
            yield picture_of(self._views.picture), index / _TURN_PICTURES
            self._views.volume.camera.azimuth += 360 / _TURN_PICTURES

    def _sweep(self) -> _Script:
        if (scene := self._hub.scene) is None:
            return
        _, y, x = self._hub.cursor or (scene.low + scene.high) / 2
        for index in range(len(scene.data)):
            self._hub.cursor = float(scene.low[0] + (index + 0.5) * scene.voxel[0]), y, x
            self._hub.poll(at_once=True)
            yield picture_of(self._views.picture), index / len(scene.data)

    def _series(self) -> _Script:
        last = None
        while self.following or last is None:
            if self._hub.preview.shown is last:
                yield None
                continue
            self._hub.poll(at_once=True)
            last = self._hub.preview.shown
            yield picture_of(self._views.picture), None


def _pictures(
    queue: SimpleQueue[tuple[Bytes, float | None] | None], progress: Progress
) -> Iterator[Bytes]:
    while True:
        progress.report(progress.share)
        with suppress(Empty):
            if (shot := queue.get(timeout=0.1)) is None:
                return
            progress.report(shot[1])
            yield shot[0]
