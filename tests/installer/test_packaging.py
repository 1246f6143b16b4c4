"""What an installation needs: its packages, its pinned versions and its system libraries."""

import re
import subprocess
import sys
import tomllib

import pytest

from plenoscope import system_libraries
from plenoscope.cli import main
from tests.support.paths import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))


def test_every_package_is_listed_for_the_wheel():
    setuptools = PROJECT["tool"]["setuptools"]
    found = {
        ".".join([name, *path.parent.relative_to(ROOT / folder).parts])
        for name, folder in setuptools["package-dir"].items()
        for path in (ROOT / folder).rglob("__init__.py")
    }
    assert found == set(setuptools["packages"])


def test_every_requirement_has_a_tested_version():
    def names(lines):
        return {re.match(r"[\w-]*", line)[0].lower().replace("_", "-") for line in lines}

    extras = PROJECT["project"]["optional-dependencies"].values()
    required = [*PROJECT["project"]["dependencies"], *(line for extra in extras for line in extra)]
    pinned = (ROOT / "installer" / "constraints.txt").read_text().splitlines()
    assert names(required) <= names(pinned)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lacks Qt's libraries")
@pytest.mark.parametrize(
    ("missing", "words"), [("libxcb-icccm.so.4", "apt install libxcb-icccm4 "), ("", "no display")]
)
def test_what_the_window_lacks_is_named(monkeypatch, capsys, missing, words):
    for variable in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(system_libraries, "_loads", lambda library: library != missing)
    assert main([]) == 2
    assert words in capsys.readouterr().err


def test_every_resource_has_an_ending_that_the_wheel_takes():
    patterns = PROJECT["tool"]["setuptools"]["package-data"]["*"]
    assert all(any(map(path.match, patterns)) for path in (ROOT / "resources").glob("[!_]*"))


def test_help_loads_no_library():
    script = "import sys, plenoscope.cli as c; c._parser().format_help(); print(*sys.modules)"
    assert "numpy" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()


def test_a_failed_start_without_a_console_leaves_its_reason(tmp_path, monkeypatch):
    monkeypatch.setenv("PLENOSCOPE_DATA", str(tmp_path))
    script = (
        "import sys, plenoscope.gui.start as start; start.check_desktop = lambda: None\n"
        "sys.stdout = sys.stderr = sys.modules['PySide6'] = None; start.main()"
    )
    assert subprocess.call([sys.executable, "-c", script]) == 1
    assert "PySide6" in (tmp_path / "crash.log").read_text(encoding="utf-8")
