"""Simulated Fourier microscopes, and the patches of a real one's frames."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from lfcore.geometry.base import Measurement
from lfcore.geometry.selection import geometry_of
from lfcore.training.data import fourier_microscopes
from lfcore.training.data.fourier_microscopes import FourierFlaws, FourierMicroscope, random_scope
from lfcore.training.data.measured import TrainingFrame, fit_stack, patch_field, without_crosstalk
from lfcore.training.data.microscopes import RandomMicroscopes, ScopeMicroscopes
from lfcore.training.data.specimens import plain_specimens
from tests.support import fourier_reference as reference
from tests.support.fourier_scopes import fourier_scope

CPU = torch.device("cpu")
FEW_PLANES = {"z_min_um": -8, "z_max_um": 8, "z_step_um": 4}


@pytest.fixture
def whole_patches(monkeypatch):
    flaws = FourierFlaws(edge_chance=0, bad_pixels_chance=0)
    monkeypatch.setattr(fourier_microscopes, "_FLAWS", flaws)


def misfit(microscope, seed=0):
    """The share by which the model misses the frame of beads in the middle of the patch."""
    rng, grid = np.random.default_rng(seed), microscope.grid
    specimen, (planes, side, _) = torch.zeros(grid.shape), grid.volume_shape
    y, x = rng.integers(side // 3, 2 * side // 3, (2, planes))
    specimen[grid.extra_planes + np.arange(planes), y, x] = 1
    sample, operator = microscope.observe(specimen, 1e7, 0, rng), microscope.operator
    predicted = operator.forward(operator.from_zyx(sample.truth))
    return float((predicted - sample.measurement).norm() / sample.measurement.norm())


@pytest.mark.usefixtures("whole_patches")
def test_the_model_explains_a_frame_unless_there_are_flaws():
    scope, rng = fourier_scope(**FEW_PLANES), np.random.default_rng(0)
    measured = replace(scope, psf=geometry_of(scope, 4, CPU).psf)
    for one in (scope, measured):
        microscopes = ScopeMicroscopes(geometry_of(one, 4, CPU), 10)
        assert misfit(microscopes(0, rng)) < 0.003
        assert 0.15 < misfit(flawed := microscopes(1, rng)) < 0.7
        assert one is scope or flawed.grid.extra_planes == 0
    # Where a bead lies within a binned voxel is more than the model can know.
    assert misfit(ScopeMicroscopes(geometry_of(scope, 2, CPU), 10)(0, rng)) < 0.35


def test_random_scopes_cover_the_usual_microscopes():
    rng = np.random.default_rng(0)
    scopes = [random_scope(rng) for _ in range(60)]
    counts = {len(scope.views) for scope in scopes}
    assert {3, 7, 19} <= counts <= set(range(3, 30))
    for scope in scopes:
        pupils, places = scope.pupils, scope.views.lenslets_um
        assert 0.199 < pupils.cutoff_per_um * scope.optics.sample_pixel_um < 0.601
        gaps = np.linalg.norm(places[:, None] - places, axis=2)
        assert np.sort(gaps)[:, 1].min() == pytest.approx(scope.optics.lenslet_pitch_um)


def test_random_microscopes_are_fourier_ones_on_request(monkeypatch):
    monkeypatch.setattr(fourier_microscopes, "_MAX_VIEW_PLANES", 60)
    rng = np.random.default_rng(1)
    microscope = RandomMicroscopes(CPU, fourier_share=1)(1, rng)
    assert isinstance(microscope, FourierMicroscope)
    specimen = microscope.grid.first_in_view(plain_specimens("cells", microscope.grid, rng))
    sample = microscope.observe(specimen, 1000, 1, rng)
    assert sample.truth.shape[1:] == microscope.operator.sampling.volume_shape
    assert sample.measurement.isfinite().all()


def test_patches_lie_where_the_views_are_measured():
    geometry = geometry_of(fourier_scope(**FEW_PLANES), 4, CPU)
    weight = geometry.fields.owned[None].float()
    values = torch.zeros_like(weight)
    values[..., 16:24, 16:24] = 1  # It is near the rim of the round field.
    frame = TrainingFrame(Measurement(values * weight, weight), None, patch_field(geometry))
    operator, rng = ScopeMicroscopes(geometry, 10).operator, np.random.default_rng(0)
    patches = [frame.random_patch(operator, rng) for _ in range(10)]
    assert min(patch.weights.weight.mean() for patch in patches) > 0.99
    assert all(patch.measurement.any() for patch in patches)


def test_the_light_of_other_views_is_taken_out_of_a_frame():
    scope = fourier_scope(stop="none", field=1.2, **FEW_PLANES)
    geometry = geometry_of(scope, 4, CPU)
    whole = geometry.forward_model(geometry.fields.view_shape)
    rig = reference.Rig(**FEW_PLANES)
    stack = reference.specimen(rig, "beads", geometry.fields.shape)
    volume = whole.from_zyx(torch.tensor(stack, dtype=torch.float32)[None] * 1000)
    weight, margin = geometry.fields.owned[None].float(), whole.margin
    frame = Measurement(whole.forward(volume), weight)
    own = whole.pictures(volume)[..., margin:-margin, margin:-margin]
    cleaned = without_crosstalk(geometry, lambda: whole, frame)
    before, after = (((one.values - own) * weight).norm() for one in (frame, cleaned))
    assert after < 0.6 * before


def test_a_round_field_does_not_make_any_stack_fit():
    geometry = geometry_of(fourier_scope(**FEW_PLANES), 4, CPU)
    whole = geometry.forward_model(geometry.fields.view_shape)
    torch.manual_seed(0)
    own, other = 0.01 + (torch.rand(2, 1, *whole.sampling.volume_shape) > 0.999)
    values = whole.forward(whole.from_zyx(own))
    frame = Measurement(values, geometry.fields.owned[None].float())
    assert fit_stack(whole, frame, own)[0].correlation > 0.99
    assert not any(fit.matches for fit in fit_stack(whole, frame, other))
