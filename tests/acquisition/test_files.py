"""Playing files and folders, and following those that are being written."""

import io
import tracemalloc

import numpy as np
import pytest
import tifffile

from lfcore.acquisition import watching
from lfcore.acquisition.files import FileSource
from lfcore.calibration.scope import LensletScope
from lfcore.common.progress import Progress
from lfcore.io.recordings import RecordingWriter
from plenoscope import InputError
from tests.support.microscopes import TINY
from tests.support.time_series import save_as_micromanager
from tests.support.waiting import wait_for


def tiff(*values, side=32):
    tifffile.imwrite(file := io.BytesIO(), frames(*values, side=side), photometric="minisblack")
    return file.getvalue()


def frames(*values, side=32):
    return np.stack([np.full((side, side), value, np.uint16) for value in values])


@pytest.fixture
def opened():
    sources = []

    def opened(*paths, **options):
        sources.append(FileSource(paths, Progress(), **options))
        return sources[-1]

    yield opened
    for source in sources:
        source.close()


def test_a_folder_plays_in_natural_order_and_loops(tmp_path, opened):
    for name, values in {"t10.TIF": (4, 5), "t2.tif": (2, 3), "T1.tif": (1,)}.items():
        (tmp_path / name).write_bytes(tiff(*values))
    (tmp_path / "Thumbs.db").write_bytes(b"x")
    (tmp_path / "t3.tif").write_bytes(b"not an image")
    source = opened(tmp_path)
    source.set_rate(1000)
    played = [source.snap(), *(wait_for(source.poll) for _ in range(6))]
    assert [capture.pixels[0, 0] for capture in played] == [1, 2, 3, 4, 5, 1, 2]
    assert "t3.tif" in source.notices[0] and "is missing, with 5 more" in source.notices[1]


def test_scrubbing_reads_only_what_it_shows(tmp_path, opened):
    (tmp_path / "a.tif").write_bytes(tiff(*range(200), side=256))
    tracemalloc.start()
    source = opened(tmp_path / "a.tif")
    for position in (150, 3, 199):
        source.seek(position)
        assert source.snap().pixels[9, 9] == position
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20 * 2 * 256**2


def test_an_empty_folder_is_explained(tmp_path, opened):
    with pytest.raises(InputError, match="holds no"):
        opened(tmp_path)


def test_a_folder_is_followed_past_files_that_are_half_written(tmp_path, opened, monkeypatch):
    source = opened(tmp_path, follow=True)
    assert source.snap() is None
    (tmp_path / "1.tif").write_bytes(tiff(1))
    assert wait_for(source.poll).pixels[0, 0] == 1
    (tmp_path / "2.tif").write_bytes(tiff(2)[:900])
    (tmp_path / "3.tif").write_bytes(tiff(3))
    with pytest.raises(AssertionError, match="in time"):
        wait_for(source.poll, 0.6)
    (tmp_path / "2.tif").write_bytes(tiff(2))
    assert wait_for(source.poll).pixels[0, 0] == 3 and source.status.frames == 3

    monkeypatch.setattr(watching, "_GIVE_UP_S", 0.4)
    (tmp_path / "4.tif").write_bytes(tiff(4, side=16))
    (tmp_path / "5.tif").write_bytes(tiff(5))
    assert wait_for(source.poll).pixels[0, 0] == 5
    assert len(source.notices) == 1 and "4.tif" in source.notices[0]


def test_a_growing_recording_is_followed_with_its_scope_and_times(tmp_path, opened, scope):
    writer = RecordingWriter(tmp_path / "a.tif", scope.encode(), {})
    source = opened(tmp_path, follow=True, usual=LensletScope.rectified(TINY, 7))
    for number, frame in enumerate(frames(7, 8)):
        writer.write(frame, number / 4, number)
        capture = wait_for(source.poll)
        assert (capture.pixels[0, 0], capture.time_s) == (7 + number, number / 4)
    writer.close()
    assert capture.scope.optics == scope.optics


def test_a_folder_of_recordings_shares_a_clock_and_an_equal_scope(tmp_path, opened, scope):
    for minute in (0, 1):
        metadata = {"started": f"2027-01-02T10:0{minute}:00+00:00"}
        writer = RecordingWriter(tmp_path / f"{minute}.tif", scope.encode(), metadata)
        writer.write(frames(1)[0], 0.5, 0)
        writer.close()
    (tmp_path / "2.tif").write_bytes(tiff(1))
    source = opened(tmp_path, usual=(usual := LensletScope.rectified(TINY, 7)))
    captures = [source.seek(index) or source.snap() for index in range(3)]
    assert [capture.time_s for capture in captures] == [0.5, 60.5, None]
    assert captures[0].scope is captures[1].scope is not usual is captures[2].scope


