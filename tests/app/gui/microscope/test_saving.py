"""What the window makes is neither lost nor mixed up, and a saved volume says where it is from."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile

from lfcore.io.volumes.reader import open_result
from plenoscope import reconstruct_to_file
from tests.support.cameras import demo_configuration
from tests.support.live import read_exported
from tests.support.time_series import save_as_micromanager
from tests.support.windows import needs_display

pytestmark = needs_display


@pytest.fixture
def two_channels(tmp_path, scope, beads):
    """Three time points and their scope. The second channel has three times the light."""
    (folder := tmp_path / "secret project").mkdir()
    frames = np.array([[beads.frame * gain, beads.frame * gain * 3] for gain in (1, 1, 2)])
    channels = {"Name": ["GFP", "RFP"], "EmissionWavelength": [scope.optics.wavelength_nm, 600.0]}
    tifffile.imwrite(folder / "run.ome.tif", frames, metadata={"axes": "TCYX", "Channel": channels})
    scope.save(tmp_path / "a.scope", overwrite=True)
    return folder, tmp_path / "a.scope"


def with_a_region(user, *paths):
    tab = user.open(*paths)
    user.choose(tab.preview.detail, "2 voxels/lenslet")

    def at_that_detail():
        result = user.view_model.preview.result
        return result and result.detail is None and result.volume.data.shape == (11, 36, 40)

    user.wait(at_that_detail)
    tab.commands.add_region.trigger()
    user.wait(tab.commands.export.isEnabled)
    return tab, user.view_model.session.preview.traces


def test_a_region_on_a_still_frame_has_a_sample_and_no_export_is_empty(
    user, frame_and_scope, tmp_path
):
    tab, _ = with_a_region(user, *frame_and_scope)
    user.save(tab.commands.export, tmp_path / "one.csv")
    light = user.view_model.regions[0].light(user.view_model.preview.result.volume)
    assert read_exported(tmp_path / "one.csv")["light Region 1"] == pytest.approx([light])
    tab.traces.clear_button.click()
    user.save(tab.commands.export, tmp_path / "none.csv")
    assert "no traces to export" in user.window.message.text() and not user.questions
    assert not (tmp_path / "none.csv").exists()


def test_each_channel_method_and_scope_gets_its_own_columns(user, two_channels, scope, tmp_path):
    replace(scope, optics=replace(scope.optics, dark_level=1)).save(tmp_path / "b.scope")
    tab, traces = with_a_region(user, *two_channels)
    changes = (
        lambda: user.choose(tab.files.channel, "RFP"),
        lambda: user.choose(tab.preview.method, "Richardson-Lucy"),
        lambda: user.drop(tmp_path / "b.scope"),
        lambda: None,
    )
    for segment, change in enumerate(changes, 1):
        user.wait(lambda n=segment: (t := traces.read()[0]).segment == n and len(t.frame) == 3)
        change()
    user.save(tab.commands.export, tmp_path / "a.csv")
    table = read_exported(tmp_path / "a.csv")
    present, gfp, refocused, first_scope = (name for name in table if name.startswith("dF/F"))
    assert present == "dF/F Region 1" and "; GFP;" in gfp and "RFP" not in refocused
    assert "refocus" in refocused and first_scope.endswith("(segment 3; a.scope at 600 nm)")
    for name in (gfp, refocused, first_scope):
        assert table[name] == pytest.approx([0, 0, 1], abs=0.05)


def test_stage_positions_are_told_apart(user, frame_and_scope, beads, tmp_path):
    (folder := tmp_path / "run").mkdir()
    for position in (0, 1):
        frames = beads.frame[None, None] * (1 + position)
        save_as_micromanager(folder, frames, 1, position=position, positions=2)
    tab, traces = with_a_region(user, folder, frame_and_scope[1])
    user.choose(tab.files.stage, "Position 1")
    user.wait(lambda: user.view_model.preview.result.capture.stage_position == 1)
    present, earlier = traces.read(earlier=None)
    assert earlier.title == "Region 1 (segment 1; position 0)"
    assert present.light == pytest.approx(2 * earlier.light, rel=0.01)
    assert user.view_model.preview.result.to_saved_volume().info.provenance["position"] == 1


def test_an_export_says_that_a_trace_lacks_frames(user, two_channels, tmp_path):
    tab, traces = with_a_region(user, *two_channels)
    user.wait(lambda: len(traces.read()[0].frame) == 3)
    user.choose(tab.preview.method, "Off")
    user.wait(lambda: user.view_model.preview.result is None)
    user.view_model.set_regions([replace(user.view_model.regions[0], low_um=(-9, 0, 0))])
    user.save(tab.commands.export, tmp_path / "a.csv")
    assert "Region 1 has 1 of the 3 frames" in user.window.notice.text()


def test_every_way_to_lose_unexported_traces_asks_first(user, frame_and_scope, tmp_path):
    tab, traces = with_a_region(user, *frame_and_scope)
    ways = (
        user.window.close,
        lambda: user.drop(frame_and_scope[0]),
        lambda: user.drop(tmp_path / "camera.cfg"),
        tab.simulation.simulate,
        tab.traces.remove_button.click,
        tab.traces.clear_button.click,
    )
    for count, way in enumerate(ways, 1):
        way()
        assert len(user.questions) == count and "been exported" in user.questions[-1]
    assert user.window.isVisible() and len(traces.read()[0].frame) == 1
    user.save(tab.commands.export, tmp_path / "a.csv")
    assert user.window.close() and len(user.questions) == len(ways)


def test_regions_come_back_with_their_file_and_two_windows_keep_each_others(
    user, frame_and_scope, two_channels
):
    def placed():
        return [(region.name, region.box) for region in user.view_model.regions]

    user.agrees = True
    tab, _ = with_a_region(user, *frame_and_scope)
    tab.traces.names.item(0).setText("soma")
    first, own = placed(), user.window
    user.drop(*two_channels)
    user.wait(lambda: user.view_model.feed.streams)
    assert placed() == first
    tab.traces.remove_button.click()
    user.drop(frame_and_scope[0])
    user.wait(lambda: placed() == first and user.view_model.scene)

    user.open(*frame_and_scope)
    user.wait(lambda: placed() == first and user.view_model.scene)
    user.view_model.add_region()
    own.view_model.cursor = 0.0, 5.0, 5.0
    own.view_model.add_region()
    boxes = {
        region.box
        for view_model in (user.view_model, own.view_model)
        for region in view_model.regions
    }
    assert user.window.close() and own.close() and len(boxes) == 2
    user.open(*frame_and_scope)
    user.wait(lambda: user.view_model.regions)
    assert len(placed()) == 3 and {box for _, box in placed()} == boxes


def test_a_saved_volume_says_what_a_jobs_does(user, two_channels, tmp_path):
    tab = user.open(*two_channels)
    user.wait(lambda: tab.files.channel.count() == 2)
    user.choose(tab.files.channel, "RFP")
    tab.files.position.valueChanged.emit(2)

    def last_of_rfp():
        result = user.view_model.preview.result
        return result and (result.capture.channel, result.capture.number) == ("RFP", 2)

    user.wait(lambda: not user.view_model.feed.playing and last_of_rfp())
    user.save(tab.commands.save_volume, saved := tmp_path / "saved.ome.tif")
    job = tmp_path / "job.ome.tif"
    reconstruct_to_file(*two_channels, job, method="refocus", frames=slice(2, 3), channels=[1])
    with open_result(saved) as ours, open_result(job) as theirs:
        for key in ("channels", "frames", "region", "method"):
            assert ours.metadata[key] == theirs.metadata[key]
        theirs.metadata["scope"]["optics"]["wavelength_nm"] = 600
        assert ours.metadata["scope"] == theirs.metadata["scope"]
        assert ours.metadata["inputs"] == [{"name": "run.ome.tif"}]
    with tifffile.TiffFile(saved) as tiff:
        assert 'EmissionWavelength="600' in tiff.ome_metadata
        assert "secret" not in tiff.ome_metadata and tmp_path.name not in tiff.ome_metadata

    user.drop(saved)
    user.wait(
        lambda: (
            user.view_model.preview.result and user.view_model.preview.result.capture.path == saved
        )
    )
    user.save(tab.commands.save_volume, tmp_path / "again.ome.tif")
    with open_result(tmp_path / "again.ome.tif") as again:
        assert again.metadata["channels"] == [{"name": "RFP", "wavelength_nm": 600}]
        assert again.metadata["scope"]["name"] == "a.scope"


def test_a_cameras_volume_names_the_camera_and_its_time(user, frame_and_scope, tmp_path):
    tab = user.open(demo_configuration(tmp_path, 108), frame_and_scope[1])
    user.wait(tab.commands.snap.isEnabled)
    tab.commands.snap.trigger()
    user.wait(lambda: user.view_model.preview.result)
    user.save(tab.commands.save_volume, tmp_path / "saved.ome.tif")
    with open_result(tmp_path / "saved.ome.tif") as saved:
        assert saved.metadata["source"] == "Camera of demo.cfg" and "inputs" not in saved.metadata
        assert saved.metadata["time_s"] == user.view_model.feed.capture.time_s
        assert saved.metadata["scope"]["name"] == "a.scope"
