"""Refining a scope: fitting its PSF to frames, and keeping the fit if it predicts them better."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from lfcore.calibration.scope import FourierScope, LensletScope, Scope, as_scope
from lfcore.common.devices import choose_device
from lfcore.common.errors import InputError, check_range

from .fourier.refine import refine_views
from .frames import FrameSource, read_frames
from .lenslet.refine import refine_lenslets
from .result import Refinement, Reporter

_STAGE_STEPS_UM = 0.01, 1000


def refine(
    frames: Sequence[FrameSource] | FrameSource,
    scope: Scope | str | Path,
    *,
    stage_step_um: float | None = None,
    device: str | torch.device | None = None,
    progress: bool | Reporter = False,
) -> Refinement[Any]:
    """Fit a scope's PSF to frames of beads or of any specimen, and return what was found.

    `frames` are files, folders or arrays. With `stage_step_um`, they are one specimen that was
    moved in z by that much from each frame to the next, in either direction, which fixes the depth
    scale. The result's `scope` keeps the old PSF unless the new one predicts hidden pixels better.

    `progress` shows a bar, or is a function that is told the share that is done and the step.
    """
    scope = as_scope(scope)
    if stage_step_um is not None:
        check_range("the stage step", abs(stage_step_um), *_STAGE_STEPS_UM, " micrometres")
    read, indices = read_frames(frames, scope)
    if stage_step_um and len(read) < 2:
        raise InputError("a stage sweep needs two or more frames, and there is only one")
    layout = "{l_bar}{bar}| {elapsed}"
    with (
        tqdm(
            total=100, bar_format=layout, delay=2, leave=False, disable=progress is not True
        ) as bar,
        torch.no_grad(),
    ):

        def show(share: float, step: str) -> None:
            bar.set_description(step, refresh=False)
            bar.update(round(100 * share) - bar.n)

        report = progress if callable(progress) else show
        work = read, indices, stage_step_um, choose_device(device), report
        if isinstance(scope, FourierScope):
            return refine_views(scope, *work)
        assert isinstance(scope, LensletScope)
        return refine_lenslets(scope, *work)
