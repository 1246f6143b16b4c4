"""Taking the camera's offset off a frame, where it may differ from the scope's dark level."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from torch import Tensor

from .dark_pattern import dark_pattern_scale

_Found = TypeVar("_Found")


@dataclass(frozen=True)
class Offset:
    """A measured offset: its `level` and the `error` that it can have, in the frame's counts."""

    level: float
    error: float

    @property
    def certainty(self) -> float:
        """How sure it is that `level` is not 0: 0 up to half the `error`, and 1 from twice it.

        The rise is gentle, so that a frame that brightens does not seem to gain further light.
        """
        odds = min(abs(self.level) / max(self.error, 1e-30), 3) ** 4
        # At half and at twice the error, the share below is 1/17 and 16/17.
        return min(max((odds / (1 + odds) - 1 / 17) * 17 / 15, 0), 1)


def without_offset(
    image: Tensor, dark: Tensor | None, measure: Callable[[Tensor], tuple[Offset, _Found]]
) -> tuple[Tensor, float, float, _Found]:
    """Take the `dark` frame and any further offset off a (height, width) image.

    `measure` is given the image less a multiple of the dark frame. It returns the offset that is
    left in it, and anything else that it found on the way. The results are the image's light, the
    further offset, how certain that was, and what `measure` last found before it was taken off.
    """
    excess, found = measure(light := image - (0 if dark is None else dark))
    # A dark level that was given holds as far as the frame does not contradict it.
    certainty = 1 if dark is None and excess.level > 0 else excess.certainty
    offset = certainty * excess.level
    if dark is not None and certainty:
        share = 1 - certainty + certainty * dark_pattern_scale(image, dark, excess.level)
        if share != 1:
            rest, found = measure(light := image - share * dark)
            offset = rest.level - (1 - certainty) * excess.level
    return light.sub_(offset), offset, certainty, found
