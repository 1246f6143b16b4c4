"""The indicator, the fine-tune queue and the model history, in the window."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import tifffile

from lfcore.reconstruction.tcd.model_files import load_model, save_model, shipped_model
from lfcore.training.finetune.history import ModelHistory
from plenoscope import simulate
from tests.support.microscopes import SMALL
from tests.support.windows import glowing, needs_display, pixels

pytestmark = needs_display


def colour(user):
    label = pixels(user.window.indicator.state)
    return ["red", "green", "blue"][label[len(label) // 2, 6].argmax()]


def test_the_indicator_names_the_cause_and_flagged_frames_are_handled_as_chosen(
    user, tmp_path, frame_and_scope, beads
):
    tab = user.open(*frame_and_scope, method="TCD")
    state = user.window.indicator.state
    user.wait_for_full_detail()
    assert (state.text(), colour(user)) == ("No fault found", "green")
    assert not tab.viewers.mark.isVisible() and "of the frame is unexplained" in state.toolTip()
    tab.docks["Residual"].raise_()
    user.wait(lambda: "% is unexplained" in tab.residual.about.text())
    assert glowing(tab.residual.view).mean() < 0.01

    tifffile.imwrite(
        tmp_path / "bright.tif", np.minimum(beads.frame * 30.0, 4095).astype(np.uint16)
    )
    user.drop(tmp_path / "bright.tif")
    user.wait(lambda: state.text() == "Saturated")
    assert colour(user) == "red" and "Shorten the exposure" in tab.viewers.mark.text()
    assert "% of the" in tab.viewers.mark.text()
    assert (pixels(user.window.indicator.plot)[:10] > 128).all(-1).any()
    user.choose(tab.preview.flagged, "Show RLD")
    user.wait(lambda: "Richardson-Lucy is shown" in tab.viewers.mark.text())
    assert glowing(tab.viewers.volume).any()
    user.choose(tab.preview.flagged, "Reject")
    user.wait(lambda: "Rejected" in tab.viewers.mark.text())
    assert not glowing(tab.viewers.volume).any() and not user.view_model.queue.entries
    user.save(tab.commands.save_volume, tmp_path / "none.tif")
    assert "rejected" in user.window.message.text() and not (tmp_path / "none.tif").exists()

    # Each lenslet of this frame shows another one's light, which no volume explains.
    cells = beads.frame.reshape(18, 9, 20, 9).swapaxes(1, 2).reshape(-1, 9, 9)
    cells = np.random.default_rng(0).permutation(cells).reshape(18, 20, 9, 9)
    tifffile.imwrite(tmp_path / "mixed.tif", cells.swapaxes(1, 2).reshape(beads.frame.shape))
    user.drop(tmp_path / "mixed.tif")
    user.wait(lambda: "unexplained" in tab.viewers.mark.text())
    assert glowing(tab.residual.view).mean() > 0.05
    assert glowing(tab.residual.scale).mean() > 0.3
    user.window.tabs.setCurrentIndex(1)
    assert state.isVisible()


def test_unfamiliar_frames_collect_and_fine_tuning_runs_beside_the_preview(user, monkeypatch):
    monkeypatch.setattr("lfcore.acquisition.simulated._LENSLETS", (8, 8))
    monkeypatch.setattr("lfcore.acquisition.simulated.read_optics", lambda _: SMALL)
    tab = user.open(method="TCD")
    tab.docks["Fine-tuning"].raise_()
    user.wait(lambda: user.view_model.feed.capture)
    user.choose(tab.simulation.specimen, "muscle")
    tab.simulation.rate.setValue(2)
    tab.simulation.drift.setValue(5)
    user.wait(lambda: tab.queue.list.count() >= 2)
    assert user.window.indicator.state.text().lower().endswith("unfamiliar specimen")
    assert (pixels(tab.queue.list)[:60, :60].std(-1) < 1).mean() > 0.5

    user.choose(tab.preview.method, "Refocus")
    user.wait(tab.tuning.start_button.isEnabled)
    tab.tuning.start_button.click()
    before = user.view_model.preview.volumes
    user.wait(lambda: "on held-out frames" in tab.tuning.about.text())
    assert (
        user.view_model.preview.volumes > before
        and "Fine-tuning is running" in tab.unfinished_work()
    )
    entries = user.view_model.queue.entries
    tab.tuning.cancel_button.click()
    user.wait(lambda: "cancelled" in user.window.notice.text())
    assert user.view_model.queue.entries == entries and not user.view_model.queue.models


def test_frames_and_true_stacks_are_added_and_removed_by_hand(
    user, tmp_path, frame_and_scope, scope, beads
):
    tab = user.open(*frame_and_scope)
    pane = tab.queue
    tab.docks["Fine-tuning"].raise_()
    user.wait(lambda: user.view_model.preview.result and pane.add_button.isEnabled())
    pane.add_button.click()
    user.wait(lambda: pane.list.count() == 1)
    pane.add_button.click()
    user.wait(lambda: "one like it" in user.window.notice.text())

    beads.truth.save(tmp_path / "truth.tif")
    replace(beads.truth, data=beads.truth.data[:3]).save(tmp_path / "thin.tif")
    tifffile.imwrite(tmp_path / "b.tif", simulate(scope, specimen="cells", lenslets=(18, 20)).frame)
    user.answers += [tmp_path / name for name in ("thin.tif", "truth.tif", "b.tif")]
    pane.list.item(0).setSelected(True)
    user.wait(pane.truth_button.isEnabled)
    pane.truth_button.click()
    user.wait(lambda: "thin.tif: spans" in user.window.message.text())
    pane.truth_button.click()
    user.wait(lambda: "✓" in pane.list.item(0).text())
    pane.files_button.click()
    user.wait(lambda: pane.list.count() == 2)
    pane.remove_button.click()
    user.wait(lambda: pane.list.count() == 1)
    assert not user.view_model.queue.entries[0].has_truth


@pytest.mark.parametrize("taken", [True, False])
def test_a_new_model_is_offered_and_the_choice_is_remembered(user, frame_and_scope, scope, taken):
    tifffile.imwrite(frame_and_scope[0], tifffile.imread(frame_and_scope[0])[:72, :72])
    facts = {"made": 1e9, "base": "tcd-live", "frames": 4, "gain_db": 1.25, "standard_db": 0.0}
    path = ModelHistory().new_path(scope)
    save_model(load_model(shipped_model()), path, {"fine-tuned": facts})
    name = path.name if taken else shipped_model().name

    def made_by(name):
        result = user.view_model.preview.result
        return result and result.volume.info.provenance["model"] == name

    tab = user.open(*frame_and_scope, method="TCD")
    tab.docks["Fine-tuning"].raise_()
    user.wait(lambda: "1.25 dB better" in tab.tuning.about.text())
    (tab.tuning.use_button if taken else tab.tuning.decline_button).click()
    user.wait(lambda: made_by(name) and not user.view_model.queue.offered)
    user.window.close()

    tab = user.open(*frame_and_scope, method="TCD")
    user.wait(lambda: made_by(name) and tab.preview.model.count() == 3)
    tab.preview.model.setCurrentIndex(other := int(not taken))
    tab.preview.model.activated.emit(other)
    user.wait(lambda: made_by(shipped_model().name if taken else path.name))


def test_a_users_own_model_outlasts_a_change_of_scope_and_a_bad_one_is_not_remembered(
    user, frame_and_scope, scope, tmp_path
):
    (bad := tmp_path / "bad.safetensors").write_text("no model")
    good = shutil.copy(shipped_model(), tmp_path / "good.safetensors")
    tab = user.open(*frame_and_scope)
    user.wait(lambda: user.view_model.queue.scope)
    user.drop(bad)
    user.wait(lambda: "bad.safetensors" in tab.viewers.hint.text())
    assert ModelHistory().chosen(scope) is None
    user.drop(good)
    user.wait(lambda: user.view_model.queue.chosen == good)
    replace(scope, optics=replace(scope.optics, wavelength_nm=600)).save(tmp_path / "red.scope")
    user.drop(tmp_path / "red.scope")
    user.wait(lambda: user.view_model.queue.scope.name == "red.scope")
    assert tab.preview.model.currentText() == "good"
