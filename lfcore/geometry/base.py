from dataclasses import dataclass

from lfcore.common.errors import InputError


@dataclass(frozen=True)
class Health:
    """`saturated_share` of all pixels are saturated or not numbers, and `clipped_share` of the
    specimen's. `padding_share` of all are padding. A threshold may have taken `cut_share` as much
    light as it left. `negative_share` of the lenslets' light, taken without its sign, is below 0.

    `off_dark`, `pupil_error`, `flipped` and `bright_field` are too much where they are over 1.
    `wrong_grid` is a far worse pupil error.
    """

    saturated_share: float
    clipped_share: float
    padding_share: float
    cut_share: float
    off_dark: float
    negative_share: float
    signal_to_noise: float
    pupil_error: float
    wrong_grid: bool
    flipped: float
    bright_field: float

    def check_grid(self) -> None:
        if self.wrong_grid:
            raise InputError(
                "the frame's lenslets are not where the scope has them; calibrate again, from a "
                "white frame that was taken with the same sensor region, and that was flipped or "
                "turned as the frames were"
            )
