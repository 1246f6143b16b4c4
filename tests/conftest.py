import pytest

from plenoscope import Scope, simulate
from tests.microscopes import DATA, SMALL, SMALL_PIXELS


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PLENOSCOPE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def data():
    """The folder of real microscope frames, which are other people's and not in the project."""
    if not DATA.is_dir():
        pytest.skip("the real frames (../shared/data/microscope) are not beside this checkout")
    return DATA


@pytest.fixture(scope="session")
def scope():
    return Scope.rectified(SMALL, SMALL_PIXELS)


@pytest.fixture(scope="session")
def beads(scope):
    return simulate(scope, specimen="beads", lenslets=(18, 20), seed=3)
