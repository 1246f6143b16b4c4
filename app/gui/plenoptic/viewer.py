"""The tab's viewer, which keeps its panes in step with the controls and the pointer."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from PySide6.QtCore import QObject, Qt, QTimer, Signal
from PySide6.QtWidgets import QSplitter, QStackedWidget, QTabWidget, QWidget

from lfcore.common.errors import error_message

from ..images import RgbArray
from ..stable_layout import ElidedLabel
from ..widgets import fill, plain_label, set_silently
from .content import Content, LightFieldContent, VirtualLens
from .controls import LightFieldControls
from .panes import CloudPane, ComparisonPane, MapPane, PicturePane, ViewGridPane

# Points less sure than this mostly float between a surface and what lies behind it.
_MIN_CLOUD_CONFIDENCE = 0.1
_INVITATION = (
    "Drop a light field here, or choose Open or Folder.\n\n"
    "Lytro captures (.lfp, .lfr, .raw), ESLF images, folders of views, .h5, .mat and .npy"
)


class LightFieldViewer(QWidget):
    """The viewer shows one content: its picture through `lens`, and beside that its depth panes.

    `readout` is a label with the values under the pointer. The viewer's owner places it.
    """

    def __init__(self, controls: LightFieldControls) -> None:
        super().__init__()
        self.content: Content | None = None
        self.lens = VirtualLens(0, controls.aperture.value() / 100, (0, 0), all_in_focus=False)
        self.picture, self.map, self.cloud = PicturePane(), MapPane(), CloudPane()
        self.readout, self.renderer = ElidedLabel(), BackgroundRenderer(self)
        self._controls, self._epipolar_pixel = controls, (0, 0)
        self.depth_tabs = QTabWidget()
        # The right edge stays where it is when the two maps take the picture's room.
        self.depth_tabs.setStyleSheet("QTabWidget::tab-bar { alignment: right }")
        self.grid, self.comparison = ViewGridPane(), ComparisonPane()
        for pane, title, tip in (
            (self.map, "Map", "Disparity, depth or confidence"),
            (self.cloud, "3D", "The scene as a cloud of points"),
            (self.grid, "New views", "Which views were measured, and which are new"),
            (self.comparison, "Without and with", "The disparity before and after the new views"),
        ):
            self.depth_tabs.setTabToolTip(self.depth_tabs.addTab(pane, title), tip)
        panes = QSplitter(childrenCollapsible=False)
        panes.addWidget(self.picture)
        panes.addWidget(self.depth_tabs)
        panes.setSizes([10_000, 10_000])
        invitation = plain_label(_INVITATION)
        invitation.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._pages = QStackedWidget()
        for page in (invitation, panes):
            self._pages.addWidget(page)
        fill(self, self._pages)

        self.renderer.ready.connect(self.picture.show_picture)
        self.picture.dragged.connect(self._move_viewpoint)
        self.picture.picked.connect(lambda y, x: self._focus_on(y, x, self.lens))
        self.map.picked.connect(
            lambda y, x: self._focus_on(y, x, replace(self.lens, viewpoint=(0, 0)))
        )
        for view in (self.picture, self.map, *self.comparison.maps):
            view.pointed.connect(self._update_readout)
        self.grid.chosen.connect(self._show_view)
        # Two maps need the whole width.
        self.depth_tabs.currentChanged.connect(
            lambda: self.picture.setVisible(self.depth_tabs.currentWidget() is not self.comparison)
        )
        controls.focus.valueChanged.connect(lambda: self._adjust_lens(focus=controls.focus_value))
        controls.aperture.valueChanged.connect(
            lambda value: self._adjust_lens(aperture=value / 100)
        )
        controls.all_in_focus.toggled.connect(lambda on: self._adjust_lens(all_in_focus=on))
        controls.recentre.connect(lambda: self._adjust_lens(viewpoint=(0, 0)))
        controls.epipolar.toggled.connect(self._show_epipolar)
        controls.layer.currentIndexChanged.connect(self._show_layer)
        controls.brightness.valueChanged.connect(lambda: self.picture.set_gain(controls.gain))
        controls.brightness.valueChanged.connect(lambda: self.grid.set_gain(controls.gain))

    @property
    def light_field(self) -> LightFieldContent | None:
        """Return the content if it is a light field, and None if it is a focal stack or absent."""
        return self.content if isinstance(self.content, LightFieldContent) else None

    def show_content(self, content: Content, *, reset: bool) -> None:
        """Show this content in all the panes.

        `reset` is for a new capture, and puts the focus, the viewpoint and the brightness back.
        """
        self.content = content
        self._controls.adapt_to(content)
        self._pages.setCurrentIndex(1)
        if reset:
            self.renderer.discard()
            self.picture.show_picture(None)
            self.map.clear()
            self._epipolar_pixel = content.shape[0] // 2, content.shape[1] // 2
            self.lens = replace(self.lens, focus=0, viewpoint=(0, 0))
            self._controls.show_gain(content.initial_gain())
        self._show_depth_panes()
        self._show_layer()
        self._show_epipolar()
        focus = self.lens.focus
        if focus == 0 and (found := content.focus_at(*self._epipolar_pixel, self.lens)) is not None:
            focus = found
        self._controls.show_focus(focus)
        self._adjust_lens(focus=focus)

    def _show_depth_panes(self) -> None:
        """Fill the panes beside the map, and disable those that have nothing to show."""
        content = self.light_field
        depth = content.depth if content else None
        cloud = depth.points(_MIN_CLOUD_CONFIDENCE) if depth else None
        self.cloud.show_cloud(cloud, self._controls.gain)
        self.depth_tabs.setTabEnabled(1, content is not None)
        upsampled = content.upsampled if content else None
        self.grid.show_views(upsampled)
        self.comparison.show_depth(depth)
        for pane in (self.grid, self.comparison):
            if upsampled is None and self.depth_tabs.currentWidget() is pane:
                self.depth_tabs.setCurrentIndex(0)
            self.depth_tabs.setTabEnabled(self.depth_tabs.indexOf(pane), upsampled is not None)

    def _adjust_lens(self, **changes: object) -> None:
        """Change fields of the lens, and have the picture rendered again."""
        self.lens = replace(self.lens, **changes)  # type: ignore[arg-type]
        if self.content is not None:
            self.renderer.request(partial(self.content.render, self.lens))
            self._update_readout(-1, -1)

    def _show_view(self, picture: RgbArray, caption: str) -> None:
        self.renderer.discard()
        self.picture.show_picture(picture)
        self.readout.setText(caption)

    def _move_viewpoint(self, down: float, across: float) -> None:
        """Move the viewpoint so that near things follow a drag. Half the pane crosses the grid."""
        if self.light_field is not None:
            grid = np.array(self.light_field.field.grid)
            moved = self.lens.viewpoint - 2 * grid * (down, across)
            self._adjust_lens(viewpoint=tuple(moved.clip(-(grid // 2), (grid - 1) // 2).tolist()))

    def _focus_on(self, y: int, x: int, lens: VirtualLens) -> None:
        """Focus on pixel (y, x) of this lens's picture, and cut the epipolar images there."""
        if self.content is None:
            return
        self._epipolar_pixel = y, x
        self._show_epipolar()
        if (focus := self.content.focus_at(y, x, lens)) is not None:
            self._controls.show_focus(focus)
            set_silently(self._controls.all_in_focus, False)
            self._adjust_lens(focus=focus, all_in_focus=False)

    def _show_epipolar(self) -> None:
        images = None
        if self.light_field is not None and self._controls.epipolar.isChecked():
            from lfcore.plenoptic.refocusing import epipolar_images

            images = epipolar_images(self.light_field.field, *self._epipolar_pixel)
        self.picture.show_epipolar(images, *self._epipolar_pixel)

    def _show_layer(self) -> None:
        name = self._controls.layer.currentData()
        if self.content is None or (layer := self.content.layers.get(name)) is None:
            self.map.clear()
            return
        title = name.capitalize() + (layer.unit and f", {layer.unit}")
        colours = "grey" if name == "confidence" else "inferno"
        self.map.show_map(
            layer.values, layer.levels, title, colours, self.content.shape, reverse=layer.reversed
        )

    def _update_readout(self, y: int, x: int) -> None:
        """Show the maps' values at pixel (y, x), or for a negative y, the lens's settings."""
        if (content := self.content) is None:
            return
        parts = [f"Focus {self.lens.focus:.2f} {content.focus_unit}"]
        if self.light_field is not None:
            parts.append("viewpoint {1:+.1f}, {0:+.1f}".format(*self.lens.viewpoint))
        if y >= 0:
            parts = [f"x {x}, y {y}"] + [
                f"{name} {layer.value_at(y, x, content.shape):.3f} {layer.unit}".strip()
                for name, layer in content.layers.items()
            ]
            depth = self.light_field and self.light_field.depth
            if depth and depth.upsampling:
                parts.append(f"without new views {depth.upsampling.without[y, x]:.3f} px")
        self.readout.setText("    ".join(parts))


