"""Series whose time points, channels and stage positions are in the names of their files."""

import h5py
import numpy as np
import pytest
import tifffile

from plenoscope import InputError
from tests.support.reading import ONE, TWO, read, same, timeline, without
from tests.support.time_series import record, save_as_stk


def save(folder, name, frames, start=0):
    """A file for each time point `t`, and for each channel `c` if the frames have channels."""
    paths = []
    for t, c in np.ndindex(*frames.shape[:-2], *(1,) * (frames.ndim == 3)):
        fields = {"t": t + start, "c": c + start, "dye": ["GFP 488", "mCherry"][c]}
        paths.append(folder / (name(t) if callable(name) else name.format(**fields)))
        paths[-1].parent.mkdir(exist_ok=True)
        tifffile.imwrite(paths[-1], frames[t, c] if frames.ndim == 4 else frames[t], metadata=None)
    return paths


def nd(folder, *more, times=12):
    lines = ['"NDInfoFile", Version 1.0', '"Description", Two', "lines, in µm"]
    lines += ['"DoTimelapse", TRUE', f'"NTimePoints", {times}', *more, '"EndFile"']
    (folder / "run.nd").write_bytes("\r\n".join(lines).encode("cp1252"))
    return folder / "run.nd"


def lost(inputs, **selection):
    return [source.path.name for source in timeline(inputs, **selection).inputs if source.problem]


@pytest.mark.parametrize(
    "name",
    [
        "run_w{c}{dye}_t{t}.TIF",
        "run_w{c}_t{t}.tif",
        "a_t{t:03}_ch{c:02}.tif",
        "C{c}-t{t}.tif",
        "s7_xy01t{t:02}c{c}.tif",
        "channel {c}/frame{t}.tif",
    ],
)
def test_channels_in_names(tmp_path, name):
    paths = save(tmp_path, name, TWO, start=1)
    for given in (tmp_path / "**" / "*", sorted(paths), sorted({path.parent for path in paths})):
        same(read(given), TWO)
    same(read(paths[1::2]), TWO[:, 1])
    paths[9].unlink()
    same(read(tmp_path / "**" / "*"), without(TWO, (4, 1)))
    assert lost(tmp_path / "**" / "*") == [paths[9].name]


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("run_s{c}_t{t}.TIF", 1),
        ("axy{c:02}t{t}.tif", 1),
        ("Pos{c}/img_{t:09}_Default_000.tif", 0),
        ("img_channel000_position{c:03}_time{t:09}_z000.tif", 0),
    ],
)
def test_stage_positions_in_names(tmp_path, name, start):
    paths = save(tmp_path, name, TWO, start)
    with pytest.raises(InputError, match=r"2 stage positions, from 0 to 1.*--position"):
        read(tmp_path / "**" / "*")
    same(read(tmp_path / "**" / "*", position=1), TWO[:, 1])
    same(read(paths[1::2]), TWO[:, 1])


def test_a_metamorph_series_by_its_folder_or_its_nd_file(tmp_path):
    paths = save(tmp_path, "run_w{c}{dye}_t{t}.TIF", TWO, start=1)
    save(tmp_path, "run_w{c}{dye}_thumb_t{t}.tif", TWO[..., ::2, ::2], start=1)
    for given in (tmp_path, nd(tmp_path), sorted(tmp_path.iterdir())):
        same(read(given), TWO)
    assert [channel.name for channel in timeline(tmp_path).channels] == ["GFP 488", "mCherry"]
    save(tmp_path, "run2_w{c}{dye}_t{t}.TIF", TWO, start=1)
    with pytest.raises(InputError, match="more than one count"):
        read(tmp_path)
    for path in (*paths[:2], paths[-1]):
        path.unlink()
    same(read(tmp_path / "run.nd"), without(TWO, 0, (11, 1)))
    assert len(lost(tmp_path / "run.nd")) == 3


def test_what_an_nd_file_plans(tmp_path):
    paths = save(tmp_path, "run_w{c}{dye}_t{t}.TIF", TWO, start=1)
    for t in {*range(12)} - {0, 5, 10}:
        paths[2 * t + 1].unlink()
    path = nd(tmp_path, '"WavePointsCollected", 2, 1, 6, 11, 16', times=20)
    same(read(path), without(TWO, *((t, 1) for t in range(12) if t % 5)))
    assert not lost(path) and "12 of 20 planned" in timeline(path).notes[-1]
    with pytest.raises(InputError, match=r"5 slices.*--axes"):
        read(nd(tmp_path, '"DoZSeries", TRUE', '"NZSteps", 5'))


