"""The `ForwardModel` protocol, through which methods, checks and training see a microscope."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import torch
from torch import Tensor

from lfcore.common.errors import InputError

# What an operator's matrices may take by default, and what they may never exceed.
MEMORY_BYTES = 3 * 2**29
MAX_MEMORY_BYTES = 24 * 2**30
# The axes of one measurement or volume within a batch.
ITEM_AXES = 1, 2, 3
# A view's gain lies within these bounds, and takes half its effect with this many view pixels lit.
VIEW_GAIN_BOUNDS, HALF_TRUSTED_VIEW_PIXELS = (0.2, 5), 20
# A CPU's cache holds this many voxels of each of a few volumes.
_CACHED_VOXELS = 2**17

_Function = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Sampling:
    """How a microscope samples the specimen, in terms that hold for any light-field geometry.

    A light field is a set of views of the specimen from different directions. Lateral lengths are
    counted in view pixels: behind a lenslet grid, one view pixel is one lenslet. The shipped
    networks learned with 2 to 6 voxels across one. So where the camera samples the views as finely
    as the volume, a view pixel is a block of pixels, and each place in the block is a view.
    """

    views: int
    # The (rows, columns) of each view, and the width of one of its pixels in the specimen.
    view_shape: tuple[int, int]
    view_pixel_um: float
    # The voxels across one view pixel.
    voxels: int
    depths_um: Sequence[float]
    z_step_um: float
    # The view pixels by which the outermost ray moves for each micrometre of defocus.
    parallax_per_um: float
    # The finest detail that the objective passes, in cycles across one view pixel.
    cutoff_cycles: float
    # The σ, in voxels, of the blur that removes detail that a plane's views cannot resolve.
    # Its keys are the indices of consecutive planes in ascending order, and it may be empty.
    blur_voxels: Mapping[int, float]
    # One or more distances, in pixels of `ForwardModel.to_image`, over which light is correlated
    # but noise is not.
    correlation_lags: tuple[int, ...]
    # Whether the views' pixels are interleaved on the sensor, as they are behind a lenslet grid.
    # Each view is then too coarse for the optics, so detail is lost near the native plane, and the
    # weights of its pixels tell how much light its part of the pupil gets.
    interleaved: bool = True

    @property
    def volume_shape(self) -> tuple[int, int, int]:
        """The (z, y, x) shape of the volume under the frame."""
        rows, columns = self.view_shape
        return len(self.depths_um), rows * self.voxels, columns * self.voxels

    @property
    def voxel_size_um(self) -> tuple[float, float, float]:
        """The (z, y, x) size of a voxel."""
        lateral = self.view_pixel_um / self.voxels
        return self.z_step_um, lateral, lateral

    @property
    def parallax(self) -> Tensor:
        """The (planes,) shift of the outermost ray in each plane, in view pixels with a sign."""
        return torch.tensor(self.depths_um) * self.parallax_per_um


@dataclass(frozen=True)
class LinearMap:
    """A linear function together with its adjoint. Training can take gradients through a call."""

    apply: _Function
    apply_adjoint: _Function

    def __call__(self, data: Tensor) -> Tensor:
        if not data.requires_grad:
            return self.apply(data)
        return _with_adjoint(self.apply, self.apply_adjoint, data)

    @property
    def T(self) -> Self:
        """The adjoint, as a linear map of its own."""
        return type(self)(self.apply_adjoint, self.apply)


class MirrorSymmetry(Protocol):
    """The mirroring of an operator's measurements and volumes, where its PSF is symmetric.

    The mirrored measurement is then the projection of the mirrored volume.
    """

    def mirror_measurement(self, measurement: Tensor, axis: int) -> Tensor:
        """Return the measurement mirrored in y (axis 0) or in x (axis 1)."""

    def mirror_volume(self, volume: Tensor, axis: int) -> Tensor:
        """Return the volume that the measurement shows once it is mirrored in this axis."""


class ForwardModel(Protocol):
    """The linear model y = Ax of how a volume x gives a measurement y, for frames of one size.

    Measurements and volumes are float32 tensors with four axes, of which the first is the batch.
    The other three, and the order in memory, are the operator's own choice, so callers only work on
    them element by element, sum over `ITEM_AXES`, or use the conversions below. A volume may have a
    margin that holds the specimen outside the frame, whose light falls on the frame's edge.

    Each conversion but `from_zyx` may return a tensor that shares its argument's memory.
    """

    sampling: Sampling
    device: torch.device
    # The memory that the operator takes, and the voxels of one volume with its margin.
    nbytes: int
    unknowns: int
    # A, from volumes to measurements, and Aᵀ, back again. Both return new tensors.
    forward: LinearMap
    adjoint: LinearMap
    # The measurement of a volume of ones, margin and all. It broadcasts against any measurement.
    white: Tensor

    @property
    def symmetry(self) -> MirrorSymmetry | None:
        """The mirroring with which training may vary its examples, or None if the PSF has none."""

    def regularised_inverse(self, lambdas: tuple[float, ...]) -> LinearMap:
        """Return W = Aᵀ(AAᵀ + λI)⁻¹, with each λ as a share of the largest eigenvalue of AAᵀ.

        W takes a batch of n measurements to n·len(lambdas) volumes: those of the first measurement
        for each λ, then those of the second, and so on.
        """

    def to_zyx(self, volume: Tensor) -> Tensor:
        """Return the part of a volume that lies under the frame, as (batch, z, y, x)."""

    def from_zyx(self, inside: Tensor, margin: Tensor | None = None) -> Tensor:
        """Return a new volume that is (batch, z, y, x) `inside` under the frame.

        Outside the frame it has the values of the volume `margin`, or else zeros.
        """

    def to_views(self, measurement: Tensor) -> Tensor:
        """Return a measurement, of a frame of any size, as (batch, views, rows, columns)."""

    def from_views(self, views: Tensor) -> Tensor:
        """Return (batch, views, rows, columns) views, of any size, as a measurement."""

    def to_image(self, measurement: Tensor) -> Tensor:
        """Return a measurement as (batch, height, width) images in the sensor's arrangement.

        Pixels that are no part of the measurement are 0.
        """

    def view_gains(self, weighted: Tensor, prediction: Tensor, weight: Tensor) -> Tensor:
        """Return how much brighter each view of a measurement is than in its `prediction` Ax.

        `weighted` is the measurement times the `weight` of its pixels. There is one gain for each
        view, in a shape that broadcasts against a measurement. An operator that fits no gains
        returns ones.
        """

    def add_laplacian(self, volume: Tensor, rate: Tensor, z_ratio: float, *, onto: Tensor) -> None:
        """Add rate·(∂²/∂y² + ∂²/∂x² + z_ratio·∂²/∂z²) of a volume to the volume `onto`.

        `rate` is (batch,), and the derivatives are second differences between neighbouring voxels.
        No light leaves the volume, so what is added sums to 0.
        """


def item_sums(batch: Tensor) -> Tensor:
    """Return the sum of each measurement or volume of a batch, as (batch, 1, 1, 1)."""
    return batch.sum(ITEM_AXES, keepdim=True)


def per_item(values: Tensor) -> Tensor:
    """Return (batch,) values as (batch, 1, 1, 1), to scale measurements or volumes with."""
    return values.view(-1, 1, 1, 1)


def cached_pieces(*volumes: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Yield matching pieces of volumes in one layout, which fit a CPU's cache. A GPU gets all.

    Several steps of arithmetic on each piece in turn then read a large volume only once.
    """
    count = math.ceil(volumes[0].numel() / _CACHED_VOXELS) if volumes[0].is_cpu else 1
    return zip(*(volume.chunk(count, 1) for volume in volumes), strict=True)


