"""The preview's levels of detail, and the choice of the finest one that holds a rate."""

from dataclasses import dataclass, replace
from statistics import median

from lfcore.calibration.scope import FourierScope, LensletScope, Scope
from lfcore.common.choices import VOXELS_PER_LENSLET
from lfcore.optics.parameters import BLOCK_PX

# The coarser levels come in three steps. First there are fewer voxels across a view pixel.
_COARSE_VOXELS = 3, 2
# Then the pixels are binned, until about this many are left across a lenslet.
_BINNED_PIXELS = 7, 5
# A Fourier microscope's voxels widen with its binned pixels. They are binned by these factors, as
# long as so many view pixels are left across the field.
_FOURIER_BINS, _MIN_VIEW_PIXELS = (2, 3, 4), 20
# Last, only every second or fourth plane is solved for.
_PLANE_STRIDES = 2, 4
# Planes are skipped only while at least this many remain.
_MIN_PLANES = 8
# The draft model's time, as a share of the shipped model's.
_DRAFT_COST = 0.45
# The time with a symmetric PSF, as a share of that with one that has no symmetry.
_SYMMETRIC_COST = 0.7
# A finer level must fit in this share of the allowed time, and one that was too slow before in a
# smaller share, so that the choice does not flip back and forth.
_FINER_SHARE, _RETRIED_SHARE = 0.92, 0.85
# The first two volumes of a level are slow, which a median of five passes over.
_VOLUMES_TO_JUDGE = 5


@dataclass(frozen=True)
class Detail:
    """A level of detail says how coarsely a frame is reconstructed. The defaults are full detail.

    The volume has `voxels` across each view pixel, on every `stride`-th plane. The frame's pixels
    are first summed in blocks of `bins` × `bins`, which widens a Fourier microscope's view pixels
    too. With `draft`, TCD runs its smaller draft model. With `symmetric`, a lenslet scope's PSF has
    only the rotationally symmetric part of its aberrations, which makes its operator faster and
    smaller.
    """

    voxels: int = VOXELS_PER_LENSLET
    stride: int = 1
    bins: int = 1
    draft: bool = False
    symmetric: bool = False


class AutomaticDetail:
    """Automatic detail picks the finest `level` whose volumes come in time, from their timings.

    The levels are those of `scope`, with the planes that it has. They run from `full` down, or with
    `fixed` there is only that one. With `drafts`, all but `full` use the draft model, and for a
    lenslet scope with asymmetric aberrations they use a symmetric PSF. It starts at the coarsest,
    so that a large frame shows something soon.

    `settled` says that the last timings called for no other level, and `restricted` that
    `restrict` has dropped some.
    """

    def __init__(
        self, full: Detail, scope: Scope, *, fixed: bool = False, drafts: bool = False
    ) -> None:
        self._scope, self.drafts, self.restricted = scope, drafts, False
        fewest, bins, planes = _COARSE_VOXELS[-1], _binnings(scope), scope.optics.planes
        lower = [full, *map(Detail, _COARSE_VOXELS), *(Detail(fewest, 1, n) for n in bins)]
        lower += [Detail(fewest, n, bins[-1]) for n in _PLANE_STRIDES if planes >= _MIN_PLANES * n]
        asymmetric = isinstance(scope, LensletScope) and not scope.aberrations.symmetric
        lower = [replace(one, draft=drafts, symmetric=asymmetric) for one in lower]
        self._start([full] if fixed else [full, *lower])

    def _start(self, levels: list[Detail]) -> None:
        """Begin afresh at the coarsest of these levels, which are given finest first."""
        self._costs = {one: _guessed_cost(one, self._scope) for one in levels}
        self.level, self.settled = levels[-1], False
        self._seconds: list[float] = []
        self._last_unit_s: float | None = None  # The seconds per unit of cost at the last level.
        self._too_slow: set[Detail] = set()

    def restrict(self) -> bool:
        """Stop binning pixels, or if the present level bins none, stop skipping planes.

        Call it when a model refuses the present level, as one may that takes only its own scope's
        pixels or planes. Return False if the level does neither, so that no other would help.
        """
        if self.level.bins > 1:
            self._start([replace(level, bins=1) for level in self._costs])
        elif self.level.stride > 1:
            self._start([replace(level, stride=1) for level in self._costs])
        else:
            return False
        self.restricted = True
        return True

    def use_whole_psf(self) -> None:
        """Give no level a symmetric PSF from now on. Call it when one does not fit a frame."""
        self._start([replace(level, symmetric=False) for level in self._costs])

    def add_timing(self, seconds: float, allowed_s: float) -> None:
        """Note that a volume at the present level took `seconds`, and choose the level anew.

        `allowed_s` is the time that a volume may take. If no level fits it, the coarsest is chosen.
        """
        self._seconds = [*self._seconds[1 - _VOLUMES_TO_JUDGE :], seconds]
        if len(self._seconds) < _VOLUMES_TO_JUDGE:
            return
        usual_s, costs, levels = median(self._seconds), self._costs, list(self._costs)
        if self._last_unit_s is not None:  # Correct this level's cost against the last level's.
            costs[self.level], self._last_unit_s = usual_s / self._last_unit_s, None
        unit_s = usual_s / costs[self.level]
        shares = dict.fromkeys(levels[: levels.index(self.level)], _FINER_SHARE)
        shares |= dict.fromkeys(self._too_slow & shares.keys(), _RETRIED_SHARE)
        fitting = (one for one in levels if costs[one] * unit_s <= allowed_s * shares.get(one, 1))
        best = next(fitting, levels[-1])
        self.settled = best == self.level
        if not self.settled:
            if levels.index(best) > levels.index(self.level):
                self._too_slow.add(self.level)
            self.level, self._seconds, self._last_unit_s = best, [], unit_s


def _binnings(scope: Scope) -> list[int]:
    """Return the factors by which the coarser levels bin a scope's pixels, in ascending order."""
    if isinstance(scope, LensletScope):
        return [max(1, scope.pixels // left) for left in _BINNED_PIXELS]
    assert isinstance(scope, FourierScope)
    across = min(scope.view_shape(scope.frame_shape))
    return [1, *(bins for bins in _FOURIER_BINS if across >= bins * _MIN_VIEW_PIXELS)]


def _guessed_cost(level: Detail, scope: Scope) -> float:
    """Return a level's relative time as its voxels and pixels suggest it, until it is measured."""
    voxels = level.voxels**2 * scope.optics.planes / level.stride
    if isinstance(scope, LensletScope):
        cost = voxels + (scope.pixels / level.bins) ** 2
    else:
        assert isinstance(scope, FourierScope)
        cost = (voxels + len(scope.views) * BLOCK_PX**2) / level.bins**2
    return cost * _DRAFT_COST**level.draft * _SYMMETRIC_COST**level.symmetric
