"""The time points that the numbers in a list of names stand for, with those that are skipped."""

import re
import statistics
from collections.abc import Collection, Sequence
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

from ..errors import InputError
from .folders import NUMBER

# A date with a time of day is one field, although several of its numbers vary.
_DATE_AND_TIME = (
    r"(?<!\d)(?:19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d[t_ -]*[0-2]\d[-_.:h]?[0-5]\d"
    r"(?:[-_.:m]?[0-5]\d(?:[-_.s]?\d{3}(?:\d{3})?)?)?(?!\d)"
)
_FIELD = re.compile(rf"(?i)(?P<date>{_DATE_AND_TIME})|(?P<number>{NUMBER})|(?P<word>[^\W\d_]+)")
_TIME_OF_DAY = re.compile(r"(?:0[1-9]|1\d|2[0-3])[0-5]\d[0-5]\d")
# Numbers that are times may jitter. They are a count if this share of their steps is this near the
# usual step.
_EVEN_SHARE, _JITTER = 0.75, Decimal("0.25")
# More skipped numbers than this are no loss, but a new start of the count.
MAX_SKIPPED = 100_000


class TwoFields(InputError):
    """The names differ in more than a count of time."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(f"the names differ in more than one count, as {', '.join(names)} do")


class Count(NamedTuple):
    """The field that counts through some names, as it was found in each of them."""

    fields: list[re.Match[str]]

    @property
    def names(self) -> list[str]:
        return [field.string for field in self.fields]

    def skipped(self, first: int | None = None) -> dict[str, list[str]] | None:
        """The names that are skipped before each of these, or None if the count has gaps of
        unknown length. `first` is the start of a count that is known to go in steps of 1."""
        texts = [field[0] for field in self.fields]
        if self.fields[0].lastgroup != "number" or all(map(_TIME_OF_DAY.fullmatch, texts)):
            return {}
        values = [Decimal(text) for text in texts]
        steps = [later - earlier for earlier, later in pairwise(values)]
        if (step := _step(steps) if first is None else Decimal(1)) is None:
            return {}
        lead = 0 if first is None else int(values[0]) - first
        counts = [lead, *(round(one / step) - 1 for one in steps)]
        if sum(counts) > MAX_SKIPPED:
            return None
        return {
            field.string: [self._with(field, value - step * n) for n in range(count, 0, -1)]
            for field, value, count in zip(self.fields, values, counts, strict=True)
            if count > 0
        }

    def _with(self, field: re.Match[str], value: Decimal) -> str:
        digits = str(value).zfill(len(self.fields[0][0]))
        return field.string[: field.start()] + digits + field.string[field.end() :]


def count_of(names: Collection[str]) -> Count | None:
    """The one field that counts through the names, in its order, or None if no number varies.

    Names that are not of its pattern, such as "white" among "frame1" and "frame2", are left out.
    Raises TwoFields where the names could as well be a table, such as of channels and times.
    """
    families: dict[str, list[list[re.Match[str]]]] = {}
    for name in names:
        fields = [*_FIELD.finditer(name)]
        families.setdefault(" ".join(str(f.lastgroup) for f in fields), []).append(fields)
    counts = [count for family in families.values() if (count := _count_in(family))]
    if len(counts) > 1:
        raise TwoFields([name for count in counts[:2] for name in count.names[:2]])
    return counts[0] if counts else None


def _count_in(family: list[list[re.Match[str]]]) -> Count | None:
    rows = sorted((([*map(_value, fields)], fields) for fields in family), key=lambda row: row[0])
    columns = zip(*(values for values, _ in rows), strict=True)
    varying = {index: column for index, column in enumerate(columns) if len(set(column)) > 1}
    numbers = {i: column for i, column in varying.items() if isinstance(column[0], Decimal)}
    distinct = [i for i, column in varying.items() if len(set(column)) == len(column)]
    if not numbers and (len(varying) < 2 or distinct):
        return None
    # A count may come with other numbers that rise with it, such as the time since the start.
    rising = all([*column] == sorted(column) for column in numbers.values())
    if distinct and rising and len(numbers) == len(varying):
        return Count([fields[distinct[0]] for _, fields in rows])
    if len(varying) == 1:  # The same number comes twice, as in a.png and a.tif.
        return None
    shown = {0: None} | {
        next(n for n, v in enumerate(c) if v != c[0]): None for c in varying.values()
    }
    raise TwoFields([rows[n][1][0].string for n in sorted(shown)[:3]])


def _value(field: re.Match[str]) -> Decimal | str:
    if field.lastgroup == "word":
        return field[0].casefold()
    return Decimal(re.sub(r"\D", "", field[0]).ljust(20, "0") if field["date"] else field[0])


def _step(steps: list[Decimal]) -> Decimal | None:
    """The step of the count, or None if the numbers are uneven, and so are no count."""
    least, usual = min(steps), statistics.median_low(steps)
    even = sum(abs(step - usual) <= _JITTER * usual for step in steps)
    if even >= _EVEN_SHARE * len(steps) and least > usual / 2:
        return usual
    whole = all(step % least == 0 for step in steps)
    return least if whole and (least == 1 or usual <= 2 * least) else None
