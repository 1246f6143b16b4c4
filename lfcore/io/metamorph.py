"""The .nd file in which MetaMorph and VisiView describe a series of files."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

from .damage import header_values, reading
from .settings import read_small

# What follows the .nd file's own name in the names of its images.
_ENDING = r"(?:_w\d.*?)?(?:_s\d+)?(?:_t\d+)?\.(?:tiff?|stk)"


@dataclass(frozen=True)
class Plan:
    """`time_points` is 0 for a series that is no time lapse. `taken_at` has the time points of the
    wavelengths that were taken at some of them only. Both are counted from 1."""

    time_points: int
    has_stages: bool
    slices: int
    taken_at: dict[int, set[int]]


def belongs_to(nd: Path, image: Path) -> bool:
    return bool(re.fullmatch(f"(?i){re.escape(nd.stem)}{_ENDING}", image.name))


def plan_of(image: Path) -> Plan | None:
    """The plan of the series that an image belongs to, if its .nd file lies beside it."""
    for nd in image.parent.glob("*.[nN][dD]"):
        if belongs_to(nd, image):
            with reading(nd):
                return _parse(read_small(nd).decode("latin-1"))
    return None


@header_values()
def _parse(text: str) -> Plan:
    # A description goes on over further lines, which do not start with a key in quotes.
    lines = (line for line in text.splitlines() if re.match(r'"\w+"', line))
    rows = [next(csv.reader([line], skipinitialspace=True)) for line in lines]
    told = {row[0]: row[1].strip() for row in rows if len(row) > 1}

    def number(key: str, switch: str) -> int:
        return int(told[key]) if told.get(switch, "").upper() == "TRUE" else 0

    return Plan(
        number("NTimePoints", "DoTimelapse"),
        number("NStagePositions", "DoStage") > 0,
        number("NZSteps", "DoZSeries"),
        {int(row[1]): {*map(int, row[2:])} for row in rows if row[0] == "WavePointsCollected"},
    )
