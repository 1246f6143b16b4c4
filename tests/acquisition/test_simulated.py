"""The simulated microscope as a source of frames."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from lfcore.acquisition.simulated import SimulatedSource
from lfcore.acquisition.simulation_settings import EVEN_FIELD, FOURIER, SimulationSettings
from plenoscope import reconstruct
from tests.support.waiting import wait_for


def test_the_simulation_has_its_brightness_and_drift():
    source = SimulatedSource(settings := SimulationSettings("tubulin", drift=0))
    frame = source.snap().pixels
    volume = reconstruct(frame, source.scope).data.ravel()
    now, later = (np.corrcoef(volume, source.specimen_at(t).ravel())[0, 1] for t in (0, 5))
    assert now > 0.75 and later < 0.4
    source.change(replace(settings, photons=4000))
    still = wait_for(source.poll).pixels
    assert (still.mean() - 100) / (frame.mean() - 100) == pytest.approx(2, rel=0.01)
    source.change(replace(settings, drift=20))
    moved = [wait_for(source.poll).pixels for _ in range(3)][-1]
    alike = np.corrcoef([frame.ravel(), still.ravel(), moved.ravel()])[0]
    assert alike[1] > 0.99 and alike[2] < 0.8


def test_another_microscope_brings_its_own_scope_specimen_and_even_field():
    source = SimulatedSource(settings := SimulationSettings("tubulin", drift=0))
    source.change(settings := replace(settings, microscope=FOURIER))
    volume = reconstruct(source.snap().pixels, source.scope, method="rld").data
    middle = np.s_[:, 20:-20, 20:-20]  # The stop is round.
    truth = source.specimen_at(0).numpy()
    assert np.corrcoef(volume[middle].ravel(), truth[middle].ravel())[0, 1] > 0.7
    source.change(replace(settings, specimen=EVEN_FIELD))
    discs, count = ndimage.label(lit := source.snap().pixels > 1000)
    radius_px = source.scope.views.field_um[0] / source.scope.optics.sample_pixel_um / 2
    assert count == 7 and np.allclose(np.bincount(discs[lit])[1:], np.pi * radius_px**2, rtol=0.005)
