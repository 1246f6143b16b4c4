"""The launcher on Windows, with stand-ins for pip, the NVIDIA driver and the registry."""

import runpy
import sys
from contextlib import nullcontext
from importlib import import_module
from importlib.metadata import files
from pathlib import Path
from types import SimpleNamespace

import pytest

from lfcore.common import nvidia
from tests.support.paths import ROOT

INSTALLER = ROOT / "installer"


class Pip:
    """It comes in Python 3.11.0's version, which cannot install from the CUDA builds' index."""

    def __init__(self):
        self.is_new, self.index_is_up, self.torch, self.calls = False, True, None, 0

    def __call__(self, *words):
        self.calls += 1
        if "--index-url" in words:
            if not (self.is_new and self.index_is_up):
                return False
            self.torch = words[1].partition("+")[2]
        elif words[2].startswith("pip>="):
            self.is_new = True
        else:
            self.torch = self.torch or "cpu"
        return True


@pytest.fixture
def environment(monkeypatch):
    monkeypatch.syspath_prepend(INSTALLER)
    monkeypatch.delenv("PLENOSCOPE_VENV", raising=False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    module = import_module("environment")
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setitem(sys.modules, "winreg", None)
    return module


@pytest.fixture
def computer(environment, monkeypatch, tmp_path):
    """`start` does what the launcher does before it runs a command."""
    own = environment.Environment(tmp_path)
    own.python.parent.mkdir()
    own.python.touch()
    computer = SimpleNamespace(pip=Pip(), card=nvidia.NvidiaCard("RTX 4060", 581, 8.9))
    monkeypatch.setenv("PLENOSCOPE_VENV", str(tmp_path))
    monkeypatch.setattr(environment, "_LONGEST_FILE", 0)
    monkeypatch.setattr(environment, "subprocess", SimpleNamespace(call=lambda _: 0))
    monkeypatch.setattr(environment.Environment, "pip", computer.pip)
    monkeypatch.setattr(nvidia, "find_card", lambda: computer.card)
    install = runpy.run_path(str(INSTALLER / "launch.py"))["install"]
    computer.start = lambda: install("")
    return computer


def test_an_old_pip_is_updated_first_and_a_second_start_installs_nothing(computer):
    computer.start()
    calls = computer.pip.calls
    computer.start()
    assert computer.pip.torch == "cu130" and computer.pip.calls == calls


def test_cuda_is_installed_at_the_next_start_after_a_failure(computer, monkeypatch):
    computer.pip.index_is_up = False
    computer.start()
    computer.pip.index_is_up = True
    with monkeypatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "-1")
        computer.start()
    assert computer.pip.torch == "cpu"
    computer.start()
    assert computer.pip.torch == "cu130"


def test_cuda_is_installed_once_there_is_a_card(computer):
    card, computer.card = computer.card, None
    computer.start()
    calls = computer.pip.calls
    computer.start()
    assert computer.pip.torch == "cpu" and computer.pip.calls == calls
    computer.card = card
    computer.start()
    assert computer.pip.torch == "cu130"


@pytest.mark.parametrize(
    ("length", "long_paths", "inside"), [(61, 0, True), (62, 0, False), (99, 1, True)]
)
def test_the_environment_lies_where_torchs_paths_fit(
    environment, monkeypatch, length, long_paths, inside
):
    registry = SimpleNamespace(
        HKEY_LOCAL_MACHINE=None,
        OpenKey=lambda *_: nullcontext(),
        QueryValueEx=lambda *_: (long_paths, 4),
    )
    monkeypatch.setitem(sys.modules, "winreg", registry)
    monkeypatch.setattr(environment, "ROOT", checkout := Path("/".ljust(length, "a")))
    monkeypatch.setattr(Path, "home", lambda: Path("/Users/Someone With A Long Name"))
    own = environment.own_environment()
    assert own.folder.is_relative_to(checkout) == inside
    longest = max(
        len(str(own.packages / file)) for file in files("torch") if ".pyc" not in file.name
    )
    assert long_paths or longest < 260


def test_a_named_environment_that_is_too_deep_is_refused_before_the_download(environment, tmp_path):
    with pytest.raises(SystemExit, match=r"too long for Windows.*PLENOSCOPE_VENV"):
        environment.Environment(tmp_path / ("a" * 70)).make()
    assert not list(tmp_path.iterdir())
