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


@dataclass(frozen=True, eq=False)
class UpsamplingRecord:
    """What new views did for a map: the disparity `without` them, and that of the denser `grid`
    taken `at_face_value`. `field` is that grid, if all its views were made."""

    grid: tuple[int, int]
    without: FloatMap
    at_face_value: FloatMap
    field: LightField | None


@dataclass(frozen=True, eq=False)
class DepthMap:
    """(height, width) maps of the centre view, whose 8-bit `colour` goes with them.

    `disparity` is in pixels per step between views, and larger is nearer. `confidence` runs from
    0 to 1. `span` holds the disparities that were searched.
    """

    disparity: FloatMap
    confidence: FloatMap
    colour: NDArray[np.uint8]
    geometry: CameraGeometry | None
    span: tuple[float, float]
    upsampling: UpsamplingRecord | None = None

    @property
    def changed(self) -> float:
        """The share of the pixels that new views changed."""
        return float(np.mean(self.disparity != self.upsampling.without)) if self.upsampling else 0

    @property
    def depth(self) -> FloatMap | None:
        """In the geometry's unit, or None where depth is only relative."""
        return self.geometry.depth(self.disparity) if self.geometry else None

    def levels(self) -> tuple[float, float]:
        """The disparities between which nearly all pixels lie."""
        sure = self.disparity[self.confidence >= min(0.5, float(np.median(self.confidence)))]
        low, high = map(float, np.percentile(sure, (0.5, 99.5)))
        return low, max(high, low + 0.05)

    def points(self, min_confidence: float = 0) -> tuple[FloatMap, NDArray[np.uint8]]:
        """(N, 3) positions and colours: x to the right, y up, and z towards the camera.

        Without geometry they make a relief, in pixels, that is a third as deep as it is wide.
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
        """`disparity`, `depth` or `confidence` as PFM, float TIFF or 16-bit PNG, by the path's
        ending; or the point cloud, as PLY."""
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
    if path.suffix.lower() not in DEPTH_SUFFIXES:
        raise InputError(f"{path}: the name must end in {', '.join(DEPTH_SUFFIXES)}")
