"""What the tab shows, without any widgets: a light field or a focal stack, and how each is made.

The tab must open without torch, so the library is imported inside the functions that need it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lfcore.common.errors import InputError
from lfcore.common.progress import Progress
from lfcore.plenoptic.io.file_names import view_files
from lfcore.plenoptic.light_field import FloatMap, LightField

from ..images import RgbArray

if TYPE_CHECKING:
    from lfcore.plenoptic.depth.depth_map import DepthMap
    from lfcore.plenoptic.io.lytro import ProcessedPicture

# An exporter writes one thing to the path that it is given.
Exporter = Callable[[Path, Progress], None]

# The focus slider covers these disparities until the depth is known.
_DEFAULT_FOCUS_RANGE_PX = -2.0, 2.0
# A dark light field is shown brighter, until this percentile of its centre view has this level.
_BRIGHT_PERCENTILE, _BRIGHT_LEVEL = 97, 0.7


@dataclass(frozen=True)
class VirtualLens:
    """The virtual lens holds the user's settings for the rendered picture.

    `focus` is in the content's `focus_unit`. `refocus` explains `aperture` and `viewpoint`.
    """

    focus: float
    aperture: float
    viewpoint: tuple[float, float]
    all_in_focus: bool


@dataclass(frozen=True)
class MapLayer:
    """A layer is one map that the map pane can show, with the `levels` of its colour scale.

    Near is always bright, so the colours are `reversed` where larger values are farther.
    """

    values: FloatMap
    unit: str
    levels: tuple[float, float]
    reversed: bool = False

    def value_at(self, y: int, x: int, shape: tuple[int, int]) -> float:
        """Return the value under pixel (y, x) of a picture of this shape, which the map covers."""
        height, width = self.values.shape
        return float(self.values[y * height // shape[0], x * width // shape[1]])


class LightFieldContent:
    """This content is a light field, with its depth map once that is estimated.

    `layers` are its maps by name, and `upsampled` is the light field with the new views, if any
    were made. `FocalStackContent` has the same methods for showing and exporting.
    """

    focus_unit = "px"

    def __init__(self, field: LightField, depth: "DepthMap | None" = None) -> None:
        self.field, self.depth, self.shape = field, depth, field.shape
        self.focus_range = depth.span if depth else _DEFAULT_FOCUS_RANGE_PX
        self.upsampled = depth.upsampling.field if depth and depth.upsampling else None
        self.layers: dict[str, MapLayer] = {}
        if depth is not None:
            self.layers["disparity"] = MapLayer(depth.disparity, "px", depth.levels())
            if (geometry := depth.geometry) is not None:
                metric = geometry.depth(depth.disparity)
                self.layers["depth"] = MapLayer(
                    metric, geometry.unit, _colour_levels(metric), reversed=True
                )
            self.layers["confidence"] = MapLayer(depth.confidence, "", (0, 1))

    def describe(self) -> list[str]:
        """Return paragraphs for the user about the size, the scale of depth, and the notes."""
        scale = "Depth is only relative: the file does not give the camera's geometry."
        if self.field.geometry is not None:
            scale = f"Depth is metric, in {self.field.geometry.unit}."
        size = f"{self.field.describe()}."
        if self.depth and self.upsampled:
            rows, columns = self.upsampled.grid
            size += f" New views, to {columns}×{rows}, changed {self.depth.changed:.2%} of the map."
        return [size, scale, *self.field.notes]

    def is_incomplete(self, upsample: bool | None) -> bool:
        """Return whether the depth, or the new views that `upsample` asks for, are missing."""
        from lfcore.plenoptic.depth.estimation import wants_new_views

        return self.depth is None or (not self.upsampled and wants_new_views(self.field, upsample))

    def initial_gain(self) -> float:
        """Return the display gain, of at least 1, that makes a dark light field easy to see."""
        centre = self.field.centre
        bright = float(np.percentile(centre[::3, ::3], _BRIGHT_PERCENTILE))
        return max(1, _BRIGHT_LEVEL / max(bright / np.iinfo(centre.dtype).max, 0.01))

    def focus_at(self, y: int, x: int, lens: VirtualLens) -> float | None:
        """Return the disparity at pixel (y, x) of this lens's picture, or None if not yet known."""
        if self.depth is None:
            return None
        # The picture is seen from the viewpoint, and the map from the centre. The shift between
        # them depends on the disparity that is sought, so it is found by iteration.
        place, focus = np.array([y, x]), lens.focus
        for _ in range(3):
            moved = place + (focus - lens.focus) * np.array(lens.viewpoint)
            row, column = moved.round().clip(0, np.subtract(self.shape, 1)).astype(int)
            focus = float(self.depth.disparity[row, column])
        return focus

    def render(self, lens: VirtualLens) -> RgbArray:
        """Return the (height, width, 3) picture through this lens."""
        from lfcore.plenoptic.refocusing import refocus

        if lens.all_in_focus and self.depth is not None and lens.viewpoint == (0, 0):
            return self._all_in_focus
        aperture = 0 if lens.all_in_focus else lens.aperture
        return refocus(self.field, lens.focus, aperture, lens.viewpoint)

    def exporters(self) -> dict[str, Exporter]:
        """Return an exporter for each kind of `EXPORT_KINDS` on offer, other than the picture."""
        from lfcore.plenoptic.io.view_folders import write_view_folder

        def writer(field: LightField) -> Exporter:
            return lambda path, progress: write_view_folder(field, path, self.field.bits, progress)

        fields = {"views": self.field, "upsampled": self.upsampled}
        exporters = {name: writer(field) for name, field in fields.items() if field is not None}
        if (depth := self.depth) is not None:

            def saver(quantity: str) -> Exporter:
                return lambda path, _: depth.save(path, quantity, overwrite=True)

            exporters |= {name: saver(name) for name in self.layers} | {"cloud": saver("disparity")}
        return exporters

    @cached_property
    def _all_in_focus(self) -> RgbArray:
        from lfcore.plenoptic.refocusing import all_in_focus

        assert self.depth is not None
        return all_in_focus(self.field, self.depth.disparity)


