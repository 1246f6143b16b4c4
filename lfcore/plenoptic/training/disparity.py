"""Training the disparity network, on rendered scenes alone.

`python -m lfcore.plenoptic.training.disparity OUT.safetensors` makes the shipped weights again.
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from lfcore.common.devices import choose_device, network_dtype, reduced_precision
from lfcore.simulation.noise import log_uniform
from lfcore.training.checkpoint import TrainingRecord
from lfcore.training.loop import Schedule, TrainingTask, fit

from ..stereo.network import LABEL_MULTIPLE, DisparityNetwork, LabelEstimate, save_network
from ..stereo.sweep import PlaneSweep, distinct_offsets, ray_offsets
from .scenes import LayeredScene, photograph

# Each phase's steps and learning rate. The second adds the correlated noise of Lytro views.
_PHASES = (14_000, 3e-3), (4_400, 1.5e-3)
# The side of an example, and how much larger the scene is from which it is cut.
_CROP_PX, _SPARE_PX = 80, 12
_VALIDATION_SCENES = 24
# Confidence is the chance of an error below this many labels: 0.07 px with 9×9 views.
_TOLERANCE_LABELS = 0.56
# A pixel keeps its own candidate unless another is closer to the truth by this many labels.
_OWN_CANDIDATE_LABELS = 0.75
# Edges are few, and their errors the largest. So a pixel's weight rises by 1 for each so many
# labels between its candidates' errors, up to a limit.
_EDGE_LABELS, _MOST_EDGE_WEIGHT = 6, 3
# The weights of the losses for the choice of a candidate and for the confidence.
_CHOICE_WEIGHT, _CONFIDENCE_WEIGHT = 2, 0.3
# The sides of the grids that are drawn, and the chance of each.
_GRID_CHANCES = {2: 0.02, 3: 0.12, 4: 0.02, 5: 0.12, 7: 0.12, 9: 0.56, 13: 0.04}


@dataclass(frozen=True)
class SweptScene:
    """A swept scene is one training example: a rendered scene's costs and its true disparity."""

    costs: Tensor  # (COST_CHANNELS, labels, height, width)
    centre: Tensor  # (4, height, width)
    labels: range
    truth: Tensor  # (height, width), in labels from the first

    @property
    def nbytes(self) -> int:
        """Return the memory that the costs take, which is nearly all of the example's."""
        return self.costs.nbytes

    def estimate(self, model: DisparityNetwork) -> LabelEstimate:
        """Run the network on this scene."""
        with reduced_precision(self.costs.device):
            evidence, lowest = model.condense(self.costs, self.labels)
            estimate: LabelEstimate = model(evidence, lowest, self.centre, self.labels)
        return estimate

    def loss(
        self, model: DisparityNetwork, rng: np.random.Generator, minibatch_size: int
    ) -> Tensor:
        """Return the network's loss on this scene, which is the whole minibatch.

        The terms are the cross entropy of the labels and of the choice among candidates, the
        logarithm of the remaining error, and the cross entropy of the confidence.
        """
        estimate, truth = self.estimate(model), self.truth
        below = truth.floor().long()[None]
        pair = estimate.log_probabilities.gather(0, torch.cat([below, below + 1]))
        label_loss = -torch.lerp(pair[0], pair[1], truth - below[0])

        misses = (estimate.candidates - truth).abs()
        jump = misses.amax(0) - misses.amin(0)
        misses[0] -= _OWN_CANDIDATE_LABELS
        best = misses.min(0, keepdim=True).indices
        choice_loss = cross_entropy(estimate.preference[None], best, reduction="none")[0]
        errors = (estimate.initial - truth).abs() + (
            estimate.refined.gather(0, best)[0] - truth
        ).abs()
        right = ((estimate.best().detach() - truth).abs() < _TOLERANCE_LABELS).float()
        confidence_loss = binary_cross_entropy_with_logits(estimate.confidence, right)
        weights = 1 + (jump / _EDGE_LABELS).clamp(max=_MOST_EDGE_WEIGHT)
        per_pixel = weights * (label_loss + _CHOICE_WEIGHT * choice_loss) + (2 * errors).log1p()
        return per_pixel.mean() + _CONFIDENCE_WEIGHT * confidence_loss


