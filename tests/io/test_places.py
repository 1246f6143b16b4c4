"""The data and cache folders stay where users already have them, on every system."""

import os
import sys
from pathlib import Path

import platformdirs
import pytest
from platformdirs import macos, unix, windows

from lfcore.io.places import cache_folder, data_folder


@pytest.fixture
def home(tmp_path, monkeypatch):
    for variable in ("PLENOSCOPE_CACHE", "PLENOSCOPE_DATA", "XDG_CACHE_HOME", "XDG_DATA_HOME"):
        monkeypatch.delenv(variable, raising=False)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.setattr(windows, "get_win_folder", lambda _: str(tmp_path / "AppData/Local"))
    return tmp_path


@pytest.mark.parametrize(
    ("system", "data", "cache"),
    [
        (unix.Unix, ".local/share/plenoscope", ".cache/plenoscope"),
        (macos.MacOS, "Library/Application Support/plenoscope", "Library/Caches/plenoscope"),
        (windows.Windows, "AppData/Local/plenoscope", "AppData/Local/plenoscope/Cache"),
    ],
)
def test_each_system_has_its_documented_folders(home, monkeypatch, system, data, cache):
    if system is not windows.Windows and os.name == "nt":
        pytest.skip("needs POSIX paths")
    monkeypatch.setattr(platformdirs, "PlatformDirs", system)
    assert (data_folder(), cache_folder()) == (home / data, home / cache)
    # Users are told that they may delete the cache.
    assert not (data_folder() / "finetune").is_relative_to(cache_folder())


@pytest.mark.skipif(sys.platform != "linux", reason="compute nodes run Linux")
@pytest.mark.parametrize("chosen", [None, "scratch"])
def test_a_node_without_platformdirs_has_the_same_cache(home, monkeypatch, chosen):
    if chosen:
        monkeypatch.setenv("XDG_CACHE_HOME", str(home / chosen))
    expected = Path(home, chosen or ".cache", "plenoscope")
    assert cache_folder() == expected
    monkeypatch.setitem(sys.modules, "platformdirs", None)
    assert cache_folder() == expected
