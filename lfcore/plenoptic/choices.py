"""The options that users choose from. They live here so that `--help` need not load torch."""

DISPARITY_METHODS = "learned", "spo"
DEPTH_FORMATS = "pfm", "tif", "png", "ply"

# Whether to swap the grid's rows and columns, and then whether to reverse each.
VIEW_ORDERS = {
    "as-stored": (False, False, False),
    "flip-rows": (False, True, False),
    "flip-columns": (False, False, True),
    "reverse": (False, True, True),
    "transpose": (True, False, False),
    "transpose-flip-rows": (True, True, False),
    "transpose-flip-columns": (True, False, True),
    "transpose-reverse": (True, True, True),
}
