"""LPIPS (Zhang et al. 2018) on VGG-16. It needs the extra `lpips`, and one download."""

from collections.abc import Callable
from importlib.metadata import distribution

import safetensors.torch
import torch
from torch import Tensor
from torch.nn.functional import conv2d, max_pool2d, normalize

from ..errors import InputError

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
