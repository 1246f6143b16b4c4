"""A queue's frames, corrected and checked, as fine-tuning takes them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch

from .. import choices
from ..errors import InputError
from ..io.frames import Frame
from ..microscope.correction import Corrector
from ..microscope.kernel import Kernel
from ..microscope.projector import Projector
from ..microscope.scope import Scope
from ..reconstruction.judgement import judge
from ..reconstruction.paper import PaperTcd
from ..reconstruction.tcd import Tcd
from ..simulation.stacks import regridded
from ..training.instruments import training_side
from ..training.truths import LEAST_CORRELATION, Field, fit_stack
from .queue_entries import Entry

FEWEST_FRAMES, _FEWEST_LENSLETS = 2, 4


@dataclass(frozen=True)
class Queued:
    entry: Entry
    scope: Scope
    frame: Frame

    @property
    def depths(self) -> str:
        return repr(self.scope.psf_traits)

    @property
    def lenslets(self) -> tuple[int, int]:
        return self.scope.layout((self.frame.shape[0], self.frame.shape[1])).lenslets


def read_queued(entries: Sequence[Entry], scope: Scope, left_out: list[str]) -> list[Queued]:
    """Those that can be read and have the scope's depths and PSF. Where they are too few to learn
    from, those that have the commonest."""
    scopes: dict[str, Scope] = {}
    found = []
    for entry in entries:
        try:
            if entry.problem:
                raise InputError(entry.problem)
            if entry.scope_file not in scopes:
                scopes[entry.scope_file] = replace(entry.scope(), name=entry.scope_name)
            found.append(Queued(entry, scopes[entry.scope_file], entry.frame()))
        except InputError as error:
            left_out.append(str(error))
    counts, usual = Counter(one.depths for one in found[::-1]), repr(scope.psf_traits)
    if counts[usual] < FEWEST_FRAMES and found:
        usual = counts.most_common(1)[0][0]
    left_out += [
        f"frame {one.entry.name}: has other depths, or another PSF, than those in use"
        for one in found
        if one.depths != usual
    ]
    return [one for one in found if one.depths == usual]


def fields_of(
    queued: Sequence[Queued], model: Tcd, device: torch.device, left_out: list[str]
) -> tuple[list[Field], Kernel, int]:
    """The frames that are worth learning from, their kernel, and the lenslets across a piece."""
    kernel = Kernel.of(queued[0].scope, choices.VOXELS_PER_LENSLET)
    side = int(np.median([min(one.lenslets) for one in queued]))
    side = max(min(side, training_side(kernel.optics, kernel.voxels)), _FEWEST_LENSLETS)
    side = model.config.lenslets if isinstance(model, PaperTcd) else side

    @lru_cache(1)
    def corrector(scope: Scope, shape: tuple[int, int]) -> Corrector:
        return Corrector(scope, scope.layout(shape), kernel, device)

    @lru_cache(1)
    def projector(lenslets: tuple[int, int]) -> Projector:
        return Projector(kernel, lenslets, device=device)

    fields = []
    for one in queued:
        measured, health = corrector(one.scope, one.frame.shape).examined(one.frame)
        name, field = f"frame {one.entry.name}", Field(*measured)
        if (verdict := judge(health)).flagged:
            left_out.append(f"{name}: {verdict.state.lower()}")
        elif min(one.lenslets) < side:
            left_out.append(f"{name}: has fewer than {side} lenslets across")
        else:
            try:
                if one.entry.has_truth:
                    voxels = model.truth_voxels(kernel.voxels)
                    field = _with_truth(field, one.entry, projector(one.lenslets), voxels)
            except InputError as error:
                left_out.append(f"the true stack of {name}: {error}")
            fields.append(field)
    return fields, kernel, side


def _with_truth(field: Field, entry: Entry, projector: Projector, voxels: int) -> Field:
    grid = [count * voxels for count in projector.lenslets]
    stack, shape = torch.from_numpy(entry.truth()).clamp(min=0), (projector.optics.planes, *grid)
    stack = (stack if stack.shape == shape else regridded(stack, shape))[None].to(field.cells)
    fits = fit_stack(projector, field.cells, field.weight, stack)
    fit = max(fits, key=lambda fit: fit.correlation)
    if fit.correlation < LEAST_CORRELATION:
        raise InputError("through this scope it does not look like the frame")
    return replace(field, truth=fit.truth(stack, grid))
