"""Where the views' fields lie on a frame, which pixels belong to each, and where they overlap."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lfcore.optics.parameters import BLOCK_PX
from lfcore.optics.views import Views

# The (y, x) slices of a rectangle.
Box = tuple[slice, slice]


class Overlap(NamedTuple):
    """A rectangle of the view `onto`, on which light of the view `source` falls as well.

    `box` is that rectangle in the field of `onto`, and `source_box` is the same one in the field of
    `source` with a margin around it. `passed` is the (y, x) mask of where the field stop lets the
    light through, or None for everywhere.
    """

    onto: int
    box: Box
    source: int
    source_box: Box
    passed: Tensor | None


@dataclass(frozen=True, eq=False)
class Fields:
    """The rectangles of a frame that hold its V views, each of `view_shape` view pixels.

    Pairs are (y, x) here, and in pixels. `centres` is (V, 2), and `half_size` is half the size of
    the field `stop`. Each rectangle begins at a whole view pixel, so all share one grid of samples.
    """

    frame_shape: tuple[int, int]
    view_shape: tuple[int, int]
    centres: NDArray[np.float64]
    half_size: NDArray[np.float64]
    stop: str

    @classmethod
    def of(
        cls,
        views: Views,
        pixel_um: float,
        frame_shape: tuple[int, int],
        view_shape: tuple[int, int],
    ) -> Self:
        """Return the fields of these views, for a camera pixel that is `pixel_um` in the sample."""
        half_size = np.divide(views.field_um, 2 * pixel_um)
        return cls(frame_shape, view_shape, views.centres_px[:, ::-1], half_size, views.stop)

    @property
    def shape(self) -> tuple[int, int]:
        """The (height, width) of each rectangle, in pixels."""
        return BLOCK_PX * self.view_shape[0], BLOCK_PX * self.view_shape[1]

    @cached_property
    def corners(self) -> NDArray[np.int_]:
        """The (V, 2) first pixel of each rectangle, which may lie off the frame."""
        blocks = (self.centres - np.divide(self.shape, 2)) / BLOCK_PX
        return np.asarray(BLOCK_PX * np.rint(blocks), int)

    @cached_property
    def owned(self) -> Tensor:
        """The (V, height, width) mask of the pixels that each view measures.

        No pixel counts twice: of the views whose fields hold it, it goes to the nearest.
        """
        nearest = torch.full(self.frame_shape, torch.inf)
        owners = torch.zeros(self.frame_shape, dtype=torch.uint8)
        for view, on_frame, in_field in self._on_frame(0):
            y, x = self._offsets(view, in_field, 1)
            distance = (y.square() + x.square()).masked_fill_(~self._passes(y, x), torch.inf)
            owners[on_frame].masked_fill_(distance < nearest[on_frame], view + 1)
            nearest[on_frame].clamp_(max=distance)
        return self.cut(owners) == torch.arange(1, len(self.centres) + 1)[:, None, None]

    def cut(self, image: Tensor) -> Tensor:
        """Return the (V, height, width) rectangles of an image of the frame, with 0 beyond it."""
        pictures = image.new_zeros(len(self.centres), *self.shape)
        for view, on_frame, in_field in self._on_frame(0):
            pictures[view][in_field] = image[on_frame]
        return pictures

    def to_frame(self, pictures: Tensor, margin: int = 0) -> Tensor:
        """Return the (height, width) frame on which the views' pictures fall, through the stop.

        They are (V, y, x), and each reaches `margin` pixels beyond its rectangle on all sides.
        """
        frame = pictures.new_zeros(self.frame_shape)
        for view, on_frame, in_field in self._on_frame(margin):
            passed = self._passes(*self._offsets(view, in_field, 1, margin))
            frame[on_frame].addcmul_(pictures[view][in_field], passed.to(pictures.device))
        return frame

    def overlaps(self, voxels: int, margin: int) -> list[Overlap]:
        """Return where each view's light falls on pixels that another view measures.

        Lengths are in samples, of which there are `voxels` across a view pixel. A view's picture
        reaches `margin` of them beyond its rectangle.
        """
        corners, size = self.corners // BLOCK_PX * voxels, np.multiply(self.view_shape, voxels)
        spacing, found = BLOCK_PX / voxels, []
        for onto, source in np.argwhere(~np.eye(len(corners), dtype=bool)).tolist():
            boxes = _shared(corners[onto], size, corners[source] - margin, size + 2 * margin)
            if boxes is None:
                continue
            passed = self._passes(*self._offsets(source, boxes[1], spacing, margin))
            if (passed & self._passes(*self._offsets(onto, boxes[0], spacing))).any():
                mask = None if passed.all() else passed.float()
                found.append(Overlap(onto, boxes[0], source, boxes[1], mask))
        return found

    def _on_frame(self, margin: int) -> Iterator[tuple[int, Box, Box]]:
        """Yield each view that lies on the frame, with its part as a box of both."""
        size, frame = np.add(self.shape, 2 * margin), np.array(self.frame_shape)
        for view, corner in enumerate(self.corners):
            if boxes := _shared(np.zeros(2, int), frame, corner - margin, size):
                yield view, *boxes

    def _offsets(
        self, view: int, box: Box, spacing: float, margin: int = 0
    ) -> tuple[Tensor, Tensor]:
        """Return the y and x in pixels from a view's centre, for samples of this `spacing`."""
        y, x = (
            (torch.arange(span.start, span.stop) - margin + 0.5) * spacing + float(start - 0.5)
            for span, start in zip(box, self.corners[view] - self.centres[view], strict=True)
        )
        return y[:, None], x[None]

    def _passes(self, y: Tensor, x: Tensor) -> Tensor:
        """Return whether the field stop passes light at these offsets from a view's centre."""
        y, x = (y / float(self.half_size[0])).abs(), (x / float(self.half_size[1])).abs()
        reach = y.square() + x.square() if self.stop == "round" else y.maximum(x)
        return reach <= (torch.inf if self.stop == "none" else 1)


def _shared(
    corner: NDArray[np.int_],
    size: NDArray[np.int_],
    other_corner: NDArray[np.int_],
    other_size: NDArray[np.int_],
) -> tuple[Box, Box] | None:
    """Return what two rectangles share, as a box in each, or None if they share nothing."""
    low = np.maximum(corner, other_corner)
    high = np.minimum(corner + size, other_corner + other_size)
    if (high <= low).any():
        return None
    (top, left), (other_top, other_left) = (low - corner).tolist(), (low - other_corner).tolist()
    height, width = (high - low).tolist()
    return (
        (slice(top, top + height), slice(left, left + width)),
        (slice(other_top, other_top + height), slice(other_left, other_left + width)),
    )
