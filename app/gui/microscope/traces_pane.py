"""The regions, and their ΔF/F over time."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtGui import QAction, QColor
from PySide6.QtWidgets import QListWidget, QListWidgetItem, QWidget

from ..widgets import action_button, button, column, fill, row, with_tip
from .hub import Hub
from .look import region_colour

# The samples on the plot, shared among the regions. The export has them all.
_SAMPLES_SHOWN = 8000


class TracesPane(QWidget):
    def __init__(self, hub: Hub, export: QAction) -> None:
        super().__init__()
        self._hub, self._traces = hub, hub.session.preview.traces
        self.names = with_tip(QListWidget(), "Double-click a name to change it")
        self.names.itemChanged.connect(self._rename)
        self.add_button = button(
            "Add",
            "Place a box at the cursor. Move and size it in Slices or Projections, where a double "
            "click also places one.",
            hub.add_region,
        )
        self.remove_button = button("Remove", "Remove the chosen region", self._remove)
        clear = button("Clear", "Start the traces afresh", self._traces.clear)
        self.plot = pg.PlotWidget(background="k", enableMenu=False)
        self.plot.setLabel("left", "ΔF/F, %")
        self.plot.setMinimumHeight(80)
        self._curves: list[Any] = []
        side = column(
            self.names, row(self.add_button, self.remove_button), row(clear, action_button(export))
        )
        side.setFixedWidth(190)
        self.names.setMinimumHeight(30)
        fill(self, row(side, self.plot, stretch=1), 4)
        hub.watch(self, lambda: [(r.key, r.name) for r in hub.regions], self._list)
        hub.watch(self, lambda: hub.regions and self._traces.revision, self._draw, 0.1)

    def _remove(self) -> None:
        if regions := list(self._hub.regions):
            del regions[self.names.currentRow()]
            self._hub.set_regions(regions)

    def _rename(self, item: QListWidgetItem) -> None:
        regions, index = list(self._hub.regions), self.names.row(item)
        regions[index] = replace(regions[index], name=item.text())
        self._hub.set_regions(regions)

    def _list(self) -> None:
        with QSignalBlocker(self.names):
            self.names.clear()
            for region in self._hub.regions:
                item = QListWidgetItem(region.name, self.names)
                item.setData(Qt.ItemDataRole.DecorationRole, QColor(region_colour(region)))
                item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)
        self.remove_button.setEnabled(bool(self._hub.regions))

    def _draw(self) -> None:
        traces = self._traces.read(_SAMPLES_SHOWN // max(1, len(self._hub.regions)))
        while len(self._curves) > len(traces):
            self.plot.removeItem(self._curves.pop())
        self._curves += [self.plot.plot() for _ in traces[len(self._curves) :]]
        timed = all(
            np.isfinite(trace.time_s).all() and (np.diff(trace.time_s) >= 0).all()
            for trace in traces
        )
        self.plot.setLabel("bottom", "Time, s" if timed else "Frame")
        for curve, trace in zip(self._curves, traces, strict=True):
            joined = (np.diff(trace.segment, append=0) == 0) & np.isfinite(trace.change)
            curve.setData(
                trace.time_s if timed else trace.frame,
                100 * np.nan_to_num(trace.change),
                connect=joined & np.roll(np.isfinite(trace.change), -1),
                pen=region_colour(trace.region),
            )
