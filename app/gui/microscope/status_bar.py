"""The rates, the latency, and whatever slow work is under way."""

from PySide6.QtWidgets import QStatusBar

from lfcore.progress import Progress
from lfcore.units import duration_text

from ..steady import SteadyLabel, TaskShelf
from ..tasks import TaskBar
from ..widgets import with_tip
from .hub import Hub

_TIP = (
    "Latency runs from a frame's arrival to its finished volume. The preview always takes the "
    "newest frame and skips the rest. A recording skips none."
)


class StatusBar(QStatusBar):
    def __init__(self, hub: Hub, *tasks: TaskBar) -> None:
        super().__init__(sizeGripEnabled=False)
        self._hub = hub
        self.text, self.busy = with_tip(SteadyLabel(), _TIP), TaskBar()
        self.busy.cancel_button.clicked.connect(self._cancel)
        self.addWidget(TaskShelf(self.text, [self.busy, hub.tasks, *tasks]), 1)
        hub.watch(self, self._words, lambda: self.text.setText(self._words()), 0.25)
        hub.watch(self, self._work, self._show_work)

    def _work(self) -> tuple[str, float | None]:
        opening = self._hub.feed.opening
        return (opening.text, opening.share) if opening else (self._hub.preview.busy, None)

    def _show_work(self) -> None:
        progress = self._hub.feed.opening
        if progress is None and self._hub.preview.busy:
            (progress := Progress()).report(None, self._hub.preview.busy)
        self.busy.watch(progress)

    def _cancel(self) -> None:
        if self._hub.feed.opening is None:
            self._hub.session.preview.break_off()

    def _words(self) -> str:
        feed, preview, recording = self._hub.feed, self._hub.preview, self._hub.recording
        parts = [preview.shown.device.upper()] if preview.shown and preview.shown.device else []
        if feed.playing:
            parts += [f"{'Camera' if feed.recordable else 'Files'} {feed.frames_per_second:.1f}/s"]
            if preview.shown is not None:
                parts += [
                    f"Volumes {preview.volumes_per_second:.1f}/s",
                    f"Latency {1000 * preview.shown.latency_s:.0f} ms",
                    f"{preview.skipped:,} skipped by the preview",
                ]
        elif feed.streams:
            parts += ["Paused"]
        if recording is not None and not recording.finished:
            left = duration_text(recording.seconds_left)
            parts[:0] = [f"Recorded {recording.frames:,}, room for {left}"]
            if recording.backlog > 0.1:
                parts[:0] = [f"The disk is behind: buffer {recording.backlog:.0%} full"]
        return "   ·   ".join(parts)
