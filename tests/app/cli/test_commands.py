"""The command line, as a user's shell sees it."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile

import plenoscope
from plenoscope.cli import main
from tests.support.microscopes import SMALL_KEYS, as_yaml, white_frame


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, scope, beads):
    """Runs a command in a folder with optics.yaml, small.scope and beads.tif."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "optics.yaml").write_text(as_yaml(SMALL_KEYS))
    scope.save("small.scope")
    tifffile.imwrite("beads.tif", beads.frame)

    def run(command):
        status = main([*command.split(), "--json"])
        out, err = capsys.readouterr()
        return json.loads(out.splitlines()[-1]) if status == 0 else (status, out, err)

    return run


def test_from_a_white_frame_to_a_volume(run, scope, beads, tmp_path):
    tifffile.imwrite("white.tif", white_frame(scope) + 100)
    tifffile.imwrite("dark.tif", np.full((2, 162, 180), 100, np.uint16))
    grid = run("calibrate optics.yaml --white white.tif --dark dark.tif -o a/made.scope")
    assert grid["right_px"] + grid["down_px"] == pytest.approx([9, 0, 0, 9], abs=0.01)
    assert np.mod(grid["centre_px"], 9) == pytest.approx([4, 4], abs=0.05)

    # The scope needs nothing that was left behind.
    (tmp_path / "a/made.scope").rename("moved.scope")
    for name in ("white.tif", "dark.tif", "optics.yaml"):
        (tmp_path / name).unlink()
    run("simulate --scope moved.scope --specimen cells -o frame.tif --truth truth.tif")
    report = run("reconstruct frame.tif --scope moved.scope -o volume.ome.tif")
    assert report["frames"] == 1 and report["seconds_per_frame"] > 0
    volume, truth = tifffile.imread("volume.ome.tif"), tifffile.imread("truth.tif")
    assert np.corrcoef(volume.ravel(), truth.ravel())[0, 1] > 0.8
    np.testing.assert_array_equal(volume, plenoscope.reconstruct("frame.tif", "moved.scope").data)


