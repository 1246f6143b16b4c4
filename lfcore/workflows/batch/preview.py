"""The pictures of a preview movie: the view from above, with the side views beside and below it."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops

from ...io.result_facts import channel_colours
from ...io.volumes import Floats

_LONGEST_SIDE, _GAP = 720, 4
_GAMMA = 0.7


class Preview:
    """Lengths are true, and each channel has one contrast for the whole series."""

    def __init__(self, facts: Mapping[str, Any]) -> None:
        self._channels = channels = facts["shape"][1]
        extents = np.multiply(facts["shape"][2:], facts["voxel_size_um"])
        pixels = extents * _LONGEST_SIDE / (extents[0] + extents[1:].max())
        self._sides = [max(2 * round(side / 2), 2) for side in pixels]
        depth, height, width = self._sides
        self._size = width + _GAP + depth, height + _GAP + depth
        peaks = np.reshape([record["peak"] for record in facts["volumes"]], (-1, channels))
        self._whites = np.maximum(np.percentile(peaks, 99, axis=0), 1e-30)
        self._colours = [f"#{colour}" for colour in channel_colours(channels)]

    def pictures(self, projections: Iterator[list[Floats]]) -> Iterator[NDArray[np.uint8]]:
        """From the xy, xz and yz projections of each volume, with C fastest."""
        for time_point in zip(*[projections] * self._channels, strict=True):
            picture = Image.new("RGB", self._size)
            for views, white, colour in zip(time_point, self._whites, self._colours, strict=True):
                layer = Image.new("RGB", self._size)
                layer.paste(colour, mask=self._panel(views, white))
                picture = ImageChops.add(picture, layer)
            yield np.asarray(picture)

    def _panel(self, views: list[Floats], white: float) -> Image.Image:
        (depth, height, width), (xy, xz, yz) = self._sides, views
        panel = Image.new("L", self._size, 32)
        for view, size, corner in (
            (xy, (width, height), (0, 0)),
            (xz, (width, depth), (0, height + _GAP)),
            (yz.T, (depth, height), (width + _GAP, 0)),
        ):
            levels = 255 * np.minimum(np.fmax(view, 0) / white, 1) ** _GAMMA
            grey = Image.fromarray(levels.astype(np.uint8))
            panel.paste(grey.resize(size, Image.Resampling.BILINEAR), corner)
        return panel
