"""The network that turns a plane sweep's costs into disparity and confidence.

It sees costs, and hardly the picture, so it carries over from rendered scenes to real ones.
Three stages: a perceptron condenses each pixel's costs at each label; a 3D U-Net spreads that
evidence over the image; and a 2D network settles the edges and the last fraction of a label.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, conv2d, interpolate, max_pool2d, pad, relu

from lfcore.common.convolutions import Conv2d, Conv3d
from lfcore.io.model_files import DISPARITY_FORMAT, fill_weights, shipped_file

from .sweep import COST_CHANNELS

# The strided layers need the number of labels and the image's sides to be multiples of these.
LABEL_MULTIPLE, PIXEL_MULTIPLE = 4, 16
# The channels that the perceptron gives for each pixel and label, and those of its hidden layer.
EVIDENCE_CHANNELS, _HIDDEN = 4, 24
# The channels of the picture's features, of most layers, and of the U-Net's inner scales.
_GUIDE, _WIDTH, _DEEP = 16, 32, 48
# As many voxels of the full-size layers as stay in a processor's cache.
_VOXELS_AT_ONCE = 1_200_000


@dataclass(frozen=True)
class LabelEstimate:
    """A label estimate is the network's disparity for one tile, as indices into the sweep's labels.

    Each pixel has three candidates: its own initial estimate, and the farthest and the nearest
    estimate within two pixels of it. So a pixel at an edge can join the surface on either side.
    """

    log_probabilities: Tensor  # (labels, height, width)
    initial: Tensor  # (height, width), the mean label about the most probable one
    candidates: Tensor  # (3, height, width)
    refined: Tensor  # (3, height, width), the candidates with their corrections
    preference: Tensor  # (3, height, width), the candidates' logits
    confidence: Tensor  # (height, width), the logit of the chance that the result is right

    def best(self) -> Tensor:
        """Return each pixel's preferred candidate, refined, as a (height, width) map of labels."""
        return self.refined.gather(0, self.preference.max(0, keepdim=True).indices)[0]


