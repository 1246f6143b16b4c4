"""The calibration dialog shows the scope in use, and can amend it."""

from dataclasses import asdict, replace

import numpy as np
import pytest

from lfcore.common.errors import InputError
from lfcore.optics.given_psf import GivenPsf
from plenoscope import Scope
from plenoscope.gui.microscope.calibration.scope_builder import (
    PickedFrame,
    build_scope,
    stored_frames,
)
from tests.support.microscopes import VESICLE
from tests.support.windows import needs_display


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