def test_a_folder_for_each_time_point_with_a_file_for_each_channel(tmp_path):
    paths = save(tmp_path, "t{t}/ch{c}.tif", TWO)
    for given in (tmp_path / "*", paths):
        same(read(given), TWO)
    for path in paths[6:8]:
        path.unlink()
    same(read(tmp_path / "*" / "*"), without(TWO, 3))


def test_a_stack_for_each_channel(tmp_path):
    for c, dye in enumerate(("GFP", "RFP")):
        save_as_stk(tmp_path / f"run_w{c + 1}{dye}.stk", TWO[:, c], np.arange(12) * 50 + 10 * c)
    same(found := read(tmp_path), TWO)
    assert found[1] == pytest.approx(np.arange(12) / 20)


@pytest.mark.parametrize(
    "name",
    [
        "{dye}_{t}.tif",
        "{t}_{dye}.tif",
        "cam{c}_{t}.tif",
        "t{t}_z{c}.tif",
        "{t}-{c}.tif",
        "run_w1_z{c}_t{t}.tif",
        "{dye}/{t}.tif",
        "20240301_{c:02}_{t:02}.tif",
    ],
)
def test_two_fields_that_vary_are_never_flattened_unasked(tmp_path, name):
    paths = save(tmp_path, name, TWO)
    for given in (tmp_path / "**" / "*", paths):
        with pytest.raises(InputError, match=r"more than one count.*--in-order"):
            read(given)
    assert len(read(tmp_path / "**" / "*", in_order=True)[0]) == 24


@pytest.mark.parametrize(
    "name",
    [
        lambda t: f"f{t}_{0.4 * t:.1f}s.tif",
        lambda t: f"2024-01-31_23-{58 + (50 + 3 * t) // 60}-{(50 + 3 * t) % 60:02}.tif",
        lambda t: f"f_{1200 + (55 + t) // 60}{(55 + t) % 60:02}.tif",
        lambda t: f"{1704103200000 + 100 * t + t % 3}.tif",
        lambda t: f"img_{10 + (55 + t) // 60}-{(55 + t) % 60:02}-00.tif",
        lambda t: f"img_{10 + t // 6}{t % 6}0.tif",
        lambda t: f"day_2024-{1 + (25 + t) // 31:02}-{(25 + t) % 31 + 1:02}.tif",
        lambda t: f"{t // 4:02}d{t % 4 * 6:02}h00m.tif",
        lambda t: f"t_{t // 4},{t % 4 * 25:02}s.tif",
        lambda t: f"20240301_{55 + t:04}.tif",
        lambda t: f"C{t:04}.tif",
        lambda t: f"f{10 * t}.tif",
        lambda t: f"s{t}.tif",
        lambda t: f"c{t}.tif",
        lambda t: f"run_{t}.tif" if t else "run.tif",
    ],
)
def test_names_that_only_count_time(tmp_path, name):
    save(tmp_path, name, ONE)
    same(read(tmp_path), ONE)
    assert not timeline(tmp_path).notes


@pytest.mark.parametrize(
    "name",
    [
        lambda t: f"t{t**2 * 1.7:.2f}.tif",
        lambda t: f"cell_{[0, 1, 2, 4, 8, 12, 16, 20, 24, 36, 48, 72][t]}h.tif",
        lambda t: f"img_{1059 + 41 * (t > 4)}{(55 + t) % 60:02}{t % 3:03}.tif",
        lambda t: f"{20240126 + t + 69 * (t > 5)}.tif",
    ],
)
def test_times_in_names_make_no_false_gaps(tmp_path, name):
    save(tmp_path, name, ONE)
    same(read(tmp_path), ONE)


def test_a_first_file_with_no_number_begins_the_count(tmp_path):
    paths = save(tmp_path, lambda t: f"rec@{t:04}.tif" if t else "rec.tif", ONE)
    paths[1].unlink()
    same(read(tmp_path), without(ONE, 1))


def test_names_whose_channels_never_share_a_time_point_are_refused(tmp_path):
    save(tmp_path, "t{t}_ch{c}_{c}0ms.tif", TWO)
    with pytest.raises(InputError, match="no two share a time point"):
        read(tmp_path)


def test_a_count_after_a_point_is_not_sorted_as_a_decimal(tmp_path):
    save(tmp_path, "run1.{t}.tif", ONE)
    with pytest.raises(InputError, match=r"run1\.10? and run1\.10? have the same number"):
        read(tmp_path)


def test_a_stack_for_each_stage_is_no_time_series(tmp_path):
    for stage in range(2):
        save_as_stk(tmp_path / f"run_s{stage + 1}.stk", TWO[:, stage], np.arange(12))
    with pytest.raises(InputError, match="2 stage positions"):
        read(tmp_path)


