"""From a Lytro camera's sensor frame to views."""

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

_BAND_PIXELS = 1_000_000
_HIGHLIGHT, _MOST_GAIN = 0.9, 8
# EXIF orientations: whether to transpose, and then which of (down, across) to reverse.
_TURNS = {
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
    """`side` × `side` views, one sensor pixel apart; by default, all that a lenslet lights well.

    A view's pixels are square, and as far apart as the rows of lenslets.
    """
    pitch_px = capture.metadata.pitch_px
    if side is None:
        side = 2 * int(0.47 * pitch_px / math.sqrt(2)) + 1
    check_count("the number of views each way", side, 3, 2 * int(pitch_px / 2) + 1)
    if side % 2 == 0:
        raise InputError(f"the number of views each way is {side}, but must be odd")
    progress.report(0.1, "Finding the lenslets")
    flat = FlatField.of(capture, white, device)
    block = HexagonalBlock.of(flat.grid, capture.metadata.shape)
    steps = torch.arange(side) - side // 2
    offsets = torch.cartesian_prod(steps, steps)
    light = _sample(
        capture, flat, block, offsets, lambda share: progress.report(0.3 + 0.5 * share, "Decoding")
    )
    if flat.white is None:
        _match_brightness(light)
    # Further out lie the gaps, and then the neighbouring lenslets.
    light[offsets.float().norm(dim=1) > 0.51 * pitch_px] = 0
    views = _develop(light, capture, lambda share: progress.report(0.8 + 0.2 * share))
    views = _upright(views.reshape(side, side, *views.shape[1:]), capture.metadata.orientation)
    return LightField(views, notes=(*capture.notes, *flat.notes))


def _sample(
    capture: RawCapture,
    flat: FlatField,
    block: HexagonalBlock,
    offsets: Tensor,
    report: Callable[[float], None],
) -> Tensor:
    """(views, 3, height, width) in the sensor's own colours, band by band to stay in the cache."""
    (height, width), device = capture.metadata.shape, flat.gains.device
    shifts = _shifts_px(block.grid, offsets)
    taps = [_row_taps(block, parity, device) for parity in (0, 1)]
    light = torch.empty(len(offsets), 3, len(block.rows), len(taps[0][0][0]), device=device)
    count = max(4, round(_BAND_PIXELS / width / block.grid.pitch_px))
    for start in range(0, len(block.rows), count):
        report(start / len(block.rows))
        rows = block.rows[start : start + count]
        centres = np.stack([block.centres_px(row) for row in rows])
        spare = float(shifts.abs().max()) + 6
        top = max(0, 2 * math.floor((centres[..., 1].min() - spare) / 2))
        bottom = min(height, 2 * math.ceil((centres[..., 1].max() + spare) / 2))
        planes = normalised_planes(capture.counts[top:bottom], capture.metadata, device)
        colour = demosaic(flat.correct(planes, range(top, bottom)), capture.metadata.mosaic)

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


def _shifts_px(grid: LensletGrid, offsets: Tensor) -> Tensor:
    """(views, 2): the (x, y) of each view under a lenslet, along the grid's own axes."""
    x, y = grid.steps_px[0] / grid.pitch_px
    return offsets.double() @ torch.tensor([[-y, x], [x, y]])


def _row_taps(block: HexagonalBlock, row: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """(4, width) lenslets and their weights, which resample a row onto the square grid."""
    along = block.along(row)
    whole, part = np.divmod(block.square_columns() - along[0], 1)
    columns = (whole + np.arange(-1, 3)[:, None]).clip(0, len(along) - 1)
    weights = torch.tensor([cubic_taps(t) for t in part.tolist()], device=device)
    return torch.from_numpy(columns).long().to(device), weights.T


def _match_brightness(light: Tensor) -> None:
    """Towards the frame's corners, the lens barrel shades some views more than others.

    Each view gets a smooth gain to match the centre's. Medians keep parallax out of it.
    """
    cells = [max(1, size // 64) for size in light.shape[2:]]
    grey = light[:, :, ::3, ::3].sum(1).clamp(min=0) + 0.01
    ratios = grey[len(grey) // 2] / grey
    for axis, count in zip((2, 1), cells[::-1], strict=True):
        size = ratios.shape[axis] // count
        ratios = torch.unflatten(ratios.narrow(axis, 0, count * size), axis, (count, size))
    gains = ratios.transpose(2, 3).flatten(3).median(-1).values.clamp(0.5, 3)
    for view, gain in zip(light, gains, strict=True):
        view *= interpolate(gain[None, None], view.shape[1:], mode="bilinear")[0]


def _develop(light: Tensor, capture: RawCapture, report: Callable[[float], None]) -> ViewArray:
    """(views, height, width, 3) of 16 bits. A dark capture is brightened, by up to three stops."""
    matrix = light.new_tensor(capture.metadata.colour_matrix).view(3, 3)
    highlight = float((matrix @ light[len(light) // 2].flatten(1)).amax(0).quantile(0.995))
    matrix *= min(_MOST_GAIN, max(1, _HIGHLIGHT / max(highlight, 1e-6)))
    views = np.empty((len(light), *light.shape[2:], 3), np.uint16)
    for index, view in enumerate(light):
        report(index / len(light))
        colour = to_srgb(matrix @ view.flatten(1).clamp(max=1), capture.metadata.gamma)
        for channel, plane in enumerate(colour.mul_(65535).add_(0.5).view_as(view).cpu().numpy()):
            views[index, ..., channel] = plane
    return views


def _upright(views: ViewArray, orientation: int) -> ViewArray:
    """Turns the grid of views with the pictures, so that parallax keeps its direction."""
    transposed, reversed_axes = _TURNS.get(orientation, (0, []))
    if transposed:
        views = views.transpose(1, 0, 3, 2, 4)
    axes = tuple(axis + further for axis in reversed_axes for further in (0, 2))
    return np.ascontiguousarray(np.flip(views, axes))
