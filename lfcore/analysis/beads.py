"""The widths of beads in a volume, which show the resolution at each depth.

A width is the full width at half maximum (FWHM) of the profile through a bead's brightest voxel.
It includes the size of the bead itself.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lfcore.io.volumes.volume import Floats

from .regions import Point

Values = NDArray[np.float64]
Voxels = NDArray[np.intp]

# A bright peak is the one of this rank, since the very brightest may be clumps. Peaks are measured
# down to this share of its height, below which most are ghosts, and up to this number.
_BRIGHT_RANK, _MIN_HEIGHT, _MOST_PEAKS = 5, 0.15, 400
# Deconvolution turns a frame of noise into specks that look like beads, but are far more crowded:
# for each lenslet, 0.7 to 1.4 of them have this share of a bright peak's height.
_SPECK_HEIGHT, _MAX_SPECKS_PER_LENSLET = 0.05, 0.55
# A bead stands this many times above the median deviation of its plane, and noise does not.
_MIN_CONTRAST = 30
# A bead is isolated if, within `_REACH` of its widths, nothing else has this share of its height.
_REACH, _MAX_NEIGHBOUR = 1.5, 0.35
# A bead is about round as seen from above. Far from focus, it may be this many lenslets wide.
_MAX_ELONGATION, _MAX_WIDTH_LENSLETS = 1.7, 2.5
# Volumes show beads if the isolated ones have this share of all the peaks' height, and their median
# width is under this many lenslets. Wider spots are resolved bodies, such as cells.
_MIN_BEAD_SHARE, _MAX_MEDIAN_WIDTH_LENSLETS = 0.55, 1.4
# The fewest beads whose median means something, and the most rows of a table.
_MIN_BEADS, _MOST_ROWS = 3, 10
# Two PSFs may place one bead this share of its depth apart, since their depth scales differ.
_MAX_DEPTH_CHANGE = 0.2
# In a profile's logarithm, darker samples count as this share of the peak.
_DARKEST = 0.02


@dataclass(frozen=True)
class BeadCrop:
    """A ZYX `volume` with its (z, y, x) voxel size and the depth of its first plane.

    `before` is the same specimen on the same voxels, as an earlier PSF gave it.
    """

    volume: Floats
    voxel_size_um: Point
    z_min_um: float
    before: Floats | None = None


@dataclass(frozen=True)
class Bead:
    """An isolated bead: its (z, y, x) place, and its FWHM along those axes.

    y and x count from the centre of the first voxel. `before_um` is its FWHM in the earlier volume,
    if it can be measured there.
    """

    place_um: Point
    fwhm_um: Point
    before_um: Point | None = None


@dataclass(frozen=True)
class BeadRow:
    """The medians over `count` beads, whose depths span `range_um`. Widths are (z, y, x).

    `before_um` is over the very same beads, or None if too few can be measured as they were before.
    """

    depth_um: float
    range_um: tuple[float, float]
    count: int
    fwhm_um: Point
    before_um: Point | None = None


def bead_table(crops: Iterable[BeadCrop], lenslet_um: float) -> tuple[BeadRow, ...]:
    """Return the beads' widths by ascending depth, or no rows if the crops show something else.

    `lenslet_um` is the width of a lenslet in the sample. Each row has about as many beads.
    """
    beads = sorted(find_beads(crops, lenslet_um), key=lambda bead: bead.place_um[0])
    paired = [bead for bead in beads if bead.before_um]
    compared = len(paired) >= max(_MIN_BEADS, len(beads) / 2)
    beads = paired if compared else beads
    # Both the rows and the beads in each grow as the root of the number of beads.
    rows = min(len(beads) // _MIN_BEADS, math.isqrt(len(beads)), _MOST_ROWS)
    groups = (beads[len(beads) * i // rows : len(beads) * (i + 1) // rows] for i in range(rows))
    return tuple(
        BeadRow(
            depth_um=_median([bead.place_um for bead in group])[0],
            range_um=(group[0].place_um[0], group[-1].place_um[0]),
            count=len(group),
            fwhm_um=_median([bead.fwhm_um for bead in group]),
            before_um=_median([b.before_um for b in group if b.before_um]) if compared else None,
        )
        for group in groups
    )


def find_beads(crops: Iterable[BeadCrop], lenslet_um: float) -> list[Bead]:
    """Return the isolated beads of all the crops, or none if the specimen is something else.

    Beads that have a close neighbour, or that a face of the volume cuts, are left out.
    """
    beads, bead_height, all_height = [], 0.0, 0.0
    for crop in crops:
        now = _Peaks(crop.volume, crop)
        lenslets = crop.volume[0].size * math.prod(crop.voxel_size_um[1:]) / lenslet_um**2
        if now.specks > _MAX_SPECKS_PER_LENSLET * lenslets:
            continue
        before = None if crop.before is None else _Peaks(crop.before, crop)
        for voxel in now.voxels:
            if (bead := now.measure(voxel)) is None:
                continue
            all_height += now.height(voxel)
            narrow, wide = sorted(bead.fwhm_um[1:])
            small = wide < min(_MAX_ELONGATION * narrow, _MAX_WIDTH_LENSLETS * lenslet_um)
            if small and now.stands_alone(voxel, bead):
                bead_height += now.height(voxel)
                earlier = before.counterpart(bead) if before else None
                beads.append(
                    Bead(bead.place_um, bead.fwhm_um, earlier.fwhm_um if earlier else None)
                )
    if len(beads) < _MIN_BEADS or bead_height < _MIN_BEAD_SHARE * all_height:
        return []
    width_um = np.mean(_median([bead.fwhm_um for bead in beads])[1:])
    return beads if width_um < _MAX_MEDIAN_WIDTH_LENSLETS * lenslet_um else []


class _Peaks:
    """A volume less the background of each plane, and its peaks.

    `voxels` has the (z, y, x) of those worth measuring, brightest first. `specks` counts fainter
    ones too.
    """

    def __init__(self, volume: Floats, crop: BeadCrop) -> None:
        from scipy.ndimage import maximum_filter  # It is slow to load.

        self._size_um = np.array(crop.voxel_size_um)
        self._first_um = np.array([crop.z_min_um, 0, 0])
        self._light = light = volume - np.median(volume, (1, 2), keepdims=True)
        self._deviations = np.median(np.abs(light), (1, 2))
        voxels = np.argwhere((light == maximum_filter(light, 3)) & (light > 0))
        heights = light[tuple(voxels.T)]
        order = np.argsort(-heights, kind="stable")[:_MOST_PEAKS]
        bright = heights[order][:_BRIGHT_RANK].min(initial=np.inf)
        # Where there are only a few beads, that rank falls on a ghost.
        bright = max(bright, heights.max(initial=0) / _BRIGHT_RANK)
        self.specks = int((heights > _SPECK_HEIGHT * bright).sum())
        voxels = voxels[order[heights[order] >= _MIN_HEIGHT * bright]]
        # A bead that lies midway between two voxels makes a peak of both, and the first is kept.
        touching = np.abs(voxels[:, None] - voxels).max(2, initial=0) <= 1
        self.voxels: Voxels = voxels[~np.tril(touching, -1).any(1)]

    def height(self, voxel: Voxels) -> float:
        """Return how far a voxel stands above the background."""
        return float(self._light[tuple(voxel)])

    def measure(self, voxel: Voxels) -> Bead | None:
        """Return a peak's place and widths, or None if a face of the volume cuts it."""
        z, y, x = voxel
        profiles = self._light[:, y, x], self._light[z, :, x], self._light[z, y]
        spans = [_half_maximum(*one) for one in zip(profiles, voxel, strict=True)]
        if None in spans:
            return None
        low, high = np.array(spans).T * self._size_um
        return Bead(_point(self._first_um + (low + high) / 2), _point(high - low))

    def stands_alone(self, voxel: Voxels, bead: Bead) -> bool:
        """Return whether a peak is clear of the noise, has no neighbour, and is dark all around."""
        height = self.height(voxel)
        centre = (bead.place_um - self._first_um) / self._size_um
        widths = bead.fwhm_um / self._size_um
        near = self.voxels[np.linalg.norm((self.voxels - centre) / widths, axis=1) < _REACH]
        rivals = (self._light[tuple(near.T)] > _MAX_NEIGHBOUR * height).sum() - 1
        if rivals > 0 or height < _MIN_CONTRAST * self._deviations[voxel[0]]:
            return False
        low = np.ceil(centre - _REACH * widths).astype(int).clip(0)
        box = self._light[tuple(map(slice, low, (centre + _REACH * widths).astype(int) + 1))]
        places = np.moveaxis(np.indices(box.shape), 0, -1) + low
        distances = np.linalg.norm((places - centre) / widths, axis=-1)
        around = box[(distances > 1) & (distances < _REACH)]
        return bool(around.max(initial=0) < _MAX_NEIGHBOUR * height)

    def counterpart(self, bead: Bead) -> Bead | None:
        """Measure the brightest peak near the place that a bead has in another volume."""
        reach_um = np.array(bead.fwhm_um) + self._size_um / 2
        reach_um[0] += _MAX_DEPTH_CHANGE * abs(bead.place_um[0])
        offsets_um = self._first_um + self.voxels * self._size_um - bead.place_um
        near = self.voxels[np.linalg.norm(offsets_um / reach_um, axis=1) < 1]
        return self.measure(near[0]) if len(near) else None


