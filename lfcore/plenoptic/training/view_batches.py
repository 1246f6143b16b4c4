"""The lessons from which a view model learns."""

import itertools
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lfcore.training.loop import TrainingTask

from ..pixels import luma, views_at
from ..stereo.learned import brightness_gain
from ..views.guide import BlockWarper
from ..views.models import SlimModel, ViewModel
from ..views.warping import WarpedBlock
from .view_examples import ExampleSource

PATCH_PX = 64
EXAMPLES_PER_BATCH = 8
# Warping needs pixels around the patch, except where its side is the image's own.
SPARE_PX = 16
_VALIDATION_LESSONS = 4
_FLOOR = 0.15 / 255


@dataclass(frozen=True)
class BlockBatch:
    """Each block's tensors: what the model is given, and last the true new views."""

    blocks: list[tuple[Tensor, ...]]

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for block in self.blocks for part in block)

    def errors(self, model: ViewModel, chosen: list[int]) -> Tensor:
        """(chosen, new, 3, height, width)."""
        parts = zip(*(self.blocks[index] for index in chosen), strict=True)
        *given, truth = (torch.stack(part) for part in parts)
        made: Tensor = model(WarpedBlock(*given) if isinstance(model, SlimModel) else given[0], {})
        return made - truth

    def loss(self, model: ViewModel, rng: np.random.Generator, batch: int) -> Tensor:
        chosen = rng.choice(len(self.blocks), batch, replace=batch > len(self.blocks))
        errors = self.errors(model, chosen.tolist())
        bright = luma(errors)
        if not isinstance(model, SlimModel):
            return bright.abs().mean()
        # In logarithms, a clean block counts as much as a noisy one, as it does in a mean PSNR.
        squares = (bright.square().mean((1, 2, 3)) + _FLOOR**2).log()
        sizes = (bright.abs().mean((1, 2, 3)) + 0.3 * errors.abs().mean((1, 2, 3, 4))) + _FLOOR
        return (squares / 2 + sizes.log()).mean()

    def psnr(self, model: ViewModel) -> Tensor:
        errors = torch.cat([self.errors(model, [index]) for index in range(len(self.blocks))])
        return -10 * (luma(errors).square().mean((2, 3)) + 1e-10).log10().flatten()


def view_training_task(
    model: ViewModel, taught: ExampleSource, held_out: ExampleSource, seed: int
) -> TrainingTask:
    tests = [
        make_block_batch(model, held_out, (seed, 1, index)) for index in range(_VALIDATION_LESSONS)
    ]
    return TrainingTask(
        lambda index: make_block_batch(model, taught, (seed, 0, index)),
        lambda model: float(torch.cat([test.psnr(model) for test in tests]).mean()),
    )


def make_block_batch(
    model: ViewModel, examples: ExampleSource, seed: tuple[int, ...]
) -> BlockBatch:
    rng, device = np.random.default_rng(seed), model.device
    make = _warped_blocks if isinstance(model, SlimModel) else _plain_blocks
    found = (make(model, examples, rng, device) for _ in range(EXAMPLES_PER_BATCH))
    return BlockBatch(list(itertools.chain(*found)))


def _plain_blocks(
    model: ViewModel, examples: ExampleSource, rng: np.random.Generator, device: torch.device
) -> list[tuple[Tensor, ...]]:
    views = examples.draw(rng, model.config.outputs, PATCH_PX).views
    given = itertools.product(range(0, len(views), model.factor), repeat=2)
    corners = torch.unflatten(views_at(views, given, device), 0, (model.config.inputs,) * 2)
    return [(corners, views_at(views, model.new, device))]


def _warped_blocks(
    model: ViewModel, examples: ExampleSource, rng: np.random.Generator, device: torch.device
) -> list[tuple[Tensor, ...]]:
    """Mostly the four blocks of 3×3 input views. A lone block has a poorer first disparity."""
    example = examples.draw(rng, 3 if rng.random() < 0.15 else 5, PATCH_PX + SPARE_PX)
    views, (low, high) = example.views, example.span
    gain = brightness_gain(views, device) if rng.random() < 0.3 else 1
    guide = BlockWarper(views[::2, ::2], (2 * low, 2 * high), gain, device)
    blocks = []
    for top, left in itertools.product(range(len(views) // 2), repeat=2):
        truth = views_at(views[2 * top :, 2 * left :], model.new, device) * gain
        y, x = rng.binomial(views.shape[2] - PATCH_PX, rng.beta(2, 2, 2))
        parts = *(part[0] for part in vars(guide.warped(top, left)).values()), truth
        blocks.append(tuple(p[..., y : y + PATCH_PX, x : x + PATCH_PX].clone() for p in parts))
    return blocks
