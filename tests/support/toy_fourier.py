"""A toy Fourier light-field microscope, which has no lenslet grid in its image plane.

Its frame is seven pictures of the specimen, one below the other. Each is a sum over depth of
shifted, blurred planes. A voxel is as wide as a pixel, and a view pixel is a block of 2×2.
"""

import math

import torch
from torch.fft import fft2, fftfreq, ifft2
from torch.nn.functional import pad, pixel_shuffle, pixel_unshuffle

from lfcore.geometry.base import Measurement
from lfcore.geometry.exposure_check import ExposureCheck
from lfcore.operators.base import LinearMap, Sampling, per_item
from lfcore.preprocessing.exposure import ScaledImage
from lfcore.preprocessing.masking import PixelMasker

DEPTHS_UM = range(-10, 11, 2)
_ANGLES = [k * math.pi / 3 for k in range(6)]
_DIRECTIONS = [(0, 0), *((math.sin(angle), math.cos(angle)) for angle in _ANGLES)]
_PICTURES, _BLOCK, _MARGIN_PX, _SHIFT_PX_PER_UM = len(_DIRECTIONS), 2, 8, 0.5
_BLUR_VOXELS = {5: 1.0}


class ToyOperator:
    """Measurements are (batch, 7, y, x), and volumes (batch, z, y, x) with a periodic margin."""

    symmetry, device = None, torch.device("cpu")
    white = torch.tensor(len(DEPTHS_UM) / _PICTURES)

    def __init__(self, view_shape, *, smoothed=False):
        self.sampling = Sampling(
            views=_PICTURES * _BLOCK**2,
            view_shape=view_shape,
            view_pixel_um=_BLOCK,
            voxels=_BLOCK,
            depths_um=DEPTHS_UM,
            z_step_um=DEPTHS_UM.step,
            parallax_per_um=_SHIFT_PX_PER_UM / _BLOCK,
            cutoff_cycles=1,
            blur_voxels=_BLUR_VOXELS,
            correlation_lags=(1, 2),
        )
        _, self._height, self._width = self.sampling.volume_shape
        fy, fx = fftfreq(self._height + _MARGIN_PX)[:, None], fftfreq(self._width + _MARGIN_PX)
        z = torch.tensor(DEPTHS_UM)[:, None, None]
        variance = (0.8 + 0.03 * z.abs()) ** 2
        for plane, sigma in _BLUR_VOXELS.items() if smoothed else ():
            variance[plane] += sigma**2
        blur = (-2 * math.pi**2 * variance * (fy**2 + fx**2)).exp() / _PICTURES
        shifts = torch.stack([_SHIFT_PX_PER_UM * z * (dy * fy + dx * fx) for dy, dx in _DIRECTIONS])
        self._transfer = blur * (-2j * math.pi * shifts).exp()
        self.nbytes, self.unknowns = self._transfer.nbytes, blur.numel()
        self.forward = self._filters(self._transfer[None])
        self.adjoint = self.forward.T

    def _filters(self, transfers):
        """Return the map of n volumes to a measurement, for (n, pictures, z, y, x) spectra."""

        def apply(volumes):
            spectra = fft2(volumes).unflatten(0, (-1, len(transfers)))
            pictures = ifft2(torch.einsum("nvzyx,bnzyx->bvyx", transfers, spectra))
            return self.to_zyx(pictures.real).contiguous()

        def apply_adjoint(pictures):
            spectra = fft2(pad(pictures, (0, _MARGIN_PX, 0, _MARGIN_PX)))
            volumes = ifft2(torch.einsum("nvzyx,bvyx->bnzyx", transfers.conj(), spectra))
            return volumes.real.flatten(0, 1).contiguous()

        return LinearMap(apply, apply_adjoint)

    def regularised_inverse(self, lambdas):
        matrices = self._transfer.permute(2, 3, 0, 1)
        gram = matrices @ matrices.mH
        ridge = torch.linalg.eigvalsh(gram[0, 0])[-1] * torch.eye(_PICTURES)
        adjoints = [torch.linalg.solve(gram + share * ridge, matrices) for share in lambdas]
        return self._filters(torch.stack(adjoints).permute(0, 3, 4, 1, 2)).T

    def to_zyx(self, volume):
        return volume[:, :, : self._height, : self._width]

    def from_zyx(self, inside, margin=None):
        volume = pad(inside, (0, _MARGIN_PX, 0, _MARGIN_PX)) if margin is None else margin.clone()
        self.to_zyx(volume).copy_(inside)
        return volume

    def to_views(self, measurement):
        return pixel_unshuffle(measurement, _BLOCK)

    def from_views(self, views):
        return pixel_shuffle(views, _BLOCK)

    def to_image(self, measurement):
        return measurement.flatten(1, 2)

    def view_gains(self, weighted, prediction, weight):
        return weighted.new_ones(len(weighted), _PICTURES, 1, 1)

    def add_laplacian(self, volume, rate, z_ratio, *, onto):
        lateral = sum(volume.roll(step, axis) - volume for step in (1, -1) for axis in (2, 3))
        deep = torch.cat([volume[:, :1], volume, volume[:, -1:]], 1).diff(2, 1)
        onto += per_item(rate) * (lateral + z_ratio * deep)


class ToyGeometry:
    """It takes only the camera's levels from its scope."""

    depths_um, other_depths = DEPTHS_UM, None

    def __init__(self, scope, voxels, device, *, progress=False):
        assert voxels == _BLOCK
        self._scope, self.voxels, self.device = scope, voxels, device

    def voxel_size_um(self, voxels):
        return DEPTHS_UM.step, _BLOCK / voxels, _BLOCK / voxels

    def field_of_view(self, frame_shape):
        return torch.ones(frame_shape[0] // _PICTURES // _BLOCK, frame_shape[1] // _BLOCK) > 0

    def preprocessor(self, frame_shape):
        masker = PixelMasker(self._scope, frame_shape, self.device, wide_spots=False)
        check, shape = ExposureCheck(masker.dark), (1, _PICTURES, -1, frame_shape[1])

        def examine(frame):
            light = frame.image - (0 if masker.dark is None else masker.dark)
            values, weight = light.nan_to_num().view(shape), (~frame.bad).float().view(shape)
            return Measurement(values, weight), check(frame, light, ScaledImage.of(light))

        return lambda frame: lambda: examine(masker.send(frame)())

    def forward_model(self, view_shape, *, voxels=None, smoothed=False, memory_bytes=None):
        return ToyOperator(view_shape, smoothed=smoothed)
