"""Optics and grids as people type them and as other tools write them."""

import json
import re
from dataclasses import replace

import pytest

from lfcore.calibration.optics_file import read_optics
from lfcore.training.recipe import Recipe
from plenoscope import InputError, calibrate
from tests.support.microscopes import SMALL, SMALL_KEYS, as_yaml

CLEAN = as_yaml(SMALL_KEYS)
OLAF = """\
gridType: 'reg'
focus: 'single'
plenoptic: 1
uLensMask: 0
M: 40
NA: 0.8
ftl: 200000
fm: 2500
lensPitch: 108
pixelPitch: 12
WaveLength: 520e-3
n: 1.33
tube2mla: 0
mla2sensor: 2450
"""


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "typed.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "  # µm\r\n").encode("cp1252"),
        CLEAN.replace(" ", "\u00a0").encode("utf-16"),
        CLEAN.upper(),
        CLEAN.replace(": 2500", ": 2.5e3").replace(": 40", ': "40"').replace(": 12", ": 012"),
        CLEAN.replace("-10", "−10").replace("\n", "  # µm\n"),
        CLEAN.replace(": ", ":\t").replace("\n", "\t\n"),
        CLEAN.replace(" ", "\u00a0"),
        json.dumps(SMALL_KEYS),
    ],
)
def test_forms_that_mean_the_same(saved, content):
    assert read_optics(saved(content)) == SMALL


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"numerical_aperture": 1.4}, "numerical_aperture .1.4. must be below medium_index"),
        ({"medium_index": None}, "missing medium_index"),
        ({"magnification": None, "magnifcation": 40}, "'magnifcation'; did you mean magnification"),
        ({"wavelength_nm": 0.52}, "wavelength_nm is 0.52.*nanometres"),
        ({"lenslet_focal_length_um": 2.5}, "lenslet_focal_length_um is 2.5.*micrometres"),
        ({"medium_index": "1,33"}, "medium_index is '1,33'.*point"),
        ({"magnification": "40x"}, "magnification is '40x'"),
        ({"magnification": ""}, "magnification is ''"),
        ({"magnification": ".nan"}, "magnification"),
        ({"magnification": 4}, "pupil"),
        ({"z_step_um": 0}, "z_step_um is 0"),
        ({"z_step_um": 0.01}, "2001 planes"),
        ({"z_max_um": -20}, "below z_min_um"),
        ({"lenslet_grid": "Hexagonal"}, "hexagonal"),
        ({"lenslet_shape": "oval"}, "lenslet_shape"),
        ({"Z_step_um": 1}, "line 11: z_step_um is given twice"),
        ({"z_step_um": "[1, 2]"}, "line 10"),
        ({"z_step_um": "'1"}, "not valid YAML"),
    ],
)
def test_wrong_optics_are_named_with_their_file(saved, changes, cause):
    with pytest.raises(InputError, match=rf"typed\.yaml: .*{cause}"):
        read_optics(saved(as_yaml(SMALL_KEYS | changes)))


@pytest.mark.parametrize(
    "content", [b"", b"\x89PNG\xff\x00", b"- 1\n- 2", b"#" * 2_000_000], ids=len
)
def test_files_that_hold_no_optics(saved, content):
    with pytest.raises(InputError, match=r"typed\.yaml"):
        read_optics(saved(content))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_napari_metadata_in_any_encoding_of_notepad(saved, encoding):
    settings = {
        "comments": "beads of 1 µm",
        "objective_magnification": 40,
        "objective_na": 0.8,
        "medium_index": 1.33,
        "center_wavelength": 520,
        "ulens_pitch": 108,
        "ulens_focal_length": 2500,
        "pixel_size": 12,
        "num_slices": 11,
        "um_per_slice": 2,
        "z_center": 0,
    }
    text = json.dumps({"calibrate": settings}, ensure_ascii=False)
    assert read_optics(saved(text.encode(encoding))) == SMALL


