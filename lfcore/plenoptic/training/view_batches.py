"""The batches from which a view model learns, with their loss and their validation score."""

import itertools
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lfcore.training.loop import TrainingTask

from ..pixels import luma, views_at
from ..stereo.learned import brightness_gain
from ..views.models import SlimModel, UpsamplingModel
from ..views.warping import BlockWarper, WarpedBlock
from .view_examples import ExampleSource

# The side of a training patch, as in the paper.
PATCH_PX = 64
EXAMPLES_PER_BATCH = 8
# Warping needs pixels around the patch, except where its side is the image's own.
SPARE_PX = 16
_VALIDATION_BATCHES = 4
# Errors below this, of 1, are lost in 8 bits, and do not lower the slim model's loss further.
_ERROR_FLOOR = 0.15 / 255
# The weight of the colour's error in that loss, beside the luma's.
_COLOUR_WEIGHT = 0.3
# The shares of the slim model's examples that are a lone block, and that are brightened if dark.
_LONE_BLOCK_SHARE, _BRIGHTENED_SHARE = 0.15, 0.3


@dataclass(frozen=True)
class BlockBatch:
    """A block batch holds the training blocks of a few examples, from which each step picks some.

    A block is a small square of input views, stored as a tuple of the model's input tensors
    followed by the true new views.
    """

    blocks: list[tuple[Tensor, ...]]

    @property
    def nbytes(self) -> int:
        """Return the memory that the blocks' tensors take."""
        return sum(part.nbytes for block in self.blocks for part in block)

    def errors(self, model: UpsamplingModel, chosen: list[int]) -> Tensor:
        """Return the errors of the chosen blocks' new views: (chosen, new, 3, height, width)."""
        parts = zip(*(self.blocks[index] for index in chosen), strict=True)
        *given, truth = (torch.stack(part) for part in parts)
        made: Tensor = model(WarpedBlock(*given) if isinstance(model, SlimModel) else given[0], {})
        return made - truth

    def loss(self, model: UpsamplingModel, rng: np.random.Generator, minibatch_size: int) -> Tensor:
        """Return the loss on `minibatch_size` random blocks.

        A `PaperModel` takes the L1 error of the luma. A `SlimModel` takes the logarithms of each
        block's L2 and L1 errors.
        """
        chosen = rng.choice(
            len(self.blocks), minibatch_size, replace=minibatch_size > len(self.blocks)
        )
        errors = self.errors(model, chosen.tolist())
        luma_errors = luma(errors)
        if not isinstance(model, SlimModel):
            return luma_errors.abs().mean()
        # In logarithms, a clean block counts as much as a noisy one, as it does in a mean PSNR.
        squares = (luma_errors.square().mean((1, 2, 3)) + _ERROR_FLOOR**2).log()
        colour = _COLOUR_WEIGHT * errors.abs().mean((1, 2, 3, 4))
        sizes = luma_errors.abs().mean((1, 2, 3)) + colour + _ERROR_FLOOR
        return (squares / 2 + sizes.log()).mean()

    def psnr(self, model: UpsamplingModel) -> Tensor:
        """Return the PSNR of the luma, in dB, of every new view of every block."""
        errors = torch.cat([self.errors(model, [index]) for index in range(len(self.blocks))])
        return -10 * (luma(errors).square().mean((2, 3)) + 1e-10).log10().flatten()


def view_training_task(
    model: UpsamplingModel, training: ExampleSource, held_out: ExampleSource, seed: int
) -> TrainingTask:
    """Return the training loop's task for a view model.

    It trains on batches of the `training` examples, and validates by the mean PSNR of a few fixed
    batches of the `held_out` ones.
    """
    validation = [
        _make_batch(model, held_out, (seed, 1, index)) for index in range(_VALIDATION_BATCHES)
    ]
    return TrainingTask(
        lambda index: _make_batch(model, training, (seed, 0, index)),
        lambda model: float(torch.cat([batch.psnr(model) for batch in validation]).mean()),
    )


def _make_batch(
    model: UpsamplingModel, examples: ExampleSource, seed: tuple[int, ...]
) -> BlockBatch:
    rng, device = np.random.default_rng(seed), model.device
    make = _warped_blocks if isinstance(model, SlimModel) else _plain_blocks
    found = (make(model, examples, rng, device) for _ in range(EXAMPLES_PER_BATCH))
    return BlockBatch(list(itertools.chain(*found)))


def _plain_blocks(
    model: UpsamplingModel, examples: ExampleSource, rng: np.random.Generator, device: torch.device
) -> list[tuple[Tensor, ...]]:
    """Return a list of one block for a `PaperModel`: the input views, and the true new ones."""
    views = examples.draw(rng, model.config.outputs, PATCH_PX).views
    given = itertools.product(range(0, len(views), model.factor), repeat=2)
    corners = torch.unflatten(views_at(views, given, device), 0, (model.config.inputs,) * 2)
    return [(corners, views_at(views, model.new_places, device))]


def _warped_blocks(
    model: UpsamplingModel, examples: ExampleSource, rng: np.random.Generator, device: torch.device
) -> list[tuple[Tensor, ...]]:
    """Return the warped blocks of one example for a `SlimModel`, each cut to a patch.

    Most examples have 3×3 input views, and give their four 2×2 blocks. Some have only 2×2, whose
    disparity is poorer, so that the model learns to cope with such a grid too.
    """
    example = examples.draw(rng, 3 if rng.random() < _LONE_BLOCK_SHARE else 5, PATCH_PX + SPARE_PX)
    views, (low, high) = example.views, example.span
    gain = brightness_gain(views, device) if rng.random() < _BRIGHTENED_SHARE else 1
    warper = BlockWarper(views[::2, ::2], (2 * low, 2 * high), gain, device)
    blocks = []
    for top, left in itertools.product(range(len(views) // 2), repeat=2):
        truth = views_at(views[2 * top :, 2 * left :], model.new_places, device) * gain
        y, x = rng.binomial(views.shape[2] - PATCH_PX, rng.beta(2, 2, 2))
        parts = *(part[0] for part in vars(warper.warp(top, left)).values()), truth
        blocks.append(tuple(p[..., y : y + PATCH_PX, x : x + PATCH_PX].clone() for p in parts))
    return blocks
