"""The network that turns a plane sweep's costs into disparity and confidence.

It sees costs, and hardly the picture, so it carries over from rendered scenes to real ones.
Three stages: a perceptron condenses each pixel's costs at each label; a 3D U-Net spreads that
evidence over the image; and a 2D network settles the edges and the last fraction of a label.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, conv2d, interpolate, max_pool2d, pad, relu

from lfcore.common.convolutions import Conv2d, Conv3d

from .sweep import CHANNELS

LABEL_MULTIPLE, PIXEL_MULTIPLE = 4, 16
EVIDENCE, _HIDDEN, _GUIDE, _WIDTH, _DEEP = 4, 24, 16, 32, 48
_VOXELS_AT_ONCE = 1_200_000


@dataclass(frozen=True)
class LabelEstimate:
    """Disparities are in labels from the first. A pixel's three candidates are its own first
    estimate, and the farthest and the nearest around it."""

    log_chances: Tensor  # (labels, height, width)
    first: Tensor  # (height, width)
    candidates: Tensor  # (3, height, width), as found
    refined: Tensor  # (3, height, width)
    preference: Tensor  # (3, height, width), logits
    confidence: Tensor  # (height, width), logits

    def best(self) -> Tensor:
        return self.refined.gather(0, self.preference.max(0, keepdim=True).indices)[0]


class DisparityNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.from_costs = nn.Parameter(torch.randn(_HIDDEN, CHANNELS) / CHANNELS**0.5 / 2)
        self.from_lowest = nn.Conv1d(CHANNELS, _HIDDEN, 1)
        self.to_evidence = nn.Parameter(torch.randn(EVIDENCE, _HIDDEN) / _HIDDEN**0.5)
        # A lenslet camera's noise mimics a surface at no disparity, so that label is marked.
        self.mark_hidden = nn.Parameter(torch.zeros(_HIDDEN, 5, 1))
        self.mark_coarse = nn.Parameter(torch.zeros(_WIDTH, 1, 1))
        self.guide = Conv2d(CHANNELS + 8, _GUIDE, 3, padding=1)
        self.guide_half = nn.Conv2d(_GUIDE, _WIDTH, 4, 2, 1)
        self.guide_quarter = nn.Conv2d(_WIDTH, _WIDTH, 4, 2, 1)
        self.down = nn.Conv3d(8 * EVIDENCE, _WIDTH, 2, 2)
        self.coarse = _Level(_WIDTH, _Level(_DEEP, _Level(_DEEP, None)))
        self.up = nn.Conv3d(_WIDTH, 2 * _WIDTH, 1)
        self.skip = nn.Conv3d(8 * EVIDENCE, _WIDTH, 1)
        self.fine = nn.Conv3d(_WIDTH, _WIDTH, (1, 3, 3), padding=(0, 1, 1))
        self.label_head = nn.Conv3d(_WIDTH, 8, 1)
        self.edges = nn.Sequential(
            Conv2d(_GUIDE + 3 * EVIDENCE + 8, _WIDTH, 3, padding=1),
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
        """A window's evidence, in blocks of 2×2×2 voxels, and each channel's lowest cost.

        Pixels do not affect each other here, so windows may be as small as the cache likes.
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
        return _in_blocks(evidence), lowest

    def forward(
        self, evidence: Tensor, lowest: Tensor, centre: Tensor, labels: range
    ) -> LabelEstimate:
        """`centre` is the (4, height, width) centre view, as the sweep holds it."""
        around = avg_pool2d(pad(centre[:3], (1,) * 4, mode="replicate"), 3, 1)
        detail = torch.cat([centre[:3] - around, centre[3:]])
        picture = [2 * centre[:3] - 1, _squashed(100 * detail), 8 * centre[3:], lowest / 4 + 1]
        guide = relu(self.guide(_batch(torch.cat([part.to(lowest) for part in picture]))))
        log_chances = self._spread(evidence, guide, labels).log_softmax(0)
        return self._settle(log_chances, evidence, guide)

    def _spread(self, evidence: Tensor, guide: Tensor, labels: range) -> Tensor:
        """Works on blocks of 2×2×2 voxels, which keeps full resolution at an eighth of the cost."""
        half = self.guide_half(guide)
        quarter = self.guide_quarter(relu(half))
        # At full size labels do not mix, so they go a few at a time, and stay in the cache.
        count = max(1, _VOXELS_AT_ONCE // (LABEL_MULTIPLE * guide[0, 0].numel()))
        parts = torch.split(evidence, 2 * count)
        lower = [_flat(self.down, some[::2]) + _flat(self.down, some[1::2], 1) for some in parts]
        coarse = torch.cat(lower).add_(quarter)
        if 0 in labels:
            coarse[labels.index(0) // LABEL_MULTIPLE] += 4 * self.mark_coarse
        coarse = self.coarse(coarse.relu_().movedim(1, -1)[None].movedim(-1, 1))[0].transpose(0, 1)
        _, _, height, width = evidence.shape
        logits = torch.empty(len(evidence), 2, height, 2, width, 2, device=evidence.device)
        for index, (some, above) in enumerate(zip(parts, coarse.split(count), strict=True)):
            # Each coarse voxel gives two finer labels, and those are resized as a batch of images.
            above = torch.unflatten(_flat(self.up, above), 1, (2, -1)).movedim(2, -1).flatten(0, 1)
            above = interpolate(above.contiguous().movedim(-1, 1), scale_factor=2.0)
            mixed = _flat(self.skip, some).add_(above).add_(half).relu_()
            out = _flat(self.label_head, _flat(self.fine, mixed).add_(mixed).relu_())
            out = out.float().add_(some[:, :8]).view(-1, 2, 2, 2, height, width)
            start = 2 * count * index
            logits[start : start + len(some)] = out.permute(0, 1, 4, 2, 5, 3)
        return logits.view(len(labels), *guide.shape[2:])

    def _settle(self, log_chances: Tensor, evidence: Tensor, guide: Tensor) -> LabelEstimate:
        last = len(log_chances) - 1
        peak = log_chances.max(0, keepdim=True).indices
        near = peak + torch.arange(-2, 3, device=peak.device)[:, None, None]
        chances = log_chances.gather(0, near.clamp(0, last)).exp() * ((near >= 0) & (near <= last))
        first = (chances * near).sum(0) / chances.sum(0)

        own = first.detach()[None]
        wide = pad(own, (2,) * 4, mode="replicate")
        extremes = max_pool2d(max_pool2d(torch.cat([-wide, wide]), (5, 1), 1), (1, 5), 1)
        candidates = torch.cat([own, -extremes[:1], extremes[1:]])
        index = candidates.round().long()
        features = [
            guide[0],
            _evidence_at(evidence, index).flatten(0, 1) / 2,
            log_chances.detach().gather(0, index).clamp(min=-12) / 4 + 1,
            _squashed(2 * (candidates[1:] - own)),
            _squashed(8 * (avg_pool2d(wide[:, 1:-1, 1:-1], 3, 1) - own)),
            own - index[:1],
            chances.detach().sum(0, keepdim=True),
        ]
        joined = _batch(torch.cat([feature.to(guide) for feature in features]))
        out = self.edge_head(self.edges(joined))[0].float().contiguous()
        return LabelEstimate(
            log_chances, first, candidates, candidates + out[:3] / 4, out[3:6], out[6]
        )


class _Level(nn.Module):
    """One scale of the U-Net, around the `inner` ones. Only the image axes shrink."""

    def __init__(self, width: int, inner: "_Level | None") -> None:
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


def _in_blocks(evidence: Tensor) -> Tensor:
    """(labels / 2, 8 × channels, height / 2, width / 2), from (channels, labels, height, width)."""
    _, labels, height, width = evidence.shape
    blocks = evidence.view(-1, labels // 2, 2, height // 2, 2, width // 2, 2)
    # Two copies along whole rows are several times faster than one that gathers pairs.
    rows = blocks.permute(1, 3, 0, 2, 4, 6, 5).flatten(2, 5)
    return rows.mT.contiguous().movedim(-1, 1)


def _evidence_at(blocks: Tensor, label: Tensor) -> Tensor:
    """(channels, N, height, width), at each pixel's (N, height, width) labels."""
    y, x = (torch.arange(size, device=label.device) for size in label.shape[1:])
    y, (_, _, rows, columns) = y[:, None], blocks.shape
    block = (label // 2 * rows + y // 2) * columns + x // 2
    first = 8 * EVIDENCE * block + label % 2 * 4 + (y % 2 * 2 + x % 2)
    channels = 8 * torch.arange(EVIDENCE, device=label.device)[:, None, None, None]
    return blocks.movedim(1, -1).take(first + channels)


def _flat(layer: nn.Conv3d, images: Tensor, plane: int = 0) -> Tensor:
    """One plane of a 3D convolution, on a batch of images. On so few labels, torch would take a 3D
    routine that in 32 bits is five times slower."""
    bias = None if plane else layer.bias
    return conv2d(images, layer.weight[:, :, plane], bias, layer.stride[1:], layer.padding[1:])


def _squashed(values: Tensor) -> Tensor:
    return values.sign() * values.abs().log1p() / 2


def _batch(planes: Tensor) -> Tensor:
    """A batch of one, with the channels last in memory, where convolutions are fastest."""
    return planes[None].contiguous(memory_format=torch.channels_last)
