"""The figure of an evaluation: a sheet of volumes, each as an XY plane above an XZ plane."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from lfcore.common.filters import gaussian_blur, hann_taper
from lfcore.io.figures import save_figure
from lfcore.io.volumes.volume import Floats

# In pixels: the side of an XY plane, the height of an XZ plane and of a line of text, and a gap.
_WIDTH, _DEPTH, _LINE, _GAP = 192, 96, 20, 6


@dataclass(frozen=True)
class Panel:
    """Two planes of one volume, with values from 0 for black to 1 for white."""

    caption: str
    xy: Floats
    xz: Floats


def panels_through_bright_spot(truth: Tensor, volumes: Mapping[str, Tensor]) -> list[Panel]:
    """Return a panel for each caption and (1, z, y, x) volume.

    All show the planes through one bright spot of the truth, on the truth's scale of brightness.
    """
    # Weighting the middle keeps the planes off the volume's faces.
    z, y, x = (hann_taper(n).to(truth) for n in truth.shape[1:])
    interest = gaussian_blur(truth[0], (1, 2, 2)) * (z[:, None, None] * y[:, None] * x) ** 0.5
    plane, row, _ = np.unravel_index(int(interest.argmax()), interest.shape)
    white = max(truth[0, plane].max(), truth[0, :, row].max())
    return [
        Panel(caption, *((cut / white).cpu().numpy() for cut in (data[0, plane], data[0, :, row])))
        for caption, data in volumes.items()
    ]


def write_figure(path: Path, title: str, rows: Mapping[str, Sequence[Panel]]) -> None:
    """Write a PNG with each row of panels under its heading, and two rows side by side."""
    panels, abreast = max(map(len, rows.values())), min(2, len(rows))
    block = panels * (_WIDTH + _GAP) + 3 * _GAP, _WIDTH + _DEPTH + 2 * _LINE + 3 * _GAP
    size = abreast * block[0], -(-len(rows) // abreast) * block[1] + 2 * _LINE
    sheet = Image.new("L", size, 255)
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    pen.text((_GAP, _GAP), title, 0, font)
    for index, (heading, row) in enumerate(rows.items()):
        left, top = index % abreast * block[0] + _GAP, index // abreast * block[1] + 2 * _LINE
        pen.text((left, top), heading, 0, font, stroke_width=0.4)
        for column, panel in enumerate(row):
            x, y = left + column * (_WIDTH + _GAP), top + 2 * _LINE
            pen.text((x, y - _LINE), panel.caption, 0, font)
            sheet.paste(_picture(panel.xy, _WIDTH), (x, y))
            sheet.paste(_picture(panel.xz, _DEPTH), (x, y + _WIDTH + 2))
    save_figure(path, sheet)


def _picture(plane: Floats, height: int) -> Image.Image:
    image = Image.fromarray((255 * plane.clip(0, 1)).astype(np.uint8))
    return image.resize((_WIDTH, height), Image.Resampling.NEAREST)
