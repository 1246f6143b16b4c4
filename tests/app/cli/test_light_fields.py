"""The commands for light-field cameras, and their page of the manual."""

import json
import re
import shlex
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import plenoscope
from plenoscope.cli import main
from tests.support import lytro_files as made
from tests.support.paths import ROOT

PAGE = ROOT / "docs" / "lytro.md"
PARAMETERS = """[intrinsics]
focal_length_mm = 50
sensor_size_mm = 20
image_resolution_x_px = 80
image_resolution_y_px = 64
[extrinsics]
num_cams_x = 5
num_cams_y = 5
baseline_mm = 100
focus_distance_m = 2
"""


@pytest.fixture(scope="module")
def capture():
    return made.SMALL_F01.capture(made.SMALL_F01.expose(made.card_before_wall))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, capture):
    """Runs a command in a folder with IMG_0001.lfp and an HCI folder, scene."""
    monkeypatch.chdir(tmp_path)
    views, truth = made.rendered()
    made.write_views(tmp_path / "scene", views)
    Path("scene/parameters.cfg").write_text(PARAMETERS)
    Image.fromarray(truth).save("scene/gt_disp_lowres.pfm")
    Path("IMG_0001.lfp").write_bytes(capture)

    def run(command, status=0):
        assert main([*shlex.split(command), "--json"]) == status
        out, err = capsys.readouterr()
        return (json.loads(out.splitlines()[-1]) if out else None), err

    return run


def test_decoded_views_are_in_row_order_and_open_again(run):
    facts, notes = run("decode IMG_0001.lfp -o views --bits 16")
    assert facts["views"] == [7, 7]
    assert "without calibration" in notes
    views = plenoscope.decode("IMG_0001.lfp").views
    assert np.array_equal(imagecodecs.imread("views/input_Cam009.png"), views[1, 2])
    assert np.array_equal(plenoscope.decode("views").views, views)


def test_views_are_replaced_only_when_asked_and_other_files_never(run):
    run("decode IMG_0001.lfp -o views")
    Path("views/notes.txt").write_text("mine")
    assert "already exists" in run("decode scene -o views", 2)[1]
    assert "also the input" in run("decode scene -o scene --overwrite", 2)[1]
    assert "also an input" in run("depth scene -o scene/input_Cam003.png --overwrite", 2)[1]
    run("decode scene -o views --overwrite")
    assert len(list(Path("views").iterdir())) == 25 + 2
    assert plenoscope.decode("views").geometry == plenoscope.decode("scene").geometry


def test_dark_views_of_16_bits_keep_their_levels(run):
    np.save("ten_bits.npy", made.rendered()[0] * np.uint16(4))
    run("decode ten_bits.npy -o dark")
    assert np.array_equal(plenoscope.decode("dark").views, np.load("ten_bits.npy"))
    run("decode IMG_0001.lfp -o bright")
    assert imagecodecs.imread("bright/input_Cam000.png").dtype == np.uint8


def test_maps_beside_their_captures_are_neither_views_nor_inputs(run):
    Path("some").mkdir()
    views = made.rendered()[0][1:4, 1:4, :32, :32]
    made.write_views(Path("some/lf3"), views)
    for number in range(3):
        np.save(f"some/lf{number}.npy", views)
    for _ in range(2):
        facts, _ = run("depth some -o some --format png --order as-stored --overwrite")
        assert [Path(each["input"]).suffix for each in facts["captures"]] == [".npy"] * 3 + [""]


def test_one_capture_never_replaces_another(run):
    Path("scene").rename("eslf")
    Path("eslf.png").write_bytes(b"mine")
    errors = run("depth . -o . --format png --overwrite", 2)[1]
    assert "eslf.png: is also an input" in errors
    assert Path("eslf.png").read_bytes() == b"mine"


def test_depth_tells_which_views_it_used(run):
    facts, notes = run("depth IMG_0001.lfp -o a.pfm --views 9")
    assert facts["views"] == [7, 7]
    assert "outer views are dark" in notes


