"""The time points that the numbers in a list of names stand for, with those that are skipped."""

import re
import statistics
from collections import Counter
from collections.abc import Collection, Sequence
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

from lfcore.common.errors import InputError

from ..folders import NUMBER
from .stack import MAX_FRAMES

_Fields = list[re.Match[str]]
_Value = Decimal | str

_FIELD = re.compile(rf"(?P<number>{NUMBER})|(?P<word>[^\W\d_]+)")
# A date, a time of day or a duration is one quantity, although several of its numbers vary.
_DATE = r"(?:19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d"
_TIME = r"[0-2]\d[-_.:h]?[0-5]\d(?:[-_.:m]?[0-5]\d(?:[-_.,s]?\d{3}(?:\d{3})?)?)?"
_DURATION = r"(?:\d+(?:d|h|min|m|s)[-_]?){2,}|\d+,\d+"
_CLOCK = re.compile(rf"(?i)(?<!\d)(?:{_DATE}(?:[t_ -]*{_TIME})?|{_DURATION}|{_TIME})(?!\d)")
_UNIT_OF_TIME = re.compile(r"(?i)[ _]?(ms|s|sec|min|h|hr|d|hpf|dpf)(?![a-z])")
# Numbers that are times may jitter. They keep a pace if this share of their steps is this near the
# usual step, and the other steps are as near a multiple of it.
_EVEN_SHARE, _JITTER = 0.75, Decimal("0.25")
# More skipped numbers than this are no loss, but a new start of the count.
MAX_SKIPPED = 100_000
# So many files with other words, such as dark_1 and white_1, may lie among those of a count.
_MOST_STRAYS = 2


class UnclearNames(InputError):
    """The names of some files or arrays do not say how they follow each other in time."""


