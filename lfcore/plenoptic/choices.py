"""The values that the options of the camera commands accept.

They have a module of their own so that `--help` need not load torch.
"""

from typing import NamedTuple

DISPARITY_METHODS = "learned", "spo"
DEPTH_FORMATS = "pfm", "tif", "png", "ply"


class ViewOrder(NamedTuple):
    """A view order rearranges a grid of views, but not their pixels.

    It first swaps the grid's rows and columns if `transpose`, and then reverses each as asked.
    """

    transpose: bool
    flip_rows: bool
    flip_columns: bool


VIEW_ORDERS = {
    "as-stored": ViewOrder(False, False, False),
    "flip-rows": ViewOrder(False, True, False),
    "flip-columns": ViewOrder(False, False, True),
    "reverse": ViewOrder(False, True, True),
    "transpose": ViewOrder(True, False, False),
    "transpose-flip-rows": ViewOrder(True, True, False),
    "transpose-flip-columns": ViewOrder(True, False, True),
    "transpose-reverse": ViewOrder(True, True, True),
}
