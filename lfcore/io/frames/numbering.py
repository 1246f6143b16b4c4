"""Finding the number that counts time in a list of names, and the names that it skips."""

import re
import statistics
from collections import Counter
from collections.abc import Collection, Sequence
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

from lfcore.common.errors import InputError

from ..folders import NUMBER_PATTERN
from .stack import MAX_FRAMES

# A name is split into fields, each of which is a number or a word.
_Fields = list[re.Match[str]]
_Value = Decimal | str

_FIELD = re.compile(rf"(?P<number>{NUMBER_PATTERN})|(?P<word>[^\W\d_]+)")
# A date, a time of day or a duration is one quantity, although several of its numbers vary.
_DATE = r"(?:19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d"
_TIME = r"[0-2]\d[-_.:h]?[0-5]\d(?:[-_.:m]?[0-5]\d(?:[-_.,s]?\d{3}(?:\d{3})?)?)?"
_DURATION = r"(?:\d+(?:d|h|min|m|s)[-_]?){2,}|\d+,\d+"
_CLOCK = re.compile(rf"(?i)(?<!\d)(?:{_DATE}(?:[t_ -]*{_TIME})?|{_DURATION}|{_TIME})(?!\d)")
_UNIT_OF_TIME = re.compile(r"(?i)[ _]?(ms|s|sec|min|h|hr|d|hpf|dpf)(?![a-z])")
# Numbers that are times may jitter. They keep a pace if this share of their steps is this near the
# usual step, and the other steps are as near a multiple of it.
_EVEN_SHARE, _JITTER = 0.75, Decimal("0.25")
# More skipped numbers than this are no loss, but a new start of the counter.
_MAX_SKIPPED = 100_000
# So many files with other words, such as dark_1 and white_1, may lie among those of a counter.
_MAX_STRAYS = 2
# A gap of up to this many steps is taken for lost files even where little else speaks for that.
_MAX_LIKELY_GAP = 3
# A field is the minutes or seconds of a clock only if it gets as far as this before it goes back.
_MIN_CLOCK_FIELD = 12


class UnclearNames(InputError):
    """The names of some files or arrays do not say how they follow each other in time."""


class SeveralCounters(UnclearNames):
    """The names differ in more than one number or word, as z1_t1, z1_t2 and z2_t1 do.

    So they may be a table with several axes, and not one sequence in time.
    """

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(f"the names differ in more than one count, as {', '.join(names)} do")


class NameCounter(NamedTuple):
    """A counter is the number that rises through a list of names, as 7 does in frame_7_GFP."""

    # Where the number was found in each name, in rising order.
    fields: _Fields
    # The other numbers that vary with it, such as the time since the start, in the first name.
    companions: _Fields
    # Whether it is only a part of a date or a time, so that its gaps mean nothing.
    is_part_of_clock: bool = False

    @property
    def names(self) -> list[str]:
        """Return the names that have the counter, in its order."""
        return [field.string for field in self.fields]

    def skipped(self, first: int | None = None) -> dict[str, list[str]] | None:
        """Map each name that follows a gap in the numbering to the names missing before it.

        If the counter is known to go in steps of 1, `first` is the number at which it starts.
        Return None if the numbers are too uneven to tell gaps, and raise UnclearNames if more than
        `_MAX_SKIPPED` are missing.
        """
        if self.is_part_of_clock:
            return {}
        values = [Decimal(field[0]) for field in self.fields]
        if (step := Decimal(1) if first is not None else self._step(values)) is None:
            return None
        lead = 0 if first is None else int(values[0]) - first
        missing = [lead, *_gaps(values, step)]
        if first is None and any(missing) and self._may_be_a_time_of_day(values):
            # From 1059 to 1100, nothing is skipped.
            seconds = [_clock_seconds(value) for value in values]
            on_a_clock = sum(_gaps(seconds, step))
            if on_a_clock < sum(missing):
                return None if on_a_clock else {}
        if sum(missing) > _MAX_SKIPPED:
            raise UnclearNames("the numbers in the names jump, so their time points are not known")
        return {
            field.string: [self._name_with(value - step * n) for n in range(count, 0, -1)]
            for field, value, count in zip(self.fields, values, missing, strict=True)
            if count > 0
        }

    def _step(self, values: list[Decimal]) -> Decimal | None:
        """Return the step in which the rising values count, or None if they keep to none."""
        steps = [later - earlier for earlier, later in pairwise(values)]
        usual, last = statistics.median_low(steps), self.fields[-1]
        is_time = values[-1] > MAX_FRAMES or bool(_UNIT_OF_TIME.match(last.string, last.end()))
        # Of only two numbers that lie close together, a count is likelier than a pace of 2 or 3.
        by_one = min(steps) == 1 or (len(steps) == 1 and usual <= _MAX_LIKELY_GAP)
        if by_one and not is_time and all(step % 1 == 0 for step in steps):
            return Decimal(1)
        exact = all(step % usual == 0 for step in steps) and 2 * steps.count(usual) >= len(steps)
        if exact and not is_time:
            return usual
        multiples = [max(round(step / usual), 1) for step in steps]
        near = all(abs(s / usual - n) <= _JITTER for s, n in zip(steps, multiples, strict=True))
        is_even = multiples.count(1) >= _EVEN_SHARE * len(steps)
        # A long number may be a date, whose digits jump at the end of a minute or a month.
        is_date = values[-1] > MAX_FRAMES and max(multiples) > _MAX_LIKELY_GAP
        return usual if near and is_even and not is_date else None

    def _may_be_a_time_of_day(self, values: list[Decimal]) -> bool:
        return len(self.fields[0][0]) in (4, 6) and all(value % 100 < 60 for value in values)

    def _name_with(self, value: Decimal) -> str:
        """Return the name whose counter is `value`, with * for the other numbers that vary."""
        own = self.fields[0]
        name, digits = own.string, str(value).zfill(len(own[0]))
        for field in sorted([own, *self.companions], key=lambda field: -field.start()):
            name = name[: field.start()] + (digits if field is own else "*") + name[field.end() :]
        return name


