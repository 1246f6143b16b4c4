"""Making the networks' volume explain its frame."""

import math

import torch
from torch import Tensor
from torch.nn.functional import conv2d

from lfcore.common.filters import gaussian_blur
from lfcore.operators.lenslet.kernel import native_widths
from lfcore.operators.lenslet.symmetric import SymmetricOperator

from ..rld import RichardsonLucy
from ..weights import PixelWeights, per_frame

_NATIVE_WIDTH = 0.75
# With no bound, light from beyond the z range would pile up in the outermost planes.
_MOST_GAIN = 1.3
# A Gaussian has lost all but a thousandth of its light at this many σ.
_REACH = 3.3


def enforce_consistency(
    projector: SymmetricOperator,
    frame: Tensor,
    coverage: PixelWeights,
    volume: Tensor,
    start: Tensor,
    doubt: Tensor,
    wanted_iterations: Tensor,
    iterations: int,
) -> Tensor:
    """(batch, z, y, x) volumes near these that explain the frames. `start` is the first estimate.

    The networks leave out light that they cannot place, the more so the more the PSF is in `doubt`.
    It is put back as an even haze, which Richardson-Lucy then moves to where the frame has it.
    Detail within a lenslet's width, near the native plane, rests on diffraction that only an exact
    PSF predicts, so it is smoothed in step with the doubt.

    `doubt` and `wanted_iterations` have a value for each frame, and the latter need not be whole.
    Of the `iterations` that are made, those that a frame does not want leave it as it is.
    """

    def smoothed(inside: Tensor) -> Tensor:
        return _smooth_near_native_plane(inside, projector, doubt)

    edge_gain = _edge_gain(volume, projector.to_zyx(start))
    volume = smoothed(volume * edge_gain ** (1 - doubt.view(-1, 1, 1, 1)))
    cells = projector.from_zyx(volume, start)
    light = per_frame(frame.clamp(min=0) * coverage.weight)
    missing = (light - per_frame(cells * coverage.sensitivity)).maximum(
        0.01 * doubt[:, None] * light
    )
    haze = missing / coverage.seen.clamp(min=1e-6)
    deconvolution = RichardsonLucy(projector, frame, coverage, start=cells.add_(haze))
    corrected = deconvolution.after(1)
    for done in range(1, iterations):
        corrected.lerp_(deconvolution.after(1), (wanted_iterations[:, None] - done).clamp(0, 1))
    volume += haze.view(-1, 1, 1, 1)
    # The correction has the lenslet grid in it, so it is smoothed once more than the volume.
    gain = projector.to_zyx(corrected) / volume.clamp(min=1e-30)
    return volume.mul_(smoothed(smoothed(gain.clamp_(max=_MOST_GAIN))))


def _smooth_near_native_plane(
    volume: Tensor, projector: SymmetricOperator, doubt: Tensor
) -> Tensor:
    """Blur the planes of (batch, z, y, x) volumes in place, each as far as its frame is in `doubt`.

    The widths stay on the device, so this is a convolution with a kernel for each plane.
    """
    widths = native_widths(projector.optics, projector.voxels)
    if not widths:
        return volume
    near = volume[:, min(widths) : max(widths) + 1]
    sigmas = torch.stack([_NATIVE_WIDTH * width * doubt for width in widths.values()], 1)
    reach = math.ceil(_REACH * _NATIVE_WIDTH * max(widths.values()))
    offsets = torch.arange(-reach, reach + 1, device=volume.device)
    spread = (offsets / sigmas.view(-1, 1, 1, 1).clamp(min=0.01)).square()
    # Cutting the tails keeps denormal numbers, which are slow, out of the product.
    taps = (-0.5 * spread.clamp(max=25)).exp() * (spread < 25)
    planes = near.flatten(0, 1)[None]
    for kernel, line in ((taps, planes[:, :, :1]), (taps.mT, planes[:, :, :, :1])):
        planes, inside = (
            conv2d(one, kernel, padding="same", groups=len(taps))
            for one in (planes, torch.ones_like(line))
        )
        planes /= inside
    near.copy_(planes.view_as(near))
    return volume


def _edge_gain(volume: Tensor, start: Tensor) -> Tensor:
    """In the outermost voxels the networks see their own padding. There, this scales the light,
    summed over depth, to that of the deconvolution."""
    wanted, found = (gaussian_blur(v.sum(1, keepdim=True), (0.7, 0.7)) for v in (start, volume))
    floor = 0.05 * wanted.mean((1, 2, 3), keepdim=True) + 1e-30
    rows, columns = (torch.arange(n, device=volume.device) for n in volume.shape[2:])
    to_edge = torch.minimum(rows.minimum(rows.flip(0))[:, None], columns.minimum(columns.flip(0)))
    return ((wanted + floor) / (found + floor)).clamp(0.5, 2).pow((-to_edge / 3).exp())
