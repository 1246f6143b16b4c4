"""The levels of detail of the preview, and the choice of one that holds a rate."""

from dataclasses import dataclass, replace
from statistics import median

from lfcore.common.choices import VOXELS_PER_LENSLET

# The share of the time that a finer level must fit in, and one that was too slow before, so that
# the choice does not flip back and forth.
_FINER, _AGAIN = 0.92, 0.85
# The first two of a level are slow, which a median of five passes over.
_VOLUMES_TO_JUDGE = 5
_FEWEST_PLANES, _FEW_PIXELS = 8, (7, 5)
_DRAFT_COST = 0.45


@dataclass(frozen=True)
class Detail:
    """`voxels` across a lenslet, on every `stride`-th plane, from pixels summed in `bins`².
    A `draft` is made by the draft model."""

    voxels: int = VOXELS_PER_LENSLET
    stride: int = 1
    bins: int = 1
    draft: bool = False


class AutomaticDetail:
    """For a scope of so many `planes` and `pixels` across a lenslet. It starts at the lowest
    level, so that a large frame shows something soon. A `fixed` one has only the full level. With
    `drafts`, the rest are drafts."""

    def __init__(
        self, full: Detail, planes: int, pixels: int, *, fixed: bool = False, drafts: bool = False
    ) -> None:
        self._planes, self._pixels, self.drafts, self.gave_way = planes, pixels, drafts, False
        bins = [max(1, pixels // few) for few in _FEW_PIXELS]
        lower = [full, Detail(3), Detail(2), *(Detail(2, 1, n) for n in bins)]
        lower += [Detail(2, n, bins[-1]) for n in (2, 4) if planes >= _FEWEST_PLANES * n]
        self._use([full] if fixed else [full, *(replace(one, draft=drafts) for one in lower)])

    def give_way(self) -> bool:
        """For a model that takes only its own scope's pixels, or planes too: give up the levels
        that change the one, and next time the other. False if that cannot be the trouble."""
        if self.level.bins > 1:
            self._use([replace(level, bins=1) for level in self._costs])
        elif self.level.stride > 1:
            self._use([replace(level, stride=1) for level in self._costs])
        else:
            return False
        self.gave_way = True
        return True

    def _use(self, levels: list[Detail]) -> None:
        # Relative times. They are guessed from the voxels and pixels, until they are measured.
        self._costs = {
            one: (one.voxels**2 * self._planes / one.stride + (self._pixels / one.bins) ** 2)
            * _DRAFT_COST**one.draft
            for one in levels
        }
        self.level, self.settled = levels[-1], False
        self._seconds: list[float] = []
        self._unit_s: float | None = None
        self._too_slow: set[Detail] = set()

    def note(self, seconds: float, allowed_s: float) -> None:
        """Take the time of a volume at the present level."""
        self._seconds = [*self._seconds[1 - _VOLUMES_TO_JUDGE :], seconds]
        if len(self._seconds) < _VOLUMES_TO_JUDGE:
            return
        usual, costs, levels = median(self._seconds), self._costs, list(self._costs)
        if self._unit_s is not None:
            costs[self.level], self._unit_s = usual / self._unit_s, None
        unit_s = usual / costs[self.level]
        room = dict.fromkeys(levels[: levels.index(self.level)], _FINER)
        room |= dict.fromkeys(self._too_slow & room.keys(), _AGAIN)
        fitting = (one for one in levels if costs[one] * unit_s <= allowed_s * room.get(one, 1))
        best = next(fitting, levels[-1])
        self.settled = best == self.level
        if not self.settled:
            if levels.index(best) > levels.index(self.level):
                self._too_slow.add(self.level)
            self.level, self._seconds, self._unit_s = best, [], unit_s