class DisparityNetwork(nn.Module):
    """The disparity network turns a plane sweep's costs into a `LabelEstimate`.

    Call `condense` on the costs, and then the network itself on the result. The attributes' names
    are those of the weights in model files.
    """

    def __init__(self) -> None:
        super().__init__()
        self.from_costs = nn.Parameter(torch.randn(_HIDDEN, COST_CHANNELS) / COST_CHANNELS**0.5 / 2)
        self.from_lowest = nn.Conv1d(COST_CHANNELS, _HIDDEN, 1)
        self.to_evidence = nn.Parameter(torch.randn(EVIDENCE_CHANNELS, _HIDDEN) / _HIDDEN**0.5)
        # A lenslet camera's noise mimics a surface at no disparity, so that label is marked.
        self.mark_hidden = nn.Parameter(torch.zeros(_HIDDEN, 5, 1))
        self.mark_coarse = nn.Parameter(torch.zeros(_WIDTH, 1, 1))
        self.guide = Conv2d(COST_CHANNELS + 8, _GUIDE, 3, padding=1)
        self.guide_half = nn.Conv2d(_GUIDE, _WIDTH, 4, 2, 1)
        self.guide_quarter = nn.Conv2d(_WIDTH, _WIDTH, 4, 2, 1)
        self.down = nn.Conv3d(8 * EVIDENCE_CHANNELS, _WIDTH, 2, 2)
        self.coarse = _UNetLevel(_WIDTH, _UNetLevel(_DEEP, _UNetLevel(_DEEP, None)))
        self.up = nn.Conv3d(_WIDTH, 2 * _WIDTH, 1)
        self.skip = nn.Conv3d(8 * EVIDENCE_CHANNELS, _WIDTH, 1)
        self.fine = nn.Conv3d(_WIDTH, _WIDTH, (1, 3, 3), padding=(0, 1, 1))
        self.label_head = nn.Conv3d(_WIDTH, 8, 1)
        self.edges = nn.Sequential(
            Conv2d(_GUIDE + 3 * EVIDENCE_CHANNELS + 8, _WIDTH, 3, padding=1),
            nn.ReLU(inplace=True),
            Conv2d(_WIDTH, _WIDTH, 3, padding=1),
            nn.ReLU(inplace=True),
            Conv2d(_WIDTH, _WIDTH, 3, padding=2, dilation=2),
            nn.ReLU(inplace=True),
        )
        self.edge_head = nn.Conv2d(_WIDTH, 7, 1)
        for parameter in self.parameters():
            if parameter.ndim > 3:
                parameter.data = parameter.data.movedim(1, -1).contiguous().movedim(-1, 1)

    def condense(self, costs: Tensor, labels: range) -> tuple[Tensor, Tensor]:
        """Reduce (COST_CHANNELS, labels, height, width) costs to a few channels, the *evidence*.

        Return the evidence in blocks of 2×2×2 voxels, as
        (labels / 2, 8 × EVIDENCE_CHANNELS, height / 2, width / 2), and each channel's lowest cost,
        as (COST_CHANNELS, height, width). Pixels do not affect each other here, so a tile may be
        condensed in parts as small as suits the processor's cache.
        """
        lowest = costs.amin(1)
        flat = lowest.flatten(1)
        # Costs count against the lowest at their pixel, which stands for its noise.
        level = self.from_costs.sum(1, keepdim=True) * flat.mean(0)
        bias = (self.from_lowest(flat / 4) - level).to(costs.dtype)
        hidden = (self.from_costs @ costs.flatten(1)).view(_HIDDEN, costs.shape[1], -1)
        if near := [label for label in range(-2, 3) if label in labels]:
            start = labels.index(near[0])
            hidden[:, start : start + len(near)] += (
                4 * self.mark_hidden[:, near[0] + 2 : near[-1] + 3]
            )
        hidden = hidden.add_(bias[:, None]).relu_()
        evidence = (self.to_evidence @ hidden.flatten(1)).view(-1, *costs.shape[1:])
        return _to_blocks(evidence), lowest

    def forward(
        self, evidence: Tensor, lowest: Tensor, centre: Tensor, labels: range
    ) -> LabelEstimate:
        """Estimate a tile's disparity from the `evidence` and `lowest` costs that `condense` gave.

        `centre` is the tile's (4, height, width) part of the centre view, from `PlaneSweep.centre`.
        """
        around = avg_pool2d(pad(centre[:3], (1,) * 4, mode="replicate"), 3, 1)
        detail = torch.cat([centre[:3] - around, centre[3:]])
        picture = [2 * centre[:3] - 1, _signed_log(100 * detail), 8 * centre[3:], lowest / 4 + 1]
        guide = relu(self.guide(_as_batch(torch.cat([part.to(lowest) for part in picture]))))
        log_probabilities = self._aggregate(evidence, guide, labels).log_softmax(0)
        return self._refine(log_probabilities, evidence, guide)

    def _aggregate(self, evidence: Tensor, guide: Tensor, labels: range) -> Tensor:
        """Spread the evidence over the image, and return (labels, height, width) logits.

        `guide` holds features of the centre view, as (1, channels, height, width). Working on
        blocks of 2×2×2 voxels keeps the full resolution at an eighth of the cost.
        """
        half = self.guide_half(guide)
        quarter = self.guide_quarter(relu(half))
        # At full size labels do not mix, so they go a few at a time, and stay in the cache.
        count = max(1, _VOXELS_AT_ONCE // (LABEL_MULTIPLE * guide[0, 0].numel()))
        parts = torch.split(evidence, 2 * count)
        lower = [
            _conv_plane(self.down, some[::2]) + _conv_plane(self.down, some[1::2], 1)
            for some in parts
        ]
        coarse = torch.cat(lower).add_(quarter)
        if 0 in labels:
            coarse[labels.index(0) // LABEL_MULTIPLE] += 4 * self.mark_coarse
        coarse = self.coarse(coarse.relu_().movedim(1, -1)[None].movedim(-1, 1))[0].transpose(0, 1)
        _, _, height, width = evidence.shape
        logits = torch.empty(len(evidence), 2, height, 2, width, 2, device=evidence.device)
        for index, (some, above) in enumerate(zip(parts, coarse.split(count), strict=True)):
            # Each coarse voxel gives two finer labels, and those are resized as a batch of images.
            above = (
                torch.unflatten(_conv_plane(self.up, above), 1, (2, -1))
                .movedim(2, -1)
                .flatten(0, 1)
            )
            above = interpolate(above.contiguous().movedim(-1, 1), scale_factor=2.0)
            mixed = _conv_plane(self.skip, some).add_(above).add_(half).relu_()
            out = _conv_plane(self.label_head, _conv_plane(self.fine, mixed).add_(mixed).relu_())
            out = out.float().add_(some[:, :8]).view(-1, 2, 2, 2, height, width)
            start = 2 * count * index
            logits[start : start + len(some)] = out.permute(0, 1, 4, 2, 5, 3)
        return logits.view(len(labels), *guide.shape[2:])

    def _refine(self, log_probabilities: Tensor, evidence: Tensor, guide: Tensor) -> LabelEstimate:
        """Find each pixel's three candidate disparities, and correct and rank them."""
        last = len(log_probabilities) - 1
        peak = log_probabilities.max(0, keepdim=True).indices
        near = peak + torch.arange(-2, 3, device=peak.device)[:, None, None]
        probabilities = log_probabilities.gather(0, near.clamp(0, last)).exp() * (
            (near >= 0) & (near <= last)
        )
        initial = (probabilities * near).sum(0) / probabilities.sum(0)

        own = initial.detach()[None]
        wide = pad(own, (2,) * 4, mode="replicate")
        extremes = max_pool2d(max_pool2d(torch.cat([-wide, wide]), (5, 1), 1), (1, 5), 1)
        candidates = torch.cat([own, -extremes[:1], extremes[1:]])
        index = candidates.round().long()
        features = [
            guide[0],
            _evidence_at(evidence, index).flatten(0, 1) / 2,
            log_probabilities.detach().gather(0, index).clamp(min=-12) / 4 + 1,
            _signed_log(2 * (candidates[1:] - own)),
            _signed_log(8 * (avg_pool2d(wide[:, 1:-1, 1:-1], 3, 1) - own)),
            own - index[:1],
            probabilities.detach().sum(0, keepdim=True),
        ]
        joined = _as_batch(torch.cat([feature.to(guide) for feature in features]))
        out = self.edge_head(self.edges(joined))[0].float().contiguous()
        return LabelEstimate(
            log_probabilities, initial, candidates, candidates + out[:3] / 4, out[3:6], out[6]
        )


@lru_cache(maxsize=2)
def shipped_network(device: torch.device) -> DisparityNetwork:
    """Return the installed disparity network on this device. All callers share it."""
    return load_network(shipped_file("disparity")).to(device)


def load_network(path: Path) -> DisparityNetwork:
    """Read a disparity network onto the CPU, with gradients off."""
    with DISPARITY_FORMAT.open(path) as (arrays, _):
        return fill_weights(DisparityNetwork(), arrays)


def save_network(network: DisparityNetwork, path: Path, training: Mapping[str, Any]) -> None:
    """Write the network to a file, with `training` as the record of how it was made."""
    DISPARITY_FORMAT.save(network, path, {"training": training})


class _UNetLevel(nn.Module):
    """A level is one scale of the 3D U-Net, and holds the coarser scales as `inner`.

    From one scale to the next, height and width are halved, but the labels are not.
    """

    def __init__(self, width: int, inner: "_UNetLevel | None") -> None:
        super().__init__()
        self.width, self.inner = width, inner
        self.before, self.after = (Conv3d(width, width, 3, padding=1) for _ in range(2))
        self.rivals = nn.Conv3d(width, width, 1)
        if inner is not None:
            self.down = nn.Conv3d(width, inner.width, (1, 2, 2), (1, 2, 2))
            self.up = nn.Conv3d(inner.width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        # A label learns how well the best of all the others does at its place.
        best = x.movedim(1, -1).amax(1, keepdim=True).movedim(-1, 1)
        x = self.before(x).add_(x).add_(self.rivals(best)).relu_()
        if self.inner is not None:
            inner = self.up(self.inner(relu(self.down(x))))[0].transpose(0, 1)
            x = x + interpolate(inner, scale_factor=2.0, mode="bilinear").transpose(0, 1)
        result: Tensor = self.after(x).add_(x).relu_()
        return result


def _to_blocks(evidence: Tensor) -> Tensor:
    """Pack (channels, labels, height, width) into blocks of 2×2×2 voxels.

    The result is (labels / 2, 8 × channels, height / 2, width / 2).
    """
    _, labels, height, width = evidence.shape
    blocks = evidence.view(-1, labels // 2, 2, height // 2, 2, width // 2, 2)
    # Two copies along whole rows are several times faster than one that gathers pairs.
    rows = blocks.permute(1, 3, 0, 2, 4, 6, 5).flatten(2, 5)
    return rows.mT.contiguous().movedim(-1, 1)


def _evidence_at(blocks: Tensor, label: Tensor) -> Tensor:
    """Read evidence, packed by `_to_blocks`, at (N, height, width) indices of labels.

    The result is (channels, N, height, width).
    """
    y, x = (torch.arange(size, device=label.device) for size in label.shape[1:])
    y, (_, _, rows, columns) = y[:, None], blocks.shape
    block = (label // 2 * rows + y // 2) * columns + x // 2
    first = 8 * EVIDENCE_CHANNELS * block + label % 2 * 4 + (y % 2 * 2 + x % 2)
    channels = 8 * torch.arange(EVIDENCE_CHANNELS, device=label.device)[:, None, None, None]
    return blocks.movedim(1, -1).take(first + channels)


def _conv_plane(layer: nn.Conv3d, images: Tensor, plane: int = 0) -> Tensor:
    """Apply one `plane` of a 3D convolution's kernel, as a 2D convolution, to a batch of images.

    The batch's axis holds the labels. For so few, torch's 3D routine is five times slower in
    float32.
    """
    bias = None if plane else layer.bias
    return conv2d(images, layer.weight[:, :, plane], bias, layer.stride[1:], layer.padding[1:])


def _signed_log(values: Tensor) -> Tensor:
    return values.sign() * values.abs().log1p() / 2


def _as_batch(planes: Tensor) -> Tensor:
    """Return a batch of one, with the channels last in memory, where convolutions are fastest."""
    return planes[None].contiguous(memory_format=torch.channels_last)
