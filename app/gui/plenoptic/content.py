"""What the tab shows of a light field, or of a processed picture, behind one interface."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QObject, QTimer, Signal

from lfcore.common.errors import InputError, error_message
from lfcore.common.progress import Progress

from ..images import RgbArray

if TYPE_CHECKING:
    from lfcore.plenoptic.depth.depth_map import DepthMap
    from lfcore.plenoptic.io.lytro import ProcessedPicture
    from lfcore.plenoptic.light_field import LightField
if TYPE_CHECKING:
    from lfcore.plenoptic.depth.depth_map import DepthMap
    from lfcore.plenoptic.io.lytro import ProcessedPicture
    from lfcore.plenoptic.light_field import LightField


FloatMap = NDArray[np.float32]


@dataclass(frozen=True)
class VirtualLens:
    focus: float
    aperture: float
    viewpoint: tuple[float, float]
    all_sharp: bool


@dataclass(frozen=True)
class MapLayer:
    """A map for the pane. Near is bright, so where larger is farther, colours are `reversed`."""

    values: FloatMap
    unit: str
    levels: tuple[float, float]
    reversed: bool = False

    def at(self, y: int, x: int, shape: tuple[int, int]) -> float:
        """The value under a pixel of a picture of this shape."""
        height, width = self.values.shape
        return float(self.values[y * height // shape[0], x * width // shape[1]])


class LightFieldContent:
    """A light field, and its depth once that is known."""

    focus_unit = "px"

    def __init__(self, field: "LightField", depth: "DepthMap | None" = None) -> None:
        self.field, self.depth, self.shape = field, depth, field.shape
        self.focus_range = depth.span if depth else (-2.0, 2.0)
        self.dense = depth.upsampling.field if depth and depth.upsampling else None
        self.layers: dict[str, MapLayer] = {}
        if depth is not None:
            self.layers["disparity"] = MapLayer(depth.disparity, "px", depth.levels())
            if (geometry := depth.geometry) is not None:
                metric = geometry.depth(depth.disparity)
                self.layers["depth"] = MapLayer(
                    metric, geometry.unit, _levels(metric), reversed=True
                )
            self.layers["confidence"] = MapLayer(depth.confidence, "", (0, 1))

    def describe(self) -> list[str]:
        scale = "Depth is only relative: the file does not give the camera's geometry."
        if self.field.geometry is not None:
            scale = f"Depth is metric, in {self.field.geometry.unit}."
        size = f"{self.field.describe()}."
        if self.depth and self.dense:
            rows, columns = self.dense.grid
            size += f" New views, to {columns}×{rows}, changed {self.depth.changed:.2%} of the map."
        return [size, scale, *self.field.notes]

    def lacks(self, upsample: bool | None) -> bool:
        """Whether its depth, or the new views that this setting asks for, are still to be made."""
        from lfcore.plenoptic.depth.estimation import wants_new_views

        return self.depth is None or (not self.dense and wants_new_views(self.field, upsample))

    def gain(self) -> float:
        """What makes a dark light field fit to look at."""
        centre = self.field.centre
        top = float(np.percentile(centre[::3, ::3], 97)) / np.iinfo(centre.dtype).max
        return max(1, 0.7 / max(top, 0.01))

    def focus_at(self, y: int, x: int, lens: VirtualLens) -> float | None:
        if self.depth is None:
            return None
        # The picture is seen from the viewpoint, and the map from the centre.
        place, focus = np.array([y, x]), lens.focus
        for _ in range(3):
            moved = place + (focus - lens.focus) * np.array(lens.viewpoint)
            row, column = moved.round().clip(0, np.subtract(self.shape, 1)).astype(int)
            focus = float(self.depth.disparity[row, column])
        return focus

    def picture(self, lens: VirtualLens) -> RgbArray:
        from lfcore.plenoptic.refocusing import refocus

        if lens.all_sharp and self.depth is not None and lens.viewpoint == (0, 0):
            return self._sharp
        aperture = 0 if lens.all_sharp else lens.aperture
        return refocus(self.field, lens.focus, aperture, lens.viewpoint)

    def exports(self) -> dict[str, Callable[[Path, Progress], None]]:
        """What can be written, by the names of `export.KINDS`."""
        from lfcore.plenoptic.io.view_folders import write_view_folder

        bits = 8 * self.field.views.itemsize

        def writer(field: "LightField") -> Callable[[Path, Progress], None]:
            return lambda path, progress: write_view_folder(field, path, bits, progress)

        fields = {"views": self.field, "upsampled": self.dense}
        ways = {name: writer(field) for name, field in fields.items() if field is not None}
        if (depth := self.depth) is not None:

            def saver(quantity: str) -> Callable[[Path, Progress], None]:
                return lambda path, _: depth.save(path, quantity, overwrite=True)

            ways |= {name: saver(name) for name in self.layers} | {"cloud": saver("disparity")}
        return ways

    @cached_property
    def _sharp(self) -> RgbArray:
        from lfcore.plenoptic.refocusing import all_in_focus

        assert self.depth is not None
        return all_in_focus(self.field, self.depth.disparity)


class FocalStackContent:
    """What Lytro's software left in a processed file."""

    focus_unit = "λ"

    def __init__(self, processed: "ProcessedPicture") -> None:
        self.processed, focus = processed, processed.focus or [0.0]
        self.focus_range = focus[0], focus[-1]
        self.layers: dict[str, MapLayer] = {}
        if processed.depth is not None:
            self.layers["depth"] = MapLayer(processed.depth, "λ", _levels(processed.depth), True)
        if processed.confidence is not None:
            self.layers["confidence"] = MapLayer(processed.confidence, "", (0, 1))
        shapes = [picture.shape for picture in processed.pictures]
        shapes += [layer.values.shape for layer in self.layers.values()]
        self.shape = (shapes[0][0], shapes[0][1]) if shapes else (0, 0)

    def describe(self) -> list[str]:
        scale = "Its depth is only relative: Lytro's λ is 0 in focus, and grows with distance."
        return [f"This {self.processed.describe()}.", scale]

    def gain(self) -> float:
        return 1

    def focus_at(self, y: int, x: int, lens: VirtualLens) -> float | None:
        return self.layers["depth"].at(y, x, self.shape) if "depth" in self.layers else None

    def picture(self, lens: VirtualLens) -> RgbArray | None:
        if not self.processed.pictures:
            return None
        nearest = np.abs(np.subtract(self.processed.focus, lens.focus)).argmin()
        return self.processed.pictures[nearest]

    def exports(self) -> dict[str, Callable[[Path, Progress], None]]:
        from lfcore.plenoptic.io.images import write_map

        def saver(name: str) -> Callable[[Path, Progress], None]:
            quantity, span = ("depth, lambda", None) if name == "depth" else (name, (0, 1))
            return lambda path, _: write_map(path, self.layers[name].values, quantity, span)

        return {name: saver(name) for name in self.layers}


