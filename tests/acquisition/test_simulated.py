"""The simulated microscope as a source of frames."""

from dataclasses import replace

import numpy as np
import pytest

from lfcore.acquisition.simulated import SimulatedSource
from lfcore.acquisition.simulation_settings import SimulationSettings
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
