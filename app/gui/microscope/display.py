"""How volumes are drawn, in every view alike."""

import math
from dataclasses import dataclass

import numpy as np

from lfcore.analysis.regions import Point, Region
from lfcore.io.volumes.volume import Floats, Volume

from ..images import RgbArray, colour_table

_REGION_COLOURS = "#4dd0e1", "#aeea00", "#ff8a80", "#ffd740", "#b388ff", "#69f0ae", "#ff80ab"


@dataclass(frozen=True)
class DisplaySettings:
    """`black`, `white` and `surface` are shares of the brightest light. `clip` is the part of z, y
    and x that is drawn, as shares."""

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
    def table(self) -> RgbArray:
        """(256, 3), over the brightness or else from the nearest plane to the farthest."""
        if self.by_depth:  # Without its dark ends, which would read as dim.
            return colour_table("turbo").take(np.linspace(20, 235, 256).astype(int), 0)
        return colour_table(self.colours)


@dataclass(frozen=True, eq=False)
class VolumeScene:
    """The clipped part of a volume, ready to draw. Places are (z, y, x) in µm: `low` is the corner
    of `data`, and `bounds` are the corners of the whole volume."""

    data: Floats
    voxel: Floats
    low: Floats
    bounds: tuple[Point, Point]
    levels: tuple[float, float]
    display: DisplaySettings

    @classmethod
    def of(
        cls,
        volume: Volume,
        look: DisplaySettings,
        brightest: float,
        corner_um: tuple[float, float] = (0, 0),
    ) -> "VolumeScene":
        """`brightest` is light per µm³, so that a change of detail keeps the contrast."""
        voxel, shape = np.array(volume.info.voxel_size_um), np.array(volume.data.shape)
        corner = np.array([volume.info.z_min_um - voxel[0] / 2, *corner_um])
        first, last = (np.sort(look.clip).T * shape).round().astype(int)
        first = np.minimum(first, shape - 1)
        part = tuple(map(slice, first, np.maximum(last, first + 1)))
        top = brightest * float(voxel.prod())
        levels = look.black * top, max(look.white, look.black + 0.01) * top
        bounds = tuple(corner.tolist()), tuple((corner + voxel * shape).tolist())
        return cls(volume.data[part], voxel, corner + first * voxel, bounds, levels, look)

    @property
    def high(self) -> Floats:
        return np.asarray(self.low + self.voxel * self.data.shape)

    @property
    def depths_um(self) -> tuple[float, float]:
        """Of the first and the last plane that are drawn."""
        half = self.voxel[0] / 2
        return round(float(self.low[0] + half), 6), round(float(self.high[0] - half), 6)

    def index(self, point: Point) -> list[int]:
        """The voxel nearest to a place."""
        index = (np.subtract(point, self.low) / self.voxel).astype(int)
        return list(index.clip(0, np.subtract(self.data.shape, 1)))

    def coloured(self, light: Floats, planes: Floats) -> RgbArray:
        """RGB for an image of the light, whose pixels lie on these planes of `data`."""
        low, high = self.levels
        share = np.nan_to_num((light - low) / (high - low)).clip(0, 1) ** self.display.gamma
        if not self.display.by_depth:
            return np.asarray(self.display.table[(255 * share).astype(np.uint8)])
        hue = self.display.table[((planes + 0.5) * 255 / len(self.data)).astype(np.uint8)]
        return np.asarray(hue * share[..., None], np.uint8)


def brightest_light(volume: Volume, before: float) -> float:
    """Per µm³. The brightest few voxels saturate, and following them slowly keeps it steady."""
    projection = np.nan_to_num(volume.data.max(0), posinf=0)
    top = float(np.percentile(projection, 99.8)) or float(projection.max())
    top /= math.prod(volume.info.voxel_size_um)
    if top <= 0:
        return before or 1.0
    return 0.7 * before + 0.3 * top if 0.7 < before / top < 1.4 else top


def region_colour(region: Region) -> str:
    return _REGION_COLOURS[(region.key - 1) % len(_REGION_COLOURS)]


def scale_bar_length_um(most_um: float) -> float:
    """The longest scale bar of 1, 2 or 5 times a power of ten."""
    power: float = 10 ** math.floor(math.log10(most_um))
    return max(step * power for step in (1, 2, 5) if step * power <= most_um * 1.001)
