"""The pane of the regions of interest and their traces."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtGui import QAction, QColor
from PySide6.QtWidgets import QListWidget, QListWidgetItem, QWidget

from lfcore.analysis.traces import Trace

from ... import dialogs
from ...stable_layout import action_button
from ...widgets import button, column, fill, row, with_tooltip
from ..display import region_colour
from ..view_model import ViewModel

# The samples on the plot, shared among the regions. The export has them all.
_SAMPLES_SHOWN = 8000
# This many of each region's earlier segments are drawn, with this alpha out of 255.
_EARLIER_SHOWN, _EARLIER_ALPHA = 3, 70
_NEARLY_FULL = (
    "The traces are nearly full, and will soon drop their oldest samples. Export them now."
)


class TracesPane(QWidget):
    """The traces pane lists the regions of interest, and plots their ΔF/F over time."""

    def __init__(self, view_model: ViewModel, export: QAction) -> None:
        super().__init__()
        self._view_model, self._traces = view_model, view_model.session.preview.traces
        self.names = with_tooltip(QListWidget(), "Double-click a name to change it")
        self.names.itemChanged.connect(self._rename)
        self.add_button = button(
            "Add",
            "Place a box at the cursor. Move and size it in Slices or Projections, where a double "
            "click also places one.",
            view_model.add_region,
        )
        self.remove_button = button("Remove", "Remove the chosen region", self._remove)
        self.clear_button = button("Clear", "Start the traces afresh", self._clear)
        self.plot = pg.PlotWidget(background="k", enableMenu=False)
        self.plot.setLabel("left", "ΔF/F, %")
        self.plot.setMinimumHeight(80)
        self._curves: list[Any] = []
        side = column(
            self.names,
            row(self.add_button, self.remove_button),
            row(self.clear_button, action_button(export)),
        )
        side.setFixedWidth(190)
        self.names.setMinimumHeight(30)
        fill(self, row(side, self.plot, stretch=1), 4)
        view_model.watch(
            self, lambda: [(r.key, r.name) for r in view_model.regions], self._list_regions
        )
        view_model.watch(
            self, lambda: view_model.regions and self._traces.revision, self._draw, 0.1
        )
        view_model.watch(None, lambda: self._traces.nearly_full, self._warn_if_full, 1.0)

    def _remove(self) -> None:
        if not (regions := self._view_model.regions):
            return
        chosen = regions[self.names.currentRow()]
        question = f"The trace of {chosen.name} has not been exported, and will be lost. Remove it?"
        if not self._traces.has_unexported([chosen]) or dialogs.confirm(self, question):
            self._view_model.set_regions(
                [r for r in self._view_model.regions if r.key != chosen.key]
            )

    def _clear(self) -> None:
        question = "The traces have not been exported, and will be lost. Clear them?"
        if not self._traces.has_unexported() or dialogs.confirm(self, question):
            self._traces.clear()

    def _warn_if_full(self) -> None:
        if self._traces.nearly_full:
            self._view_model.problem.emit(_NEARLY_FULL)

    def _rename(self, item: QListWidgetItem) -> None:
        regions, index = list(self._view_model.regions), self.names.row(item)
        regions[index] = replace(regions[index], name=item.text())
        self._view_model.set_regions(regions)

    def _list_regions(self) -> None:
        with QSignalBlocker(self.names):
            chosen = self.names.currentRow()
            self.names.clear()
            for region in self._view_model.regions:
                item = QListWidgetItem(region.name, self.names)
                item.setData(Qt.ItemDataRole.DecorationRole, QColor(region_colour(region)))
                item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)
            self.names.setCurrentRow(min(chosen, self.names.count() - 1))
        self.remove_button.setEnabled(bool(self._view_model.regions))

    def _draw(self) -> None:
        regions = self._view_model.regions
        traces = self._traces.read(_SAMPLES_SHOWN // max(1, len(regions)), earlier=_EARLIER_SHOWN)
        while len(self._curves) > len(traces):
            self.plot.removeItem(self._curves.pop())
        self._curves += [self.plot.plot() for _ in traces[len(self._curves) :]]
        timed = all(map(_has_times, traces))
        self.plot.setLabel("bottom", "Time, s" if timed else "Frame")
        for index, (curve, trace) in enumerate(zip(self._curves, traces, strict=True)):
            colour = QColor(region_colour(trace.region))
            colour.setAlpha(255 if index < len(regions) else _EARLIER_ALPHA)
            curve.setData(
                trace.time_s if timed else trace.frame,
                100 * np.nan_to_num(trace.dff),
                connect=np.isfinite(trace.dff) & np.roll(np.isfinite(trace.dff), -1),
                pen=colour,
            )


def _has_times(trace: Trace) -> bool:
    """Return whether every sample has a time, and the times never run backwards."""
    return bool(np.isfinite(trace.time_s).all() and (np.diff(trace.time_s) >= 0).all())