def _random_swept_scene(
    seed: tuple[int, ...], device: torch.device, *, decoded: bool
) -> SweptScene:
    """Render a random scene through a random camera, and return the costs of a crop of it.

    The crop may touch the image's border. With `decoded`, more of the cameras have lenslets, and
    most of those have noise that is correlated between views, as in a decoded Lytro capture.
    """
    rng = np.random.default_rng(seed)
    side = int(rng.choice(list(_GRID_CHANCES), p=list(_GRID_CHANCES.values())))
    reach, soft = side // 2, rng.random() < (0.45 if decoded else 0.25)
    count = LABEL_MULTIPLE * round(log_uniform(rng, 12, 32 if soft else 60) / LABEL_MULTIPLE)
    first = round(-count * rng.uniform(0.2, 0.8))
    spare = rng.uniform(0.5, count * (0.44 if rng.random() < 0.2 else 0.15), 2)
    low, high = (first + spare[0]) / (2 * reach), (first + count - 1 - spare[1]) / (2 * reach)
    scene = LayeredScene.random(rng, (_CROP_PX + _SPARE_PX,) * 2, (low, high), reach, soft=soft)

    rays = ray_offsets((side, side), reach)
    offsets = torch.tensor(distinct_offsets(rays)).float()
    if soft:  # A lenslet camera's views are not quite where they should be.
        offsets[1:] += torch.from_numpy(rng.normal(0, 0.015 * reach, offsets[1:].shape))
    noise = log_uniform(rng, 0.003, 0.04) if soft else log_uniform(rng, 0.0007, 0.015)
    shared = offsets if soft and decoded and rng.random() < 0.75 else None
    views = photograph(scene.render(offsets), rng, noise, soft=soft, offsets=shared)
    sweep = PlaneSweep.of(views.to(device), rays, range(first, first + count))
    top, left = (int(start) for start in rng.integers(_SPARE_PX + 1, size=2))
    window = top, left, _CROP_PX, _CROP_PX
    truth = scene.disparity()[top : top + _CROP_PX, left : left + _CROP_PX] * 2 * reach - first
    costs = sweep.costs(window, torch.empty(0, dtype=network_dtype(device), device=device))
    return SweptScene(costs, sweep.centre(window).clone(), sweep.labels, truth.to(device))


def train_disparity(
    output: Path, phases: Sequence[tuple[int, float]] = _PHASES, *, progress: bool = False
) -> None:
    """Train a disparity network from random weights, and write it to `output`.

    Each phase is a number of steps and a learning rate. An interrupted run goes on from its
    checkpoints beside the output.
    """
    torch.manual_seed(0)
    model = DisparityNetwork().to(choose_device(None))
    checkpoints = [output.with_suffix(f".{phase}.checkpoint") for phase in range(len(phases))]
    records = [
        asdict(_train_phase(model, phase, *phases[phase], checkpoint, progress))
        for phase, checkpoint in enumerate(checkpoints)
    ]
    save_network(model, output, {"phases": records})
    for checkpoint in checkpoints:
        checkpoint.unlink()


def _train_phase(
    model: DisparityNetwork, phase: int, steps: int, rate: float, checkpoint: Path, progress: bool
) -> TrainingRecord:
    """Train the model for one phase. Validation scores −20 log₁₀ of the mean error in labels."""
    scene = partial(_random_swept_scene, device=model.from_costs.device, decoded=phase > 0)
    held_out = [scene((2 * phase + 1, index)) for index in range(min(steps, _VALIDATION_SCENES))]

    def validate(model: DisparityNetwork) -> float:
        errors = [(one.estimate(model).best() - one.truth).abs().mean() for one in held_out]
        return -20 * math.log10(torch.stack(errors).mean())

    task = TrainingTask(lambda index: scene((2 * phase, index)), validate)
    schedule = Schedule(
        steps=steps,
        seed=phase,
        learning_rate=rate,
        minibatch_size=1,
        steps_per_batch=2,
        pool_size=200,
    )
    return fit(model, task, schedule, checkpoint, {"steps": steps}, progress=progress)


if __name__ == "__main__":
    train_disparity(Path(sys.argv[1]), progress=True)
