"""Decode a Lytro camera's sensor frame into a grid of views.

The frame is flat-fielded and demosaiced. Each view then takes one position under every lenslet, is
resampled from the hexagonal grid to square pixels, and is converted to sRGB.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample, interpolate

from lfcore.common.errors import InputError, check_count
from lfcore.common.progress import Progress
from lfcore.lenslets.grid import LensletGrid
from lfcore.lenslets.hexagonal import HexagonalBlock

from ..io.lytro import RawCapture
from ..light_field import LightField, ViewArray
from ..pixels import cubic_taps
from .bayer import demosaic, normalised_planes, to_srgb
from .flat_field import FlatField

# Radii under a lenslet, in pitches. The default square of views lies within the first, where the
# light is good. Beyond the second lie the gaps and the neighbouring lenslets, so views are black.
_WELL_LIT_RADIUS, _LENSLET_RADIUS = 0.47, 0.51
# The frame is demosaiced in bands of about this many pixels, which stay in the processor's cache.
_BAND_PIXELS = 1_000_000
# A band has this many more rows on each side, so that its edges do not touch any sample.
_BAND_MARGIN_PX = 6
# Without a white image, a view gets a gain within these limits for each cell of this side.
_GAIN_CELL_PX, _GAIN_LIMITS = 64, (0.5, 3)
# A dark capture is brightened until this quantile reaches this level, by at most three stops.
_HIGHLIGHT_QUANTILE, _HIGHLIGHT_LEVEL, _MAX_EXPOSURE_GAIN = 0.995, 0.9, 8
# Each EXIF orientation says whether to transpose, and then which of the axes (y, x) to reverse.
_EXIF_ORIENTATIONS = {
    2: (0, [1]),
    3: (0, [0, 1]),
    4: (0, [0]),
    5: (1, []),
    6: (1, [1]),
    7: (1, [0, 1]),
    8: (1, [0]),
}


@torch.inference_mode()
def decode_capture(
    capture: RawCapture,
    white: RawCapture | None,
    side: int | None,
    device: torch.device,
    progress: Progress,
) -> LightField:
    """Decode a raw capture into `side` × `side` views of 16 bits.

    Adjacent views come from positions one sensor pixel apart under each lenslet. Without a `side`,
    the grid is the largest that a lenslet lights well. `white` is the camera's white image, a frame
    of an evenly lit scene, if there is one. A view's pixels are square, and as far apart as the
    rows of lenslets.
    """
    pitch_px = capture.metadata.pitch_px
    if side is None:
        side = 2 * int(_WELL_LIT_RADIUS * pitch_px / math.sqrt(2)) + 1
    check_count("the number of views each way", side, 3, 2 * int(pitch_px / 2) + 1)
    if side % 2 == 0:
        raise InputError(f"the number of views each way is {side}, but must be odd")
    progress.report(0.1, "Finding the lenslets")
    flat_field = FlatField.estimate(capture, white, device)
    block = HexagonalBlock.of(flat_field.grid, capture.metadata.shape)
    steps = torch.arange(side) - side // 2
    offsets = torch.cartesian_prod(steps, steps)
    light = _sample_views(
        capture,
        flat_field,
        block,
        offsets,
        lambda share: progress.report(0.3 + 0.5 * share, "Decoding"),
    )
    if not flat_field.from_white_image:
        _match_brightness(light)
    light[offsets.float().norm(dim=1) > _LENSLET_RADIUS * pitch_px] = 0
    views = _develop(light, capture, lambda share: progress.report(0.8 + 0.2 * share))
    views = _upright(views.reshape(side, side, *views.shape[1:]), capture.metadata.orientation)
    return LightField(views, notes=(*capture.notes, *flat_field.notes))


def _sample_views(
    capture: RawCapture,
    flat_field: FlatField,
    block: HexagonalBlock,
    offsets: Tensor,
    report: Callable[[float], None],
) -> Tensor:
    """Return the views at (views, 2) offsets, as (views, 3, height, width) in linear sensor RGB.

    An offset is a (row, column) from the centre view. `report` is called with the fraction that is
    done.
    """
    (height, width), device = capture.metadata.shape, flat_field.gains.device
    shifts = _view_positions_px(block.grid, offsets)
    taps = [_row_taps(block, parity, device) for parity in (0, 1)]
    light = torch.empty(len(offsets), 3, len(block.rows), len(taps[0][0][0]), device=device)
    count = max(4, round(_BAND_PIXELS / width / block.grid.pitch_px))
    for start in range(0, len(block.rows), count):
        report(start / len(block.rows))
        rows = block.rows[start : start + count]
        centres = np.stack([block.centres_px(row) for row in rows])
        margin = float(shifts.abs().max()) + _BAND_MARGIN_PX
        top = max(0, 2 * math.floor((centres[..., 1].min() - margin) / 2))
        bottom = min(height, 2 * math.ceil((centres[..., 1].max() + margin) / 2))
        planes = normalised_planes(capture.counts[top:bottom], capture.metadata, device)
        colour = demosaic(flat_field.correct(planes, range(top, bottom)), capture.metadata.mosaic)

        # Sample each view's position under each lenslet, and resample the rows to square pixels.
        size = np.array([width, bottom - top])
        places = torch.from_numpy((2 * (centres - (0, top)) + 1) / size - 1).float().to(device)
        places = places[:, :, None] + (2 * shifts / torch.from_numpy(size)).to(places)
        bands = colour.expand(len(rows), -1, -1, -1)
        lenslets = grid_sample(bands, places, padding_mode="border", align_corners=False)
        for index, row in enumerate(rows):
            columns, weights = taps[row % 2]
            line = lenslets[index].index_select(1, columns.flatten()).view(3, *columns.shape, -1)
            light[:, :, start + index] = line.mul_(weights[..., None]).sum(1).movedim(-1, 0)
    return light


def _view_positions_px(grid: LensletGrid, offsets: Tensor) -> Tensor:
    """Return each view's (x, y) from a lenslet's centre, as (views, 2) in sensor pixels.

    The (row, column) offsets count along the lenslet grid's own axes, which may be rotated.
    """
    x, y = grid.steps_px[0] / grid.pitch_px
    return offsets.double() @ torch.tensor([[-y, x], [x, y]])


def _row_taps(block: HexagonalBlock, row: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return (4, width) lenslet indices and cubic weights that resample a row to square pixels."""
    along = block.along(row)
    whole, part = np.divmod(block.square_columns() - along[0], 1)
    columns = (whole + np.arange(-1, 3)[:, None]).clip(0, len(along) - 1)
    weights = torch.tensor([cubic_taps(t) for t in part.tolist()], device=device)
    return torch.from_numpy(columns).long().to(device), weights.T