def test_each_channel_plays_by_itself_at_its_own_wavelength(tmp_path, opened, scope):
    channels = {"Name": ["GFP", "RFP"], "EmissionWavelength": [510.0, 600.0]}
    data = frames(1, 2, 3, 4, 5, 6).reshape(3, 2, 32, 32)
    tifffile.imwrite(tmp_path / "a.ome.tif", data, metadata={"axes": "TCYX", "Channel": channels})
    source = opened(tmp_path, usual=scope)
    assert (source.status.frames, source.status.channels) == (3, ("GFP", "RFP"))
    source.seek(1)
    green = source.snap()
    source.choose_channel(1)
    red = source.snap()
    assert (green.pixels[0, 0], red.pixels[0, 0], source.status.channel) == (3, 4, 1)
    assert (green.scope.optics.wavelength_nm, red.scope.optics.wavelength_nm) == (510, 600)
    assert red.series is not green.series and source.snap().scope is red.scope


@pytest.mark.parametrize(
    "name", ["img_channel00{c}_position000_time00000000{t}_z000", "img_00000000{t}_dye{c}_000"]
)
def test_channels_in_files_of_their_own_do_not_take_turns(tmp_path, opened, name):
    for t, c in np.ndindex(3, 2):
        (tmp_path / f"{name.format(t=t, c=c)}.tif").write_bytes(tiff(10 * c + t))
    source = opened(tmp_path)
    for channel in (0, 1):
        source.choose_channel(channel)
        shown = [source.seek(t) or source.snap().pixels[0, 0] for t in range(len(source))]
        assert shown == [10 * channel + t for t in range(3)]


def test_the_first_file_of_a_split_stack_plays_all_of_it_at_each_position(tmp_path, opened):
    data = frames(*range(12)).reshape(2, 3, 2, 32, 32)
    for position in range(2):
        save_as_micromanager(tmp_path, data[position], 3, ("GFP", "RFP"), position, 2)
    source = opened(tmp_path / "run_MMStack_Pos0.ome.tif")
    source.choose_channel(1)
    assert [source.seek(t) or source.snap().pixels[0, 0] for t in range(len(source))] == [1, 3, 5]
    source = opened(tmp_path)
    assert (source.status.stage_positions, source.snap().pixels[0, 0]) == ((0, 1), 0)
    source.choose_stage_position(1)
    assert [source.seek(t) or source.snap().pixels[0, 0] for t in range(len(source))] == [6, 8, 10]


def test_frames_keep_their_numbers_after_a_missing_file(tmp_path, opened):
    for t in (0, 1, 3, 4):
        (tmp_path / f"f{t}.tif").write_bytes(tiff(t))
    source = opened(tmp_path)
    source.set_rate(1000)
    played = [source.snap(), *(wait_for(source.poll) for _ in range(4))]
    assert [c.number for c in played] == [c.pixels[0, 0] for c in played] == [0, 1, 3, 4, 0]
    assert "f2.tif: is missing" in source.notices[0]


def test_a_file_that_is_rewritten_begins_another_series(tmp_path, opened):
    (tmp_path / "a.tif").write_bytes(tiff(1, 2, 3, 4, 5))
    source = opened(tmp_path / "a.tif")
    source.seek(4)
    old = source.snap()
    (tmp_path / "a.tif").write_bytes(tiff(7, 8))
    new = source.snap()
    assert (len(source), new.pixels[0, 0]) == (2, 8) and new.series is not old.series


def test_unclear_names_play_in_order_with_a_notice(tmp_path, opened):
    for value, name in enumerate(("a_0", "a_1", "b_0", "b_1")):
        (tmp_path / f"{name}.tif").write_bytes(tiff(value))
    source = opened(tmp_path)
    assert [source.seek(t) or source.snap().pixels[0, 0] for t in range(4)] == [0, 1, 2, 3]
    assert "more than one count" in source.notices[0] and "--" not in source.notices[0]


def test_channels_that_arrive_in_turn_are_followed_apart(tmp_path, opened):
    source = opened(tmp_path, follow=True)
    for t in (1, 2):
        for wave, name in enumerate(("1GFP", "2RFP")):
            (tmp_path / f"run_w{name}_t{t}.TIF").write_bytes(tiff(10 * wave + t))
        wait_for(lambda t=t: (capture := source.poll()) and capture.pixels[0, 0] == t)
    assert (source.status.frames, source.status.channels) == (2, ("GFP", "RFP"))
