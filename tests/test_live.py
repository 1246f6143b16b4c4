"""The live session, without a window."""

import itertools
import threading
import time

import numpy as np
import pytest

from lfcore.acquisition.simulated import SimulatedSource
from lfcore.errors import InputError
from lfcore.workflows import live
from plenoscope import reconstruct


@pytest.fixture
def session():
    session = live.LiveSession()
    yield session
    assert session.close(60)


def wait(session, condition):
    deadline = time.monotonic() + 120
    while not condition(state := session.state):
        assert time.monotonic() < deadline, state
        time.sleep(0.005)
    return state


class Counter:
    """Frames filled with 1, 2, 3…"""

    name, scope, frame_shape, frames_per_second = "counter", None, (2, 2), 1000.0

    def __init__(self, count):
        self.count = count

    def frames(self):
        for number in range(1, self.count + 1):
            yield np.full((2, 2), number)


@pytest.fixture
def gate(monkeypatch):
    """Replaces reconstruction with one that notes (method, frame) and waits to be let through."""
    gate = threading.Semaphore(0)
    gate.seen = []

    class Gated:
        info, device = None, type("Device", (), {"type": "cpu"})

        def __init__(self, source, method):
            self.method = method

        def __call__(self, frame):
            gate.seen.append((self.method, frame[0, 0]))
            assert gate.acquire(timeout=60)
            return self.method, frame[0, 0]

    monkeypatch.setattr(live, "_build", Gated)
    return gate


def test_a_slow_reconstruction_takes_the_newest_frame(session, gate):
    session.open(lambda: Counter(50))
    wait(session, lambda state: gate.seen and state.frame[0, 0] == 50)
    gate.release(2)
    wait(session, lambda state: state.volume and state.volume.data == ("tcd", 50))
    assert len(gate.seen) <= 2


def test_a_result_of_old_settings_is_discarded(session, gate):
    session.open(lambda: Counter(1))
    wait(session, lambda _: gate.seen)
    session.set_method("rld")
    gate.release()
    assert wait(session, lambda _: len(gate.seen) == 2).volume is None
    gate.release()
    assert wait(session, lambda state: state.volume).volume.data == ("rld", 1)


def test_a_failed_source_is_reported_and_the_next_one_works(session, gate):
    def fail():
        raise InputError("a.tif: is damaged")

    session.open(fail)
    assert wait(session, lambda state: state.error).error == "a.tif: is damaged"
    session.set_method("rld")
    assert session.state.error == "a.tif: is damaged"
    gate.release()
    session.open(lambda: Counter(1))
    assert wait(session, lambda state: state.volume).error == ""


def test_the_simulated_specimen_moves_and_is_reconstructed():
    source = SimulatedSource("tubulin")
    (frame,) = itertools.islice(source.frames(), 1)
    volume = reconstruct(frame, source.scope).data.ravel()
    now, later = (np.corrcoef(volume, source.specimen_at(t).ravel())[0, 1] for t in (0, 5))
    assert now > 0.75 and later < 0.4