def test_olaf_optics(saved):
    expected = replace(SMALL, lenslet_shape="round", sensor_distance_um=2450)
    assert read_optics(saved(OLAF + "z_min_um: -10\nz_max_um: 10\nz_step_um: 2")) == expected
    assert read_optics(saved(OLAF + "dark_level: 100")).dark_level == 100
    assert read_optics(saved(OLAF)) == replace(expected, z_min_um=-24, z_max_um=24)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("'reg'", "'hex'", "hexagonal"),
        ("mla2sensor", "mla2sensr", "did you mean mla2sensor"),
        ("plenoptic: 1", "plenoptic: 2", "plenoptic"),
        ("'single'", "multi", "multi-focus"),
    ],
)
def test_olaf_designs_that_are_not_modelled(saved, old, new, cause):
    with pytest.raises(InputError, match=cause):
        read_optics(saved(OLAF.replace(old, new)))


@pytest.mark.parametrize(
    "content",
    [
        "(60.5,41.25,9.1,0.2,-0.2,9.05)\n# (x-offset,y-offset,right-dx,right-dy,down-dx,down-dy)",
        " (60.5, 41.25, 9.1, 0.2, -0.2, 9.05)\r\n".encode("utf-8-sig"),
        "(60.5,41.25,9.1,0.2,-0.2,9.05)\r\n".encode("utf-16"),
    ],
)
def test_lfdisplay_grid(saved, content):
    assert calibrate(SMALL, imported=saved(content)).summary() == {
        "centre_px": [60.5, 41.25],
        "right_px": [9.1, 0.2],
        "down_px": [-0.2, 9.05],
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("(60,41,9,0,0)", "six numbers"),
        ("(60,41,9,0,4.5,7.8)", "hexagonal"),
        ("(60,41,18,0,0,18)", "pitch of 18.0 px"),
        (OLAF, "holds no grid"),
        ('{"calibrate": {"radiometry_frame_file": "weiß.tif"}}'.encode("cp1252"), "as UTF-8"),
    ],
)
def test_imports_that_give_no_usable_grid(saved, content, cause):
    with pytest.raises(InputError, match=rf"typed\.yaml: .*{cause}"):
        calibrate(SMALL, imported=saved(content))


def test_a_training_file_from_notepad(saved):
    clean = Recipe.of(saved("learning_rate: 0.001\nsteps: 2000\nspecimens: [beads, cells]"), {})
    typed = 'Learning_Rate: 1e-3  # µ\r\nSTEPS: "2e3"\r\nSpecimens: Beads, Cells\r\n'
    for encoding in ("utf-8-sig", "utf-16", "cp1252"):
        assert Recipe.of(saved(typed.encode(encoding)), {}) == clean
    for text, words in (
        ("minutes: 1,5", "minutes is '1,5'.*point"),
        ("steps: 1\nSteps: 2", "line 2: steps is given twice"),
        ("step: 1", "did you mean steps"),
    ):
        with pytest.raises(InputError, match=rf"typed\.yaml: .*{words}"):
            Recipe.of(saved(text), {})
    with pytest.raises(InputError, match=r"line 2: scope has .*UTF-8"):
        Recipe.of(saved("steps: 1\nscope: Müller.scope".encode("cp1252")), {})


def test_an_olaf_file_with_a_comment_or_a_list_of_focal_lengths(saved):
    expected = read_optics(saved(OLAF))
    assert read_optics(saved(OLAF + "comment: 'beads: 1 µm'")) == expected
    listed = re.sub(r"fm: .*", "fm: [2000.0, 2450.0, 3000]", OLAF)
    assert read_optics(saved(listed)) == replace(expected, lenslet_focal_length_um=2450)
    with pytest.raises(InputError, match=r"fm lists 3 focal lengths.* 2450 if the sensor"):
        read_optics(saved(listed.replace("2450.0,", "2600,")))
    with pytest.raises(InputError, match="multi-focus"):
        read_optics(saved(listed.replace("'single'", "multi")))


def test_letter_case_in_an_olaf_file(saved):
    assert read_optics(saved(OLAF.upper())) == read_optics(saved(OLAF))