def _levels(values: FloatMap) -> tuple[float, float]:
    known = values[np.isfinite(values)]
    low, high = map(float, np.percentile(known, (0.5, 99.5))) if known.size else (0, 1)
    return low, max(high, low + 1e-3)


# JOINED:
# The tab's slow steps. They run on threads of their own, and load the library on first use.


@dataclass(frozen=True)
class OpenResult:
    """`choices` are all the captures that were given, and `path` the one that was read."""

    choices: list[Path]
    path: Path
    content: "LightField | ProcessedPicture | InputError"


def open_first(paths: list[Path], settings: dict[str, Any], progress: Progress) -> OpenResult:
    from lfcore.common.devices import default_device
    from lfcore.plenoptic.io.file_names import view_files
    from lfcore.plenoptic.opening import ReadSettings, list_captures, open_path

    choices = [capture for path in paths for capture in list_captures(path) or [path]]
    if len(choices) > 1 and set(choices) <= set(view_files(choices[0].parent)):
        choices = choices[:1]  # They are views of one light field.
    try:
        content = open_path(choices[0], ReadSettings(**settings), default_device(), progress)
    except InputError as error:  # The other captures stay on offer.
        return OpenResult(choices, choices[0], error)
    return OpenResult(choices, choices[0], content)


def find_depth(field: "LightField", method: str, progress: Progress) -> "DepthMap":
    from lfcore.common.devices import default_device
    from lfcore.plenoptic.depth.estimation import estimate_disparity

    return estimate_disparity(field, method, None, default_device(), progress)


def revise_depth(
    first: "DepthMap", field: "LightField", method: str, progress: Progress
) -> "DepthMap":
    from lfcore.common.devices import default_device
    from lfcore.plenoptic.depth.estimation import revise_with_new_views
    from lfcore.plenoptic.views.models import load_view_model

    model = load_view_model(None, default_device())
    return revise_with_new_views(first, field, method, model, progress, all_views=True)


class BackgroundRenderer(QObject):
    """Draws one picture at a time. Of the requests that came meanwhile, only the last is kept."""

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
        return self._timer.isActive()

    def request(self, draw: Callable[[], object]) -> None:
        self._waiting = draw
        self._timer.start()
        self._poll()

    def forget(self) -> None:
        """Drop what is waiting, and the result of what is being drawn."""
        self._waiting, self._outcome = None, []

    def shut_down(self) -> None:
        self.forget()
        self._timer.stop()
        if self._thread is not None:
            self._thread.join()

    def _poll(self) -> None:
        if self._thread is not None and self._thread.is_alive():
            return
        done, self._outcome = self._outcome, []
        if (draw := self._waiting) is None:
            self._timer.stop()
        else:
            self._waiting = None
            self._thread = threading.Thread(target=_keep, args=(draw, self._outcome), daemon=True)
            self._thread.start()
        for result in done:
            if isinstance(result, Exception):
                self.failed.emit(error_message(result))
            else:
                self.ready.emit(result)


def _keep(draw: Callable[[], object], outcome: list[object]) -> None:
    try:
        outcome.append(draw())
    except Exception as error:
        outcome.append(error)