def test_pages_and_files_make_one_series(run, beads):
    tifffile.imwrite("two.tif", np.stack([2 * beads.frame, 3 * beads.frame]))
    command = (
        "reconstruct beads.tif two.tif --scope small.scope -o v.tif --method rld --iterations 3"
    )
    assert run(command)["frames"] == 3
    with tifffile.TiffFile("v.tif") as tiff:
        assert tiff.series[0].axes == "TZYX"
        light = tiff.asarray().sum((1, 2, 3))
    assert light / light[0] == pytest.approx([1, 2, 3], rel=1e-3)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("calibrate absent.yaml --rectified 9 -o out", ["absent.yaml", "No such file"]),
        ("calibrate optics.yaml --rectified 1 -o out", ["1 px wide"]),
        ("calibrate optics.yaml --white noise.tif -o out", ["noise.tif", "No lenslet grid"]),
        (
            "calibrate optics.yaml --white noise.tif --dark beads.tif -o out",
            ["beads.tif", "180×162"],
        ),
        ("calibrate optics.yaml --rectified 9 -o small.scope", ["small.scope", "--overwrite"]),
        ("calibrate optics.yaml --rectified 9 -o optics.yaml --overwrite", ["also an input"]),
        ("calibrate optics.yaml --rectified 9 -o beads.tif/out", ["cannot be written"]),
        (
            "reconstruct beads.tif --scope sized.scope -o out.tif",
            ["beads.tif", "100×100", "180×162"],
        ),
        (
            "reconstruct beads.tif noise.tif --scope small.scope -o out.tif",
            ["noise.tif", "one size"],
        ),
        ("reconstruct optics.yaml --scope small.scope -o out.tif", ["optics.yaml", "not a TIFF"]),
        (
            "reconstruct beads.tif --scope optics.yaml -o out.tif",
            ["optics.yaml", "not a Plenoscope scope"],
        ),
        ("reconstruct beads.tif --scope small.scope -o out.png", ["out.png", ".tif", ".zarr"]),
        ("reconstruct beads.tif -o out.tif", ["beads.tif", "--scope"]),
        ("reconstruct beads.tif --scope small.scope -o o.tif --frames 5:", ["frames 0 to 0"]),
        ("reconstruct beads.tif --scope small.scope -o o.tif --region 99 0 90 90", ["beyond"]),
        ("reconstruct beads.tif --scope small.scope -o o.tif --axes ABC", ["'ABC'"]),
        ("reconstruct beads.tif --scope small.scope -o o.tif --dtype int8", ["uint16"]),
        ("reconstruct beads.tif --scope small.scope -o o.tif --iterations 3", ["rld"]),
        ("reconstruct *.png --scope small.scope -o out.tif", ["*.png", "no such file"]),
        ("reconstruct beads.tif --scope small.scope -o beads.tif --overwrite", ["also an input"]),
        (
            "reconstruct torn.tif --scope small.scope -o out.tif",
            ["torn.tif", "cut short"],
        ),
        ("simulate --scope small.scope --volume noise.tif -o out.tif", ["noise.tif", "1 planes"]),
        (
            "calibrate optics.yaml --rectified 9 --dark beads.tif -o out",
            ["beads.tif", "shows light"],
        ),
        ("calibrate optics.yaml --import beads.tif -o out", ["beads.tif", "is an image"]),
        ("calibrate optics.yaml --rectified 9 -o beads.tif --overwrite", ["beads.tif", "no image"]),
        (f"calibrate optics.yaml --rectified 9 -o {'x' * 300}", ["cannot be written"]),
        (
            "simulate --scope small.scope --specimen beads --truth t.tif -o beads.tif/a.tif",
            ["cannot be written"],
        ),
        ("train -o out --steps 0", ["steps is 0"]),
    ],
)
def test_bad_input_gets_one_message_and_changes_no_file(run, tmp_path, command, words):
    tifffile.imwrite("noise.tif", np.random.default_rng(0).integers(0, 99, (100, 100), np.uint8))
    (tmp_path / "torn.tif").write_bytes((tmp_path / "beads.tif").read_bytes()[:-1000])
    run("calibrate optics.yaml --rectified 9 --dark noise.tif -o sized.scope")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, out, err = run(command)
    assert (status, out) == (2, "")
    (message,) = (line for line in err.splitlines() if line.startswith("plenoscope: "))
    assert all(word in message for word in words), message
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("command", "heavy"),
    [
        ("calibrate optics.yaml --rectified 9 -o out", "torch"),
        ("reconstruct beads.tif --scope small.scope -o out.tif", "scipy"),
        ("simulate --scope small.scope --specimen beads -o out.tif", "scipy"),
    ],
)
def test_commands_import_no_qt_and_nothing_heavy_that_they_do_not_need(run, command, heavy):
    script = "import sys, plenoscope.cli as c; assert not c.main(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, *command.split()], text=True)
    assert "lfcore" in loaded.split()
    assert not {"PySide6", "vispy", "pyqtgraph", heavy} & set(loaded.split())


def test_calibrate_names_a_mistyped_value(run, scope):
    tifffile.imwrite("white.tif", white_frame(scope))
    Path("optics.yaml").write_text(as_yaml(SMALL_KEYS | {"numerical_aperture": 0.88}))
    result = run("calibrate optics.yaml --white white.tif -o a.scope")
    assert result["doubts_optics"] and result["likely_slip"] == "numerical_aperture"
    assert result["candidates"][0]["needed"] == pytest.approx(0.8, abs=0.01)
    assert plenoscope.Scope.load("a.scope").aberrations.pupil_size == result["pupil"]["size"]


def test_a_saturated_white_frame_and_unmatched_f_numbers_are_told_of(run, scope, caplog, capsys):
    tifffile.imwrite("white.tif", (white_frame(scope) // 9).clip(0, 255).astype(np.uint8))
    Path("optics.yaml").write_text(as_yaml(SMALL_KEYS | {"numerical_aperture": 0.5}))
    assert main(["calibrate", "optics.yaml", "--white", "white.tif", "-o", "a.scope"]) == 0
    assert "saturated" in caplog.text and "f/40" in capsys.readouterr().out