def _match_brightness(light: Tensor) -> None:
    """Match the brightness of the (views, 3, height, width) to the centre view's, in place.

    Towards the frame's corners, the lens barrel shades some views more than others. So each view is
    multiplied by a smooth map of gains. Those are medians over squares of about `_GAIN_CELL_PX`,
    which keeps parallax out of them.
    """
    cells = [max(1, size // _GAIN_CELL_PX) for size in light.shape[2:]]
    grey = light[:, :, ::3, ::3].sum(1).clamp(min=0) + 0.01
    ratios = grey[len(grey) // 2] / grey
    for axis, count in zip((2, 1), cells[::-1], strict=True):
        size = ratios.shape[axis] // count
        ratios = torch.unflatten(ratios.narrow(axis, 0, count * size), axis, (count, size))
    gains = ratios.transpose(2, 3).flatten(3).median(-1).values.clamp(*_GAIN_LIMITS)
    for view, gain in zip(light, gains, strict=True):
        view *= interpolate(gain[None, None], view.shape[1:], mode="bilinear")[0]


def _develop(light: Tensor, capture: RawCapture, report: Callable[[float], None]) -> ViewArray:
    """Convert (views, 3, height, width) sensor RGB to (views, height, width, 3) 16-bit sRGB.

    A dark capture is brightened on the way.
    """
    matrix = light.new_tensor(capture.metadata.colour_matrix).view(3, 3)
    centre = matrix @ light[len(light) // 2].flatten(1)
    highlight = float(centre.amax(0).quantile(_HIGHLIGHT_QUANTILE))
    matrix *= min(_MAX_EXPOSURE_GAIN, max(1, _HIGHLIGHT_LEVEL / max(highlight, 1e-6)))
    views = np.empty((len(light), *light.shape[2:], 3), np.uint16)
    for index, view in enumerate(light):
        report(index / len(light))
        colour = to_srgb(matrix @ view.flatten(1).clamp(max=1), capture.metadata.gamma)
        for channel, plane in enumerate(colour.mul_(65535).add_(0.5).view_as(view).cpu().numpy()):
            views[index, ..., channel] = plane
    return views


def _upright(views: ViewArray, orientation: int) -> ViewArray:
    """Apply an EXIF orientation to the pictures and their grid, so that parallax stays true."""
    transposed, reversed_axes = _EXIF_ORIENTATIONS.get(orientation, (0, []))
    if transposed:
        views = views.transpose(1, 0, 3, 2, 4)
    axes = (*reversed_axes, *(axis + 2 for axis in reversed_axes))
    return np.ascontiguousarray(np.flip(views, axes))
