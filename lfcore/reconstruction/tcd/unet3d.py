"""The 3D U-Net of one step of the `live` preset."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu

from lfcore.common.convolutions import Conv3d
from lfcore.common.gpu_memory import shrinking_to_fit
from lfcore.common.progress import check_cancelled

from .base import Injector

# The (z, y, x) size of the deepest level's voxel, and the network's lateral reach, which is a
# multiple of that size. Both are in voxels of the input.
_STRIDE = 4, 8, 8
_REACH = 72
_MAX_VOXELS_AT_ONCE = 12_000_000
# With fewer, a level would be two planes deep, where oneDNN's bfloat16 gradients are garbage.
_FEWEST_PLANES = 12


def _conv(channels: int) -> nn.Conv3d:
    return Conv3d(channels, channels, 3, padding=1)


class _Level(nn.Module):
    """One level of the U-Net, with all the deeper levels inside it.

    It halves the grid, works on that, and adds the upsampled result to its input.
    """

    def __init__(self, outer: int, widths: list[int], plane_features: int) -> None:
        super().__init__()
        width, *deeper = widths
        self.down = nn.Conv3d(outer, width, 2, stride=2)
        self.planes = nn.Linear(plane_features, width)
        self.inject = Injector(_conv(width))
        self.inner = _Level(width, deeper, plane_features) if deeper else None
        self.block = nn.Sequential(_conv(width), nn.SiLU(True), last := _conv(width))
        nn.init.zeros_(last.weight)
        self.conv = _conv(width)
        self.up = nn.ConvTranspose3d(width, outer, 2, stride=2, bias=False)

    def forward(self, outer: Tensor, planes: Tensor) -> Tensor:
        check_cancelled()
        planes = (planes[..., ::2, :] + planes[..., 1::2, :]) / 2
        hidden = self.down(outer)
        hidden = _plus(self.inject(hidden, self.planes(planes).mT[..., None, None]), hidden)
        if self.inner is not None:
            hidden = self.inner(hidden, planes)
        check_cancelled()
        hidden = _plus(self.block(hidden), hidden)
        check_cancelled()
        return _plus(self.up(_plus(silu(self.conv(hidden), True), hidden)), outer)


class UNet3d(nn.Module):
    """A 3D U-Net of three levels, whose top level takes each 2×2 block of voxels as 4 channels.

    It maps a number of `inputs` volumes to a number of `outputs`, with the same weights at every
    depth. `conditions` more volumes and `plane_features` numbers for each plane enter through
    Injectors. `widths` are the channels of its levels.
    """

    def __init__(
        self, inputs: int, conditions: int, plane_features: int, outputs: int, widths: list[int]
    ) -> None:
        super().__init__()
        width = widths[0]
        self.stem = Conv3d(4 * inputs, width, 3, padding=1)
        self.encoder = nn.Conv3d(4 * conditions, width, 1)
        self.describe = nn.Sequential(nn.Linear(plane_features, 32), nn.SiLU())
        self.planes = nn.Linear(32, width)
        self.inject_in = Injector(_conv(width))
        self.inner = _Level(width, widths[1:], 32)
        self.inject_out = Injector(_conv(width))
        self.head = nn.Conv3d(width, 4 * outputs, 1)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.get_parameter("bias"))
        self._voxels_at_once = _MAX_VOXELS_AT_ONCE

    def forward(self, inputs: list[Tensor], conditions: list[Tensor], planes: Tensor) -> Tensor:
        """Return the (outputs, batch, z, y, x) volumes for `inputs` and `conditions`.

        Both are lists of (batch, z, y, x) volumes, and `planes` is (batch, z, features). A large
        volume goes through in overlapping strips, which gives the same result.
        """

        def in_strips(voxels: int) -> Tensor:
            result = self._in_strips(inputs, conditions, planes, voxels)
            self._voxels_at_once = voxels
            return result

        # Once a GPU has proved too small, later frames begin with the strips that fitted.
        voxels = min(_MAX_VOXELS_AT_ONCE, self._voxels_at_once)
        return shrinking_to_fit(in_strips, voxels, _MAX_VOXELS_AT_ONCE // 8)

    def _in_strips(
        self, inputs: list[Tensor], conditions: list[Tensor], planes: Tensor, voxels: int
    ) -> Tensor:
        height = inputs[0].shape[2]
        rows = voxels * height // inputs[0].numel() // _STRIDE[1] * _STRIDE[1]
        if rows >= height:
            return self._whole(inputs, conditions, planes)
        # Two halves overlap only on one side each. Strips of equal height take the least memory.
        is_halved = height / 2 + _REACH <= rows
        count = 2 if is_halved else math.ceil(height / max(rows - 2 * _REACH, _REACH))
        rows = math.ceil(height / count / _STRIDE[1]) * _STRIDE[1]
        strips = []
        for top in range(0, height, rows):
            above = min(top, _REACH)
            part = slice(top - above, top + rows + _REACH)
            strip = self._whole(
                [v[:, :, part] for v in inputs], [v[:, :, part] for v in conditions], planes
            )
            strips.append(strip[:, :, :, above : above + rows])
        return torch.cat(strips, 3)

    def _whole(self, inputs: list[Tensor], conditions: list[Tensor], planes: Tensor) -> Tensor:
        check_cancelled()
        _, depth, height, width = inputs[0].shape
        planes = self.describe(pad(planes, (0, 0, 0, _extra_planes(depth))))
        embedding = _plus(
            self.encoder(_to_depth(conditions)), self.planes(planes).mT[..., None, None]
        )
        check_cancelled()
        hidden = self.stem(_to_depth(inputs))
        check_cancelled()
        hidden = self.inner(_plus(self.inject_in(silu(hidden), embedding), hidden), planes)
        check_cancelled()
        result: Tensor = self.head(_plus(self.inject_out(hidden, embedding), hidden))
        check_cancelled()
        result = torch.unflatten(result, 1, (-1, 2, 2)).permute(1, 0, 4, 5, 2, 6, 3)
        return result.flatten(5).flatten(3, 4)[:, :, :depth, :height, :width]


def _plus(fresh: Tensor, other: Tensor) -> Tensor:
    """Add `other` in place to `fresh`, which is a layer's result that nothing else refers to."""
    return fresh.add_(other)


def _extra_planes(depth: int) -> int:
    return max(_FEWEST_PLANES - depth, -depth % _STRIDE[0])


def _to_depth(volumes: list[Tensor]) -> Tensor:
    """Stack volumes as channels-last (batch, 4·volumes, z, y/2, x/2), padded to the stride."""
    _, depth, height, width = volumes[0].shape
    padding = 0, -width % _STRIDE[2], 0, -height % _STRIDE[1], 0, _extra_planes(depth)
    stack = pad(torch.stack(volumes, 1), padding)
    blocks = stack.view(*stack.shape[:3], stack.shape[3] // 2, 2, -1, 2).permute(
        0, 1, 4, 6, 2, 3, 5
    )
    return blocks.flatten(1, 3).contiguous(memory_format=torch.channels_last_3d)
