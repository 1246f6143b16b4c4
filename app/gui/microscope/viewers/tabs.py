"""The middle of the microscope tab: the volume's viewers, with a caption and a colour bar."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLabel, QStackedWidget, QTabBar, QWidget

from lfcore.acquisition.micromanager import CameraStatus

from ...images import has_opengl, to_pixmap
from ...stable_layout import ElidedLabel, MessageArea
from ...widgets import column, fill, plain_label, row, tooltip_text
from ..view_model import ViewModel
from .slices import SliceViewer

_NO_OPENGL = (
    "These are projections, because the 3D view needs OpenGL and this display does not offer it. "
    "Install or update the graphics driver (on Debian: libgl1-mesa-dri)."
)
_SLICES_TIP = (
    "Click to move the cursor, and double-click to place a region. The wheel zooms, and the right "
    "button pans."
)
_HANDLING = {"keep": "", "rld": " Richardson-Lucy is shown in its place.", "reject": " Rejected."}


class ViewerTabs(QWidget):
    """These tabs show the volume in 3D, as projections or as slices.

    `volume` is the 3D viewer, or None without OpenGL. `hint` says why there is no volume, and
    `mark` warns of a flagged one. `picture` is the widget that saved pictures and movies show. The
    window's messages float in `message_area`, which lies outside it.
    """

    def __init__(self, view_model: ViewModel) -> None:
        super().__init__()
        self._view_model = view_model
        self.tabs, self._stack = QTabBar(drawBase=False, expanding=False), QStackedWidget()
        self.slices = SliceViewer(view_model, projecting=False)
        self.projections = SliceViewer(view_model, projecting=True)
        self.volume = None
        if has_opengl():
            from .volume import VolumeViewer

            self.volume = view = VolumeViewer()
            self._add(view, "3D", "A drag turns it, the wheel zooms, and a double click resets it.")
            view_model.watch(
                view,
                lambda: (view_model.scene, view_model.regions),
                lambda: view.show_scene(view_model.scene, view_model.regions),
            )
        self._add(self.projections, "Projections", _SLICES_TIP)
        self._add(self.slices, "Slices", _SLICES_TIP)
        self.tabs.currentChanged.connect(self._stack.setCurrentIndex)

        self.caption, self.hint, self.mark = ElidedLabel(), plain_label(), plain_label()
        self.caption.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self.hint.setMargin(8)
        self.mark.setStyleSheet("background: #f9a825; color: black; padding: 3px")
        for label in (self.hint, self.mark):
            label.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
            label.hide()
        self._colour_bar_ends, self._colour_bar = [plain_label(wrap=False) for _ in "ab"], QLabel()
        self._colour_bar.setFixedSize(160, 8)
        legend = row(
            QWidget(),
            self._colour_bar_ends[0],
            self._colour_bar,
            self._colour_bar_ends[1],
            plain_label(" "),
            stretch=0,
        )
        self.picture = column(
            MessageArea(self._stack, self.hint, self.mark, top=True), legend, stretch=0
        )
        self.picture.setObjectName("picture")
        self.picture.setStyleSheet("#picture { background: black } QLabel { color: #c8d0dc }")
        self.picture.setAttribute(Qt.WidgetAttribute.WA_StyledBackground)
        no_opengl = plain_label(_NO_OPENGL)
        heading = row(self.tabs, self.caption, stretch=1)
        self.message_area = MessageArea(self.picture)
        fill(self, column(heading, no_opengl, self.message_area, stretch=2))
        no_opengl.setVisible(self.volume is None)
        view_model.watch(self, self._texts, self._show_texts)
        view_model.watch(self, lambda: view_model.scene, self._draw_legend)

    @property
    def current(self) -> QWidget | None:
        """Return the viewer that is on show."""
        return self._stack.currentWidget()

    def _add(self, view: QWidget, name: str, tip: str) -> None:
        self._stack.addWidget(view)
        self.tabs.setTabToolTip(self.tabs.addTab(name), tooltip_text(tip))

    def _texts(self) -> tuple[str, str, str]:
        """Return the texts of `caption`, `hint` and `mark`."""
        result, steady = self._view_model.preview.result, self._view_model.preview.steady
        if result is None:
            return "", self._why_no_volume(), ""
        caption = "{2}×{1}×{0} voxels".format(*result.volume.data.shape)
        if result.detail is not None:
            held = ", held for the traces" * bool(self._view_model.regions)
            caption += f", preview detail{held}"
        verdict = result.verdict if result.verdict and result.verdict.handling != "keep" else steady
        mark = ""
        if verdict is not None and verdict.flagged:
            mark = f"{verdict.summary}{_HANDLING[verdict.handling]} {verdict.remedy}"
        return caption, "", mark

    def _why_no_volume(self) -> str:
        feed, preview = self._view_model.feed, self._view_model.preview
        if preview.problem or feed.opening or preview.busy:
            return preview.problem
        if feed.status is None:
            return "Connect a camera, open files, or show the simulation."
        if isinstance(feed.status, CameraStatus) and feed.status.scope_problem:
            return f"{feed.status.scope_problem}."
        if feed.capture is None:
            return "Press Live or Snap." if feed.recordable else "Waiting for the first frame."
        if feed.scope is None:
            return "A volume needs a calibration: press Calibrate, or choose a scope that you have."
        off = self._view_model.session.preview.settings.method is None
        return "Reconstruction is off. Choose a method to switch it on." * off

    def _show_texts(self) -> None:
        for label, text in zip((self.caption, self.hint, self.mark), self._texts(), strict=True):
            label.setText(text)
            label.setVisible(bool(text) or label is self.caption)

    def _draw_legend(self) -> None:
        if (scene := self._view_model.scene) is None:
            texts = ["", ""]
            self._colour_bar.clear()
        else:
            self._colour_bar.setPixmap(
                to_pixmap(scene.display.colour_map[None]).scaled(self._colour_bar.size())
            )
            if scene.display.by_depth:
                texts = [f"z = {depth:g} µm" for depth in scene.depths_um]
            else:
                texts = [f"{float(f'{level:.2g}'):g}" for level in scene.levels]
                texts[1] += " counts"
        for label, text in zip(self._colour_bar_ends, texts, strict=True):
            label.setText(text)
