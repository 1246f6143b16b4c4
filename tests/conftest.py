"""The fixtures that all tests share. The process is set up first, before torch loads."""

# ruff: noqa: E402
import os

from lfcore.calibration.scope import LensletScope
from plenoscope import tune_process

# Each worker of a parallel run takes its share of the cores.
if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, os.cpu_count() // int(workers))))

tune_process()

import pytest
import tifffile

from lfcore.live.session import LiveSession
from plenoscope import simulate
from tests.support.microscopes import DATA, SMALL, SMALL_PIXELS
from tests.support.training import change_training


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """The workers of a parallel run share it, so that each PSF is computed once."""
    own = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PLENOSCOPE_CACHE", str((own.parent if workers else own) / "cache"))
        # Many tests start Plenoscope anew, which should not compile its source each time.
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        patch.setenv("PYMM_LOG_FILE", str(tmp_path_factory.mktemp("camera") / "camera.log"))
        yield


@pytest.fixture(autouse=True)
def private_data(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("PLENOSCOPE_DATA", str(tmp_path_factory.mktemp("data")))


@pytest.fixture
def short_ending(monkeypatch):
    """A training validates on few frames, and fits its detector to few."""
    monkeypatch.setattr("lfcore.training.tcd_setup._VALIDATION_FRAMES", 4)
    change_training(monkeypatch, icd_batches=2)


@pytest.fixture
def session():
    session = LiveSession()
    yield session
    assert session.close(60)


@pytest.fixture(scope="session")
def data():
    """The folder of real microscope frames, which are other people's and not in the project."""
    if not DATA.is_dir():
        pytest.skip("the real frames (../shared/data/microscope) are not beside this checkout")
    return DATA


@pytest.fixture(scope="session")
def scope():
    return LensletScope.rectified(SMALL, SMALL_PIXELS)


@pytest.fixture(scope="session")
def beads(scope):
    return simulate(scope, specimen="beads", lenslets=(18, 20), seed=3)


@pytest.fixture
def user(qtbot, monkeypatch):
    from tests.support.windows import User

    yield (user := User(qtbot, monkeypatch))
    user.close_all()


@pytest.fixture
def frame_and_scope(tmp_path, scope, beads):
    tifffile.imwrite(frame := tmp_path / ("<b>.tif" if os.name != "nt" else "b.tif"), beads.frame)
    scope.save(tmp_path / "a.scope")
    return frame, tmp_path / "a.scope"