@torch.no_grad()
def fit_view_gains(
    weighted: Tensor, expected: Tensor, axes: tuple[int, int], samples: int = 1
) -> Tensor:
    """Return each view's measured light over its `expected` light, which is overwritten.

    Both are weighted measurements, in which a view spans these `axes` with so many `samples` to a
    view pixel. Where only a few view pixels are lit, the difference may be the specimen's own, and
    the gains stay near 1.
    """
    seen, model = (one.sum(axes, keepdim=True).clamp(min=0) for one in (weighted, expected))
    lit = model.square() / (samples * expected.square_().sum(axes, keepdim=True)).clamp(min=1e-20)
    model = model * item_sums(seen) / item_sums(model).clamp(min=1e-20)
    trust = lit / (lit + HALF_TRUSTED_VIEW_PIXELS)
    return ((seen + 1e-6) / (model + 1e-6)).clamp(*VIEW_GAIN_BOUNDS) ** trust


def check_operator_size(nbytes: int) -> None:
    """Refuse an operator whose matrices would take more than `MAX_MEMORY_BYTES`."""
    if nbytes > MAX_MEMORY_BYTES:
        raise InputError(
            f"the projection operator would take {nbytes / 2**30:.0f} GB, and the limit "
            f"is {MAX_MEMORY_BYTES // 2**30} GB: use fewer planes or voxels per lenslet, or a "
            "narrower z range"
        )


class _WithAdjoint(torch.autograd.Function):
    """Autograd for a linear map: the backward pass is its adjoint, and keeps no intermediates."""

    @staticmethod
    def forward(ctx: Any, apply: _Function, apply_adjoint: _Function, data: Tensor) -> Tensor:
        ctx.apply_adjoint = apply_adjoint
        return apply(data).detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, None, Tensor]:
        return None, None, ctx.apply_adjoint(gradients[0])


_with_adjoint: Callable[[_Function, _Function, Tensor], Tensor] = _WithAdjoint.apply