class BackgroundRenderer(QObject):
    """The renderer makes one picture at a time on a thread, and keeps only the newest request.

    On the window's thread, `ready` carries each picture, and `failed` an error's message.
    """

    ready = Signal(object)
    failed = Signal(str)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._waiting: Callable[[], object] | None = None
        self._thread: threading.Thread | None = None
        self._outcome: list[object] = []
        self._timer = QTimer(self, interval=8)
        self._timer.timeout.connect(self._poll)

    @property
    def busy(self) -> bool:
        """Return whether a picture is being rendered, or has yet to be delivered."""
        return self._timer.isActive()

    def request(self, render: Callable[[], object]) -> None:
        """Have `render` called as soon as the thread is free, in place of any waiting request."""
        self._waiting = render
        self._timer.start()
        self._poll()

    def discard(self) -> None:
        """Drop the waiting request, and the result of the one that is being rendered."""
        self._waiting, self._outcome = None, []

    def shut_down(self) -> None:
        """Drop all requests, and wait for the thread to end."""
        self.discard()
        self._timer.stop()
        if self._thread is not None:
            self._thread.join()

    def _poll(self) -> None:
        if self._thread is not None and self._thread.is_alive():
            return
        done, self._outcome = self._outcome, []
        if (render := self._waiting) is None:
            self._timer.stop()
        else:
            self._waiting = None
            self._thread = threading.Thread(
                target=_run_into, args=(render, self._outcome), daemon=True
            )
            self._thread.start()
        for result in done:
            if isinstance(result, Exception):
                self.failed.emit(error_message(result))
            else:
                self.ready.emit(result)


def _run_into(render: Callable[[], object], outcome: list[object]) -> None:
    """Append the result of `render`, or the exception that it raises, to `outcome`."""
    try:
        outcome.append(render())
    except Exception as error:
        outcome.append(error)
