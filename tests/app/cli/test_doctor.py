"""`plenoscope doctor`, and the choice of torch that it shares with the launcher."""

import json
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from lfcore.acquisition import mmcore
from lfcore.common import nvidia
from plenoscope import diagnostics
from plenoscope.cli import main
from tests.support.cameras import ADAPTERS
from tests.support.docs import examples
from tests.support.windows import needs_display


@pytest.fixture
def driver(monkeypatch):
    """Answers as nvidia-smi does. One that is given no capability refuses to be asked for it."""

    def install(answer):
        def run(query, **_):
            if answer is None:
                raise FileNotFoundError
            if query[1].count(",") > answer.partition("\r")[0].count(","):
                raise subprocess.CalledProcessError(2, query)
            return SimpleNamespace(stdout=f"{answer}\r\n".encode())

        stand_in = SimpleNamespace(run=run, SubprocessError=subprocess.SubprocessError)
        monkeypatch.setattr(nvidia, "subprocess", stand_in)

    return install


@pytest.mark.parametrize(
    ("answer", "on_windows", "on_linux"),
    [
        ("NVIDIA GeForce RTX 4060, 581.29, 8.9\r\nQuadro P400, 581.29, 6.1", "cu130", None),
        ("NVIDIA GeForce RTX 4060, 560.35.03, 8.9", "cu126", "cu126"),
        ("Quadro P2000, 581.29, 6.1", "cu126", "cu126"),
        ("NVIDIA GeForce RTX 5090, 572.16, 12.0", None, None),
        ("Quadro K2200, 472.12", None, None),
        (None, None, None),
    ],
)
def test_the_launcher_installs_the_torch_that_the_card_needs(
    driver, monkeypatch, request, answer, on_windows, on_linux
):
    monkeypatch.syspath_prepend(request.config.rootpath / "installer")
    environment = import_module("environment")
    driver(answer)
    for platform, build in (("win32", on_windows), ("linux", on_linux)):
        calls = []
        with monkeypatch.context() as patch:
            patch.setattr(sys, "platform", platform)
            # The index is out of reach, and the rest is installed all the same.
            patch.setattr(
                environment.Environment,
                "pip",
                lambda _, *words, calls=calls: calls.append(words) or "-c" in words,
            )
            environment.Environment(Path()).install(".")
        *cuda, rest = calls
        pinned = f"torch=={torch.__version__.partition('+')[0]}+{build}"
        assert [(words[1], words[3][-5:]) for words in cuda] == [(pinned, build)] * bool(build)
        assert rest[-1] == "."


@pytest.mark.parametrize(
    ("answer", "advice"),
    [("Quadro P2000, 581.29, 6.1", "+cu126 --index-url"), ("Quadro K2200, 472.12", "Update the")],
)
def test_a_card_that_is_not_used_gets_its_remedy(driver, monkeypatch, answer, advice):
    driver(answer)
    monkeypatch.setattr("lfcore.common.devices.default_device", lambda: torch.device("cpu"))
    monkeypatch.setattr(sys, "executable", "pythonw.exe")
    finding = diagnostics._check_device()
    assert not finding.ok and "Quadro" in finding.found and advice in finding.advice
    assert "pythonw" not in finding.advice
    assert ("--index-url" in finding.advice) == (nvidia.PIP_REQUIREMENT in finding.advice)


@needs_display
def test_a_sound_computer(capsys):
    (shown,) = re.findall(r"(?m)^plenoscope (.*)", examples("docs/install.md", "sh"))
    assert main([shown, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert all(report[name]["ok"] for name in ("opengl", "camera", "cache", "data")), report
    assert report["opengl"]["found"].startswith("OpenGL ")
    assert str(ADAPTERS) in report["camera"]["found"]


def test_a_computer_that_lacks_everything(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PLENOSCOPE_CACHE", str(tmp_path / "file" / "cache"))
    monkeypatch.setenv("QT_QPA_PLATFORM", "no such display")
    monkeypatch.setitem(sys.modules, "pymmcore_plus", None)
    monkeypatch.setitem(sys.modules, "lfcore.common.devices", None)
    assert main(["doctor"]) == 0
    text = capsys.readouterr().out
    assert all(f"!!  {name}" in text for name in ("device", "opengl", "camera", "cache"))
    assert all(words in text for words in ("cannot open", '".[camera]"', "PLENOSCOPE_CACHE"))


def test_a_micromanager_of_another_version_is_named(monkeypatch):
    mmcore.adapter_folders()
    found = lambda first=True: None if first else [str(ADAPTERS)]  # noqa: E731
    monkeypatch.setattr("pymmcore_plus.find_micromanager", found)
    finding = diagnostics._check_camera()
    interface = import_module("pymmcore").__version__.split(".")[3]
    assert str(ADAPTERS) in finding.found and f"interface version {interface} " in finding.advice


@pytest.mark.parametrize(("holds", "words"), [(0, "holds no device adapters"), (1, "damaged")])
def test_a_named_micromanager_that_cannot_be_used(tmp_path, monkeypatch, holds, words):
    for adapter in list(ADAPTERS.glob("*mmgr_dal_DemoCamera*"))[:holds]:
        (tmp_path / adapter.name).write_text("not for this pymmcore")
    monkeypatch.setenv("MICROMANAGER_PATH", str(tmp_path))
    finding = diagnostics._check_camera()
    assert not finding.ok and str(tmp_path) in finding.found and words in finding.found


def test_a_driver_that_does_not_answer_is_no_sound_computer(driver, monkeypatch):
    driver(None)
    monkeypatch.setattr("lfcore.common.devices.default_device", lambda: torch.device("cpu"))
    monkeypatch.setattr(diagnostics.shutil, "which", lambda name: name)
    assert not (finding := diagnostics._check_device()).ok and "driver again" in finding.advice