def test_two_runs_with_channels_follow_each_other_as_they_are_given(tmp_path):
    save(tmp_path / "day 1", "fish_w3_w{c}{dye}_t{t}.tif", TWO[5:], 1)
    save(tmp_path / "day 2", "fish_w3_w{c}{dye}_t{t}.tif", TWO[:5], 1)
    same(read([tmp_path / "day 2", tmp_path / "day 1"]), TWO)


@pytest.mark.parametrize(
    "name",
    [
        lambda t: f"f_{t:03}.tif",
        lambda t: f"é ({5 * t + 5}).TIF",
        lambda t: f"t{t / 4}.tif",
        lambda t: f"t{t}/image.tif",
        lambda t: f"worm_20240301_{t:04}.tif",
        lambda t: f"f_{10000 + t:06}.tif",
        lambda t: f"fc2_save_2024-03-01-1059{40 + t:02}-{t:04}.tif",
        lambda t: f"cam_20240301_{105950000 + 137 * t + t % 3}_{t:04}.tif",
        lambda t: f"img_channel000_position000_time{t:09}_z000.tif",
    ],
)
def test_frames_keep_their_time_points_after_files_that_are_missing(tmp_path, name):
    paths, everything = save(tmp_path, name, ONE), tmp_path / "**" / "*"
    same(read(paths[:2] + paths[5:]), np.delete(ONE, [2, 3, 4], 0))  # The user's own choice.
    for t in (1, 5, 6):
        paths[t].rename(paths[t].with_suffix(".json"))
    same(read(everything), without(ONE, 1, 5, 6))
    assert len(lost(everything)) == 3
    same(read(everything, in_order=True), np.delete(ONE, [1, 5, 6], 0))


def test_a_count_that_jumps_is_asked_about(tmp_path):
    save(tmp_path / "a", lambda t: f"f{t + 90 * (t > 5)}.tif", ONE)
    with pytest.raises(InputError, match=r"f6\.tif: is missing, with 89 more.*--in-order"):
        read(tmp_path / "a")
    assert len(read(tmp_path / "a", lost_frames=1)[0]) == 102
    save(tmp_path / "b", lambda t: f"f{t + 10**6 * (t > 5)}.tif", ONE)
    with pytest.raises(InputError, match=r"jump.*--in-order"):
        read(tmp_path / "b")


def test_a_lost_stack_needs_its_length_unless_it_is_the_last(tmp_path):
    for part, frames in enumerate(np.split(ONE, 4)):
        tifffile.imwrite(
            tmp_path / f"{part}.tif", frames, imagej=True, metadata={"finterval": 2, "axes": "TYX"}
        )
    (tmp_path / "3.tif").write_bytes(b"")
    same(read(tmp_path), ONE[:9])
    (tmp_path / "1.tif").unlink()
    with pytest.raises(InputError, match=r"1\.tif: is missing.*--lost-frames N.*hold 3"):
        read(tmp_path)
    same(found := read(tmp_path, lost_frames=3), without(ONE, 3, 4, 5, 9, 10, 11))
    assert found[1][6] == 12
    same(read(tmp_path, lost_frames=0), ONE[[0, 1, 2, 6, 7, 8]])


def test_folders_that_are_given_one_by_one_follow_each_other(tmp_path):
    paths = save(tmp_path, "day {c}/f{t}.tif", TWO)
    paths[7].unlink()
    same(read([tmp_path / "day 1", tmp_path / "day 0"]), [*without(TWO[:, 1], 3), *ONE])


def test_recordings_need_not_be_numbered(tmp_path):
    for minute, name in enumerate(("fish1_a_1", "fish1_a_2", "fish1_a_9", "fish2_b_1")):
        record(tmp_path / f"{name}.tif", ONE[:2], started=f"2026-03-01T22:0{minute}:00+00:00")
    assert read(tmp_path)[1][::2] == [0, 60, 120, 180]


def test_numbered_arrays_in_hdf5(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as one, h5py.File(tmp_path / "b.h5", "w") as two:
        for t in {*range(12)} - {3}:
            one[f"frame_{t}"] = ONE[t]
            two[f"c0/t{t}"], two[f"c1/t{t}"] = TWO[t]
    same(read(tmp_path / "a.h5"), without(ONE, 3))
    with pytest.raises(InputError, match=r"more than one count.*--dataset"):
        read(tmp_path / "b.h5")
    same(read(tmp_path / "b.h5", dataset="c1"), without(TWO[:, 1], 3))
