"""Whether a frame shows a field stop that its scope does not have.

A bead stack cannot show the stop. Where a specimen reaches it, every view ends at the same sharp
circle, and a model without it would explain that edge by ghosts in the plane z = 0. The circle is
found by letting the edges of the views' mean picture vote for its centre and radius.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

# The picture is binned to no more than this many samples across, and so many of its edges vote.
_MOST_SAMPLES, _VOTERS = 100, 800
# As shares of the field's width: how far the centre may lie from the field's, and the least radius.
_FURTHEST_CENTRE, _LEAST_RADIUS = 0.12, 0.28
# An edge is this many samples wide.
_EDGE_SAMPLES = 3
# The light must drop by this share of the specimen's brightness, on average around the circle.
_LEAST_STEP = 0.15
# The drop must be spread over this share of so many sectors. The outermost parts of a specimen
# always lie on some circle, but only for a short way.
_LEAST_ARC, _SECTORS = 0.3, 32
# The mean light just beyond the circle is under this share of that step. Parallax smears the edge
# of a thick specimen over that ring.
_MOST_BEYOND = 0.12


def field_stop_score(weighted: Tensor, weight: Tensor) -> float:
    """Return a score that is over 1 if the views end at a round stop within their field.

    `weighted` is the (V, y, x) pictures times their `weight`.
    """
    sums = torch.stack([weighted.sum(0), weight.sum(0)])
    light, seen = avg_pool2d(sums, -(-max(weight.shape[1:]) // _MOST_SAMPLES), ceil_mode=True)
    if min(light.shape) < 4 * _EDGE_SAMPLES:
        return 0.0
    picture = (light / light.abs().amax().clamp(min=1e-30) / seen).nan_to_num(0, 0, 0).clamp(min=0)
    measured, width = seen > 0, min(picture.shape)
    axes = [torch.arange(n, device=picture.device) - (n - 1) / 2 for n in picture.shape]
    places = torch.cartesian_prod(*axes)
    slopes = torch.stack(torch.gradient(picture.masked_fill(~measured, torch.nan)), 2)
    slopes = slopes.nan_to_num().flatten(0, 1)
    # The edges that vote fall off outwards, lie far out, and are steep for the light that is left.
    rank = (places * -slopes).sum(1) / (picture.flatten() + picture.mean())
    voters = rank.nan_to_num(0).topk(min(_VOTERS, len(slopes))).indices
    near = torch.arange(-(n := round(_FURTHEST_CENTRE * width)), n + 1.0, device=picture.device)
    centres = torch.cartesian_prod(near, near)

    outwards = places[voters] - centres[:, None]
    distances = outwards.norm(dim=2).clamp(min=1)
    drops = (outwards * -slopes[voters]).sum(2) / distances
    votes = drops.new_zeros(len(centres), 2 * max(picture.shape))
    votes.scatter_add_(1, distances.round().long(), drops)
    radii = torch.arange(votes.shape[1] - _EDGE_SAMPLES + 1, device=picture.device) + 1
    steps = votes.unfold(1, _EDGE_SAMPLES, 1).sum(2) / (2 * math.pi * radii)
    steps *= radii >= _LEAST_RADIUS * width
    centre, radius = divmod(int(steps.argmax()), len(radii))

    past = (places - centres[centre]).norm(dim=1) - radius - _EDGE_SAMPLES
    beyond = measured.flatten() & (past > 0) & (past < _EDGE_SAMPLES)
    stray = (picture.flatten() * beyond).sum() / beyond.sum()
    step, brightness = steps[centre, radius], picture.square().sum() / picture.sum()
    on_rim = (distances[centre].round() - radii[radius]).abs() <= _EDGE_SAMPLES // 2
    arc = _arc(outwards[centre], drops[centre] * on_rim)
    scores = (
        step / brightness / _LEAST_STEP,
        _MOST_BEYOND * step / (stray + 1e-30),
        arc / _LEAST_ARC,
    )
    return float(torch.stack(scores).amin().nan_to_num(0))


def _arc(outwards: Tensor, drops: Tensor) -> Tensor:
    """Return the share of a circle that (N,) drops in these (N, 2) directions in effect cover."""
    sectors = (outwards[:, 0].atan2(outwards[:, 1]) * _SECTORS / math.tau).floor().long() % _SECTORS
    sums = drops.new_zeros(_SECTORS).index_add_(0, sectors, drops).clamp(min=0)
    return sums.mean().square() / sums.square().mean()
