"""The times and channels that commercial acquisition programs store with their frames.

MetaMorph, ScanImage, HCImage and NIS-Elements put them into TIFF tags. MetaMorph and VisiView also
describe a series of files in a .nd file beside them.
"""

import csv
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import tifffile

from ..damage import header_values, reading
from ..images import Channel
from ..settings import read_small_file
from .micromanager import elapsed_s, image_metadata
from .stack import MAX_CHANNELS, FrameStack

_HCIMAGE_TIME = re.compile(r"Time_From_Start\s*=\s*(\d+):(\d+):(\d+(?:[.,]\d+)?)")
_SCANIMAGE_TIME = re.compile(r"(?i)frame ?Timestamps?(?:_sec|\(s\))\s*=\s*([-+\d.e]+)")
_METAMORPH_TIME = re.compile(r'id="acquisition-time-local"[^>]*value="(\d{8} [\d:]{8})(\.\d+)?"')
_NIS_TIME_MS_TAG = 65325
# An STK file dates its planes by the Julian day, and the milliseconds since midnight.
_JULIAN_DAY_OF_1970 = 2440587
_MS_PER_DAY = 86_400_000
# The name of an image is that of its .nd file, and then its wavelength, stage position and time.
_ND_IMAGE_ENDING = r"(?:_w\d.*?)?(?:_s\d+)?(?:_t\d+)?\.(?:tiff?|stk)"
_MAX_SCANIMAGE_CHANNELS = 4


def with_page_times(tiff: tifffile.TiffFile, pages: FrameStack) -> FrameStack:
    """Return the stack with its pages' times, if a known program has noted one on each page."""
    first = tiff.pages.first
    clocks: list[Callable[[tifffile.TiffPage], float | None]] = [
        _metamorph_time_of_day_s,
        _time_since_start_s,
    ]
    if (clock := next((one for one in clocks if one(first) is not None), None)) is None:
        return pages
    started_s = _metamorph_time_of_day_s(first)

    def time_s(page: int) -> float | None:
        stamp = clock(tiff.pages[page].aspage())
        return None if stamp is None else round(stamp - (started_s or 0), 6)

    return replace(pages, plane_time_s=time_s, started_s=started_s)


@header_values()
def _time_since_start_s(page: tifffile.TiffPage) -> float | None:
    """Return the time that HCImage, ScanImage, NIS-Elements or Micro-Manager noted on a page."""
    if found := _HCIMAGE_TIME.search(page.description):
        return 3600 * int(found[1]) + 60 * int(found[2]) + float(found[3].replace(",", "."))
    if found := _SCANIMAGE_TIME.search(page.description):
        return float(found[1])
    if isinstance(milliseconds := page.tags.valueof(_NIS_TIME_MS_TAG), float):
        return milliseconds / 1000
    return elapsed_s(image_metadata(page))


@header_values()
def _metamorph_time_of_day_s(page: tifffile.TiffPage) -> float | None:
    """Return the time that MetaMorph noted on a page, in seconds since 1970."""
    if (found := _METAMORPH_TIME.search(page.description)) is None:
        return None
    second = datetime.strptime(found[1], "%Y%m%d %H:%M:%S").replace(tzinfo=UTC).timestamp()
    return second + float(found[2] or 0)


