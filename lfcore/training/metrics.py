"""How close a (..., z, y, x) volume comes to the truth. It is not rescaled to fit."""

from collections.abc import Callable
from importlib.metadata import distribution

import safetensors.torch
import torch
from torch import Tensor
from torch.nn.functional import conv2d, max_pool2d, normalize

from lfcore.common.errors import InputError
from lfcore.common.filters import gaussian_blur

_SSIM_SIGMA, _SSIM_RADIUS = 1.5, 5


def psnr(volume: Tensor, truth: Tensor, peak: float | None = None) -> float:
    """In dB of `peak`, or else of the truth's brightest voxel."""
    return float(-10 * torch.log10(((volume - truth) / (peak or truth.max())).square().mean()))


def ssim(volume: Tensor, truth: Tensor, peak: float | None = None) -> float:
    """Structural similarity (Wang et al. 2004) in a 3D Gaussian window, over a range up to `peak`,
    or else the truth's."""
    x, y = (one / (peak or truth.max()) for one in (volume, truth))
    mean_x, mean_y, xx, yy, xy = gaussian_blur(
        torch.stack([x, y, x * x, y * y, x * y]), [_SSIM_SIGMA] * 3
    )
    squares, product = mean_x**2 + mean_y**2, mean_x * mean_y
    similarity = (2 * product + 0.01**2) * (2 * (xy - product) + 0.03**2)
    similarity /= (squares + 0.01**2) * (xx + yy - squares + 0.03**2)
    # Only whole windows count, along the axes that are long enough to have any.
    edges = (_SSIM_RADIUS * (n > 2 * _SSIM_RADIUS) for n in truth.shape[-3:])
    return float(similarity[..., *(slice(edge, -edge or None) for edge in edges)].mean())


def edge_preservation(volume: Tensor, truth: Tensor) -> float:
    """The correlation of the two volumes' Laplacians (Sattar et al. 1997), or 0 without edges."""
    both = torch.stack([volume, truth]) / truth.max()
    laplacian = torch.zeros_like(both)
    for axis in (-3, -2, -1):
        first, last = both.narrow(axis, 0, 1), both.narrow(axis, -1, 1)
        laplacian += both.diff(2, axis, first, last)
    return float(laplacian.flatten(1).corrcoef()[0, 1].nan_to_num())


# JOINED: LPIPS (Zhang et al. 2018) on VGG-16. It needs the extra `lpips`, and one download.


# The ImageNet weights on which LPIPS was calibrated, and their input's mean and deviation.
_REPOSITORY = "timm/vgg16.tv_in1k"
_MEAN, _DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
_CONVOLUTIONS = (0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28)


def lpips_metric() -> Callable[[Tensor, Tensor], float]:
    """The distance between the maximum projections of two (1, z, y, x) volumes along z."""
    try:
        from huggingface_hub import hf_hub_download

        # Only the authors' weights are used. Their code needs a torchvision that fits torch.
        calibration = distribution("lpips").locate_file("lpips/weights/v0.1/vgg.pth")
    except ImportError as error:
        raise InputError("LPIPS needs its extra: pip install '.[lpips]'") from error
    try:
        vgg = safetensors.torch.load_file(hf_hub_download(_REPOSITORY, "model.safetensors"))
    except OSError as error:
        raise InputError(f"LPIPS needs {_REPOSITORY} from Hugging Face: {error}") from error
    linear = torch.load(str(calibration), "cpu", weights_only=True)

    def distance(volume: Tensor, truth: Tensor) -> float:
        images = (torch.stack([volume.amax(1), truth.amax(1)]) / truth.max()).clamp(0, 1).cpu()
        hidden, total = (images - _MEAN) / _DEVIATION, 0.0
        for stage, layers in enumerate(_CONVOLUTIONS):
            hidden = max_pool2d(hidden, 2) if stage else hidden
            for layer in layers:
                weight, bias = (vgg[f"features.{layer}.{name}"] for name in ("weight", "bias"))
                hidden = conv2d(hidden, weight, bias, padding=1).relu()
            squares = normalize(hidden).diff(dim=0).square()
            total += float(conv2d(squares, linear[f"lin{stage}.model.1.weight"]).mean())
        return total

    return distance
