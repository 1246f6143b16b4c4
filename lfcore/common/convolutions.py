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


class Conv2d(nn.Conv2d):
    """A 2D convolution layer that works in strips where torch would unfold its input."""

    def forward(self, input: Tensor) -> Tensor:
        """Convolve (batch, channels, y, x) images."""
        return _in_strips(conv2d, self, input) if _unfolds(input) else super().forward(input)


class Conv3d(nn.Conv3d):
    """A 3D convolution layer that works in strips where torch would unfold its input."""

    def forward(self, input: Tensor) -> Tensor:
        """Convolve (batch, channels, z, y, x) volumes."""
        return _in_strips(conv3d, self, input) if _unfolds(input) else super().forward(input)


def _unfolds(images: Tensor) -> bool:
    return images.device.type == "cpu" and not has_onednn(images.device)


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
