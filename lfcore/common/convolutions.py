"""Convolution layers whose memory stays bounded on a processor without oneDNN, such as a Mac's.

There, torch first copies each input value once for every tap of the kernel, which is 27 times for
a 3×3×3 one. These layers then work on a strip of rows at a time, and give the same result.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, conv3d, pad

from .devices import has_onednn

# The most values that torch may copy for one strip.
_UNFOLDED_VALUES = 2**22
# Even with oneDNN, torch unfolds a lone float32 volume whose channels × planes × rows are at most
# this. That takes four to seven times as long, which matters from the second number of values on.
_TORCH_UNFOLDS_UP_TO, _FEW_VALUES = 20_480, 2**13


class Conv2d(nn.Conv2d):
    """A 2D convolution layer that works in strips where torch would unfold its input."""

    def forward(self, input: Tensor) -> Tensor:
        """Convolve (batch, channels, y, x) images."""
        return _in_strips(conv2d, self, input) if _unfolds(input) else super().forward(input)


class Conv3d(nn.Conv3d):
    """A 3D convolution layer that works in strips where torch would unfold its input."""

    def forward(self, input: Tensor) -> Tensor:
        """Convolve (batch, channels, z, y, x) volumes."""
        if _unfolds(input):
            return _in_strips(conv3d, self, input)
        is_plain = self.stride[1] == 1 and self.kernel_size[1] == 3 and self.padding[1] == 1
        if is_plain and _unfolds_alone(input):
            return self._in_halves(input)
        return super().forward(input)

    def _in_halves(self, volume: Tensor) -> Tensor:
        """Convolve one volume's upper and lower rows as a batch of two, which goes to oneDNN."""
        rows, padded = volume.shape[3], pad(volume, (0, 0, 1, 1))
        span = (rows + 1) // 2 + 2
        halves = torch.cat([padded[:, :, :, :span], padded[:, :, :, -span:]])
        halves = halves.contiguous(memory_format=torch.channels_last_3d)
        padding = int(self.padding[0]), 0, int(self.padding[2])
        done = conv3d(halves, self.weight, self.bias, self.stride, padding)
        return torch.cat([done[:1], done[1:, :, :, rows % 2 :]], 3)


def _unfolds(images: Tensor) -> bool:
    return images.device.type == "cpu" and not has_onednn(images.device)


def _unfolds_alone(volumes: Tensor) -> bool:
    """Return whether torch would unfold these volumes only because they are a batch of one."""
    is_float32 = volumes.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    is_small = math.prod(volumes.shape[:4]) <= _TORCH_UNFOLDS_UP_TO
    return (
        volumes.is_cpu
        and is_float32
        and len(volumes) == 1
        and is_small
        and volumes.numel() > _FEW_VALUES
    )


def _in_strips(convolve: Callable[..., Tensor], layer: Conv2d | Conv3d, images: Tensor) -> Tensor:
    """Apply a layer to (..., rows, columns) images. It must pad with a fixed number of zeros."""
    padding, height = [int(side) for side in layer.padding], images.shape[-2]
    margin, padding[-2] = padding[-2], 0
    stride, reach = layer.stride[-2], layer.dilation[-2] * (layer.kernel_size[-2] - 1) + 1
    rows = (height + 2 * margin - reach) // stride + 1
    unfolded = images.numel() * math.prod(layer.kernel_size) // math.prod(layer.stride)
    count = max(1, rows * _UNFOLDED_VALUES // max(1, unfolded))
    strips = []
    for first in range(0, rows, count):
        top = first * stride - margin
        bottom = top + (min(count, rows - first) - 1) * stride + reach
        strip = pad(
            images[..., max(0, top) : bottom, :], (0, 0, max(0, -top), max(0, bottom - height))
        )
        strips.append(
            convolve(
                strip, layer.weight, layer.bias, layer.stride, padding, layer.dilation, layer.groups
            )
        )
    return torch.cat(strips, -2) if len(strips) > 1 else strips[0]
