"""The picture, the map and the point cloud of one subject, as the controls and the pointer ask."""

from dataclasses import replace
from functools import partial

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QSplitter, QStackedWidget, QTabWidget, QWidget

from ..images import RgbArray
from ..stable_layout import ElidedLabel
from ..widgets import fill, plain_label, set_silently
from .content import BackgroundRenderer, FocalStackContent, LightFieldContent, VirtualLens
from .controls import LightFieldControls
from .panes import CloudPane, ComparisonPane, MapPane, PicturePane, ViewGridPane

# Points less sure than this mostly float between a surface and what lies behind it.
_CLOUD_CONFIDENCE = 0.1
_INVITATION = (
    "Drop a light field here, or choose Open or Folder.\n\n"
    "Lytro captures (.lfp, .lfr, .raw), ESLF images, folders of views, .h5, .mat and .npy"
)


class LightFieldViewer(QWidget):
    """`readout` is for the owner to place."""

    def __init__(self, controls: LightFieldControls) -> None:
        super().__init__()
        self.subject: LightFieldContent | FocalStackContent | None = None
        self.lens = VirtualLens(0, controls.aperture.value() / 100, (0, 0), all_sharp=False)
        self.picture, self.map, self.cloud = PicturePane(), MapPane(), CloudPane()
        self.readout, self.drawing = ElidedLabel(), BackgroundRenderer(self)
        self._controls, self._cut = controls, (0, 0)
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

        self.drawing.ready.connect(self.picture.show_picture)
        self.picture.dragged.connect(self._move_viewpoint)
        self.picture.picked.connect(lambda y, x: self._focus_on(y, x, self.lens))
        self.map.picked.connect(
            lambda y, x: self._focus_on(y, x, replace(self.lens, viewpoint=(0, 0)))
        )
        for view in (self.picture, self.map, *self.comparison.maps):
            view.pointed.connect(self._read_out)
        self.grid.chosen.connect(self._show_view)
        # Two maps need the whole width.
        self.depth_tabs.currentChanged.connect(
            lambda: self.picture.setVisible(self.depth_tabs.currentWidget() is not self.comparison)
        )
        controls.focus.valueChanged.connect(lambda: self._adjust(focus=controls.focus_value))
        controls.aperture.valueChanged.connect(lambda value: self._adjust(aperture=value / 100))
        controls.all_sharp.toggled.connect(lambda on: self._adjust(all_sharp=on))
        controls.recentre.connect(lambda: self._adjust(viewpoint=(0, 0)))
        controls.epipolar.toggled.connect(self._show_epipolar)
        controls.layer.currentIndexChanged.connect(self._show_layer)
        controls.brightness.valueChanged.connect(lambda: self.picture.set_gain(controls.gain))
        controls.brightness.valueChanged.connect(lambda: self.grid.set_gain(controls.gain))

    def show_subject(self, subject: LightFieldContent | FocalStackContent, *, fresh: bool) -> None:
        """Unless it is `fresh`, it is the same light field, and the lens stays as it is."""
        self.subject = subject
        self._controls.adapt(subject)
        self._pages.setCurrentIndex(1)
        if fresh:
            self.drawing.forget()
            self.picture.show_picture(None)
            self.map.clear()
            self._cut = subject.shape[0] // 2, subject.shape[1] // 2
            self.lens = replace(self.lens, focus=0, viewpoint=(0, 0))
            self._controls.show_gain(subject.gain())
        depth = subject.depth if isinstance(subject, LightFieldContent) else None
        cloud = depth.points(_CLOUD_CONFIDENCE) if depth else None
        self.cloud.show_cloud(cloud, self._controls.gain)
        self.depth_tabs.setTabEnabled(1, isinstance(subject, LightFieldContent))
        dense = subject.dense if isinstance(subject, LightFieldContent) else None
        self.grid.show_views(dense)
        self.comparison.show_depth(depth)
        for pane in (self.grid, self.comparison):
            if dense is None and self.depth_tabs.currentWidget() is pane:
                self.depth_tabs.setCurrentIndex(0)
            self.depth_tabs.setTabEnabled(self.depth_tabs.indexOf(pane), dense is not None)
        self._show_layer()
        self._show_epipolar()
        focus = self.lens.focus
        if focus == 0 and (found := subject.focus_at(*self._cut, self.lens)) is not None:
            focus = found
        self._controls.show_focus(focus)
        self._adjust(focus=focus)

    def _adjust(self, **changes: object) -> None:
        self.lens = replace(self.lens, **changes)  # type: ignore[arg-type]
        if self.subject is not None:
            self.drawing.request(partial(self.subject.picture, self.lens))
            self._read_out(-1, -1)

    def _show_view(self, picture: RgbArray, caption: str) -> None:
        self.drawing.forget()
        self.picture.show_picture(picture)
        self.readout.setText(caption)

    def _move_viewpoint(self, down: float, across: float) -> None:
        """Near things follow the pointer. Half the pane's width crosses the whole grid."""
        if isinstance(self.subject, LightFieldContent):
            grid = np.array(self.subject.field.grid)
            moved = self.lens.viewpoint - 2 * grid * (down, across)
            self._adjust(viewpoint=tuple(moved.clip(-(grid // 2), (grid - 1) // 2).tolist()))

    def _focus_on(self, y: int, x: int, lens: VirtualLens) -> None:
        if self.subject is None:
            return
        self._cut = y, x
        self._show_epipolar()
        if (focus := self.subject.focus_at(y, x, lens)) is not None:
            self._controls.show_focus(focus)
            set_silently(self._controls.all_sharp, False)
            self._adjust(focus=focus, all_sharp=False)

    def _show_epipolar(self) -> None:
        images = None
        if isinstance(self.subject, LightFieldContent) and self._controls.epipolar.isChecked():
            from lfcore.plenoptic.refocusing import epipolar_images

            images = epipolar_images(self.subject.field, *self._cut)
        self.picture.show_epipolar(images, *self._cut)

    def _show_layer(self) -> None:
        name = self._controls.layer.currentData()
        if self.subject is None or (layer := self.subject.layers.get(name)) is None:
            self.map.clear()
            return
        title = name.capitalize() + (layer.unit and f", {layer.unit}")
        colours = "grey" if name == "confidence" else "inferno"
        self.map.show_map(
            layer.values, layer.levels, title, colours, self.subject.shape, reverse=layer.reversed
        )

    def _read_out(self, y: int, x: int) -> None:
        if (subject := self.subject) is None:
            return
        parts = [f"Focus {self.lens.focus:.2f} {subject.focus_unit}"]
        if isinstance(subject, LightFieldContent):
            parts.append("viewpoint {1:+.1f}, {0:+.1f}".format(*self.lens.viewpoint))
        if y >= 0:
            parts = [f"x {x}, y {y}"] + [
                f"{name} {layer.at(y, x, subject.shape):.3f} {layer.unit}".strip()
                for name, layer in subject.layers.items()
            ]
            if (
                isinstance(subject, LightFieldContent)
                and subject.depth
                and subject.depth.upsampling
            ):
                parts.append(f"without new views {subject.depth.upsampling.without[y, x]:.3f} px")
        self.readout.setText("    ".join(parts))
