"""Find and correct the order of a grid of views, from the pictures alone.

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

from .choices import VIEW_ORDERS, ViewOrder
from .light_field import LightField, Span, ViewArray
from .pixels import views_at_offsets, warp_to_centre
from .stereo.disparity_range import coarse_disparity
from .stereo.learned import learned_disparity
from .stereo.sweep import ray_offsets

# Parallax decides only if the best order's mismatch is below this fraction of the runner-up's.
_MAX_MISMATCH_RATIO = 0.75
# This is added to both mismatches, so that the ratio of two tiny ones decides nothing.
_MISMATCH_FLOOR = 0.01
# Parallax is examined at every halving of the views whose size lies within these limits.
_PARALLAX_MIN_SIDE_PX, _PARALLAX_MAX_PIXELS = 16, 400_000
# Occlusions are examined in one square of this side, which keeps the check quick.
_OCCLUSION_CROP_PX = 144
# By how much occlusions must favour the reverse of the stored order, as the logarithm of a ratio.
_REVERSE_MARGIN = 0.5
# Fewer occluded pixels than this are no evidence either way.
_MIN_OCCLUDED_PIXELS = 100
# This is added to colour errors, on a scale of 0 to 1, before their logarithm is taken.
_ERROR_FLOOR = 0.005


def apply_order(field: LightField, order: str) -> LightField:
    """Return the light field with its grid rearranged by `order`, a key of `VIEW_ORDERS`."""
    views = np.ascontiguousarray(_rearranged(field.views, order))
    return replace(field, views=views, pending_order=None)


def restore_stored_order(field: LightField) -> LightField:
    """Undo the correction that `correct_order` made, and record it as the pending order."""
    if (order := field.corrected_order) is None:
        return field
    views = _flipped(field.views, order)
    views = views.swapaxes(0, 1) if VIEW_ORDERS[order].transpose else views
    field = replace(field, views=views, corrected_order=None, pending_order=order)
    return field.with_note("The result is in the input's own order again.")


@torch.inference_mode()
def correct_order(
    field: LightField, lit: ViewArray, device: torch.device, *, fixed_order: bool
) -> LightField:
    """Return the light field in its true order, with notes of what was changed or stays in doubt.

    The order is judged on `lit`, the light field's well-lit views. A `pending_order` is applied
    without a check. `fixed_order` says that the source's format defines the order, as an HCI folder
    does. The stored order is then kept unless the parallax contradicts it.
    """
    if field.pending_order:
        return _corrected(field, field.pending_order)
    order = _order_by_parallax(lit, device)
    if order is None:
        note = "The views show too little parallax to check their order."
        return field if fixed_order else field.with_note(note)
    if fixed_order and order == "as-stored":
        return field
    opposite = _opposite(order)
    advantage = _occlusion_advantage(_rearranged(lit, order), device)
    # A flip of one axis is no likelier than a flip of the other, so it needs no margin.
    if advantage < (-_REVERSE_MARGIN if "flip" not in order else 0):
        order, opposite = opposite, order
    if order != "as-stored":
        field = _corrected(field, order)
    if abs(advantage) < _REVERSE_MARGIN:
        doubt = "Occlusions do not tell near from far here."
        return field.with_note(f"{doubt} If they seem swapped, use the view order '{opposite}'.")
    if order != "as-stored":  # Orders start from what is stored, so 'reverse' would not do it.
        return field.with_note(f"To swap near and far, use the view order '{opposite}'.")
    return field


def _corrected(field: LightField, order: str) -> LightField:
    field = replace(apply_order(field, order), corrected_order=order)
    return field.with_note(f"The view order was corrected: {order}.")


def _rearranged(views: ViewArray, order: str) -> ViewArray:
    return _flipped(views.swapaxes(0, 1) if VIEW_ORDERS[order].transpose else views, order)


def _flipped(views: ViewArray, order: str) -> ViewArray:
    _, flip_rows, flip_columns = VIEW_ORDERS[order]
    return views[:: -1 if flip_rows else 1, :: -1 if flip_columns else 1]


def _opposite(order: str) -> str:
    """Return the order that gives the same parallax as this one, with near and far swapped."""
    transpose, flip_rows, flip_columns = VIEW_ORDERS[order]
    wanted = ViewOrder(transpose, not flip_rows, not flip_columns)
    return next(name for name, steps in VIEW_ORDERS.items() if steps == wanted)


def _order_by_parallax(views: ViewArray, device: torch.device) -> str | None:
    """Return the order that makes vertical and horizontal parallax agree, or None if unclear.

    Its `_opposite` fits equally well. In the true order, the derivatives of the intensity I along
    the grid and along the image obey I_row = d·I_y and I_column = d·I_x. So I_row·I_x =
    I_column·I_y for every disparity d. That holds only for shifts below a pixel, so it is tried on
    ever smaller pictures.
    """
    row, column = (int(count > 2) for count in views.shape[:2])
    offsets = [(0, 0), (-1, 0), (row, 0), (0, -1), (0, column)]
    grey = views_at_offsets(views, offsets, device).mean(1)
    best, lowest = None, _MAX_MISMATCH_RATIO
    while min(grey.shape[1:]) >= _PARALLAX_MIN_SIDE_PX:
        if grey[0].numel() < _PARALLAX_MAX_PIXELS:
            # The band-pass takes out what vignetting adds to whole views.
            band = (gaussian_blur(grey, (1, 1)) - gaussian_blur(grey, (4, 4)))[:, 3:-3, 3:-3]
            down, across = (band[2] - band[1]) / (1 + row), (band[4] - band[3]) / (1 + column)
            y, x = torch.gradient(band.mean(0))
            mismatches = {
                "as-stored": _mismatch(down * x, across * y),
                "flip-columns": _mismatch(down * x, -across * y),
                "transpose": _mismatch(across * x, down * y),
                "transpose-flip-columns": _mismatch(across * x, -down * y),
            }
            first, second = sorted(mismatches, key=mismatches.__getitem__)[:2]
            ratio = (mismatches[first] + _MISMATCH_FLOOR) / (mismatches[second] + _MISMATCH_FLOOR)
            if ratio < lowest:
                best, lowest = first, ratio
        grey = avg_pool2d(grey, 2)
    return best


def _mismatch(one: Tensor, other: Tensor) -> float:
    """Return 0 for equal images and 1 for unrelated ones, with strong edges weighted down."""
    power = one.square() + other.square()
    weights = 1 / (power + power.mean() + 1e-20)
    return float(((one - other).square() * weights).sum() / ((power * weights).sum() + 1e-9))


def _occlusion_advantage(views: ViewArray, device: torch.device) -> float:
    """Return how much better occlusions fit the views as given than their reversed grid.

    The result is the logarithm of a ratio of errors, and is positive if the given order is better.
    Both are scored on the crop in which the depth jumps most.
    """
    coarse = coarse_disparity(views, device)
    span, side = coarse.span(), max(1, _OCCLUSION_CROP_PX // coarse.factor)
    jumps = ndimage.morphological_gradient(coarse.disparity, 3) ** 0.5
    jumps = ndimage.uniform_filter(
        jumps * ndimage.maximum_filter(coarse.confidence, 5), side, mode="constant"
    )
    middle = coarse.factor * np.array(np.unravel_index(jumps.argmax(), jumps.shape))
    top, left = np.minimum(
        middle - _OCCLUSION_CROP_PX // 2, np.subtract(views.shape[2:4], _OCCLUSION_CROP_PX)
    ).clip(min=0)
    # An odd number of views keeps the same centre view when the grid is reversed.
    odd = tuple(slice(1 - count % 2 if count > 2 else 0, None) for count in views.shape[:2])
    crop = views[odd][:, :, top : top + _OCCLUSION_CROP_PX, left : left + _OCCLUSION_CROP_PX]
    ahead = _occlusion_score(crop, span, device)
    return ahead - _occlusion_score(crop[::-1, ::-1], (-span[1], -span[0]), device)


def _occlusion_score(views: ViewArray, span: Span, device: torch.device) -> float:
    """Return a score that is positive if the pixels of larger disparity hide the others.

    Where several of the centre view's pixels fall on one pixel of an outer view, only one is seen
    there, and the hidden ones match that view badly. The score is the hidden pixels' mean log error
    on the assumption that the nearest is seen, less the same assuming that the farthest is.
    """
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
    for values in (shifts, -shifts):  # First the nearest pixel hides the others, then the farthest.
        top = values.new_zeros(y.numel()).scatter_reduce(
            0, places, values, "amax", include_self=False
        )
        hidden_errors = errors[top[places] > values + 1]
        if len(hidden_errors) < _MIN_OCCLUDED_PIXELS:
            return 0
        means.append(float((hidden_errors + _ERROR_FLOOR).log().mean()))
    return means[0] - means[1]
