"""Calibrating a Fourier microscope, against frames whose views are known."""

import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import tifffile
import yaml

from lfcore.calibration.calibrate import calibrate, calibrate_with_notes
from lfcore.calibration.fourier.report import views_report
from lfcore.calibration.optics_file import optics_from_settings
from lfcore.calibration.scope import Scope
from lfcore.common.errors import InputError
from plenoscope import Reconstructor
from tests.support import fourier_frames as real
from tests.support import fourier_reference as reference
from tests.support.drawn_views import Drawing, hexagonal, rectangular, ring
from tests.support.fourier_flaws import visible

UNEQUAL = 1, 0.5, 0.8, 0.3, 0.9, 0.6, 0.7, 0.5, 1
SEVEN = Drawing(hexagonal(1))
RIG = reference.Rig("three", frame_shape=(232, 240), stop=0.9, z_min_um=-6, z_max_um=6)
LENSLET_KEYS = {
    **{key: value for key, value in SEVEN.keys.items() if key != "geometry"},
    **{"magnification": 40, "lenslet_pitch_um": 65, "lenslet_focal_length_um": 1450},
}


def matched(scope, true_px):
    """Return the index of each view's true centre, and the largest distance to it."""
    distances = np.linalg.norm(scope.views.centres_px[:, None] - true_px, axis=2)
    assert sorted(distances.argmin(1)) == list(range(len(true_px)))
    return distances.argmin(1), distances.min(1).max()


@pytest.mark.parametrize(
    ("drawing", "within_px"),
    [
        (Drawing(rectangular(2, 1), field=0.5), 0.2),
        (Drawing(hexagonal(1), field=1), 0.2),
        (Drawing(hexagonal(1), field=1.1, brightness=UNEQUAL), 0.2),
        (Drawing(np.concatenate([ring(9, 1.5), ring(18, 2.9)]), pitch_px=40), 0.2),
        (Drawing(hexagonal(6), pitch_px=32), 0.2),
        (Drawing(rectangular(3, 3), stop="square", field=0.9, brightness=UNEQUAL), 0.2),
        (Drawing(rectangular(3, 3), stop="square", field=1.15), 0.2),
        (Drawing(rectangular(3, 3), stop="square", field=1, brightness=UNEQUAL), 1),
    ],
    ids=["apart", "touching", "overlapping", "rings", "many", "square", "overlaid", "tiled"],
)
def test_a_white_frame_gives_the_fields_and_their_brightness(drawing, within_px):
    white = drawing.white()
    scope = calibrate(drawing.keys, white=white)
    order, error_px = matched(scope, drawing.centres_px)
    assert error_px < within_px
    assert scope.views.stop == drawing.stop
    assert scope.summary()["field_px"] == pytest.approx(
        [drawing.field * drawing.pitch_px] * 2, abs=1
    )
    brightness = np.array(drawing.brightness or np.ones(len(order)))[order]
    assert scope.views.brightness == pytest.approx(brightness, abs=0.03)
    assert scope.optics.dark_level == pytest.approx(100, abs=0.5)
    assert np.allclose(scope.white, white - scope.optics.dark_level, atol=1e-3)


def test_the_axis_stays_where_views_are_missing():
    drawing = Drawing(hexagonal(1)[2:])
    scope = calibrate(drawing.keys, white=drawing.white())
    order, _ = matched(scope, drawing.centres_px)
    true_um = 6.5 * (drawing.centres_px - drawing.centres_px[1])
    assert scope.views.lenslets_um == pytest.approx(true_um[order], abs=0.02 * 390)


def test_a_saturated_white_frame_with_hot_pixels_gives_no_brightness():
    white = (4 * SEVEN.white()).clip(max=4095)
    white[::17, ::13] = 4095
    scope, notes = calibrate_with_notes(SEVEN.keys, white=white)
    assert matched(scope, SEVEN.centres_px)[1] < 0.3
    assert scope.views.brightness is None
    assert any("saturated" in note for note in notes)