def test_upsample_keeps_the_views_and_says_which_are_new(run):
    facts, notes = run("upsample scene -o dense --views 3")
    assert (facts["views"], facts["new_views"][:4]) == ([5, 5], [1, 3, 5, 6])
    assert "The others are new" in notes
    given, dense = plenoscope.decode("scene", views=3), plenoscope.decode("dense")
    assert np.array_equal(dense.views[::2, ::2], given.views)
    assert dense.geometry.baseline == pytest.approx(given.geometry.baseline / 2)
    assert "already exists" in run("upsample scene -o dense", 2)[1]
    assert "also the input" in run("upsample scene -o scene --overwrite", 2)[1]


def test_upsample_keeps_16_bits_and_a_grid_that_is_not_square(run):
    views = made.rendered()[0][:2, :3] * np.uint16(256) + np.uint16(3)
    np.save("deep.npy", views)
    run("upsample deep.npy -o dense --order as-stored")
    assert np.array_equal(plenoscope.decode("dense", order="as-stored").views[::2, ::2], views)


@pytest.mark.parametrize("turn", [lambda v: v[:, ::-1], lambda v: v.swapaxes(0, 1)[::-1]])
def test_upsample_leaves_views_of_another_order_in_their_places(run, turn):
    true = turn(made.rendered()[0])
    made.write_views(Path("turned"), true[::2, ::2])
    assert "corrected" in run("upsample turned -o dense")[1]
    dense = plenoscope.decode("dense", order="as-stored").views
    assert np.array_equal(dense[::2, ::2], true[::2, ::2])
    plain = true[:3:2, :3:2].mean((0, 1))
    assert np.abs(dense[1, 1] * 1.0 - true[1, 1]).mean() < 0.8 * np.abs(plain - true[1, 1]).mean()


def test_upsampled_views_keep_near_and_far_of_a_reversed_input(run):
    views = made.rendered(3, (5, 5), (96, 96), (-2, 2))[0][1:4, 1:4]
    np.save("reversed.npy", views[::-1, ::-1])
    assert "corrected: reverse" in run("upsample reversed.npy -o dense")[1]
    assert np.array_equal(plenoscope.decode("dense").views[::2, ::2], views)
    stored = plenoscope.decode("dense", order="as-stored").views
    assert np.array_equal(stored[::2, ::2], views[::-1, ::-1])
    run("decode dense -o again")
    assert np.array_equal(plenoscope.decode("again").views[::2, ::2], views)
    settings = Path("dense/parameters.cfg")
    settings.write_text(settings.read_text().replace("reverse", "backwards"))
    assert re.search("parameters.cfg: .*backwards", run("decode dense -o no", 2)[1])


def test_depth_makes_new_views_for_few_views_or_when_asked(run):
    for command, grid in (
        ("scene --views 3", [5, 5]),
        ("scene --no-upsample", None),
        ("IMG_0001.lfp", None),
        ("IMG_0001.lfp --upsample", [9, 9]),
    ):
        assert run(f"depth {command} -o a.pfm --overwrite")[0]["upsampled_to"] == grid


def test_evaluate_repeats_the_papers_table(run):
    facts = run("evaluate --light-fields scene --upsample")[0]
    views, depth = facts["views"]["scene"], facts["depth"]["scene"]
    assert views["BTAS"]["psnr"] > views["neighbours' mean"]["psnr"] + 3
    # In the wrong units, the input's map would be wrong nearly everywhere.
    assert len(depth) == 8 and all(row["badpix_0.07"] < 50 for row in depth.values())
    memory = facts["memory"]["scene"]
    assert 0 < memory["BTAS, as run"]["gb"] < memory["gvn, without tiles"]["gb"]


def test_a_grid_that_is_not_square_keeps_its_shape(run):
    np.save("wide.npy", made.rendered()[0][1:4])
    run("decode wide.npy -o views")
    assert np.array_equal(plenoscope.decode("views").views, np.load("wide.npy"))