def _half_maximum(profile: Floats, peak: int) -> tuple[float, float] | None:
    """Return the two places where a profile falls to half of its maximum near the sample `peak`.

    The result is None if the profile ends first. A bead is only two or three samples wide, so the
    interpolation is the one that is exact for a Gaussian: the maximum is the top of a parabola
    through the logarithms, and √log(maximum/value) is linear between two samples.
    """
    if not 0 < peak < len(profile) - 1:
        return None
    logs = np.log((profile.astype(float) / profile[peak]).clip(_DARKEST))
    slope, curvature = (logs[peak + 1] - logs[peak - 1]) / 2, logs[peak + 1] + logs[peak - 1]
    shift = -slope / min(curvature, -1e-9)
    offsets = np.arange(len(profile)) - (peak + shift)
    distances = np.sqrt((slope * shift / 2 - logs).clip(0) / math.log(2))
    below, above = (np.flatnonzero((distances > 1) & (side * offsets > 0)) for side in (-1, 1))
    if not (len(below) and len(above)):
        return None
    signed = np.sign(offsets) * distances
    low, high = (
        float(np.interp(side, signed[first : first + 2], (first, first + 1)))
        for side, first in ((-1, below[-1]), (1, above[0] - 1))
    )
    return low, high


def _median(points: Sequence[Point]) -> Point:
    return _point(np.median(points, 0))


def _point(values: Values) -> Point:
    return float(values[0]), float(values[1]), float(values[2])
