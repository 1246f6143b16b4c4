"""The manual's examples run as they are printed."""

import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile

from lfcore.calibration.optics_file import read_optics
from lfcore.common import choices
from lfcore.training.recipe import Recipe
from plenoscope.cli import _parser, main
from tests.support import fourier_reference as fourier
from tests.support.docs import examples
from tests.support.microscopes import SMALL_KEYS, VESICLE, as_yaml, white_frame
from tests.support.paths import ROOT
from tests.support.training import change_training

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]


@pytest.fixture
def folder(tmp_path, monkeypatch, scope, beads):
    monkeypatch.chdir(tmp_path)
    Path("optics.yaml").write_text(as_yaml(SMALL_KEYS))
    tifffile.imwrite("white.tif", white_frame(scope))
    tifffile.imwrite("dark.tif", np.zeros_like(beads.frame))
    tifffile.imwrite("frame.tif", beads.frame)
    return tmp_path


@pytest.mark.parametrize(
    "pages", [["README.md"], ["docs/start.md"], ["docs/calibration.md", "docs/reconstruction.md"]]
)
def test_commands(folder, pages):
    Path("resources").mkdir()
    shutil.copy(ROOT / "resources" / "demo-optics.yaml", "resources")
    shown = "".join(examples(page, "sh") for page in pages)
    for command in re.findall(r"(?:plenoscope|launch\.py) (\w+ .* -o .*)", shown):
        assert main(command.split()) == 0
    assert tifffile.imread("volume.ome.tif").shape == (11, 72, 80)


def test_the_commands_for_a_fourier_microscope(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _, measured, computed = examples("docs/fourier.md", "yaml").split("geometry")
    Path("measured.yaml").write_text(f"geometry{measured}")
    Path("computed.yaml").write_text(f"geometry{computed}")
    rig = replace(fourier.SEVEN, stop=1)
    light = fourier.frame(rig, fourier.specimen(rig, "filaments", (100, 100)))
    tifffile.imwrite("frame.tif", fourier.exposed(light))
    tifffile.imwrite("white.tif", fourier.exposed(fourier.white_frame(rig)))
    tifffile.imwrite("beads.tif", fourier.bead_stack(rig))
    for command in examples("docs/fourier.md", "sh").splitlines():
        assert main(command.split()[1:]) == 0
    assert tifffile.imread("volume.ome.tif").shape == (13, 100, 100)


def test_training(folder, monkeypatch, scope, beads, short_ending):
    """Every run is cut to one step, and the specimen kinds to two."""
    start = Recipe.of
    short = {"steps": 1, "lenslets": 5, "batch": 1, "voxels_per_lenslet": 2}
    monkeypatch.setattr(Recipe, "of", lambda file, settings: start(file, settings | short))
    change_training(monkeypatch, frames_per_batch=1)
    monkeypatch.setattr(choices, "SPECIMENS", choices.SPECIMENS[:2])
    scope.save("my.scope")
    beads.truth.save("stacks/beads.tif")
    Path("training.yaml").write_text(examples("docs/training.md", "yaml"))
    shown = examples("docs/training.md", "sh") + examples("docs/paper.md", "sh")
    for command in shown.splitlines():
        assert main(command.split()[1:]) == 0
    assert tifffile.imread("mine.ome.tif").shape == (11, 72, 80)
    assert Path("paper.safetensors").stat().st_size > 60e6


def test_python(folder):
    exec(examples("docs/python.md", "python"), {})
    assert tifffile.imread("python.ome.tif").shape == (11, 72, 80)


def test_the_optics_file(tmp_path):
    (tmp_path / "optics.yaml").write_text(examples("docs/calibration.md", "yaml"))
    assert read_optics(tmp_path / "optics.yaml") == VESICLE


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), name
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            slugs = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            assert anchor in slugs, f"{name}#{anchor}"


@pytest.mark.parametrize("page", PAGES[1:])
def test_each_page_is_listed_and_its_commands_exist(page):
    assert f"({page})" in (ROOT / "README.md").read_text(encoding="utf-8")
    for line in re.findall(r"(?m)^plenoscope (.*)", examples(page, "sh")):
        assert _parser().parse_args(shlex.split(line, comments=True)).run


def test_the_command_for_a_recording(folder):
    _, _, name, *_ = command = examples("docs/window.md", "sh").split()
    shutil.copy(ROOT / "tests" / "stored" / "version-1-recording.tif", name)
    assert main(command[1:]) == 0 and tifffile.imread(command[-1]).any()
