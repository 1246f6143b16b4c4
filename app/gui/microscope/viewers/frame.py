"""The raw frame, with its histogram and its saturated pixels."""

import numpy as np
import pyqtgraph as pg
from PySide6.QtWidgets import QWidget

from lfcore.calibration.sensor import saturated_pixels, sum_blocks
from lfcore.io.images import Frame, size_text

from ...images import ImageView, auto_levels, finite_sample
from ...stable_layout import ElidedLabel
from ...widgets import checkbox, column, fill, row, with_tooltip
from ..view_model import ViewModel

_LARGE_PIXELS = 500_000
_RED = np.array([(0, 0, 0, 0), (255, 0, 0, 255)], np.uint8)


class FrameViewer(QWidget):
    """Saturated pixels are red. The band on the histogram is the contrast, and can be dragged."""

    def __init__(self, hub: ViewModel) -> None:
        super().__init__()
        self._view_model, self._shape = hub, (0, 0)
        self.view = with_tooltip(ImageView(), "Saturated pixels are red. The wheel zooms.")
        self.view.box.setDefaultPadding(0.01)
        self.view.box.sigRangeChanged.connect(self._zoomed)
        self._red = pg.ImageItem(axisOrder="row-major")
        self.view.box.addItem(self._red, ignoreBounds=True)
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
        hub.watch(self, self._inputs, self._draw, 0.06)

    def _inputs(self) -> object:
        return self._view_model.feed.capture, self.automatic.isChecked(), self._block()

    def _block(self) -> int:
        """The frame's pixels across one of the screen's."""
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
            for item in (self.view.image, self._red, self._curve):
                item.clear()
            self.about.clear()
            return
        if frame.shape != self._shape:
            self._shape = frame.shape
            self.view.box.enableAutoRange()
        self._show(frame)
        if self.automatic.isChecked():
            self.band.setRegion(auto_levels(frame))
        self._set_levels()
        self._draw_histogram(frame)
        count = self._mark(saturated_pixels(frame, capture.saturation_level))
        self.about.setText(
            f"{size_text(frame.shape)}, {f'{count:,}' if count else 'none'} saturated"
        )

    def _show(self, frame: Frame) -> None:
        """pyqtgraph would take ten times as long to shrink a large frame."""
        block = min(self._block(), *frame.shape) if frame.size > _LARGE_PIXELS else 1
        shown = frame if block == 1 else sum_blocks(frame, block) / block**2
        self.view.image.setImage(shown, autoLevels=False)
        self.view.image.setRect(0, 0, shown.shape[1] * block, shown.shape[0] * block)

    def _draw_histogram(self, frame: Frame) -> None:
        values = finite_sample(frame)
        low, high = min(0.0, float(values.min())), max(float(values.max()), 1e-9)
        # The axis moves in doublings, so that it stands still. Integers get whole bins.
        high = 2.0 ** np.ceil(np.log2(high * 1.0001))
        bins = int(min(128, high - low)) if frame.dtype.kind != "f" else 128
        counts, edges = np.histogram(values, max(bins, 1), (low, high))
        self._curve.setData(edges, np.log1p(counts))

    def _mark(self, mask: Frame) -> int:
        """A single saturated pixel shows at any zoom."""
        if not (count := int(np.count_nonzero(mask))):
            self._red.clear()
            return 0
        block = min(self._block(), *mask.shape)
        for _ in "yx":
            mask = np.pad(mask, ((0, -len(mask) % block), (0, 0)))
            mask = np.ascontiguousarray(mask.reshape(-1, block, mask.shape[1]).any(1).T)
        self._red.setImage(mask.view(np.uint8), lut=_RED, levels=(0, 1))
        self._red.setRect(0, 0, mask.shape[1] * block, mask.shape[0] * block)
        return count
