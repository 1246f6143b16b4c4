"""The `Geometry` protocol, which holds all that depends on the kind of microscope."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from lfcore.common.errors import InputError
from lfcore.io.images import Frame
from lfcore.operators.base import MEMORY_BYTES, ForwardModel

from .depth_spectrum import DepthSpectrum


class Measurement(NamedTuple):
    """One corrected frame, as a batch of one in the layout of its geometry's forward models.

    `values` are in the camera's counts. `weight` is 0 on unmeasured pixels and up to 1 on the rest.
    It has the shape of `values`, and is the same object from frame to frame for as long as the bad
    pixels stay the same.
    """

    values: Tensor
    weight: Tensor


@dataclass(frozen=True)
class Health:
    """What the physical checks measure in a raw frame, before any volume is made of it.

    Every default passes, so a geometry leaves out the checks that do not apply to it.
    """

    # The shares of all pixels that are saturated or not numbers, and that are zero padding.
    saturated_share: float = 0.0
    padding_share: float = 0.0
    # The share of the specimen's pixels that are saturated.
    clipped_share: float = 0.0
    # The light that a threshold may have taken from the frame, over the light that it left.
    cut_share: float = 0.0
    # The share of the view pixels' light, taken without its sign, that lies below 0.
    negative_share: float = 0.0
    # The contrast of the frame's brightest patch, over the noise of a typical one.
    signal_to_noise: float = math.inf
    # Each of these four scores is over 1 where its check fails: the frame is not at its dark level,
    # its pupils are not the scope's, it was flipped or turned, or its specimen casts shadows.
    off_dark: float = 0.0
    pupil_error: float = 0.0
    flipped: float = 0.0
    bright_field: float = 0.0
    # This is over 1 where the pupils are a little wider or narrower than those of the PSF, and no
    # white frame says how wide they should be.
    aperture_error: float = 0.0
    # How far the pupils have moved, and the share by which they are wider than the scope's.
    pupil_shift_px: float = 0.0
    pupil_growth: float = 0.0
    # The share by which the white frame's pupil is wider than the optics give, unless the PSF
    # has that pupil and a real objective could too.
    typed_growth: float = 0.0
    # This is over 1 where a Fourier microscope's views are out of line, by this many pixels.
    misaligned: float = 0.0
    misaligned_px: float = 0.0
    # This is over 1 where its views end at a field stop that the scope does not have.
    unknown_stop: float = 0.0
    # The pupils are so far from the scope's that no volume is worth making.
    wrong_grid: bool = False

    def check_grid(self) -> None:
        """Raise `InputError` if the frame's lenslets are clearly not where the scope has them."""
        if self.wrong_grid:
            raise InputError(
                "the frame's lenslets are not where the scope has them; calibrate again, from a "
                "white frame that was taken with the same sensor region, and that was flipped or "
                "turned as the frames were"
            )


# A frame that is on its way to the device. A call waits for it, and corrects and examines it.
PendingFrame = Callable[[], tuple[Measurement, Health]]
# Starts a raw frame on its way.
Preprocessor = Callable[[Frame], PendingFrame]


class WideModel(NamedTuple):
    """A rough forward model, whose planes need not be the scope's own or evenly spaced.

    `plane_index` holds the number of each voxel's plane, in a shape that broadcasts against a
    volume. The `operator` may have coarser measurements than the geometry: `binned` makes one of
    those, and `unbinned` interpolates its values back, given their weight.
    """

    operator: ForwardModel
    plane_index: Tensor
    binned: Callable[[Measurement], Measurement] = lambda whole: whole
    unbinned: Callable[[Tensor, Tensor], Tensor] = lambda values, _: values


class OtherDepths(Protocol):
    """What a geometry knows of any depth, and not only of its scope's planes."""

    @property
    def parallax_per_um(self) -> float:
        """The view pixels by which the outermost ray moves for each micrometre of defocus."""

    @property
    def farthest_um(self) -> float:
        """The greatest distance from the native focal plane at which a plane may lie."""

    def spectrum(self, view_shape: tuple[int, int], faces: Sequence[float]) -> DepthSpectrum:
        """Return what shares the structure of frames among slabs, for views of (rows, columns).

        `faces` are the ascending parallaxes, in view pixels, at which the slabs begin and end.
        """

    def wide_model(
        self, depths_um: Sequence[float], view_shape: tuple[int, int], memory_bytes: int
    ) -> WideModel:
        """Build a model with planes at these ascending depths, for views of (rows, columns)."""


class Geometry(Protocol):
    """One scope as the pipeline and training see it: its preprocessing, checks and forward model.

    A view is the specimen's image from one direction, and a view pixel is one pixel of it: behind a
    lenslet grid, one lenslet (see `Sampling`). A geometry is made for a `device`, and for volumes
    with `voxels` across a view pixel. Its preprocessors and forward models all agree on which
    pixels a measurement has.
    """

    voxels: int
    device: torch.device
    depths_um: Sequence[float]

    @property
    def other_depths(self) -> OtherDepths | None:
        """Its optics at any depth, or None if it knows the PSF in its own planes alone."""

    def voxel_size_um(self, voxels: int) -> tuple[float, float, float]:
        """Return the (z, y, x) size of a voxel, with this many of them across a view pixel."""

    def field_of_view(self, frame_shape: tuple[int, int]) -> Tensor:
        """Return the (rows, columns) mask of the view pixels that a (height, width) frame covers.

        A frame size that the scope was not calibrated for is an `InputError`.
        """

    def preprocessor(self, frame_shape: tuple[int, int]) -> Preprocessor:
        """Set up the correction and the physical checks for raw frames of this (height, width)."""

    def forward_model(
        self,
        view_shape: tuple[int, int],
        *,
        voxels: int | None = None,
        smoothed: bool = False,
        memory_bytes: int = MEMORY_BYTES,
    ) -> ForwardModel:
        """Build the forward model A for views of (rows, columns): a whole frame's, or a patch's.

        `voxels` across a view pixel replaces the geometry's own number, where the measurements do
        not fix that. A `smoothed` model blurs each plane by its `Sampling.blur_voxels` before it
        projects: it is AB, for that blur B. The model keeps within `memory_bytes` as far as it can.
        """
