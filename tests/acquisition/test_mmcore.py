"""Finding Micro-Manager's adapters, and giving its core only paths that it can open on Windows."""

import logging
import os
import shutil
import subprocess
import sys
from importlib import import_module
from logging.handlers import RotatingFileHandler
from pathlib import Path

import pytest

from lfcore.acquisition import mmcore
from lfcore.acquisition.micromanager import MicroManagerSource
from plenoscope import InputError
from tests.support.cameras import ADAPTERS, demo_configuration

(DEMO,) = ADAPTERS.glob("*mmgr_dal_DemoCamera*")


def snapped_shape(configuration):
    camera = MicroManagerSource(configuration, 8)
    try:
        return camera.snap().pixels.shape
    finally:
        camera.close()


@pytest.mark.parametrize("named", [True, False])
def test_an_old_micromanager_beside_the_configuration_is_passed_over(tmp_path, monkeypatch, named):
    (tmp_path / DEMO.name).write_text("for another device interface")
    monkeypatch.setenv("MICROMANAGER_PATH", str(ADAPTERS) if named else "")
    assert snapped_shape(demo_configuration(tmp_path, 64)) == (64, 64)


def test_the_named_micromanager_comes_before_the_configurations_own(tmp_path, monkeypatch):
    shutil.copy(DEMO, tmp_path)
    configuration = demo_configuration(tmp_path)
    monkeypatch.delenv("MICROMANAGER_PATH", raising=False)
    assert mmcore.adapter_folders(configuration) == [tmp_path]
    monkeypatch.setenv("MICROMANAGER_PATH", str(ADAPTERS))
    assert mmcore.adapter_folders(configuration) == [ADAPTERS]


def test_an_adapter_that_only_the_old_micromanager_has_is_blamed_on_that_one(tmp_path):
    (tmp_path / DEMO.name.replace("DemoCamera", "Maker")).write_text("for another interface")
    (tmp_path / "a.cfg").write_text("Device,Camera,Maker,Camera\n")
    with pytest.raises(InputError, match="is too old, too new or damaged") as refusal:
        MicroManagerSource(tmp_path / "a.cfg")
    assert f"the Micro-Manager in {tmp_path} " in str(refusal.value)


def test_a_camera_opens_under_a_name_with_an_umlaut(tmp_path, monkeypatch):
    """The core gets a path in UTF-8, and Windows reads those bytes in its own code page."""
    (home := tmp_path / "Müller").mkdir()
    shutil.copy(DEMO, home)
    monkeypatch.setenv("MICROMANAGER_PATH", str(home))
    mmcore.adapter_folders()  # This imports pymmcore-plus without its changes to logging.
    core_type = import_module("pymmcore_plus").CMMCorePlus
    log = RotatingFileHandler(home / "camera.log", delay=True)
    monkeypatch.setattr(logging.getLogger("pymmcore-plus"), "handlers", [log])

    def misread(path):
        if isinstance(path, list):
            return list(map(misread, path))
        return str(path).encode().decode("cp1252")

    def misreading(method):
        return lambda core, path: method(core, misread(path))

    names = "setPrimaryLogFile", "loadSystemConfiguration", "setDeviceAdapterSearchPaths"
    methods = {name: misreading(getattr(core_type, name)) for name in names}
    # SWIG lets nobody patch its classes. Plenoscope asks the core's parent to drop its callbacks.
    methods["registerCallback"] = import_module("pymmcore").CMMCore.registerCallback
    parent = type("NarrowCore", (core_type,), methods)
    monkeypatch.setattr("pymmcore_plus.CMMCorePlus", type("Core", (parent,), {}))
    try:
        assert snapped_shape(demo_configuration(home, 64)) == (64, 64)
    finally:
        log.close()
    assert Path(log.baseFilename).samefile(home / "camera.log")


_CONNECT = """
import logging, os, sys
from pathlib import Path

def state():
    root = logging.getLogger()
    return dict(os.environ), root.level, [*root.handlers]

before = state()
from lfcore.acquisition import averaging, files, micromanager, recorder
assert state() == before
micromanager.MicroManagerSource(Path(sys.argv[1]), 8).close()
os.environ["PATH"] = before[0]["PATH"]  # pymmcore-plus adds the adapters' folder, for their DLLs.
assert state() == before
"""


def test_a_camera_leaves_the_environment_and_the_root_logger_as_they_were(tmp_path):
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PYMM_")}
    command = [sys.executable, "-c", _CONNECT, demo_configuration(tmp_path, 64)]
    assert not subprocess.call(command, env=variables | {"PLENOSCOPE_DATA": str(tmp_path / "data")})
    assert (tmp_path / "data" / "camera.log").stat().st_size