@header_values()
def as_scanimage_stack(tiff: tifffile.TiffFile, pages: FrameStack) -> FrameStack | None:
    """Give ScanImage's `pages`, which take turns among the saved channels, the axes TC.

    The T axis has the length that the header plans, if that is more than the pages fill. Return
    None for any other TIFF.
    """
    first = tiff.pages.first
    if not first.is_scanimage:
        return None
    # Later versions keep the settings in the Software tag, and earlier ones in the description.
    lines = re.findall(
        r"(?m)^\s*([\w.]+)\s*=(.*)$", f"{first.description}\n{first.software}".replace("\r", "\n")
    )
    settings = {key.rpartition(".")[2]: text for key, text in lines if not key.endswith(".enable")}
    stacking = dict(lines).get("SI.hStackManager.enable", "true").strip() != "false"

    def number(*keys: str) -> int:
        """Return the first of these settings that is a whole number, or else 0."""
        return next((int(settings[k]) for k in keys if settings.get(k, "").strip().isdecimal()), 0)

    saved = re.findall(r"\d+", settings.get("channelSave") or settings.get("channelsSave") or "")
    saved_count = min(number("numberOfChannelsSave"), _MAX_SCANIMAGE_CHANNELS) or 1
    names = saved or [str(n + 1) for n in range(saved_count)]
    frames = -(-len(tiff.pages) // len(names))
    slices = number("actualNumSlices", "numSlices", "stackNumSlices", "numberOfZSlices") * stacking
    is_whole_run = slices < 2 and not number("logFramesPerFile")
    planned = number("framesPerSlice") // (number("logAverageFactor") or 1) * is_whole_run
    return replace(
        pages,
        axes="TC",
        sizes=(max(frames, planned), len(names)),
        cells=np.arange(len(tiff.pages)),
        channels={index: Channel(f"Channel {name}") for index, name in enumerate(names)},
        ambiguity=f"it has {slices} slices as well as time points" if 1 < slices < frames else "",
    )


@header_values()
def with_stk_planes(tiff: tifffile.TiffFile, stack: FrameStack) -> FrameStack:
    """Add the times of a MetaMorph STK file's planes, and make channels of their wavelengths.

    The stack of any other TIFF is returned as it is.
    """
    planes = tiff.pages.first.tags.valueof("UIC2tag")
    if planes is None:
        return stack
    days = planes["DateCreated"].astype(np.int64) - _JULIAN_DAY_OF_1970
    times_ms = _MS_PER_DAY * days + planes["TimeCreated"]
    if days.min() > 0 and (len(times_ms) == 1 or np.ptp(times_ms)):
        times_s = ((times_ms - times_ms[0]) / 1000).tolist()
        stack = replace(stack, plane_time_s=times_s.__getitem__, started_s=int(times_ms[0]) / 1000)
    wavelengths = np.ravel((tiff.stk_metadata or {}).get("Wavelengths", ())).tolist()
    numbers = {wavelength: number for number, wavelength in enumerate(dict.fromkeys(wavelengths))}
    if len(wavelengths) != len(times_ms) or not 1 < len(numbers) <= MAX_CHANNELS:
        return stack
    channel = np.array([numbers[wavelength] for wavelength in wavelengths])
    # A plane's time point is the number of earlier planes in its channel.
    step = (np.eye(len(numbers), dtype=int)[channel].cumsum(0) - 1)[range(len(channel)), channel]
    return replace(
        stack,
        axes="TC",
        sizes=(int(step.max()) + 1, len(numbers)),
        cells=step * len(numbers) + channel,
        # They are the illumination's wavelengths, so they only name the channels.
        channels={number: Channel(f"{wavelength:g}") for wavelength, number in numbers.items()},
    )


@dataclass(frozen=True)
class MetaMorphPlan:
    """A MetaMorph plan is the series that a .nd file describes, even if not all of it was taken."""

    # It is 0 for a series that is no time lapse.
    time_points: int
    has_stages: bool
    # It is 0 for a series that has no z-stacks.
    slices: int
    # The time points of each wavelength that was taken at only some of them. Both count from 1.
    taken_at: dict[int, set[int]]


def belongs_to_nd_file(nd: Path, image: Path) -> bool:
    """Return whether the image's name is that of a file in the series that `nd` describes."""
    return bool(re.fullmatch(f"(?i){re.escape(nd.stem)}{_ND_IMAGE_ENDING}", image.name))


def read_metamorph_plan(image: Path) -> MetaMorphPlan | None:
    """Return the plan of an image's series, or None if no .nd file for it lies beside the image."""
    for nd in image.parent.glob("*.[nN][dD]"):
        if belongs_to_nd_file(nd, image):
            with reading(nd):
                return _parse_nd_file(read_small_file(nd).decode("latin-1"))
    return None


@header_values()
def _parse_nd_file(text: str) -> MetaMorphPlan:
    # A description goes on over further lines, which do not start with a key in quotes.
    lines = (line for line in text.splitlines() if re.match(r'"\w+"', line))
    rows = [next(csv.reader([line], skipinitialspace=True)) for line in lines]
    settings = {row[0]: row[1].strip() for row in rows if len(row) > 1}

    def number(key: str, switch: str) -> int:
        """Return the number under `key`, or 0 unless the setting `switch` is TRUE."""
        return int(settings[key]) if settings.get(switch, "").upper() == "TRUE" else 0

    return MetaMorphPlan(
        number("NTimePoints", "DoTimelapse"),
        number("NStagePositions", "DoStage") > 0,
        number("NZSteps", "DoZSeries"),
        {int(row[1]): {*map(int, row[2:])} for row in rows if row[0] == "WavePointsCollected"},
    )
