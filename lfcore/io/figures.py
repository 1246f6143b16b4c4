"""Drawing labelled plots with Pillow alone, and saving a figure as a PNG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from lfcore.common.errors import InputError

from .atomic import atomic_write

# An (x, y) on a sheet, in pixels from its top left corner, and a (left, top, right, bottom).
Place = tuple[float, float]
Box = tuple[float, float, float, float]

INK, _GRID_COLOUR = "#202020", "#e6e6e6"
# Pillow's lines have jagged edges, so a sheet is drawn this many times larger and then reduced.
_OVERSAMPLING = 3


def check_figure_name(path: Path) -> None:
    """Refuse a name that is not a PNG's."""
    if path.suffix.lower() != ".png":
        raise InputError(f"{path}: the figure is a PNG, so its name must end in .png")


def save_figure(path: Path, figure: Image.Image) -> None:
    """Write a figure as a PNG, atomically."""
    check_figure_name(path)
    with atomic_write(path) as partial:
        figure.save(partial, "PNG", optimize=True)


class Sheet:
    """A white sheet to draw on. Colours are given as Pillow names them."""

    def __init__(self, width: int, height: int) -> None:
        self._image = Image.new("RGB", (width * _OVERSAMPLING, height * _OVERSAMPLING), "white")
        self._pen = ImageDraw.Draw(self._image)

    def image(self) -> Image.Image:
        """Return the finished picture."""
        return self._image.reduce(_OVERSAMPLING)

    def text(
        self, at: Place, text: str, anchor: str = "lm", *, size: int = 15, bold: bool = False
    ) -> None:
        """Write one line. `anchor` is Pillow's: "l", "m" or "r", and then "t", "m" or "s"."""
        size *= _OVERSAMPLING
        font, (x, y), plain = ImageFont.load_default(size), _scaled(at), text.replace("µ", "u")
        x -= font.getlength(plain) * "lmr".index(anchor[0]) / 2
        y += 0.7 * size * "smt".index(anchor[1]) / 2
        self._pen.text((x, y), plain, INK, font, "ls", stroke_width=int(bold))
        # Pillow's own font has no µ, so that is a u with a tail.
        for index in (i for i, letter in enumerate(text) if letter == "µ"):
            stem = x + font.getlength(plain[:index]) + 0.115 * size
            self._pen.line([stem, y - 0.3 * size, stem, y + 0.2 * size], INK, round(size / 12))

    def line(self, places: Sequence[Place], colour: str = INK, width: float = 1) -> None:
        """Join these places with straight lines."""
        self._pen.line([*map(_scaled, places)], colour, round(width * _OVERSAMPLING), "curve")

    def dot(self, at: Place, colour: str, *, hollow: bool = False) -> None:
        """Mark a place with a small circle."""
        corners = [_scaled((at[0] + side, at[1] + side)) for side in (-4, 4)]
        self._pen.ellipse(corners, "white" if hollow else colour, colour, _OVERSAMPLING + 1)

    def bar(self, one: Place, other: Place, colour: str) -> None:
        """Fill the rectangle between two opposite corners."""
        low, high = np.sort([_scaled(one), _scaled(other)], 0).tolist()
        self._pen.rectangle([*low, *high], colour)

    def picture(self, box: Box, image: Image.Image) -> None:
        """Stretch an RGBA picture over a box."""
        left, top, right, bottom = (round(edge * _OVERSAMPLING) for edge in box)
        image = image.resize((right - left, bottom - top), Image.Resampling.BILINEAR)
        self._image.paste(image, (left, top), image)


@dataclass(frozen=True)
class Axes:
    """A plot in a `box` of a sheet. `x` runs from its left to its right, and `y` upwards."""

    sheet: Sheet
    box: Box
    x: tuple[float, float]
    y: tuple[float, float]

    def at(self, x: float, y: float) -> Place:
        """Return the place of these values on the sheet."""
        left, top, right, bottom = self.box
        return (
            left + (right - left) * (x - self.x[0]) / (self.x[1] - self.x[0]),
            bottom + (top - bottom) * (y - self.y[0]) / (self.y[1] - self.y[0]),
        )

    def x_axis(self, label: str) -> None:
        """Draw the lower edge with its numbers and grid lines, and its label below them."""
        left, top, right, bottom = self.box
        for value in round_ticks(*self.x):
            x = self.at(value, 0)[0]
            self.sheet.line([(x, top), (x, bottom)], _GRID_COLOUR)
            self.sheet.line([(x, bottom), (x, bottom + 4)])
            self.sheet.text((x, bottom + 10), f"{value:g}", "mt", size=14)
        self.sheet.line([(left, bottom), (right, bottom)])
        self.sheet.text(((left + right) / 2, bottom + 32), label, "mt")

    def y_axis(self, label: str) -> None:
        """Draw the left edge with its numbers and grid lines, and its label above them."""
        left, top, right, bottom = self.box
        for value in round_ticks(*self.y):
            y = self.at(0, value)[1]
            self.sheet.line([(left, y), (right, y)], _GRID_COLOUR)
            self.sheet.line([(left - 4, y), (left, y)])
            self.sheet.text((left - 8, y), f"{value:g}", "rm", size=14)
        self.sheet.line([(right, bottom), (left, bottom), (left, top)])
        self.sheet.text((left - 30, top - 12), label, "ls")


def round_ticks(low: float, high: float) -> list[float]:
    """Return three to eight evenly spaced round numbers from `low` up to `high`."""
    decade = 10.0 ** math.floor(math.log10((high - low) / 7))
    step = next(decade * n for n in (1, 2, 5, 10) if 7 * decade * n >= high - low)
    counts = range(math.ceil(low / step - 1e-6), math.floor(high / step + 1e-6) + 1)
    return [count * step for count in counts]


def _scaled(place: Place) -> Place:
    return place[0] * _OVERSAMPLING, place[1] * _OVERSAMPLING