@pytest.mark.parametrize("kind", ["white", "sample"])
def test_views_that_the_frame_cuts_in_half_are_left_out(kind):
    drawing = Drawing(hexagonal(2), margin=-0.5)
    scope = calibrate(drawing.keys, **{kind: getattr(drawing, kind)()})
    whole = (abs(drawing.places) < (1.9, 1.7)).all(1)
    assert matched(scope, drawing.centres_px[whole])[1] < 1.5


@pytest.mark.parametrize(
    ("drawing", "specimen"),
    [
        (Drawing(rectangular(2, 1), 80), {}),
        (Drawing(hexagonal(1)[[0, 1, 3, 4, 6]], 80, brightness=UNEQUAL), {}),
        (Drawing(hexagonal(1), 80), {"spots": 4}),
        (Drawing(hexagonal(1), 80, field=1), {"spots": 300, "width": 1.2}),
    ],
    ids=["two", "missing", "sparse", "full"],
)
def test_a_sample_gives_the_views_by_its_repeats(drawing, specimen):
    scope = calibrate(drawing.keys, sample=drawing.sample(**specimen))
    assert matched(scope, drawing.centres_px)[1] < 2
    assert scope.optics.dark_level == pytest.approx(100, abs=0.5)
    assert scope.white is None


def test_a_sample_off_the_centre_of_the_frame_is_centred_on_its_light():
    drawing = replace(SEVEN, margin=0.6, off_centre_px=(27, -18))
    scope, notes = calibrate_with_notes(drawing.keys, sample=drawing.sample())
    assert matched(scope, drawing.centres_px)[1] < 6
    assert scope.views.stop == "none"
    assert any("specimen's light" in note for note in notes)


def test_haze_shows_the_stop_of_a_sample():
    drawing = replace(SEVEN, off_centre_px=(5, -4))
    scope = calibrate(drawing.keys, sample=drawing.sample(spots=20, haze=0.1))
    assert matched(scope, drawing.centres_px)[1] < 0.5
    assert scope.views.stop == "round"
    assert scope.summary()["field_px"] == pytest.approx([57, 57], abs=1)


def test_the_computed_parallax_is_that_of_the_wave_simulator():
    scope = calibrate(RIG.all_keys, white=reference.exposed(reference.white_frame(RIG)))
    order, error_px = matched(scope, RIG.centres_px)
    assert error_px < 0.2
    measured = calibrate(RIG.keys, psf=reference.bead_stack(RIG))
    true = views_report(measured).parallax_px_per_um[matched(measured, RIG.centres_px)[0].argsort()]
    assert views_report(scope).parallax_px_per_um == pytest.approx(true[order], abs=0.04)
    assert views_report(scope).lateral_um == pytest.approx(views_report(measured).lateral_um, 0.25)
    assert measured.views.stop == "none"
    assert measured.summary()["field_px"] == pytest.approx([100, 100], abs=1)


