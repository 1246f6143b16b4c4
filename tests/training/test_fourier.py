"""Fine-tuning, training and evaluating with a Fourier scope."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from lfcore.geometry.selection import geometry_of
from lfcore.reconstruction.tcd.model_files import load_model, shipped_model
from lfcore.training.data.microscopes import ScopeMicroscopes
from lfcore.training.finetune import run, task
from lfcore.training.finetune.queue import TuningQueue, enqueue
from lfcore.training.finetune.self_supervised import _random_hidden
from lfcore.training.recipe import Recipe
from plenoscope import InputError, Reconstructor, finetune, simulate, train
from tests.support.fourier_scopes import fourier_scope, hexagon

SMALL = {"places": hexagon()[1::2], "field": 0.4, "z_min_um": -6, "z_max_um": 6, "z_step_um": 4}
SCOPE = fourier_scope(**SMALL)


@cache
def made(seed, kind="tubulin"):
    return simulate(SCOPE, specimen=kind, seed=seed)


def test_fine_tuning_takes_true_stacks_and_ties_its_model_to_the_scope(
    tmp_path, monkeypatch, scope
):
    for name, count in {"_HELD_OUT_SPECIMENS": 1, "_HELD_OUT_PATCHES": 2, "_PATCHES": 2}.items():
        monkeypatch.setattr(task, name, count)
    monkeypatch.setattr(task, "_REPLAYED_SPECIMENS", 1)
    monkeypatch.setattr(run, "_MIN_GAIN_DB", 0)
    stacks = [tmp_path / f"{seed}.tif" for seed in range(3)]
    for path, seed in zip(stacks, (0, 1, 7), strict=True):
        made(seed).truth.save(path)
    report = finetune(SCOPE, [made(seed).frame for seed in (0, 1, 2)], stacks=stacks, steps=2)
    assert report.supervised
    assert report.held_out_db[0][1] > 20
    assert ["does not look like the frame" in reason for reason in report.left_out] == [True]
    tuned, shipped = (
        load_model(path).detector.familiar for path in (report.model, shipped_model())
    )
    assert len(tuned) > len(shipped) or not np.array_equal(tuned[-1], shipped[-1])
    Reconstructor(SCOPE, SCOPE.frame_shape, model=report.model, z=(-2, 2))
    for other in (scope, fourier_scope(**SMALL, numerical_aperture=0.9)):
        with pytest.raises(InputError, match="belongs to the scope"):
            Reconstructor(other, SCOPE.frame_shape, model=report.model)


def test_frames_of_views_that_have_moved_are_left_out_and_refined_views_are_used():
    queue, moved = TuningQueue(), SCOPE.moved(1, np.array([2.0, 0]))
    enqueue(queue, SCOPE, [made(0).frame, made(1).frame])
    enqueue(queue, moved, [made(2).frame])
    refined = replace(SCOPE, views=replace(SCOPE.views, brightness=np.array([1, 2, 3.0])))
    queued = run.read_queued(queue.entries(refined), refined, left_out := [])
    assert [one.scope.views for one in queued] == [refined.views] * 2
    assert len(left_out) == 1


def test_the_shape_of_the_views_does_not_make_frames_alike():
    scope = fourier_scope(**SMALL | {"field": 1})
    haze = 5 * simulate(scope, specimen="diffuse").frame
    frames = [simulate(scope, specimen="tubulin", seed=seed).frame + haze for seed in range(3)]
    assert np.corrcoef([frame.ravel() for frame in frames]).min() > 0.95
    assert enqueue(TuningQueue(), scope, frames) == 3
    assert enqueue(TuningQueue(), scope, [2 * frames[0]]) == 0


def test_hidden_pixels_cannot_be_read_from_their_neighbours():
    operator = ScopeMicroscopes(geometry_of(SCOPE, 4, torch.device("cpu")), 16).operator
    hidden = _random_hidden(operator, torch.ones(1, 3, 64, 64), np.random.default_rng(0))
    assert 0.05 < hidden.float().mean() < 0.15
    assert (hidden[..., 2:] & hidden[..., :-2]).sum() > 0.6 * hidden.sum()


def test_what_needs_a_lenslet_grid_is_refused_by_name(tmp_path):
    for settings, name in (({"preset": "paper"}, "paper"), ({"pairs": tmp_path}, "VCD-Net")):
        with pytest.raises(InputError, match=f"{name}.*a Fourier microscope has none"):
            train(tmp_path / "m", scope=SCOPE, **settings)
    with pytest.raises(InputError, match="either scope or fourier_share"):
        Recipe.of(None, {"scope": SCOPE, "fourier_share": 0.5})
