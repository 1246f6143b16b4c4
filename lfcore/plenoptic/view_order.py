"""Telling from the pictures which way a grid of views runs.

Parallax shows whether rows and columns are swapped, and whether they run the same way. Reversing
both only negates all disparities, and shows only where one thing passes in front of another.
"""

from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import avg_pool2d

from lfcore.common.filters import gaussian_blur

from .choices import VIEW_ORDERS
from .light_field import LightField, ViewArray
from .pixels import views_at_offsets, warp_to_centre
from .stereo.disparity_range import coarse_disparity
from .stereo.learned import learned_disparity
from .stereo.sweep import ray_offsets

_CROP = 144
_CLEARLY_BETTER = 0.75
# By how much occlusions must favour the reverse of the stored order, as the logarithm of a ratio.
_REVERSE_MARGIN = 0.5
_FEWEST_HIDDEN = 100


def apply_order(field: LightField, order: str) -> LightField:
    return replace(field, views=np.ascontiguousarray(_arranged(field.views, order)), pending=None)


def restore_stored_order(field: LightField) -> LightField:
    """Undoes the correction that `in_order` made, and leaves it pending."""
    if field.correction is None:
        return field
    swap, rows, columns = VIEW_ORDERS[field.correction]
    views = field.views[:: -1 if rows else 1, :: -1 if columns else 1]
    views = views.swapaxes(0, 1) if swap else views
    field = replace(field, views=views, correction=None, pending=field.correction)
    return field.with_note("The result is in the input's own order again.")


@torch.inference_mode()
def correct_order(
    field: LightField, lit: ViewArray, device: torch.device, *, conventional: bool
) -> LightField:
    """With the views put in the order that the `lit` ones among them show, and a note of what was
    changed or stays in doubt.

    A `conventional` source has a fixed order, so it is reversed only along with another change.
    """
    if field.pending:
        return _corrected(field, field.pending)
    order = _by_parallax(lit, device)
    if order is None:
        note = "The views show too little parallax to check their order."
        return field if conventional else field.with_note(note)
    if conventional and order == "as-stored":
        return field
    swap, rows, columns = VIEW_ORDERS[order]
    opposite = next(k for k, v in VIEW_ORDERS.items() if v == (swap, not rows, not columns))
    lead = _occlusion_lead(_arranged(lit, order), device)
    if lead < (-_REVERSE_MARGIN if "flip" not in order else 0):
        order, opposite = opposite, order
    if order != "as-stored":
        field = _corrected(field, order)
    if abs(lead) < _REVERSE_MARGIN:
        doubt = "Occlusions do not tell near from far here."
        return field.with_note(f"{doubt} If they seem swapped, use the view order '{opposite}'.")
    if order != "as-stored":  # Orders start from what is stored, so 'reverse' would not do it.
        return field.with_note(f"To swap near and far, use the view order '{opposite}'.")
    return field


def _corrected(field: LightField, order: str) -> LightField:
    field = replace(apply_order(field, order), correction=order)
    return field.with_note(f"The view order was corrected: {order}.")


def _arranged(views: ViewArray, order: str) -> ViewArray:
    swap, rows, columns = VIEW_ORDERS[order]
    views = views.swapaxes(0, 1) if swap else views
    return views[:: -1 if rows else 1, :: -1 if columns else 1]


def _by_parallax(views: ViewArray, device: torch.device) -> str | None:
    """In order, I_row = d·I_y and I_column = d·I_x, so I_row·I_x = I_column·I_y for every d.

    That needs shifts below a pixel, so it is tried on ever smaller pictures.
    """
    row, column = (int(count > 2) for count in views.shape[:2])
    offsets = [(0, 0), (-1, 0), (row, 0), (0, -1), (0, column)]
    grey = views_at_offsets(views, offsets, device).mean(1)
    best, lowest = None, _CLEARLY_BETTER
    while min(grey.shape[1:]) >= 16:
        if grey[0].numel() < 400_000:
            # The band-pass takes out what vignetting adds to whole views.
            band = (gaussian_blur(grey, (1, 1)) - gaussian_blur(grey, (4, 4)))[:, 3:-3, 3:-3]
            down, across = (band[2] - band[1]) / (1 + row), (band[4] - band[3]) / (1 + column)
            y, x = torch.gradient(band.mean(0))
            misfits = {
                "as-stored": _misfit(down * x, across * y),
                "flip-columns": _misfit(down * x, -across * y),
                "transpose": _misfit(across * x, down * y),
                "transpose-flip-columns": _misfit(across * x, -down * y),
            }
            first, second = sorted(misfits, key=misfits.__getitem__)[:2]
            if (ratio := (misfits[first] + 0.01) / (misfits[second] + 0.01)) < lowest:
                best, lowest = first, ratio
        grey = avg_pool2d(grey, 2)
    return best


def _misfit(one: Tensor, other: Tensor) -> float:
    """0 where they agree, and 1 where they are unrelated. No one edge counts for much."""
    power = one.square() + other.square()
    weights = 1 / (power + power.mean() + 1e-20)
    return float(((one - other).square() * weights).sum() / ((power * weights).sum() + 1e-9))


def _occlusion_lead(views: ViewArray, device: torch.device) -> float:
    """How much better occlusions fit this order than its reverse, where depth changes most."""
    seen = coarse_disparity(views, device)
    span, side = seen.span(), max(1, _CROP // seen.factor)
    jumps = ndimage.morphological_gradient(seen.disparity, 3) ** 0.5
    jumps = ndimage.uniform_filter(
        jumps * ndimage.maximum_filter(seen.confidence, 5), side, mode="constant"
    )
    middle = seen.factor * np.array(np.unravel_index(jumps.argmax(), jumps.shape))
    top, left = np.minimum(middle - _CROP // 2, np.subtract(views.shape[2:4], _CROP)).clip(min=0)
    # The same views either way round, also where the grid has no middle.
    odd = tuple(slice(1 - count % 2 if count > 2 else 0, None) for count in views.shape[:2])
    crop = views[odd][:, :, top : top + _CROP, left : left + _CROP]
    ahead = _occlusion_fit(crop, span, device)
    return ahead - _occlusion_fit(crop[::-1, ::-1], (-span[1], -span[0]), device)


def _occlusion_fit(views: ViewArray, span: tuple[float, float], device: torch.device) -> float:
    """Where two of the centre's pixels fall on one of another view, the nearer should show."""
    disparity, _ = learned_disparity(views, span, device)
    offsets = sorted({ray[-1] for ray in ray_offsets((len(views), views.shape[1]), 4)})
    steps = torch.tensor(offsets, device=device)
    images = views_at_offsets(views, [(0, 0), *offsets], device)
    errors = (warp_to_centre(images[1:], steps, disparity) - images[0]).abs().mean(1)
    height, width = disparity.shape
    y = (torch.arange(height, device=device)[:, None] - steps[:, 0, None, None] * disparity).round()
    x = (torch.arange(width, device=device) - steps[:, 1, None, None] * disparity).round()
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    view = torch.arange(len(steps), device=device)[:, None, None]
    places = ((view * height + y.long()) * width + x.long())[inside]
    shifts, errors = (disparity * steps.abs().max()).expand_as(y)[inside], errors[inside]
    means = []
    for values in (shifts, -shifts):
        top = values.new_zeros(y.numel()).scatter_reduce(
            0, places, values, "amax", include_self=False
        )
        losers = errors[top[places] > values + 1]
        if len(losers) < _FEWEST_HIDDEN:
            return 0
        means.append(float((losers + 0.005).log().mean()))
    return means[0] - means[1]
