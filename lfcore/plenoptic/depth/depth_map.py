"""The depth of a scene, and the files that it goes to."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import InputError
from lfcore.io.output_checks import check_output

from ..io.images import MAP_SUFFIXES, write_map, write_points
from ..light_field import CameraGeometry, FloatMap, LightField

DEPTH_SUFFIXES = *MAP_SUFFIXES, ".ply"
NO_GEOMETRY = "does not carry its camera's geometry, so its depth is only relative"

# `levels` takes the pixels above this confidence, leaves out this per cent of them at each end, and
# spans at least this many pixels of disparity, so that a flat scene's noise is not stretched.
_LEVELS_CONFIDENCE, _LEVELS_PERCENTILE, _LEAST_LEVELS_PX = 0.5, 0.5, 0.05


@dataclass(frozen=True, eq=False)
class UpsamplingRecord:
    """An upsampling record tells what new views did for a depth map.

    `grid` is the (rows, columns) of the dense grid. `without` is the disparity from the measured
    views alone. `at_face_value` is that from the dense grid, with the new views trusted like
    measured ones. Both are (height, width), in pixels per step between measured views. `field` is
    the dense light field, if all of its views were made.
    """

    grid: tuple[int, int]
    without: FloatMap
    at_face_value: FloatMap
    field: LightField | None


@dataclass(frozen=True, eq=False)
class DepthMap:
    """A depth map holds the disparity of a light field's centre view, and its confidence.

    Both are (height, width). `disparity` is in pixels per step between views, and larger is nearer.
    `confidence` runs from 0 to 1. `colour` is the 8-bit centre view, (height, width, 3), and `span`
    the lowest and highest disparity that was searched.
    """

    disparity: FloatMap
    confidence: FloatMap
    colour: NDArray[np.uint8]
    geometry: CameraGeometry | None
    span: tuple[float, float]
    upsampling: UpsamplingRecord | None = None

    @property
    def changed(self) -> float:
        """Return the share of the pixels whose disparity new views changed."""
        return float(np.mean(self.disparity != self.upsampling.without)) if self.upsampling else 0

    @property
    def depth(self) -> FloatMap | None:
        """Return the (height, width) depth along the optical axis, in the geometry's unit.

        It is None if the light field has no camera geometry.
        """
        return self.geometry.depth(self.disparity) if self.geometry else None

    def levels(self) -> tuple[float, float]:
        """Return the disparities between which nearly all confident pixels lie, for display."""
        least = min(_LEVELS_CONFIDENCE, float(np.median(self.confidence)))
        confident = self.disparity[self.confidence >= least]
        low, high = map(
            float, np.percentile(confident, (_LEVELS_PERCENTILE, 100 - _LEVELS_PERCENTILE))
        )
        return low, max(high, low + _LEAST_LEVELS_PX)

    def points(self, min_confidence: float = 0) -> tuple[FloatMap, NDArray[np.uint8]]:
        """Return the (N, 3) positions and colours of the pixels of at least this confidence.

        x runs to the right, y up, and z towards the camera, in the geometry's unit. Without a
        geometry the points make a relief, in pixels, that is a third as deep as it is wide.
        """
        height, width = self.disparity.shape
        y, x = np.indices((height, width), np.float32)
        x, y = x - (width - 1) / 2, (height - 1) / 2 - y
        if self.geometry is None:
            low, high = self.levels()
            positions = np.stack([x, y, (self.disparity - high) / (high - low) * width / 3], -1)
        else:
            focal_px = self.geometry.focal_length_px
            rays = np.stack([x / focal_px, y / focal_px, -np.ones_like(x)], -1)
            positions = rays * self.geometry.depth(self.disparity)[..., None]
        kept = (self.confidence >= min_confidence) & np.isfinite(positions[..., 2])
        return positions[kept], self.colour[kept]

    def save(
        self, path: str | Path, quantity: str = "disparity", *, overwrite: bool = False
    ) -> None:
        """Write one map or the point cloud, in the format that the path's ending names.

        `quantity` is `disparity`, `depth` or `confidence`, and goes to a PFM, a float TIFF or a
        16-bit PNG. A PLY file gets the point cloud, whatever the quantity.
        """
        path = Path(path)
        check_depth_name(path)
        check_output(path, [], overwrite=overwrite, finished=True)
        if path.suffix.lower() == ".ply":
            unit = self.geometry.unit if self.geometry else "none, depth is relative"
            write_points(path, *self.points(), unit)
        elif quantity == "disparity":
            write_map(path, self.disparity, "disparity, px", None)
        elif quantity == "confidence":
            write_map(path, self.confidence, quantity, (0, 1))
        elif quantity != "depth":
            raise InputError(
                f"no map is called {quantity!r}; choose disparity, depth or confidence"
            )
        elif self.geometry is None:
            raise InputError(f"the light field {NO_GEOMETRY}")
        else:
            write_map(
                path, self.geometry.depth(self.disparity), f"depth, {self.geometry.unit}", None
            )


def check_depth_name(path: Path) -> None:
    """Refuse a path whose ending names no format that a depth map can be saved in."""
    if path.suffix.lower() not in DEPTH_SUFFIXES:
        raise InputError(f"{path}: the name must end in {', '.join(DEPTH_SUFFIXES)}")
