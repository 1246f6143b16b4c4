"""The pane of a real camera."""

from collections.abc import Callable
from dataclasses import astuple

from PySide6.QtCore import QRectF
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QWidget

from lfcore.acquisition.micromanager import CameraStatus, MicroManagerSource

from ...stable_layout import ElidedLabel, action_button, retain_size
from ...widgets import ComboBox, SpinBox, button, fill, form, row, set_silently
from ..sources import SourceController
from ..view_model import ViewModel

_INVITATION = "Connect with the configuration file (.cfg) that you use in Micro-Manager."


class CameraPane(QWidget):
    """The camera pane connects a camera, and sets its exposure, binning and region."""

    def __init__(
        self, view_model: ViewModel, sources: SourceController, live: QAction, snap: QAction
    ) -> None:
        super().__init__()
        self._view_model, self._sources = view_model, sources
        self._about = ElidedLabel(lines=2)
        self.connect_button = button("Connect…", "Load a configuration", sources.ask_for_camera)
        self.show_button = button("Show", "Go back to the connected camera", self._show_again)
        self.disconnect_button = button(
            "Disconnect", "Free the camera for other programs", sources.disconnect_camera
        )
        self.exposure = SpinBox(0.01, 60_000, "How long each frame collects light", "ms", 2)
        self.exposure.valueChanged.connect(lambda ms: self._set(lambda c: c.set_exposure(ms)))
        self.binning = ComboBox({}, "Pixels that the camera joins. The calibration follows.")
        self.binning.activated.connect(self._bin)
        self.region = [
            SpinBox(least, 100_000, f"The region's {name}, in the sensor's own pixels")
            for name, least in (("left edge", 0), ("top edge", 0), ("width", 1), ("height", 1))
        ]
        self.apply_button = button("Apply", "Read out only this region", self._apply)
        self.crop_button = button("Crop to view", "Take what the Frame pane shows", self._crop)
        self.whole_button = button("Whole", "Read out the whole sensor", self._whole)
        self._settings = form(
            row(action_button(live), action_button(snap)),
            ("Exposure", self.exposure),
            ("Binning", self.binning),
            ("Left, top", row(*self.region[:2])),
            ("Size", row(*self.region[2:])),
            row(self.apply_button, self.crop_button, self.whole_button),
        )
        buttons = row(self.connect_button, self.show_button, self.disconnect_button)
        for one in (self.connect_button, self.show_button, self.disconnect_button):
            one.setMinimumWidth(56)
        fill(self, form(self._about, buttons, retain_size(self._settings)), 6)
        self._attempts = 0
        view_model.watch(
            None, lambda: (self._status, view_model.feed.connected, self._attempts), self._draw
        )
        view_model.disable_while_recording(self)

    @property
    def _status(self) -> CameraStatus | None:
        status = self._view_model.feed.status
        return status if isinstance(status, CameraStatus) else None

    def _set(self, change: Callable[[MicroManagerSource], None]) -> None:
        """Change the camera. The controls then show what it made of that, even if nothing."""

        def attempt(camera: MicroManagerSource) -> None:
            try:
                change(camera)
            finally:
                self._attempts += 1

        self._view_model.session.feed.control(attempt, show=False)

    def _show_again(self) -> None:
        if configuration := self._view_model.feed.connected:
            self._sources.connect_camera(configuration)

    def _bin(self) -> None:
        binning = self.binning.currentData()
        self._set(lambda camera: camera.set_binning(binning))

    def _apply(self) -> None:
        self._set_region(*(number.value() for number in self.region))

    def _whole(self) -> None:
        if status := self._status:
            self._set_region(0, 0, *status.sensor_shape[::-1])

    def _crop(self) -> None:
        capture = self._view_model.feed.capture
        if capture is None or (region := capture.region) is None:
            self._view_model.notice.emit("Take a frame first, and zoom in on it in the Frame pane.")
            return
        whole = QRectF(0, 0, *region.frame_shape[::-1])
        seen = self._view_model.frame_view.intersected(whole).toRect()
        x, y, width, height = (region.binning * side for side in seen.getRect())  # type: ignore
        self._set_region(region.x + x, region.y + y, width, height)

    def _set_region(self, *sides: float) -> None:
        self._set(lambda camera: camera.set_region(*map(round, sides)))

    def _draw(self) -> None:
        status, connected = self._status, self._view_model.feed.connected
        self._settings.setVisible(status is not None)
        self.connect_button.setEnabled(connected is None)
        self.disconnect_button.setEnabled(connected is not None)
        self.show_button.setEnabled(connected is not None and status is None)
        if status is None:
            self._about.setText(f"{connected.name} is connected." if connected else _INVITATION)
            return
        height, width = status.sensor_shape
        self._about.setText(f"{self._view_model.feed.name}, {width}×{height}")
        set_silently(self.exposure, status.exposure_ms)
        self.binning.clear()
        for binning in status.binnings or [status.region.binning]:
            self.binning.addItem(f"{binning}×{binning}", binning)
        set_silently(self.binning, status.region.binning)
        for number, side in zip(self.region, astuple(status.region), strict=False):
            set_silently(number, side)
