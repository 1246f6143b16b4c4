"""The window at a camera: its settings, the guided calibration and recording."""

import numpy as np
import pytest
import tifffile
from PySide6.QtWidgets import QMessageBox

from lfcore.calibration.sensor import SensorRegion
from plenoscope import Scope, reconstruct
from tests.support import microscopes as real
from tests.support.cameras import demo_configuration
from tests.support.windows import glowing, needs_display, pixels

pytestmark = needs_display


def test_the_camera_pane_drives_the_camera_and_the_volume_follows(
    user, tmp_path, frame_and_scope, monkeypatch
):
    tab = user.open(demo_configuration(tmp_path, 216), frame_and_scope[1])
    pane, view_model = tab.camera, user.view_model
    user.wait(lambda: "Press Live" in tab.viewers.hint.text())
    assert pane.isVisible() and view_model.feed.capture is None
    tab.commands.snap.trigger()
    user.wait_for_full_detail()
    assert (
        view_model.preview.result.volume.data.shape == (11, 96, 96) and not view_model.feed.playing
    )

    tab.commands.play.trigger()
    pane.exposure.setValue(25)
    for number, side in zip(pane.region, (18, 36, 180, 90), strict=True):
        number.setValue(side)
    pane.apply_button.click()
    user.choose(tab.preview.detail, "3 voxels/lenslet")
    user.wait(lambda: view_model.preview.result.volume.data.shape == (11, 30, 60))
    user.choose(pane.binning, "2×2")
    user.wait(lambda: view_model.preview.result.capture.pixels.shape == (45, 90))
    assert view_model.preview.result.volume.data.shape == (11, 30, 60)
    assert (view_model.feed.status.exposure_ms, pane.region[2].value()) == (25, 180)
    pane.region[2].setValue(5000)
    pane.apply_button.click()
    user.wait(lambda: user.window.message.isVisible() and pane.region[2].value() == 180)

    tab.commands.add_region.trigger()
    user.wait(lambda: view_model.unsaved_traces)
    asked = []
    monkeypatch.setattr(
        QMessageBox, "exec", lambda box: asked.append(box.text()) or box.StandardButton.Yes
    )
    user.drop(frame_and_scope[0])
    assert "not been exported" in asked[0]
    user.wait(lambda: view_model.feed.name == frame_and_scope[0].name)
    pane.show_button.click()
    user.wait(lambda: view_model.feed.recordable)
    assert view_model.feed.status.region == SensorRegion(18, 36, 180, 90, 2)


def test_closing_during_a_recording_asks_first(user, tmp_path, monkeypatch):
    tab = user.open(demo_configuration(tmp_path, 128))
    user.wait(tab.commands.record.isEnabled)
    tab.docks["Recording"].raise_()
    tab.recording.folder.setText(f' "{tmp_path / "día 1"}" ')
    tab.commands.record.trigger()
    user.wait(lambda: user.view_model.recording and " at " in tab.recording.disk.text())
    assert not tab.commands.open.isEnabled() and "Recording" in user.window.windowTitle()

    answers, asked = [QMessageBox.StandardButton.No, QMessageBox.StandardButton.Yes], []
    monkeypatch.setattr(QMessageBox, "exec", lambda box: asked.append(box.text()) or answers.pop(0))
    assert not user.window.close() and "A recording is running" in asked[0]
    so_far = user.view_model.recording.frames
    user.wait(lambda: user.view_model.recording.frames > so_far + 5)
    assert user.window.close() and user.view_model.session.close(60)
    status = user.view_model.session.feed.recorder.wait()
    assert status.path.parent.name == "día 1" and not status.problem
    assert len(tifffile.imread(status.path)) == status.frames > so_far + 5


def test_a_recording_that_cannot_start_says_why(user, tmp_path):
    tab = user.open(configuration := demo_configuration(tmp_path, 128))
    user.wait(tab.commands.record.isEnabled)
    tab.recording.folder.setText(str(configuration / "inside"))
    tab.commands.record.trigger()
    user.wait(user.window.message.isVisible)
    assert "cannot record there" in user.window.message.text()
    assert not tab.commands.record.isChecked()


def test_from_the_vesicles_three_files_to_a_saved_volume(user, data, tmp_path):
    tab = user.open(data / real.VESICLE_FRAME, method="TCD")
    user.wait(lambda: user.view_model.feed.capture)
    tab.commands.calibrate.trigger()
    dialog, optics = tab.calibration, tab.calibration.optics
    user.choose(optics.preset, "60×/1.2 water, f/25 lenslets")
    for key, text in {"lenslet_focal_length_um": "3500", "medium_index": "1,35"}.items():
        optics.fields[key].clear()
        user.bot.keyClicks(optics.fields[key], text)
        assert ("overlap" if text == "3500" else "decimals with a point") in optics.warning.text()
    user.answers += [
        data / "vesicle/metadata.txt",
        data / real.VESICLE_WHITE,
        data / real.VESICLE_DARK,
    ]
    for opening in (optics.load_button, dialog.white.open_button, dialog.dark.open_button):
        opening.click()
    user.wait(lambda: dialog.scope and dialog.scope.dark is not None)
    assert "the fit is good" in dialog.outcome.text() and "47 × 47 µm" in optics.figures.text()
    picture = pixels(dialog.view)
    assert (picture[..., 0] > picture[..., 1] + 100).sum() > 784 and not optics.warning.isVisible()

    assert optics.fields["sensor_distance_um"].text() == ""
    user.answers.append(tmp_path / "vesicle")
    dialog.save_button.click()
    user.wait_for_full_detail()
    assert glowing(tab.viewers.volume).sum() > 2000
    user.save(tab.commands.save_volume, tmp_path / "vesicle.ome.tif")
    expected = reconstruct(data / real.VESICLE_FRAME, tmp_path / "vesicle.scope").data
    saved = tifffile.imread(tmp_path / "vesicle.ome.tif")
    np.testing.assert_allclose(saved, expected, atol=1e-3 * expected.max())


def test_calibrating_from_captured_frames(user, tmp_path):
    tab = user.open(method="Off")
    user.wait(lambda: user.view_model.feed.capture)
    own = user.view_model.feed.scope
    tab.simulation.rate.setValue(100)
    tab.commands.calibrate.trigger()
    dialog = tab.calibration
    dialog.optics.show_values(vars(own.optics))
    user.choose(tab.simulation.specimen, "even field")
    for picker, photons in ((dialog.white, 3000), (dialog.dark, 0)):
        tab.simulation.photons.setValue(photons)
        picker.capture_button.click()
        user.wait(lambda picker=picker: picker.picked)
    user.wait(lambda: dialog.scope)
    user.answers.append(tmp_path / "mine.scope")
    dialog.save_button.click()
    user.wait(lambda: user.view_model.feed.scope.name == "mine.scope")
    scope = Scope.load(tmp_path / "mine.scope")
    assert scope.dark.mean() == pytest.approx(100, abs=0.1) and scope.dark.std() < 0.5
    assert scope.grid.pitch_px == pytest.approx(11, abs=0.005)
    assert scope.grid.coefficients[0, 0] % 11 == pytest.approx((5, 5), abs=0.05)
