"""Simulated microscopes."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from lfcore.calibration.scope import LensletScope
from lfcore.geometry.selection import geometry_of
from lfcore.operators.lenslet import kernel as kernel_module
from lfcore.optics.aberrations import Aberrations
from lfcore.optics.given_psf import GivenPsf
from lfcore.training.data import lenslet_microscopes as microscopes_module
from lfcore.training.data.lenslet_microscopes import LensletFlaws, random_optics
from lfcore.training.data.microscopes import ScopeMicroscopes
from lfcore.training.data.simulated import random_photons
from lfcore.training.data.specimens import plain_specimens
from lfcore.training.tcd_batches import random_mirrors
from tests.support.kernels import lopsided
from tests.support.microscopes import TINY, TINY_PIXELS
from tests.support.training import tiny_geometry, tiny_microscopes


def test_the_real_microscope_stays_within_the_limits_that_its_model_meets(monkeypatch):
    microscopes = tiny_microscopes()
    monkeypatch.setattr(kernel_module, "MAX_PSF_RADIUS_LENSLETS", tiny_geometry().kernel.radius)
    for seed in range(8):
        flawed = microscopes(1, np.random.default_rng(seed))
        assert flawed.true_operator.optics.planes == TINY.planes + 2 * flawed.grid.extra_planes


def lopsidedness(microscope):
    """Return how far a point's frame is from the mirror image of its mirror image's frame."""
    true, n = microscope.true_operator, TINY_PIXELS
    points = torch.zeros(2, true.cell[0], *(count * true.voxels for count in true.lenslets))
    points[0, 1, 40, 40] = points[1, 1, 40, -41] = 1
    one, other = true.to_image(true.forward(true.from_zyx(points)))[:, n:-n, n:-n]
    return float((one - other.flip(1)).norm() / one.norm())


def test_flaws_break_the_symmetry_unless_memory_is_short(monkeypatch):
    microscopes = tiny_microscopes()
    assert lopsidedness(microscopes(0, np.random.default_rng(0))) < 1e-4
    flawed = microscopes(1, np.random.default_rng(0))
    assert lopsidedness(flawed) > 0.1
    monkeypatch.setattr(microscopes_module, "_MAX_OPERATOR_BYTES", 20e6)
    cheaper = microscopes(1, np.random.default_rng(0))
    assert lopsidedness(cheaper) < 1e-4
    assert cheaper.grid.binning == flawed.grid.binning


def test_a_shifted_pupil_does_not_shear_the_volume(monkeypatch):
    """The central view looks along z, so it sees a point at the same place from any depth."""
    only_shift = LensletFlaws(extra_depth=0, asymmetric_waves=0, pupil_shift=0.3)
    monkeypatch.setattr(microscopes_module, "_FLAWS", only_shift)
    flawed = tiny_microscopes()(1, np.random.default_rng(0))
    assert lopsidedness(flawed) > 0.1
    true, places = flawed.true_operator, []
    for plane in (0, -1):
        patch = torch.zeros(1, TINY.planes, *(count * true.voxels for count in true.lenslets))
        patch[0, plane, 40:48, 40:48] = 1
        view = true.to_views(true.forward(true.from_zyx(patch)))[0, TINY_PIXELS**2 // 2]
        places.append([view.sum(a) @ torch.arange(11.0) / view.sum() for a in (0, 1)])
    assert np.array(places) == pytest.approx(5, abs=0.1)


@pytest.mark.parametrize("kind", ["refined", "given"])
def test_a_scopes_own_psf_is_the_base_of_its_flaws(kind):
    scope = LensletScope.rectified(TINY, TINY_PIXELS)
    if kind == "refined":
        own = Aberrations(coma_x_nm=80, pupil_size=0.85, sensor_distance=1.1, depth_scale=1.2)
        scope = replace(scope, aberrations=own)
    else:
        whole = lopsided(kernel_module.Kernel.of(scope, TINY_PIXELS))
        scope = replace(scope, psf=GivenPsf(TINY_PIXELS, [one.numpy() for one in whole.planes]))
    rng = np.random.default_rng(0)
    microscope = ScopeMicroscopes(geometry_of(scope, 4, torch.device("cpu")), 12)(0.02, rng)
    sample = microscope.observe(next(plain_specimens("cells", microscope.grid, rng)), 1e6, 0, rng)
    operator = microscope.operator
    both = operator.forward(operator.from_zyx(sample.truth)), sample.measurement
    again, frame = (operator.to_views(one)[..., 3:-3, 3:-3] for one in both)
    assert (again - frame).norm() < 0.03 * frame.norm()
    assert not any(random_mirrors(operator, rng) for _ in range(8))


def test_random_microscopes_span_the_promised_ranges():
    rng = np.random.default_rng(0)
    drawn = [random_optics(rng) for _ in range(2000)]
    assert {optics.numerical_aperture for optics in drawn} >= {0.3, 1.4}
    assert {optics.magnification for optics in drawn} >= {10, 100}
    assert {round(optics.pitch_px) for optics in drawn} == set(range(7, 28))
    photons = [random_photons(rng) for _ in range(2000)]
    assert 20 <= min(photons) < 30 and 18_000 < max(photons) <= 20_000
