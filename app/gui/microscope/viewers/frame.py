"""The viewer of the raw frame, with its histogram and its saturated pixels."""

import numpy as np
import pyqtgraph as pg
from PySide6.QtWidgets import QWidget

from lfcore.calibration.sensor import saturated_pixels, sum_blocks
from lfcore.io.images import Frame, size_text

from ...images import ImageView, auto_levels, finite_sample
from ...stable_layout import ElidedLabel
from ...widgets import checkbox, column, fill, row, with_tooltip
from ..view_model import ViewModel

# A larger frame is binned here, because pyqtgraph would take ten times as long to shrink it.
_LARGE_PIXELS = 500_000
# A camera may be far faster than the eye, and drawing takes time from the reconstruction.
_REDRAW_S = 0.06
_HISTOGRAM_BINS = 128
_CLEAR_OR_RED = np.array([(0, 0, 0, 0), (255, 0, 0, 255)], np.uint8)


class FrameViewer(QWidget):
    """This viewer shows the newest raw frame, with its saturated pixels in red.

    The `band` on the histogram spans the contrast's limits, and the user can drag it.
    """

    def __init__(self, view_model: ViewModel) -> None:
        super().__init__()
        self._view_model, self._shape = view_model, (0, 0)
        self.view = with_tooltip(ImageView(), "Saturated pixels are red. The wheel zooms.")
        self.view.box.setDefaultPadding(0.01)
        self.view.box.sigRangeChanged.connect(self._zoomed)
        self._overlay = pg.ImageItem(axisOrder="row-major")
        self.view.box.addItem(self._overlay, ignoreBounds=True)
        self.histogram = pg.PlotWidget(background="k", enableMenu=False)
        self.histogram.setFixedHeight(62)
        self.histogram.hideAxis("left")
        self.histogram.hideButtons()
        self.histogram.setMouseEnabled(False, False)
        with_tooltip(
            self.histogram, "Pixels by their counts, on a log scale. Drag the band's edges."
        )
        self._curve = self.histogram.plot(stepMode="center", fillLevel=0, brush="#9aa4b2", pen=None)
        self.band = pg.LinearRegionItem(brush="#2f74c030", pen="#5aa0f0", swapMode="block")
        self.band.sigRegionChanged.connect(self._set_levels)
        self.histogram.addItem(self.band, ignoreBounds=True)
        self.automatic = checkbox("Auto", "Set the contrast from each frame", True)
        self.about = ElidedLabel()
        footer = row(self.about, self.automatic, stretch=0)
        fill(self, column(self.view, self.histogram, footer, stretch=0), 2)
        view_model.watch(self, self._inputs, self._draw, _REDRAW_S)

    def _inputs(self) -> object:
        return self._view_model.feed.capture, self.automatic.isChecked(), self._pixels_per_dot()

    def _pixels_per_dot(self) -> int:
        """Return how many of the frame's pixels lie across one of the screen's, rounded up."""
        return max(1, int(self.view.box.viewRect().width() / max(1, self.view.width()) + 0.999))

    def _zoomed(self) -> None:
        self._view_model.frame_view = self.view.box.viewRect()

    def _set_levels(self) -> None:
        if self.band.moving or any(line.moving for line in self.band.lines):
            self.automatic.setChecked(False)
        low, high = self.band.getRegion()
        self.view.image.setLevels((low, max(high, low + 1e-9)))

    def _draw(self) -> None:
        capture = self._view_model.feed.capture
        if capture is None or (frame := capture.pixels) is None:
            for item in (self.view.image, self._overlay, self._curve):
                item.clear()
            self.about.clear()
            return
        if frame.shape != self._shape:
            self._shape = frame.shape
            self.view.box.enableAutoRange()
        self._draw_frame(frame)
        if self.automatic.isChecked():
            self.band.setRegion(auto_levels(frame))
        self._set_levels()
        self._draw_histogram(frame)
        count = self._mark_saturated(saturated_pixels(frame, capture.saturation_level))
        self.about.setText(
            f"{size_text(frame.shape)}, {f'{count:,}' if count else 'none'} saturated"
        )

    def _draw_frame(self, frame: Frame) -> None:
        block = min(self._pixels_per_dot(), *frame.shape) if frame.size > _LARGE_PIXELS else 1
        shown = frame if block == 1 else sum_blocks(frame, block) / block**2
        self.view.image.setImage(shown, autoLevels=False)
        self.view.image.setRect(0, 0, shown.shape[1] * block, shown.shape[0] * block)

    def _draw_histogram(self, frame: Frame) -> None:
        values = finite_sample(frame)
        low, high = min(0.0, float(values.min())), max(float(values.max()), 1e-9)
        # The axis moves in doublings, so that it stands still. Integers get whole bins.
        high = 2.0 ** np.ceil(np.log2(high * 1.0001))
        bins = int(min(_HISTOGRAM_BINS, high - low)) if frame.dtype.kind != "f" else _HISTOGRAM_BINS
        counts, edges = np.histogram(values, max(bins, 1), (low, high))
        self._curve.setData(edges, np.log1p(counts))

    def _mark_saturated(self, mask: Frame) -> int:
        """Draw the mask's pixels in red, so that a single one shows at any zoom, and count them."""
        if not (count := int(np.count_nonzero(mask))):
            self._overlay.clear()
            return 0
        block = min(self._pixels_per_dot(), *mask.shape)
        for _ in "yx":
            mask = np.pad(mask, ((0, -len(mask) % block), (0, 0)))
            mask = np.ascontiguousarray(mask.reshape(-1, block, mask.shape[1]).any(1).T)
        self._overlay.setImage(mask.view(np.uint8), lut=_CLEAR_OR_RED, levels=(0, 1))
        self._overlay.setRect(0, 0, mask.shape[1] * block, mask.shape[0] * block)
        return count
