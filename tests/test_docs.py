"""The manual's examples run as they are printed."""

import re
from pathlib import Path

import numpy as np
import pytest
import tifffile

from lfcore.microscope.optics_file import read_optics
from plenoscope.cli import main
from tests.microscopes import SMALL_KEYS, VESICLE, as_yaml
from tests.test_commands import white_frame

ROOT = Path(__file__).parents[1]


def examples(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return "".join(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))


@pytest.fixture
def folder(tmp_path, monkeypatch, scope, beads):
    monkeypatch.chdir(tmp_path)
    Path("optics.yaml").write_text(as_yaml(SMALL_KEYS))
    tifffile.imwrite("white.tif", white_frame(scope))
    tifffile.imwrite("dark.tif", np.zeros_like(beads.frame))
    tifffile.imwrite("frame.tif", beads.frame)
    return tmp_path


@pytest.mark.parametrize(
    "pages", [["README.md"], ["docs/calibration.md", "docs/reconstruction.md"]]
)
def test_commands(folder, pages):
    shown = "".join(examples(page, "sh") for page in pages)
    for command in re.findall(r"(?:plenoscope|launch\.py) (\w+ .* -o .*)", shown):
        assert main(command.split()) == 0
    assert tifffile.imread("volume.ome.tif").shape == (11, 72, 80)


def test_python(folder):
    exec(examples("docs/python.md", "python"), {})
    assert tifffile.imread("python.ome.tif").shape == (11, 72, 80)


def test_the_optics_file(tmp_path):
    (tmp_path / "optics.yaml").write_text(examples("docs/calibration.md", "yaml"))
    assert read_optics(tmp_path / "optics.yaml") == VESICLE
