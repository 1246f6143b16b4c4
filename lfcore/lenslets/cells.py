"""Images as a grid of cells, one to each lenslet."""

from torch import Tensor


def split_cells(images: Tensor, side: int) -> Tensor:
    """(..., rows·side, columns·side) as (rows, columns, ..., side, side)."""
    *batch, height, width = images.shape
    blocks = images.reshape(*batch, height // side, side, width // side, side)
    return blocks.movedim((-4, -2), (0, 1))


def join_cells(cells: Tensor) -> Tensor:
    """The inverse of `split_cells`."""
    return cells.movedim((0, 1), (-4, -2)).flatten(-2).flatten(-3, -2)
