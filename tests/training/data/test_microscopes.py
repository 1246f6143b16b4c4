"""Simulated microscopes."""

import numpy as np

from lfcore.operators.lenslet import kernel as kernel_module
from lfcore.training.data.microscopes import random_optics
from lfcore.training.data.simulated import random_photons
from tests.support.microscopes import TINY
from tests.support.training import tiny_geometry, tiny_microscopes


def test_the_real_microscope_stays_within_the_limits_that_its_model_meets(monkeypatch):
    microscopes = tiny_microscopes()
    monkeypatch.setattr(kernel_module, "MAX_PSF_RADIUS_LENSLETS", tiny_geometry().kernel.radius)
    for seed in range(8):
        flawed = microscopes(1, np.random.default_rng(seed))
        assert flawed.true_operator.optics.planes == TINY.planes + 2 * flawed.grid.extra_planes


def test_random_microscopes_span_the_promised_ranges():
    rng = np.random.default_rng(0)
    drawn = [random_optics(rng) for _ in range(2000)]
    assert {optics.numerical_aperture for optics in drawn} >= {0.3, 1.4}
    assert {optics.magnification for optics in drawn} >= {10, 100}
    assert {round(optics.pitch_px) for optics in drawn} == set(range(7, 28))
    photons = [random_photons(rng) for _ in range(2000)]
    assert 20 <= min(photons) < 30 and 18_000 < max(photons) <= 20_000
