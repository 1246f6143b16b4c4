"""The window at a Fourier microscope: calibrating it, the simulated one, and its recordings."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile

from lfcore.calibration.optics_file import optics_from_settings
from lfcore.common.errors import InputError
from lfcore.io.volumes.volume import VolumeInfo
from lfcore.refinement.result import Refinement
from plenoscope import Scope, Volume, calibrate
from plenoscope.gui.microscope.calibration.fourier_builder import build_fourier_scope
from plenoscope.gui.microscope.calibration.scope_builder import PickedFrame, stored_frames
from plenoscope.gui.microscope.sources import find_bead_stack
from tests.support import fourier_reference as reference
from tests.support.fourier_scopes import fourier_scope
from tests.support.microscopes import as_yaml
from tests.support.windows import needs_display, pixels

from .test_calibration_dialog import type_in

RIG = reference.Rig(stop=0.9, z_min_um=-6, z_max_um=6)
WHITE = PickedFrame("white", reference.exposed(reference.white_frame(RIG)))
CUT_KEYS = RIG.all_keys | {"cut_views": 3, "lenslet_angles_deg": [3.4, 123.4, 243.4]}


def cut_pages():
    light = reference.psf_stack(RIG)[[0, 3, 6]].sum(0)
    corners = np.rint(RIG.centres_px[1::2]).astype(int) - 32
    return [reference.exposed(light)[y : y + 64, x : x + 64] for x, y in corners]


def refined(scope):
    return replace(scope, views=replace(scope.views, tilts=np.full((7, 2), 0.01)))


def error_px(centres_px, true_px):
    """The furthest that a true centre lies from the nearest one that was found."""
    assert len(centres_px) == len(true_px)
    return np.linalg.norm(centres_px[:, None] - true_px, axis=2).min(0).max()


def test_a_measured_psf_and_its_refinement_stay_until_what_they_depend_on_changes():
    base = refined(calibrate(RIG.keys, psf=reference.bead_stack(RIG)))

    def amended(white=None, dark=None, **changes):
        optics = replace(base.optics, **changes)
        return build_fourier_scope(optics, "white", white, dark, base, base)[0]

    dark = PickedFrame("dark", np.full(RIG.frame_shape, 100.0))
    scope = amended(dark=dark, z_min_um=-2, wavelength_nm=600)
    assert scope.views is base.views and scope.dark.mean() == 100
    assert scope.psf.checksum == base.psf.of_planes(range(2, 7)).checksum
    stopped = amended(WHITE)
    assert (base.views.stop, stopped.views.stop) == ("none", "round")
    assert stopped.views.tilts is base.views.tilts
    places_px = [
        one.views.centres_px + one.psf.centroids_um / RIG.voxel_um for one in (base, stopped)
    ]
    np.testing.assert_allclose(*places_px, atol=1e-3)
    for changes in ({"magnification": 13}, {"z_step_um": 3}, {"z_max_um": 8}):
        with pytest.raises(InputError, match="open its bead stack again"):
            amended(**changes)


def test_refined_views_stay_until_the_lenses_or_the_centres_change():
    base = refined(calibrate(RIG.all_keys, white=WHITE.pixels))
    stored, _ = stored_frames(base)

    def views(white=stored, **changes):
        optics = replace(base.optics, **changes)
        return build_fourier_scope(optics, "white", white, None, None, base)[0].views

    assert views(z_max_um=20, wavelength_nm=600) is views(None) is base.views
    assert views(WHITE).tilts is views(field_diameter_um=40).tilts is base.views.tilts
    moved = views(PickedFrame("moved", np.roll(WHITE.pixels, 2, 1)))
    assert moved.tilts is None and error_px(moved.centres_px - (2, 0), RIG.centres_px) < 0.2
    wider = views(magnification=10)
    assert wider.tilts is None
    assert wider.field_um[0] == pytest.approx(RIG.stop * RIG.lenslet_pitch_um / 10, rel=0.02)
    with pytest.raises(InputError, match="give a white or an ordinary frame"):
        views(None, magnification=10)


def test_refined_places_of_cut_views_stay_when_the_field_changes():
    base = calibrate(CUT_KEYS, white=np.full((3, 64, 64), 1000))
    base = replace(base, views=replace(base.views, shifts_um=np.ones((3, 2))))
    optics, (white, _) = replace(base.optics, field_diameter_um=30), stored_frames(base)
    views = build_fourier_scope(optics, "white", white, None, None, base)[0].views
    assert views.stop == "round" and views.shifts_um is base.views.shifts_um


def test_a_bead_stack_is_told_from_frames_and_from_volumes(tmp_path):
    (optics := tmp_path / "optics.yaml").write_text(as_yaml(RIG.all_keys))
    tifffile.imwrite(stack := tmp_path / "a.tif", np.ones((7, 20, 20), np.uint16))
    tifffile.imwrite(frames := tmp_path / "b.tif", np.ones((8, 20, 20), np.uint16))
    assert find_bead_stack([stack, optics], None) == (stack, optics)
    assert find_bead_stack([frames, optics], None) is None
    scope, named = fourier_scope(), frames.rename(tmp_path / "psf.tif")
    assert find_bead_stack([named], scope) == (named, None)
    Volume(np.ones((5, 6, 6), np.float32), VolumeInfo((1, 1, 1), 0)).save(named, overwrite=True)
    assert find_bead_stack([named], scope) is None


@needs_display
def test_a_scope_or_optics_join_the_cut_views_that_are_playing(user, tmp_path):
    (folder := tmp_path / "in").mkdir()
    for number, page in enumerate(cut_pages()):
        tifffile.imwrite(folder / f"view{number}.tif", np.uint8(page[..., None] // (10, 12, 20)))
    tifffile.imwrite(views := tmp_path / "views.tif", cut_pages(), photometric="minisblack")
    (optics := tmp_path / "optics.yaml").write_text(as_yaml(CUT_KEYS))
    calibrate(optics, sample=folder).save(scope := tmp_path / "my.scope")
    user.open(views, method="Off")
    user.wait(lambda: user.view_model.feed.playing)
    for dropped in ([scope], [optics], [folder, optics]):
        before = user.view_model.feed.capture
        user.drop(*dropped)
        user.wait(lambda: (one := user.view_model.feed.capture) not in (None, before) and one.scope)  # noqa: B023
        capture = user.view_model.feed.capture
        assert (capture.scope.name, capture.pixels.shape) == (dropped[-1].name, (192, 64))
    assert capture.path.parent == folder
    user.wait(lambda: "z = 0" in user.window.message.text())


@needs_display
def test_a_dropped_bead_stack_is_calibrated_and_its_scope_shows_again(user, tmp_path):
    frame, stack, optics = (tmp_path / name for name in ("a.tif", "bead.tif", "optics.yaml"))
    tifffile.imwrite(frame, reference.exposed(reference.psf_stack(RIG, (9, 5))[1]))
    tifffile.imwrite(stack, reference.bead_stack(RIG))
    optics.write_text(as_yaml(RIG.keys))
    tab = user.open(frame, method="Richardson-Lucy")
    user.drop(optics, stack)
    dialog = tab.calibration
    user.wait(lambda: dialog.scope)
    assert "Views: 7" in dialog.outcome.text() and dialog.stack.isVisible()
    assert not dialog.optics.fields["lenslet_pitch_um"].isVisible()
    red, green, _ = np.moveaxis(pixels(dialog.view), -1, 0)
    assert ((red > 200) & (green < 100)).sum() > 1000  # The outlines of the fields.
    user.answers.append(tmp_path / "my.scope")
    dialog.save_button.click()
    user.wait_for_full_detail()
    assert user.view_model.preview.result.volume.data.sum((1, 2)).argmax() == 1
    saved = Scope.load(tmp_path / "my.scope")
    assert error_px(saved.views.centres_px, RIG.centres_px) < 0.5
    assert (tab.preview.depths[0].minimum(), tab.preview.depths[1].maximum()) == (-6, 6)

    tab.commands.calibrate.trigger()
    user.wait(lambda: dialog.scope)
    dialog.refinement.frames.take_button.click()
    assert dialog.refinement.refine_button.isEnabled()
    dialog.refinement.accepted.emit(Refinement(refined(dialog.scope), dialog.scope, True, ""))
    type_in(user, dialog, "dark_level", "99")
    user.wait(lambda: dialog.scope)
    assert dialog.scope.views.tilts is not None and "is refined" in dialog.outcome.text()
    assert "my.scope" in dialog.stack.about.text() and dialog.scope.optics.dark_level == 99
    assert dialog.scope.psf.checksum == saved.psf.checksum

    colours = np.uint8(tifffile.imread(frame)[..., None] // (10, 12, 20))
    tifffile.imwrite(frame := tmp_path / "colour.tif", colours, photometric="rgb")
    user.open(frame, tmp_path / "my.scope", method="Off")
    user.wait(lambda: user.view_model.feed.capture or user.window.message.isVisible())
    assert user.view_model.feed.capture.scope.name == "my.scope"


@needs_display
def test_an_optics_file_switches_the_form_and_cut_views_are_read_together(
    user, frame_and_scope, scope, tmp_path
):
    tifffile.imwrite(views := tmp_path / "views.tif", cut_pages(), photometric="minisblack")
    (optics := tmp_path / "optics.yaml").write_text(as_yaml(CUT_KEYS))
    tab = user.open(*frame_and_scope, method="Off")
    user.wait(lambda: user.view_model.feed.scope)
    tab.commands.calibrate.trigger()
    dialog, form = tab.calibration, tab.calibration.optics
    user.answers += [views, optics]
    dialog.white.open_button.click()
    user.choose(dialog.kind, "It is an ordinary frame of a specimen")
    user.wait(lambda: dialog.white.picked)
    form.load_button.click()
    assert form.optics == optics_from_settings(CUT_KEYS) and dialog.pages.tabText(0) == "4. Views"
    user.wait(lambda: dialog.scope)
    assert dialog.scope.frame_shape == dialog.view.image.image.shape == (192, 64)
    dialog.white.pick(None)
    user.choose(form.microscope, "Lenslets in the image plane")
    user.wait(lambda: dialog.scope)
    assert dialog.scope.optics == scope.optics and dialog.pages.tabText(0) == "4. Grid"


@needs_display
def test_the_simulated_one_is_calibrated_recorded_and_played_back(user, tmp_path):
    tab, view_model = user.open(method="Off"), user.view_model
    tab.simulation.drift.setValue(0)
    tab.simulation.rate.setValue(20)
    user.choose(tab.simulation.microscope, "Fourier, with seven views")
    user.choose(tab.simulation.specimen, "even field")
    user.wait(lambda: view_model.feed.name == "simulated even field")
    own = view_model.feed.scope
    tab.commands.calibrate.trigger()
    (dialog := tab.calibration).white.capture_button.click()
    user.wait(lambda: dialog.white.picked and dialog.scope)
    assert error_px(dialog.scope.views.centres_px, own.views.centres_px) < 0.2
    user.answers.append(tmp_path / "my.scope")
    dialog.save_button.click()
    user.choose(tab.simulation.specimen, "beads")
    user.wait(lambda: view_model.feed.scope.name == "my.scope")

    view_model.session.feed.record(tmp_path, "run", 2)
    user.wait(lambda: view_model.recording and view_model.recording.finished)
    user.drop(recording := next(tmp_path.glob("run*")))
    user.choose(tab.preview.method, "Refocus")
    user.wait(lambda: (one := view_model.preview.result) and one.capture.path == recording)
    assert view_model.feed.scope.encode() == (tmp_path / "my.scope").read_bytes()
    user.save(tab.commands.save_volume, tmp_path / "volume.ome.tif")
    assert tifffile.imread(tmp_path / "volume.ome.tif").shape == (17, 104, 104)
    tab.docks["Sub-aperture"].raise_()
    user.wait(lambda: "View 4 of 7, from 0°" in tab.aperture.about.text())
    assert tab.preview.detail.findText("1 voxel/pixel") > 0
    assert view_model.session.queue_worker.add(view_model.preview.result) is not None
