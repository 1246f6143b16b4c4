"""Formatting sizes and durations for people to read."""

import math


def format_bytes(count: float) -> str:
    """Return a number of bytes in decimal units from kB to TB, such as "1.5 GB"."""
    power = min(max(int(math.log10(max(count, 1)) / 3), 1), 4)
    return f"{count / 1000**power:,.1f} {' kMGT'[power]}B"


def format_duration(seconds: float) -> str:
    """Return a duration in at most two units, such as "45 s", "2 min 5 s" or "1 h 30 min"."""
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"
