"""A sheet of volumes, each as an XY plane above an XZ plane."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from lfcore.common.errors import InputError
from lfcore.io.atomic import atomic_write
from lfcore.io.volumes.volume import Floats

_WIDTH, _DEPTH, _LINE, _GAP = 192, 96, 20, 6


@dataclass(frozen=True)
class Panel:
    """Two planes of one volume, with values from 0 for black to 1 for white."""

    caption: str
    xy: Floats
    xz: Floats


def check_figure_name(path: Path) -> None:
    if path.suffix.lower() != ".png":
        raise InputError(f"{path}: the figure is a PNG, so its name must end in .png")


def write_figure(path: Path, title: str, rows: Sequence[tuple[str, Sequence[Panel]]]) -> None:
    """Each row has a heading and its panels. Two rows stand side by side."""
    panels, abreast = len(rows[0][1]), min(2, len(rows))
    block = panels * (_WIDTH + _GAP) + 3 * _GAP, _WIDTH + _DEPTH + 2 * _LINE + 3 * _GAP
    size = abreast * block[0], -(-len(rows) // abreast) * block[1] + 2 * _LINE
    sheet = Image.new("L", size, 255)
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    pen.text((_GAP, _GAP), title, 0, font)
    for index, (heading, row) in enumerate(rows):
        left, top = index % abreast * block[0] + _GAP, index // abreast * block[1] + 2 * _LINE
        pen.text((left, top), heading, 0, font, stroke_width=0.4)
        for column, panel in enumerate(row):
            x, y = left + column * (_WIDTH + _GAP), top + 2 * _LINE
            pen.text((x, y - _LINE), panel.caption, 0, font)
            sheet.paste(_picture(panel.xy, _WIDTH), (x, y))
            sheet.paste(_picture(panel.xz, _DEPTH), (x, y + _WIDTH + 2))
    with atomic_write(path) as partial:
        sheet.save(partial, "PNG", optimize=True)


def _picture(plane: Floats, height: int) -> Image.Image:
    image = Image.fromarray((255 * plane.clip(0, 1)).astype(np.uint8))
    return image.resize((_WIDTH, height), Image.Resampling.NEAREST)
