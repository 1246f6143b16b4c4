"""The calibration dialog shows the scope in use, and can amend it."""

import re
import threading
from dataclasses import asdict, replace

import numpy as np
import pytest
import tifffile
from PySide6.QtWidgets import QDialog

from lfcore.common.errors import InputError
from lfcore.common.progress import check_cancelled
from lfcore.optics.aberrations import IDEAL, Aberrations
from lfcore.optics.given_psf import GivenPsf
from lfcore.refinement.result import Refinement
from plenoscope import Scope
from plenoscope.gui.microscope.calibration.scope_builder import (
    PickedFrame,
    build_scope,
    stored_frames,
)
from tests.support.microscopes import VESICLE
from tests.support.reference import pupil_image
from tests.support.windows import needs_display, pixels

FITTED = Aberrations(coma_x_nm=50, pupil_size=0.95)


@pytest.fixture
def full_scope(scope, beads):
    """It has a white and a dark frame."""
    white = np.random.default_rng(0).uniform(900, 1000, beads.frame.shape).astype(np.float32)
    return replace(scope, frame_shape=white.shape, white=white, dark=np.full_like(white, 2))


def type_in(user, dialog, key, text):
    dialog.optics.fields[key].clear()
    user.bot.keyClicks(dialog.optics.fields[key], text)


@needs_display
def test_it_shows_the_scope_in_use_and_not_the_last_calibration(
    user, frame_and_scope, scope, full_scope, tmp_path
):
    tab = user.open(*frame_and_scope, method="Off")
    user.view_model.preferences.set("optics", asdict(VESICLE))
    user.wait(lambda: user.view_model.feed.scope)
    tab.commands.calibrate.trigger()
    dialog = tab.calibration
    user.wait(lambda: dialog.scope)
    assert dialog.optics.optics == scope.optics and dialog.in_use.text() == "In use: a.scope."
    assert dialog.white.picked is None and "360 lenslets lie 9.000 px" in dialog.outcome.text()

    red = replace(full_scope, optics=replace(scope.optics, wavelength_nm=600))
    red.save(tmp_path / "red.scope")
    user.drop(tmp_path / "red.scope")
    user.wait(lambda: "red.scope" in dialog.in_use.text() and dialog.scope)
    assert dialog.optics.optics == red.optics and "red.scope" in dialog.white.about.text()

    type_in(user, dialog, "z_max_um", "6")
    dialog.reject()
    tab.commands.calibrate.trigger()
    user.wait(lambda: dialog.scope)
    user.answers.append(tmp_path / "shallow.scope")
    dialog.save_button.click()
    user.wait(lambda: user.view_model.feed.scope.name == "shallow.scope")
    shallow = Scope.load(tmp_path / "shallow.scope")
    assert shallow.optics == replace(red.optics, z_max_um=6)
    np.testing.assert_array_equal(shallow.grid.coefficients, red.grid.coefficients)
    np.testing.assert_array_equal([shallow.white, shallow.dark], [red.white, red.dark])

    tab.commands.calibrate.trigger()
    type_in(user, dialog, "z_max_um", "4")
    user.drop(frame_and_scope[1])
    user.wait(lambda: "a.scope" in dialog.in_use.text())
    assert dialog.optics.optics.z_max_um == 4 and "once it is saved" in dialog.in_use.text()
    dialog.reject()
    tab.commands.calibrate.trigger()
    assert dialog.optics.optics == scope.optics and dialog.dark.picked is None


def test_another_dark_frame_is_taken_off_the_scopes_white_frame(full_scope):
    white, _ = stored_frames(full_scope)
    dark = PickedFrame("new", np.full_like(white.pixels, 12))
    amended = build_scope(full_scope.optics, "white", white, dark, full_scope)
    np.testing.assert_allclose(amended.white, full_scope.white - 10, rtol=1e-6)
    assert amended.dark.mean() == 12 and amended.grid is full_scope.grid


def test_a_grid_and_a_psf_are_kept_only_for_optics_that_they_fit(scope):
    given = replace(
        scope, psf=GivenPsf(9, [np.ones((5, 5, 9, 9), np.float32)] * scope.optics.planes)
    )

    def amended(**changes):
        return build_scope(replace(scope.optics, **changes), "white", None, None, given)

    assert amended(dark_level=100).psf is given.psf and amended(wavelength_nm=600).psf is None
    with pytest.raises(InputError, match="give a white frame"):
        amended(pixel_size_um=scope.optics.pixel_size_um / 2)


