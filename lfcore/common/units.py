"""Sizes and times in words."""

import math


def format_bytes(count: float) -> str:
    power = min(max(int(math.log10(max(count, 1)) / 3), 1), 4)
    return f"{count / 1000**power:,.1f} {' kMGT'[power]}B"


def format_duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"
