"""The settings by which every viewer draws a volume, and a volume made ready to draw."""

import math
from dataclasses import dataclass

import numpy as np

from lfcore.analysis.regions import Point, Region
from lfcore.io.volumes.volume import Floats, Volume

from ..images import RgbArray, colour_table

_REGION_COLOURS = "#4dd0e1", "#aeea00", "#ff8a80", "#ffd740", "#b388ff", "#69f0ae", "#ff80ab"
# The part of the turbo map that colours depth. Its dark ends would read as dim.
_DEPTH_COLOURS = np.linspace(20, 235, 256).astype(int)
# The brightest few voxels are left to saturate, so that one of them does not dim all the rest.
_BRIGHTNESS_PERCENTILE = 99.8
# The contrast moves by this share of a small change, so that noise does not make it flicker. A
# change by a ratio outside this range is followed at once.
_BRIGHTNESS_SMOOTHING, _SMALL_CHANGE = 0.3, (0.7, 1.4)


@dataclass(frozen=True)
class DisplaySettings:
    """Display settings say how volumes are drawn. They never change a volume that is saved.

    - `rendering` is the 3D view's method: "mip", "attenuated_mip" or "iso".
    - `colours` names the colour map. With `by_depth`, the hue shows z instead.
    - `automatic` lets the contrast follow the brightness of each new volume.
    - `black` and `white` are the contrast's limits, as shares of `reference_brightness`.
    - `gamma` is the exponent of a value's share of the way from black to white.
    - `surface` is the iso-surface's level, as such a share.
    - `clip` is the (low, high) part of z, y and x that is drawn, as shares of each axis.
    """

    rendering: str = "mip"
    colours: str = "inferno"
    by_depth: bool = False
    automatic: bool = True
    black: float = 0.0
    white: float = 1.0
    gamma: float = 0.8
    surface: float = 0.2
    clip: tuple[tuple[float, float], ...] = ((0.0, 1.0),) * 3
    axes: bool = True
    scale_bar: bool = True

    @property
    def colour_map(self) -> RgbArray:
        """Return the (256, 3) RGB map, from black to white, or from the lowest z to the highest."""
        if self.by_depth:
            return colour_table("turbo").take(_DEPTH_COLOURS, 0)
        return colour_table(self.colours)


@dataclass(frozen=True, eq=False)
class VolumeScene:
    """A scene is the clipped part of a volume, with its place in the sample and its contrast.

    `data` is ZYX, and all places and sizes are (z, y, x) in µm. `low_um` is the first corner of
    `data`, and `bounds_um` are the two corners of the whole volume, before clipping. `levels` are
    the voxel values that are drawn as black and as white.
    """

    data: Floats
    voxel_um: Floats
    low_um: Floats
    bounds_um: tuple[Point, Point]
    levels: tuple[float, float]
    display: DisplaySettings

    @classmethod
    def from_volume(
        cls,
        volume: Volume,
        display: DisplaySettings,
        brightness: float,
        corner_um: tuple[float, float] = (0, 0),
    ) -> "VolumeScene":
        """Clip a ZYX volume whose first corner lies at the (y, x) of `corner_um`.

        `brightness` is from `reference_brightness`. It is in counts per µm³, so that the contrast
        holds when the size of the voxels changes.
        """
        voxel, shape = np.array(volume.info.voxel_size_um), np.array(volume.data.shape)
        corner = np.array([volume.info.z_min_um - voxel[0] / 2, *corner_um])
        first, last = (np.sort(display.clip).T * shape).round().astype(int)
        first = np.minimum(first, shape - 1)
        part = tuple(map(slice, first, np.maximum(last, first + 1)))
        top = brightness * float(voxel.prod())
        levels = display.black * top, max(display.white, display.black + 0.01) * top
        bounds = tuple(corner.tolist()), tuple((corner + voxel * shape).tolist())
        return cls(volume.data[part], voxel, corner + first * voxel, bounds, levels, display)

    @property
    def high_um(self) -> Floats:
        """Return the (z, y, x) of the corner of `data` that lies opposite `low_um`."""
        return np.asarray(self.low_um + self.voxel_um * self.data.shape)

    @property
    def centre_um(self) -> Point:
        """Return the (z, y, x) of the middle of `data`."""
        z, y, x = ((self.low_um + self.high_um) / 2).tolist()
        return z, y, x

    @property
    def depths_um(self) -> tuple[float, float]:
        """Return the z of the first and of the last plane that are drawn."""
        half = self.voxel_um[0] / 2
        return round(float(self.low_um[0] + half), 6), round(float(self.high_um[0] - half), 6)

    def voxel_index(self, point_um: Point) -> list[int]:
        """Return the [z, y, x] index into `data` of the voxel that is nearest to a point."""
        index = (np.subtract(point_um, self.low_um) / self.voxel_um).astype(int)
        return list(index.clip(0, np.subtract(self.data.shape, 1)))

    def to_rgb(self, image: Floats, planes: Floats) -> RgbArray:
        """Colour a 2D slice or projection of `data`, and return it as (height, width, 3) RGB.

        `planes` broadcasts to the image, and has each pixel's z index for colouring by depth.
        """
        low, high = self.levels
        share = np.nan_to_num((image - low) / (high - low)).clip(0, 1) ** self.display.gamma
        if not self.display.by_depth:
            return np.asarray(self.display.colour_map[(255 * share).astype(np.uint8)])
        hue = self.display.colour_map[((planes + 0.5) * 255 / len(self.data)).astype(np.uint8)]
        return np.asarray(hue * share[..., None], np.uint8)


def reference_brightness(volume: Volume, previous: float) -> float:
    """Return the brightness, in counts per µm³, that automatic contrast draws as white.

    It is a high percentile of the volume's maximum projection, smoothed over time. `previous` is
    the result for the last volume, or 0 for the first.
    """
    projection = np.nan_to_num(volume.data.max(0), posinf=0)
    top = float(np.percentile(projection, _BRIGHTNESS_PERCENTILE)) or float(projection.max())
    top /= math.prod(volume.info.voxel_size_um)
    if top <= 0:
        return previous or 1.0
    if _SMALL_CHANGE[0] < previous / top < _SMALL_CHANGE[1]:
        return previous + _BRIGHTNESS_SMOOTHING * (top - previous)
    return top


def region_colour(region: Region) -> str:
    """Return the colour that marks a region in every viewer and in the traces' plot."""
    return _REGION_COLOURS[(region.key - 1) % len(_REGION_COLOURS)]


def scale_bar_length_um(most_um: float) -> float:
    """Return the longest length of 1, 2 or 5 times a power of ten that is within `most_um`."""
    power: float = 10 ** math.floor(math.log10(most_um))
    return max(step * power for step in (1, 2, 5) if step * power <= most_um * 1.001)