def find_counter(names: Collection[str]) -> NameCounter | None:
    """Return the one number that rises through the names, or None if no number varies.

    Names that are not of its pattern, such as "white" among "frame1" and "frame2", are left out.
    Names that could as well be a table, such as of channels and times, raise SeveralCounters.
    """
    families: dict[str, list[_Fields]] = {}
    for name in names:
        fields = [*_FIELD.finditer(name)]
        families.setdefault(" ".join(str(f.lastgroup) for f in fields), []).append(fields)
    counters = [
        one for family in families.values() if (one := _counter_in(_without_strays(family)))
    ]
    if len(counters) > 1:
        raise SeveralCounters([name for counter in counters[:2] for name in counter.names[:2]])
    return counters[0] if counters else None


def _without_strays(family: list[_Fields]) -> list[_Fields]:
    """Drop the few names whose words differ from those of all the others, such as dark_1.

    `family` holds the numbers and words of each name.
    """
    words = [tuple(f[0].casefold() for f in fields if f["word"]) for fields in family]
    ((usual, count), *others) = Counter(words).most_common()
    if len(others) <= _MAX_STRAYS < count and all(number == 1 for _, number in others):
        return [fields for fields, own in zip(family, words, strict=True) if own == usual]
    return family


def _counter_in(family: list[_Fields]) -> NameCounter | None:
    """Return the counter of a `family`: names that have words and numbers in the same places.

    Return None if no number varies, and raise UnclearNames if the numbers give no single order.
    """
    rows = sorted((([*map(_value, fields)], fields) for fields in family), key=lambda row: row[0])
    columns = zip(*(values for values, _ in rows), strict=True)
    varying = {index: column for index, column in enumerate(columns) if len(set(column)) > 1}
    numbers = {i: column for i, column in varying.items() if isinstance(column[0], Decimal)}
    distinct = [i for i, column in varying.items() if len(set(column)) == len(column)]
    if not numbers and (len(varying) < 2 or distinct):
        return None
    if len(varying) == 1 and not distinct:
        ((index, column),) = varying.items()
        twins = next(n for n in range(len(rows) - 1) if column[n] == column[n + 1])
        one, other = (fields[index].string for _, fields in rows[twins : twins + 2])
        raise UnclearNames(f"{one} and {other} have the same number, so their order is not known")
    # A count may come with other numbers that rise with it, such as the time since the start.
    falling = [i for i in varying if i not in numbers or [*varying[i]] != sorted(varying[i])]
    if all(_wraps_like_a_clock(i, [fields for _, fields in rows], numbers) for i in falling):
        if candidates := [i for i in distinct if i not in falling]:
            # Of a time and a count, the count is the one with the smaller range.
            best = min(candidates, key=lambda i: ("." in rows[0][1][i][0], _span(varying[i])))
            return NameCounter(
                [f[best] for _, f in rows], [rows[0][1][i] for i in varying if i != best]
            )
        if falling:
            return NameCounter(
                [fields[falling[0]] for _, fields in rows], [], is_part_of_clock=True
            )
    changes = (
        next(n for n, v in enumerate(column) if v != column[0]) for column in varying.values()
    )
    raise SeveralCounters([rows[n][1][0].string for n in sorted({0, *changes})[:3]])


def _wraps_like_a_clock(
    index: int, family: list[_Fields], numbers: dict[int, tuple[_Value, ...]]
) -> bool:
    """Return whether the names' field `index`, which falls somewhere, is a later part of a clock.

    The seconds in 10-59-58, 10-59-59, 11-00-00 are one. `numbers` has the values of each numeric
    field that varies.
    """
    if index not in numbers:
        return False
    for fields in family:
        field = fields[index]
        clock = next((c for c in _CLOCK.finditer(field.string) if c.end() >= field.end()), None)
        if clock is None or clock.start() >= field.start():
            return False
    # Positions and times, as in 01_00 to 02_03, look like a clock that never gets far.
    assert clock is not None
    return (
        bool(re.fullmatch(_DURATION, clock[0])) or Decimal(max(numbers[index])) >= _MIN_CLOCK_FIELD
    )


def _value(field: re.Match[str]) -> _Value:
    return field[0].casefold() if field["word"] else Decimal(field[0])


def _span(column: tuple[_Value, ...]) -> Decimal:
    """Return the last of a field's values less the first."""
    return Decimal(column[-1]) - Decimal(column[0])


def _gaps(values: list[Decimal], step: Decimal) -> list[int]:
    """Return how many steps are skipped between each value and the next."""
    return [max(round((later - earlier) / step) - 1, 0) for earlier, later in pairwise(values)]


def _clock_seconds(value: Decimal) -> Decimal:
    """Read a number as a time of day, such as 105959 for 10:59:59, and return it in seconds."""
    return value // 10000 * 3600 + value // 100 % 100 * 60 + value % 100