class SeveralCounters(UnclearNames):
    """The names differ in more than a count of time."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(f"the names differ in more than one count, as {', '.join(names)} do")


class NameCounter(NamedTuple):
    """The number that rises through some names, as it was found in each of them. It is
    `of_a_clock` if it is only a part of a date or a time. `companions` are the other numbers that
    vary with it, as they were found in the first name."""

    fields: _Fields
    companions: _Fields
    of_a_clock: bool = False

    @property
    def names(self) -> list[str]:
        return [field.string for field in self.fields]

    def skipped(self, first: int | None = None) -> dict[str, list[str]] | None:
        """The names that are skipped before each of these, or None if the numbers are too uneven
        to tell. `first` is the start of a count that is known to go in steps of 1."""
        if self.of_a_clock:
            return {}
        values = [Decimal(field[0]) for field in self.fields]
        if (step := Decimal(1) if first is not None else self._step(values)) is None:
            return None
        lead = 0 if first is None else int(values[0]) - first
        counts = [lead, *_gaps(values, step)]
        if first is None and any(counts) and self._may_be_a_time_of_day(values):
            # From 1059 to 1100, nothing is skipped.
            seconds = [_in_sixties(value) for value in values]
            on_a_clock = sum(_gaps(seconds, step))
            if on_a_clock < sum(counts):
                return None if on_a_clock else {}
        if sum(counts) > MAX_SKIPPED:
            raise UnclearNames("the numbers in the names jump, so their time points are not known")
        return {
            field.string: [self._name_with(value - step * n) for n in range(count, 0, -1)]
            for field, value, count in zip(self.fields, values, counts, strict=True)
            if count > 0
        }

    def _step(self, values: list[Decimal]) -> Decimal | None:
        steps = [later - earlier for earlier, later in pairwise(values)]
        usual, last = statistics.median_low(steps), self.fields[-1]
        is_time = values[-1] > MAX_FRAMES or bool(_UNIT_OF_TIME.match(last.string, last.end()))
        # Of only two numbers that lie close together, a count is likelier than a pace of 2 or 3.
        by_one = min(steps) == 1 or (len(steps) == 1 and usual <= 3)
        if by_one and not is_time and all(step % 1 == 0 for step in steps):
            return Decimal(1)
        exact = all(step % usual == 0 for step in steps) and 2 * steps.count(usual) >= len(steps)
        if exact and not is_time:
            return usual
        multiples = [max(round(step / usual), 1) for step in steps]
        near = all(abs(s / usual - n) <= _JITTER for s, n in zip(steps, multiples, strict=True))
        is_even = multiples.count(1) >= _EVEN_SHARE * len(steps)
        # A long number may be a date, whose digits jump at the end of a minute or a month.
        is_date = values[-1] > MAX_FRAMES and max(multiples) > 3
        return usual if near and is_even and not is_date else None

    def _may_be_a_time_of_day(self, values: list[Decimal]) -> bool:
        return len(self.fields[0][0]) in (4, 6) and all(value % 100 < 60 for value in values)

    def _name_with(self, value: Decimal) -> str:
        """The name that has this number, with * for its companions, which are not known."""
        own = self.fields[0]
        name, digits = own.string, str(value).zfill(len(own[0]))
        for field in sorted([own, *self.companions], key=lambda field: -field.start()):
            name = name[: field.start()] + (digits if field is own else "*") + name[field.end() :]
        return name


def find_counter(names: Collection[str]) -> NameCounter | None:
    """The one number that rises through the names, or None if no number varies.

    Names that are not of its pattern, such as "white" among "frame1" and "frame2", are left out.
    Raises TwoFields where the names could as well be a table, such as of channels and times.
    """
    families: dict[str, list[_Fields]] = {}
    for name in names:
        fields = [*_FIELD.finditer(name)]
        families.setdefault(" ".join(str(f.lastgroup) for f in fields), []).append(fields)
    counts = [count for some in families.values() if (count := _count_in(_without_strays(some)))]
    if len(counts) > 1:
        raise SeveralCounters([name for count in counts[:2] for name in count.names[:2]])
    return counts[0] if counts else None


def _without_strays(family: list[_Fields]) -> list[_Fields]:
    words = [tuple(f[0].casefold() for f in fields if f["word"]) for fields in family]
    ((usual, count), *others) = Counter(words).most_common()
    if len(others) <= _MOST_STRAYS < count and all(number == 1 for _, number in others):
        return [fields for fields, own in zip(family, words, strict=True) if own == usual]
    return family


def _count_in(family: list[_Fields]) -> NameCounter | None:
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
    if all(_turns_over(i, [fields for _, fields in rows], numbers) for i in falling):
        if counts := [i for i in distinct if i not in falling]:
            # Of a time and a count, the count is the one with the smaller range.
            best = min(counts, key=lambda i: ("." in rows[0][1][i][0], _span(varying[i])))
            return NameCounter(
                [f[best] for _, f in rows], [rows[0][1][i] for i in varying if i != best]
            )
        if falling:
            return NameCounter([fields[falling[0]] for _, fields in rows], [], of_a_clock=True)
    changes = (
        next(n for n, v in enumerate(column) if v != column[0]) for column in varying.values()
    )
    raise SeveralCounters([rows[n][1][0].string for n in sorted({0, *changes})[:3]])


def _turns_over(index: int, family: list[_Fields], numbers: dict[int, tuple[_Value, ...]]) -> bool:
    """Whether a field that goes back is a part of a clock, as the seconds are of the minutes."""
    if index not in numbers:
        return False
    for fields in family:
        field = fields[index]
        clock = next((c for c in _CLOCK.finditer(field.string) if c.end() >= field.end()), None)
        if clock is None or clock.start() >= field.start():
            return False
    # Positions and times, as in 01_00 to 02_03, look like a clock that never gets far.
    assert clock is not None
    return bool(re.fullmatch(_DURATION, clock[0])) or Decimal(max(numbers[index])) >= 12


def _value(field: re.Match[str]) -> _Value:
    return field[0].casefold() if field["word"] else Decimal(field[0])


def _span(column: tuple[_Value, ...]) -> Decimal:
    return Decimal(column[-1]) - Decimal(column[0])


def _gaps(values: list[Decimal], step: Decimal) -> list[int]:
    return [max(round((later - earlier) / step) - 1, 0) for earlier, later in pairwise(values)]


def _in_sixties(value: Decimal) -> Decimal:
    """105959, which is 10:59:59, in seconds."""
    return value // 10000 * 3600 + value // 100 % 100 * 60 + value % 100