def test_aberrations_are_kept_only_for_the_lenses_and_the_grid_that_they_were_fitted_to(scope):
    refined = replace(scope, aberrations=FITTED)

    def amended(white=None, **changes):
        optics = replace(scope.optics, **changes)
        return build_scope(optics, "white", white, None, refined).aberrations

    assert amended(z_min_um=-30, z_step_um=1) == amended(wavelength_nm=600, dark_level=9) == FITTED
    assert amended(numerical_aperture=0.75) == amended(medium_index=1.4) == IDEAL
    moved = np.roll(np.tile(1000 * pupil_image(scope.optics), (18, 20)), 3, 1)
    assert amended(PickedFrame("new", moved)).coma_x_nm == 0


@needs_display
def test_the_fit_is_not_called_good_while_a_typed_value_is_wrong(user, frame_and_scope, scope):
    white = np.tile(1000 * pupil_image(replace(scope.optics, numerical_aperture=0.72)), (18, 20))
    white = np.random.default_rng(0).poisson(white.clip(0)).astype(np.uint16)
    tab = user.open(*frame_and_scope, method="Off")
    user.wait(lambda: user.view_model.feed.scope)
    tab.commands.calibrate.trigger()
    (dialog := tab.calibration).white.pick(PickedFrame("white", white))
    user.wait(lambda: dialog.scope)
    assert "good" not in dialog.outcome.text() and "do not fit the optics" in dialog.outcome.text()
    offered = re.search(r"numerical_aperture = ([\d.]+)", dialog.pupil.toPlainText())
    assert float(offered[1]) == pytest.approx(0.72, abs=0.01)
    type_in(user, dialog, "numerical_aperture", "0.72")
    user.wait(lambda: dialog.scope)
    assert "the fit is good" in dialog.outcome.text()
    assert dialog.scope.aberrations.pupil_size == pytest.approx(1, abs=0.02)


@needs_display
def test_only_an_accepted_refinement_is_saved(user, frame_and_scope, beads, tmp_path, monkeypatch):
    """In the place of the fit, the first call waits to be cancelled, and a sweep is accepted."""
    calls, stopped = [], threading.Event()

    def refine(frames, scope, *, stage_step_um, progress):
        calls.append((frames, stage_step_um))
        progress(0.5, "Halfway")
        try:
            while len(calls) == 1 and not stopped.wait(0.01):
                check_cancelled()
        finally:
            stopped.set()
        better = replace(scope, aberrations=FITTED) if stage_step_um else scope
        return Refinement(better, scope, bool(stage_step_um), f"Outcome {len(calls)}.")

    monkeypatch.setattr("lfcore.refinement.refine.refine", refine)
    tab = user.open(*frame_and_scope, method="Off")
    user.wait(lambda: user.view_model.feed.scope)
    tab.commands.calibrate.trigger()
    dialog, page = tab.calibration, tab.calibration.refinement
    user.wait(lambda: dialog.scope)
    assert dialog.save_button.isEnabled() and not page.refine_button.isEnabled()
    tifffile.imwrite(moved := tmp_path / "moved.tif", beads.frame)
    user.answers.append(moved)
    page.frames.take_button.click()
    page.frames.open_button.click()

    page.refine_button.click()
    user.wait(lambda: calls)
    assert not dialog.save_button.isEnabled() and "refinement" in tab.unfinished_work()
    page.tasks.cancel_button.click()
    assert stopped.wait(30) and dialog.save_button.isEnabled() and not tab.unfinished_work()
    np.testing.assert_array_equal(calls[0][0][0], beads.frame)
    assert calls[0][0][1] == moved

    for step_um, aberrations in ((0, IDEAL), (2.5, FITTED)):
        page.stage_step.setValue(step_um)
        page.refine_button.click()
        user.wait(lambda: not page.tasks.busy)
        assert f"Outcome {len(calls)}." in page.report.toPlainText()
        assert (calls[-1][1], dialog.scope.aberrations) == (step_um or None, aberrations)
    page.enlarge_button.click()
    assert (pixels(page.findChild(QDialog)) == 255).all(-1).mean() > 0.1  # The figure's paper.
    for key, text, aberrations in (
        ("medium_index", "1.4", IDEAL),
        ("medium_index", "1.33", FITTED),
        ("z_max_um", "6", FITTED),
    ):
        type_in(user, dialog, key, text)
        user.wait(lambda: dialog.scope)
        assert dialog.scope.aberrations == aberrations
        assert ("is not used" in page.status.text()) == (aberrations == IDEAL)
    user.answers.append(tmp_path / "refined.scope")
    dialog.save_button.click()
    user.wait(lambda: user.view_model.feed.scope.name == "refined.scope")
    assert Scope.load(tmp_path / "refined.scope").aberrations == FITTED
    assert user.view_model.feed.scope.aberrations == FITTED and not tab.unfinished_work()