def test_every_format_holds_the_same_map(run):
    for suffix in ("pfm", "tif", "png", "ply"):
        run(f"depth scene -o out.{suffix} --no-upsample")
    run("depth scene -o metres.tif --metric --confidence --no-upsample")
    disparity = np.asarray(Image.open("out.pfm"))
    assert np.median(np.abs(disparity - made.rendered()[1])) < 0.04
    assert np.array_equal(tifffile.imread("out.tif"), disparity)
    with Image.open("out.png") as image:
        low, high = float(image.info["black"]), float(image.info["white"])
        assert np.allclose(low + (high - low) * np.asarray(image) / 65535, disparity, atol=1e-4)
    metres = 1 / (1000 * 20 * disparity / (100 * 50 * 80) + 1 / 2)
    assert np.allclose(tifffile.imread("metres.tif"), metres)
    assert 0.5 < tifffile.imread("metres_confidence.tif").mean() < 1

    header, _, body = Path("out.ply").read_bytes().partition(b"end_header\n")
    points = np.frombuffer(body, [("xyz", "<f4", 3), ("rgb", "u1", 3)])
    assert b"element vertex 5120\n" in header
    assert np.allclose(points["xyz"][0], np.array([-39.5 / 200, 31.5 / 200, -1]) * metres[0, 0])
    assert np.array_equal(points["rgb"], made.rendered()[0][2, 2].reshape(-1, 3))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("depth IMG_0001.lfp -o a.pfm --metric", "IMG_0001.lfp: does not carry"),
        ("depth scene -o a.jpg", "must end in .pfm"),
        ("depth . -o a.pfm", "must be a folder"),
        ("depth nothing.lfr -o a.pfm", "nothing.lfr: no such file"),
        ("decode scene/parameters.cfg -o a", "is no light field"),
        ("evaluate --light-fields IMG_0001.lfp", "give its true disparity"),
        ("evaluate --light-fields scene --photons 0", "--photons is for microscopes"),
        ("upsample scene -o a --model none.safetensors", "none.safetensors: no such view model"),
        ("upsample scene -o a --model IMG_0001.lfp", "IMG_0001.lfp: is not a Plenoscope view"),
        ("depth scene -o a.pfm --no-upsample --model m", "m: is a model for new views, but none"),
        ("evaluate --light-fields scene --model m", "or with --upsample, for new views"),
        ("evaluate --upsample", "--upsample needs --light-fields"),
        ("evaluate --light-fields scene --upsample --views 2", "scene: has 2×2 views"),
        ("evaluate --truth a.pfm", "--truth needs --light-fields"),
        ("evaluate --disparity scene/input_Cam000.png --truth a.pfm", "does not say which"),
    ],
)
def test_bad_input(run, command, message):
    assert message in run(command, 2)[1]
    assert sorted(path.name for path in Path().iterdir()) == ["IMG_0001.lfp", "scene"]


def test_a_folder_goes_on_past_a_bad_capture(run, capture):
    Path("IMG_0000 {é}.LFR").write_bytes(capture[:5000])
    Path("IMG_0001-stk.lfp").write_bytes(b"Lytro's own rendering")
    facts, errors = run("depth . -o maps --format tif", 2)
    assert [failure["input"] for failure in facts["failed"]] == ["IMG_0000 {é}.LFR"]
    assert "IMG_0000 {é}.LFR: is cut short" in errors
    assert sorted(path.name for path in Path("maps").iterdir()) == ["IMG_0001.tif", "scene.tif"]


def test_evaluate_scores_a_method_and_its_map_alike(run):
    scores = run("evaluate --light-fields scene --method learned spo")[0]["scores"]["scene"]
    run("depth scene -o spo.pfm --method spo")
    given = run("evaluate --disparity spo.pfm --truth scene/gt_disp_lowres.pfm")[0]
    errors = (np.asarray(Image.open("spo.pfm")) - made.rendered()[1])[15:-15, 15:-15]
    assert given["mse_x100"] == pytest.approx(100 * np.mean(errors**2), rel=1e-4)
    assert given["badpix_0.07"] == scores["spo"]["badpix_0.07"] > scores["learned"]["badpix_0.07"]


@made.needs_data
def test_a_processed_file_says_what_it_holds(run):
    path = made.DATA / "lytro" / "containers" / "demo.LFP"
    assert "without sensor data" in run(f"decode '{path}' -o views", 2)[1]


def test_the_manual(run, capture):
    Path("captures").mkdir()
    Path("captures/IMG_0002.lfp").write_bytes(capture)
    text = PAGE.read_text(encoding="utf-8")
    for command in re.findall(r"^plenoscope (.*)", text, re.MULTILINE):
        run(command)
    exec("".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
    assert Path("maps/IMG_0002.png").exists()
    assert Path("cloud.ply").exists()