class FocalStackContent:
    """This content is a picture that Lytro's software processed: a focal stack and a depth map."""

    focus_unit = "λ"

    def __init__(self, processed: "ProcessedPicture") -> None:
        self.processed, focus = processed, processed.focus or [0.0]
        self.focus_range = focus[0], focus[-1]
        self.layers: dict[str, MapLayer] = {}
        if processed.depth is not None:
            self.layers["depth"] = MapLayer(
                processed.depth, "λ", _colour_levels(processed.depth), reversed=True
            )
        if processed.confidence is not None:
            self.layers["confidence"] = MapLayer(processed.confidence, "", (0, 1))
        shapes = [picture.shape for picture in processed.pictures]
        shapes += [layer.values.shape for layer in self.layers.values()]
        self.shape = (shapes[0][0], shapes[0][1]) if shapes else (0, 0)

    def describe(self) -> list[str]:
        """Return paragraphs for the user about what the file holds."""
        scale = "Its depth is only relative: Lytro's λ is 0 in focus, and grows with distance."
        return [f"This {self.processed.describe()}.", scale]

    def initial_gain(self) -> float:
        """Return a display gain of 1, since Lytro's software has already set the exposure."""
        return 1

    def focus_at(self, y: int, x: int, lens: VirtualLens) -> float | None:
        """Return the depth in λ at pixel (y, x) of the picture, or None without a depth map."""
        return self.layers["depth"].value_at(y, x, self.shape) if "depth" in self.layers else None

    def render(self, lens: VirtualLens) -> RgbArray | None:
        """Return the stack's picture that is nearest to the lens's focus, if it has any."""
        if not self.processed.pictures:
            return None
        nearest = np.abs(np.subtract(self.processed.focus, lens.focus)).argmin()
        return self.processed.pictures[nearest]

    def exporters(self) -> dict[str, Exporter]:
        """Return an exporter for each of the maps, by its key in `EXPORT_KINDS`."""
        from lfcore.plenoptic.io.images import write_map

        def saver(name: str) -> Exporter:
            quantity, span = ("depth, lambda", None) if name == "depth" else (name, (0, 1))
            return lambda path, _: write_map(path, self.layers[name].values, quantity, span)

        return {name: saver(name) for name in self.layers}


Content = LightFieldContent | FocalStackContent


@dataclass(frozen=True)
class OpenResult:
    """This is the outcome of opening some paths.

    `captures` are all the light fields among them, and `content` is what the first one holds, or
    the error that it raised.
    """

    captures: list[Path]
    content: Content | InputError


def open_first(
    paths: list[Path], calibration: Path | None, order: str | None, progress: Progress
) -> OpenResult:
    """List the captures in these files and folders, and open the first. This can take seconds."""
    from lfcore.common.devices import default_device
    from lfcore.plenoptic.opening import ReadSettings, list_captures, open_path

    captures = [capture for path in paths for capture in list_captures(path) or [path]]
    if len(captures) > 1 and set(captures) <= set(view_files(captures[0].parent)):
        captures = captures[:1]  # They are views of one light field.
    try:
        settings = ReadSettings(calibration=calibration, order=order)
        found = open_path(captures[0], settings, default_device(), progress)
    except InputError as error:  # The other captures stay on offer.
        return OpenResult(captures, error)
    if isinstance(found, LightField):
        return OpenResult(captures, LightFieldContent(found))
    return OpenResult(captures, FocalStackContent(found))


def estimate_depth(field: LightField, method: str, progress: Progress) -> "DepthMap":
    """Estimate the disparity from the measured views alone. This can take seconds."""
    from lfcore.common.devices import default_device
    from lfcore.plenoptic.depth.estimation import estimate_disparity

    return estimate_disparity(field, method, None, default_device(), progress)


def revise_depth(
    measured: "DepthMap", field: LightField, method: str, progress: Progress
) -> "DepthMap":
    """Make all the new views, and revise the map from the measured views with them."""
    from lfcore.common.devices import default_device
    from lfcore.plenoptic.depth.estimation import revise_with_new_views
    from lfcore.plenoptic.views.models import load_view_model

    model = load_view_model(None, default_device())
    return revise_with_new_views(measured, field, method, model, progress, all_views=True)


def _colour_levels(values: FloatMap) -> tuple[float, float]:
    """Return the range of a map's colour scale, which leaves out the extreme values."""
    known = values[np.isfinite(values)]
    low, high = map(float, np.percentile(known, (0.5, 99.5))) if known.size else (0, 1)
    return low, max(high, low + 1e-3)
