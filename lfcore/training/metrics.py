"""Measures of how close a volume comes to the truth.

The volume and the truth are (..., z, y, x), on one grid and in the same units. The volume is never
rescaled to fit.
"""

from collections.abc import Callable
from importlib.metadata import distribution

import safetensors.torch
import torch
from torch import Tensor
from torch.nn.functional import conv2d, max_pool2d, normalize

from lfcore.common.errors import InputError
from lfcore.common.filters import gaussian_blur

# SSIM's window in voxels, and its stabilising constants, as Wang et al. give them.
_SSIM_SIGMA, _SSIM_RADIUS = 1.5, 5
_SSIM_C1, _SSIM_C2 = 0.01**2, 0.03**2

# The ImageNet weights on which LPIPS was calibrated, and their input's mean and deviation.
_VGG_REPOSITORY = "timm/vgg16.tv_in1k"
_VGG_MEAN = torch.tensor([0.485, 0.456, 0.406])[:, None, None]
_VGG_DEVIATION = torch.tensor([0.229, 0.224, 0.225])[:, None, None]
# The numbers of the convolutions in each of VGG-16's five stages.
_VGG_STAGES = (0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28)


def psnr(volume: Tensor, truth: Tensor, peak: float | None = None) -> float:
    """Return the peak signal-to-noise ratio in dB: 10·log₁₀(peak² / mean squared error).

    The default `peak` is the truth's brightest voxel.
    """
    return float(-10 * torch.log10(((volume - truth) / (peak or truth.max())).square().mean()))


def ssim(volume: Tensor, truth: Tensor, peak: float | None = None) -> float:
    """Return the mean structural similarity (Wang et al. 2004) in a 3D Gaussian window.

    Values range from 0 to `peak`, which by default is the truth's brightest voxel.
    """
    x, y = (one / (peak or truth.max()) for one in (volume, truth))
    mean_x, mean_y, xx, yy, xy = gaussian_blur(
        torch.stack([x, y, x * x, y * y, x * y]), [_SSIM_SIGMA] * 3
    )
    squares, product = mean_x**2 + mean_y**2, mean_x * mean_y
    similarity = (2 * product + _SSIM_C1) * (2 * (xy - product) + _SSIM_C2)
    similarity /= (squares + _SSIM_C1) * (xx + yy - squares + _SSIM_C2)
    # Only whole windows count, along the axes that are long enough to have any.
    edges = (_SSIM_RADIUS * (n > 2 * _SSIM_RADIUS) for n in truth.shape[-3:])
    return float(similarity[..., *(slice(edge, -edge or None) for edge in edges)].mean())


def edge_preservation(volume: Tensor, truth: Tensor) -> float:
    """Return the edge preservation index (Sattar et al. 1997), or 0 for a volume without edges.

    It is the correlation of the two volumes' Laplacians.
    """
    both = torch.stack([volume, truth]) / truth.max()
    laplacian = torch.zeros_like(both)
    for axis in (-3, -2, -1):
        first, last = both.narrow(axis, 0, 1), both.narrow(axis, -1, 1)
        laplacian += both.diff(2, axis, first, last)
    return float(laplacian.flatten(1).corrcoef()[0, 1].nan_to_num())


def lpips_metric() -> Callable[[Tensor, Tensor], float]:
    """Return a function that gives the LPIPS (Zhang et al. 2018) of a volume and its truth.

    It compares the maximum projections along z of two (1, z, y, x) volumes by VGG-16's features,
    and lower is better. It needs the extra `lpips`, and downloads VGG-16 once.
    """
    try:
        from huggingface_hub import hf_hub_download

        # Only the authors' weights are used. Their code needs a torchvision that fits torch.
        calibration = distribution("lpips").locate_file("lpips/weights/v0.1/vgg.pth")
    except ImportError as error:
        raise InputError("LPIPS needs its extra: pip install '.[lpips]'") from error
    try:
        vgg = safetensors.torch.load_file(hf_hub_download(_VGG_REPOSITORY, "model.safetensors"))
    except OSError as error:
        raise InputError(f"LPIPS needs {_VGG_REPOSITORY} from Hugging Face: {error}") from error
    linear = torch.load(str(calibration), "cpu", weights_only=True)

    def distance(volume: Tensor, truth: Tensor) -> float:
        images = (torch.stack([volume.amax(1), truth.amax(1)]) / truth.max()).clamp(0, 1).cpu()
        hidden, total = (images - _VGG_MEAN) / _VGG_DEVIATION, 0.0
        for stage, layers in enumerate(_VGG_STAGES):
            hidden = max_pool2d(hidden, 2) if stage else hidden
            for layer in layers:
                weight, bias = (vgg[f"features.{layer}.{name}"] for name in ("weight", "bias"))
                hidden = conv2d(hidden, weight, bias, padding=1).relu()
            squares = normalize(hidden).diff(dim=0).square()
            total += float(conv2d(squares, linear[f"lin{stage}.model.1.weight"]).mean())
        return total

    return distance
