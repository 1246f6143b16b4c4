"""The forward model of a Fourier microscope, which works on the views' fields and not the sensor.

Each view is the sum over depth of a plane convolved with that view's image of a point. So after a
Fourier transform of each plane, projection is one V×planes matrix for each frequency.
"""

import math
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad, pixel_shuffle, pixel_unshuffle

from lfcore.common.progress import check_cancelled

from ..base import MEMORY_BYTES, LinearMap, Sampling, check_operator_size, fit_view_gains, per_item
from .fields import Fields
from .kernel import ViewKernel
from .spectra import Tiles

# On a CPU, planes go through in groups of about this many voxels, which stay in its cache.
_VOXELS_AT_ONCE = 2**20
# The inverse is set up for this many frequencies at a time, and the budget leaves it this many λ.
_FREQUENCIES_AT_ONCE, _BUDGETED_LAMBDAS = 8192, 2
_COMPLEX_BYTES = 8
# Without a field stop, up to this share of the light of a voxel at the very edge of the field may
# wrap around, and fall on the wrong neighbour. Following the faintest tails takes a fifth longer.
_WRAPPED_SHARE = 0.002


class FourierOperator:
    """A `ForwardModel` for V views of `view_shape` (rows, columns) view pixels.

    A measurement is (batch, V, y, x), and has as many samples as the volume has voxels in a plane.
    A view pixel is a square block of them, so `to_views` gives a view for each lenslet and each
    place in the block. A volume is (batch, z, y, x), with a margin for the specimen beyond the
    field, which wraps around. Without a field stop it has no margin: a specimen that went on there
    would lie in the next view, and could not be told from what that view shows.

    Given the `fields` of a whole frame, each view also gets the light that its neighbours cast on
    it. The regularised inverse leaves that light out, as it does the edges.
    """

    symmetry = None

    def __init__(
        self,
        kernel: ViewKernel,
        view_shape: tuple[int, int],
        fields: Fields | None = None,
        *,
        device: torch.device | str = "cpu",
        memory_bytes: int = MEMORY_BYTES,
    ) -> None:
        self.device, planes, views = torch.device(device), len(kernel.planes), len(kernel.planes[0])
        self.sampling = Sampling(
            views=views * kernel.voxels**2,
            view_shape=view_shape,
            view_pixel_um=kernel.view_pixel_um,
            voxels=kernel.voxels,
            depths_um=kernel.depths_um,
            z_step_um=kernel.z_step_um,
            parallax_per_um=kernel.parallax_per_um,
            cutoff_cycles=kernel.cutoff_cycles,
            blur_voxels={},
            correlation_lags=(2, 1 + 2 * kernel.voxels),
            interleaved=False,
        )
        _, height, width = self.sampling.volume_shape
        # Both edges share one margin, unless a picture goes on past its field, into the others.
        self._spills = spills = fields is not None and fields.stop == "none"
        margin = max(-(-kernel.reach // 2), kernel.reach_without(_WRAPPED_SHARE) if spills else 0)
        self.margin = margin
        self._inside = ..., slice(margin, margin + height), slice(margin, margin + width)
        frequency_bytes = _COMPLEX_BYTES * views * (planes + _BUDGETED_LAMBDAS * views)
        self._tiles = Tiles.covering(
            (height + 2 * margin, width + 2 * margin), kernel.reach, memory_bytes // frequency_bytes
        )
        check_operator_size(frequency_bytes * self._tiles.frequencies)
        self._transfer = self._transfer_functions(kernel)
        self._overlaps = [
            one._replace(passed=None if one.passed is None else one.passed.to(self.device))
            for one in (fields.overlaps(kernel.voxels, margin) if fields else ())
        ]
        self._shape = planes, *((height, width) if spills else self._tiles.period)
        self.nbytes, self.unknowns = self._transfer.nbytes, math.prod(self._shape)
        self.forward = LinearMap(self._project, self._backproject)
        self.adjoint = self.forward.T
        even = self._spectra(torch.ones(1, 1, *self._shape[1:], device=self.device))
        self.white = self._measure(self._tiles.images(even * self._transfer.sum(0)))

    def pictures(self, volume: Tensor) -> Tensor:
        """Return each view's own (batch, V, y, x) picture, with the `margin` around its field."""
        _, height, width = self.sampling.volume_shape
        pictures = self._tiles.images(self._view_spectra(volume))
        return pictures[..., : height + 2 * self.margin, : width + 2 * self.margin]

    def regularised_inverse(self, lambdas: tuple[float, ...]) -> LinearMap:
        """Return W = Aᵀ(AAᵀ + λI)⁻¹ for each λ, as `ForwardModel` describes it."""
        inverses = self._inverse_grams(lambdas)
        return LinearMap(partial(self._invert, inverses), partial(self._invert_adjoint, inverses))

    def to_zyx(self, volume: Tensor) -> Tensor:
        """Return the part of a volume that lies in the views' field."""
        return volume if self._spills else volume[self._inside]

    def from_zyx(self, inside: Tensor, margin: Tensor | None = None) -> Tensor:
        """Put (batch, z, y, x) volumes within a copy of `margin`, or within zeros."""
        if self._spills:
            return inside.clone(memory_format=torch.contiguous_format)
        if margin is None:
            return self._padded(inside)
        volume = margin.clone(memory_format=torch.contiguous_format)
        volume[self._inside] = inside
        return volume

    def to_views(self, measurement: Tensor) -> Tensor:
        """Return (batch, V·voxels², rows, columns): a view for each lenslet and place."""
        return pixel_unshuffle(measurement, self.sampling.voxels)

    def from_views(self, views: Tensor) -> Tensor:
        """Return the views of `to_views` as a (batch, V, y, x) measurement."""
        return pixel_shuffle(views, self.sampling.voxels)

    def to_image(self, measurement: Tensor) -> Tensor:
        """Return (batch, V·y, x) images, with the lenslets' pictures one below the other."""
        return measurement.flatten(1, 2)

    def view_gains(self, weighted: Tensor, prediction: Tensor, weight: Tensor) -> Tensor:
        """Return (batch, V, 1, 1) gains, which the views of one lenslet share."""
        return fit_view_gains(weighted, prediction * weight, (2, 3), self.sampling.voxels**2)

    def add_laplacian(self, volume: Tensor, rate: Tensor, z_ratio: float, *, onto: Tensor) -> None:
        """Add `rate` times a volume's Laplacian to `onto`."""
        rate, last = per_item(rate), volume.shape[1] - 1
        for planes in self._groups(volume):
            own, target = volume[:, planes], onto[:, planes]
            # Nothing flows out at the volume's faces, as if they were their own neighbours.
            flow = own * (-4 - 2 * z_ratio)
            flow[:, 1:].add_(own[:, :-1], alpha=z_ratio)
            flow[:, :-1].add_(own[:, 1:], alpha=z_ratio)
            flow[:, 0].add_(volume[:, max(planes.start - 1, 0)], alpha=z_ratio)
            flow[:, -1].add_(volume[:, min(planes.stop, last)], alpha=z_ratio)
            for to, source in ((flow, own), (flow.mT, own.mT)):
                to[..., 1:] += source[..., :-1]
                to[..., :-1] += source[..., 1:]
                to[..., 0] += source[..., 0]
                to[..., -1] += source[..., -1]
            target.addcmul_(flow, rate)

    def _transfer_functions(self, kernel: ViewKernel) -> Tensor:
        """Return the kernel's spectra as (planes, V, 1, frequencies)."""
        size, (planes, views, _) = self._tiles.size, kernel.corners.shape
        shape = planes, views, 1, self._tiles.frequencies
        transfer = torch.empty(shape, dtype=torch.complex64, device=self.device)
        each_view = torch.arange(views, device=self.device)[:, None, None]
        for images, corners, out in zip(kernel.planes, kernel.corners, transfer, strict=True):
            check_cancelled()
            y, x = (
                (torch.tensor(corners[:, axis, None]) + torch.arange(images.shape[1 + axis]))
                .remainder(size[axis])
                .to(self.device)
                for axis in (0, 1)
            )
            spread = torch.zeros(views, *size, device=self.device)
            places = each_view, y[:, :, None], x[:, None]
            spread.index_put_(places, images.to(self.device), accumulate=True)
            out.copy_(torch.fft.rfft2(spread).view_as(out))
        return transfer

    def _project(self, volume: Tensor) -> Tensor:
        return self._measure(self._tiles.images(self._view_spectra(volume)))

    def _backproject(self, measurement: Tensor) -> Tensor:
        pictures = self._padded(measurement)
        for onto, box, source, source_box, passed in self._overlaps:
            light = measurement[:, onto, *box]
            pictures[:, source, *source_box] += light if passed is None else light * passed
        return self._volume(self._tiles.spectra(pictures))

    def _measure(self, pictures: Tensor) -> Tensor:
        """Return the measurement of the views' own pictures, which have the tiles' period."""
        measurement = pictures[self._inside].clone(memory_format=torch.contiguous_format)
        for onto, box, source, source_box, passed in self._overlaps:
            light = pictures[:, source, *source_box]
            measurement[:, onto, *box] += light if passed is None else light * passed
        return measurement

    def _view_spectra(self, volume: Tensor) -> Tensor:
        """Return the (batch, V, tiles, frequencies) spectra of a volume's pictures."""
        total: Tensor | None = None
        for planes in self._groups(volume):
            spectra = torch.split(self._spectra(volume[:, planes]), 1, 1)
            for spectrum, transfer in zip(spectra, self._transfer[planes], strict=True):
                total = spectrum * transfer if total is None else total.addcmul_(spectrum, transfer)
        assert total is not None
        return total

    def _volume(self, spectra: Tensor) -> Tensor:
        """Backproject the (batch, V, tiles, frequencies) spectra of pictures into a volume."""
        volume = torch.empty(len(spectra), *self._shape, device=self.device)
        # Conjugating the few spectra, and then the sum, spares a copy of the transfer functions.
        first, *others = torch.split(spectra.conj_physical(), 1, 1)
        for planes in self._groups(volume):
            transfers = self._transfer[planes].unbind(1)
            total = first * transfers[0]
            for spectrum, transfer in zip(others, transfers[1:], strict=True):
                total.addcmul_(spectrum, transfer)
            images = self._tiles.images(total.conj_physical_())
            volume[:, planes] = images[self._inside] if self._spills else images
        return volume

    def _inverse_grams(self, lambdas: tuple[float, ...]) -> Tensor:
        """Return (AAᵀ + λI)⁻¹ as (V, λs, V, 1, frequencies), with the columns on the first axis."""
        transfer = self._transfer[:, :, 0]
        _, views, frequencies = transfer.shape
        # The PSF is nowhere negative, so the largest eigenvalue is at the frequency 0.
        largest = torch.linalg.matrix_norm(transfer[..., 0].real, 2).square()
        shares = torch.tensor(lambdas, device=self.device).view(-1, 1, 1, 1)
        ridges = shares * largest * torch.eye(views, device=self.device)
        inverses = transfer.new_empty(views, len(lambdas), views, 1, frequencies)
        parts = (torch.split(one, _FREQUENCIES_AT_ONCE, -1) for one in (transfer, inverses))
        for part, out in zip(*parts, strict=True):
            check_cancelled()
            gram = part.new_zeros(views, views, part.shape[-1])
            for plane in part:
                gram.addcmul_(plane[:, None], plane.conj_physical())
            out[:, :, :, 0] = torch.linalg.inv(gram.movedim(2, 0) + ridges).permute(3, 0, 2, 1)
        return inverses

    def _invert(self, inverses: Tensor, measurement: Tensor) -> Tensor:
        spectra = self._tiles.spectra(self._padded(measurement))
        return self._volume(_multiplied(inverses, spectra[:, None]).flatten(0, 1))

    def _invert_adjoint(self, inverses: Tensor, volumes: Tensor) -> Tensor:
        spectra = torch.unflatten(self._view_spectra(volumes), 0, (-1, inverses.shape[1]))
        return self._tiles.images(_multiplied(inverses, spectra).sum(1))[self._inside].contiguous()

    def _spectra(self, planes: Tensor) -> Tensor:
        """Transform some of a volume's planes."""
        return self._tiles.spectra(self._padded(planes) if self._spills else planes)

    def _padded(self, inside: Tensor) -> Tensor:
        """Return (batch, n, y, x) images of the field with zeros around them, out to the period."""
        (height, width), margin = self._tiles.period, self.margin
        below, right = height - margin - inside.shape[2], width - margin - inside.shape[3]
        return pad(inside, (margin, right, margin, below))

    def _groups(self, volume: Tensor) -> Iterator[slice]:
        """Yield the groups of a volume's planes that are worked on together."""
        planes = volume.shape[1]
        step = max(1, _VOXELS_AT_ONCE // volume[:, 0].numel()) if volume.is_cpu else planes
        return (slice(first, min(first + step, planes)) for first in range(0, planes, step))


def _multiplied(matrices: Tensor, spectra: Tensor) -> Tensor:
    """Multiply (batch, 1 or λs, V, tiles, frequencies) spectra by the `_inverse_grams`."""
    first, *others = torch.split(spectra, 1, 2)
    total = first * matrices[0]
    for spectrum, column in zip(others, matrices[1:], strict=True):
        total.addcmul_(spectrum, column)
    return total