def test_a_white_frame_centres_the_psf_of_a_bead_off_the_axis():
    stack = reference.bead_stack(RIG, bead_px=(9, -6))
    scope = calibrate(RIG.keys, psf=stack, white=reference.exposed(reference.white_frame(RIG)))
    assert matched(scope, RIG.centres_px)[1] < 0.2
    assert scope.views.stop == "round"
    assert scope.views.brightness is None
    in_focus = scope.psf.centroids_um[len(RIG.depths_um) // 2]
    assert abs(in_focus).max() < 0.4 * RIG.voxel_um
    with pytest.raises(InputError, match="bead stack's pages have"):
        calibrate(RIG.keys, psf=stack, white=SEVEN.white())


def test_a_typed_field_is_a_round_stop():
    scope, notes = calibrate_with_notes(SEVEN.keys | {"field_diameter_um": 30}, white=SEVEN.white())
    assert (scope.views.stop, scope.views.field_um) == ("round", (30, 30))
    assert any(re.search(r"the frame shows (36\.9|37\.0)", note) for note in notes)


class TestCutViews:
    DRAWING = Drawing(hexagonal(1), 160, "square", 0.9, turn=0)
    KEYS = DRAWING.keys | {"cut_views": 7}
    ANGLES = "180, 120, 240, centre, 60, 300, 0"

    def pages(self, offsets_px=0, parallax=0.02):
        return self.DRAWING.pages(offsets_px, spots=80, parallax=parallax)

    def test_parallax_gives_the_lenslets_and_the_offsets(self):
        offsets_px = np.random.default_rng(0).normal(0, 3, (7, 2))
        scope, notes = calibrate_with_notes(self.KEYS, sample=self.pages(offsets_px, 0.01))
        places = scope.views.lenslets_um / self.KEYS["lenslet_pitch_um"]
        assert min(abs(sign * places - hexagonal(1)).max() for sign in (1, -1)) < 0.08
        shifts_px = scope.views.shifts_um / scope.optics.sample_pixel_um
        assert shifts_px == pytest.approx(offsets_px - offsets_px.mean(0), abs=0.7)
        assert any("sign of z is a guess" in note for note in notes)
        assert (scope.views.stop, scope.frame_shape) == ("square", (7 * 112, 112))

    def test_angles_give_a_ring_and_are_stored(self, tmp_path):
        tifffile.imwrite(tmp_path / "views.tif", self.pages())
        keys = self.KEYS | {"lenslet_angles_deg": self.ANGLES}
        calibrate(keys, sample=tmp_path / "views.tif").save(tmp_path / "scope")
        scope = Scope.load(tmp_path / "scope")
        assert scope.optics.lenslet_angles_deg == (180, 120, 240, None, 60, 300, 0)
        assert scope.views.lenslets_um / 1040 == pytest.approx(hexagonal(1), abs=1e-6)
        assert abs(scope.views.shifts_um).max() < 0.5 * scope.optics.sample_pixel_um

    def test_what_the_parallax_cannot_confirm_is_refused(self):
        with pytest.raises(InputError, match="give lenslet_angles_deg"):
            calibrate(self.KEYS, sample=self.pages(parallax=0))
        mirrored = self.KEYS | {"lenslet_angles_deg": [180, 240, 120, None, 300, 60, 0]}
        with pytest.raises(InputError, match="does not fit the specimen's parallax"):
            calibrate(mirrored, sample=self.pages())

    def test_pages_without_the_key_get_it_suggested(self, tmp_path):
        tifffile.imwrite(tmp_path / "views.tif", pages := self.pages())
        for sample in (pages, tmp_path / "views.tif"):
            with pytest.raises(InputError, match="add cut_views: 7"):
                calibrate(self.DRAWING.keys, sample=sample)


class TestWaveSimulator:
    RIG = reference.Rig(misplaced_px=1, z_step_um=3)
    CUT_KEYS = RIG.all_keys | {
        "cut_views": 7,
        "lenslet_angles_deg": [None, *(np.degrees(RIG.turn).item() + 60 * i for i in range(6))],
    }

    def cut(self, frame, side):
        """Return the views' pages, and where the views' centres lie on them, one below another."""
        corners = np.rint(self.RIG.centres_px).astype(int) - side // 2
        pages = np.array([frame[y : y + side, x : x + side] for x, y in corners])
        return pages, self.RIG.centres_px - corners + np.arange(7)[:, None] * (0, side)

    @pytest.mark.parametrize("kind", ["beads", "cells"])
    def test_a_thick_specimen_puts_the_views_in_line(self, kind):
        specimen = reference.specimen(self.RIG, kind, (70, 70))
        frame, true_px = reference.exposed(reference.frame(self.RIG, specimen)), self.RIG.centres_px
        scope = calibrate(self.RIG.all_keys, sample=frame)
        found_px = scope.views.centres_px[matched(scope, true_px)[0].argsort()]
        assert abs(visible(found_px - true_px, true_px)).max() < 0.4

        pages, on_pages_px = self.cut(frame, 85)
        views = calibrate(self.CUT_KEYS, sample=pages).views
        found_px = views.centres_px + views.shifts_um / self.RIG.voxel_um
        assert abs(visible(found_px - on_pages_px, true_px)).max() < 0.75

    @pytest.mark.parametrize("plane", [1, -2])
    def test_the_pitch_tells_a_specimen_s_depth_unless_it_is_rough(self, plane):
        rig = replace(self.RIG, misplaced_px=0)
        specimen = reference.specimen(rig, "beads", (70, 70))
        sheet = np.zeros_like(specimen)
        sheet[plane] = specimen.sum(0)
        frame = reference.exposed(reference.frame(rig, sheet))
        rough = {"lenslet_pitch_um": (1.1 if plane < 0 else 0.9) * rig.lenslet_pitch_um}
        for keys, depth_um in (({}, rig.depths_um[plane]), (rough, 0)):
            scope, notes = calibrate_with_notes(rig.all_keys | keys, sample=frame)
            assert any("mean depth" in note for note in notes) == bool(keys)
            volume = Reconstructor(scope, frame.shape, method="rld")(frame)
            assert rig.depths_um[volume.max((1, 2)).argmax()] == depth_um

    def test_unevenly_spaced_views_put_the_specimen_at_zero(self):
        rig = replace(self.RIG, misplaced_px=4)
        specimen = reference.specimen(rig, "beads", (70, 70))
        sheet = np.zeros_like(specimen)
        sheet[-3] = specimen.sum(0)
        frame = reference.exposed(reference.frame(rig, sheet))
        scope, notes = calibrate_with_notes(rig.all_keys, sample=frame)
        assert any("unevenly spaced" in note for note in notes)
        volume = Reconstructor(scope, frame.shape, method="rld")(frame)
        assert rig.depths_um[volume.max((1, 2)).argmax()] == 0

    def test_cut_views_show_their_round_stop_and_the_offset(self):
        white = reference.exposed(reference.white_frame(replace(self.RIG, stop=0.9)))
        pages, on_pages_px = self.cut(white, 96)
        scope = calibrate(self.CUT_KEYS, white=pages)
        assert scope.views.centres_px == pytest.approx(on_pages_px, abs=0.2)
        assert scope.views.stop == "round"
        assert scope.summary()["field_px"] == pytest.approx([90, 90], abs=1)
        assert scope.optics.dark_level == pytest.approx(100, abs=0.5)
        narrow = calibrate(self.CUT_KEYS, white=self.cut(white, 78)[0])
        assert narrow.optics.dark_level == pytest.approx(100, abs=0.5)

    def test_cut_views_that_end_at_an_unknown_stop_are_flagged(self):
        rig = replace(self.RIG, stop=0.9)
        light = reference.frame(rig, reference.specimen(rig, "filaments", (100, 100)))
        frame = np.concatenate(self.cut(reference.exposed(light), 96)[0])
        stack = np.array([self.cut(page, 96)[0] for page in reference.bead_stack(rig)])
        verdicts = [
            Reconstructor(calibrate(self.CUT_KEYS | keys, psf=stack), frame.shape, method="refocus")
            .process([frame])[0]
            .verdict
            for keys in ({}, {"field_diameter_um": 90 * rig.voxel_um})
        ]
        assert "field_diameter_um" in verdicts[0].finding and verdicts[1].trusted


NOISE = np.random.default_rng(0).poisson(100, (180, 180))
WHITE, SAMPLE = SEVEN.white(), SEVEN.sample()


@pytest.mark.parametrize(
    ("keys", "given", "message"),
    [
        ({"lenslet_pitch_um": 200}, {"white": WHITE}, r"60\.0 px apart.*pitch_um and pixel_size"),
        ({"pixel_size_um": 3.25}, {"sample": SAMPLE}, r"apart.*120\.0 px.*pitch_um and pixel_size"),
        ({"numerical_aperture": 0.2}, {"white": WHITE}, "needs a numerical aperture of 0.50"),
        ({"wavelength_nm": None}, {"white": WHITE}, "must also give wavelength_nm"),
        ({"field_diameter_um": 390}, {"white": WHITE}, "600 pixels.*µm in the sample"),
        ({"field_diameter_um": 2}, {"white": WHITE}, "3 pixels.*µm in the sample"),
        ({}, {"white": NOISE}, "no two whole fields"),
        ({}, {"sample": NOISE}, "no specimen that repeats"),
        ({}, {"white": SEVEN.sample(haze=0.3)}, "as the sample"),
        ({}, {"white": np.full((99, 99), np.nan)}, "NaN"),
        ({}, {"rectified": 15}, "^rectified is for lenslets in the image plane"),
        ({}, {"imported": "grid.txt"}, "^imported is for lenslets in the image plane"),
        ({}, {}, "give psf"),
    ],
)
def test_bad_input_is_refused_with_its_cause(keys, given, message):
    with pytest.raises(InputError, match=message):
        calibrate(SEVEN.keys | keys, **given)


def test_the_wrong_geometry_gets_a_hint():
    with pytest.raises(InputError, match="lenslet_grid is for lenslets in the image plane"):
        optics_from_settings(SEVEN.keys | {"lenslet_grid": "hex"})
    for keys in (RIG.keys, real.MITO_OPTICS, RIG.all_keys | {"lenslet_pitch_um": 3000}):
        with pytest.raises(InputError, match="add geometry: fourier"):
            optics_from_settings({key: keys[key] for key in keys if key != "geometry"})
    for given in ({"psf": "bead.tif"}, {"psf": "bead.h5"}, {"white": WHITE}):
        with pytest.raises(InputError, match="add geometry: fourier"):
            calibrate(LENSLET_KEYS, **given)
    with pytest.raises(InputError, match=r"give exactly one of .* and imported$"):
        calibrate(LENSLET_KEYS)


def test_the_command_reports_the_views_without_loading_torch(tmp_path):
    (tmp_path / "optics.yaml").write_text(yaml.safe_dump(RIG.keys))
    tifffile.imwrite(tmp_path / "bead.tif", reference.bead_stack(RIG))
    script = (
        "import sys; from plenoscope.cli import main\n"
        "for more in ['--json'], ['--overwrite']:\n"
        "    main('calibrate optics.yaml --psf bead.tif -o s'.split() + more); print('#')\n"
        "assert 'torch' not in sys.modules"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    as_json, text, _ = printed.split("#")
    result, scope = json.loads(as_json), Scope.load(tmp_path / "s")
    assert matched(scope, RIG.centres_px)[1] < 0.3
    assert result["centres_px"] == scope.views.centres_px.tolist()
    assert (result["views"], result["psf"], result["planes"]) == (3, "measured", 7)
    assert result["brightness"] == pytest.approx([1, 1, 1], abs=0.05)
    assert "Views: 3" in text
    assert all(note[:20] in text for note in result["notes"])


def test_the_real_white_frame_gives_its_seven_whole_views():
    assert matched(real.zebrafish_scope(), real.ZEBRAFISH_CENTRES)[1] < 2


@pytest.mark.parametrize("name", real.ZEBRAFISH_FRAMES)
def test_real_samples_give_the_same_views(name):
    scope = calibrate(real.ZEBRAFISH_OPTICS, sample=real.real_file(f"zebrafish/{name}.png"))
    assert matched(scope, real.ZEBRAFISH_CENTRES)[1] < 2


def test_the_real_cut_views_lie_on_an_equilateral_triangle():
    scope, frame = real.mito()
    angles = np.sort(np.angle(scope.views.lenslets_um @ (1, 1j), deg=True))
    assert np.diff(angles) == pytest.approx([120, 120], abs=10)
    assert scope.optics.dark_level == pytest.approx(116, abs=3)
    assert frame.shape == scope.frame_shape
