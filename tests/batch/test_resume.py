"""Jobs that are broken off, and jobs with bad files."""

import errno
import json
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
import zarr

from lfcore.batch.engine import LocalEngine
from lfcore.batch.journal import Journal, WorkFolder
from lfcore.batch.runner import estimate
from lfcore.common.progress import Cancelled, Progress
from lfcore.io.volumes.ome_tiff import TiffVolumes
from lfcore.io.volumes.reader import open_result
from plenoscope import InputError, reconstruct, reconstruct_to_file
from plenoscope.cli import main
from tests.support.releases import pretend_release
from tests.support.time_series import (
    QUICK,
    SCOPE,
    batches_done,
    content,
    save_as_micromanager,
    series,
    start,
    volumes,
)
from tests.support.waiting import wait_for

FRAMES = 27
COMMAND = "night --scope my.scope --method rld --iterations 2 -o out.tif"


@pytest.fixture(autouse=True)
def night(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SCOPE.save("my.scope")
    Path("night").mkdir()
    for t, frame in enumerate(series(FRAMES)):
        tifffile.imwrite(f"night/{t}.tif", frame)


@pytest.fixture
def computed(monkeypatch):
    """Holds every frame that goes through the operator."""
    frames, process = [], LocalEngine.process
    monkeypatch.setattr(LocalEngine, "process", lambda *a: frames.extend(a[2]) or process(*a))
    return frames


def job(output="out.tif", inputs="night", **options):
    return reconstruct_to_file(inputs, SCOPE, output, **QUICK | options)


def dry_run(**options):
    return estimate("night", SCOPE, "out.tif", **QUICK | options)


def break_off(output="out.tif", share=0.5, **options):
    class Watcher(Progress):
        def report(self, done=None, text=""):
            if done is not None and done >= share:
                raise Cancelled

    with pytest.raises(Cancelled):
        job(output, watcher=Watcher(), **options)


def moments_of_a_kill(monkeypatch, run):
    """Return copies of the folder "job" before each step of `run`, as a kill would leave it."""
    moments = []

    def copying(step):
        def copy_first(*arguments, **named):
            if "/c/" not in Path(str(arguments[-1])).as_posix():  # Not for each Zarr chunk.
                moments.append(shutil.copytree("job", f"moment {len(moments)}"))
            return step(*arguments, **named)

        return copy_first

    steps = (Path, "replace"), (Path, "unlink"), (shutil, "rmtree"), (Journal, "add")
    with monkeypatch.context() as patch:
        for owner, step in steps:
            patch.setattr(owner, step, copying(getattr(owner, step)))
        run()
    assert len(moments) > 8
    return list({str(content(path)): path for path in map(Path, moments)}.values())


@pytest.mark.parametrize("name", ["out.tif", "out.zarr"])
def test_a_resumed_series_has_the_bytes_of_an_unbroken_one(name, computed):
    frames = series(FRAMES).copy()
    frames[:2], frames[12:] = 0, frames[12:] // 100
    options = {"inputs": frames, "method": "tcd", "iterations": None}
    unbroken = job(f"whole/{name}", **options)
    break_off(name, **options)
    assert not Path(name).exists() and open_result(Path(f"{name}.unfinished")) is None
    computed.clear()
    report = job(name, **options)
    assert 0 < len(computed) == FRAMES - report.resumed_frames < FRAMES
    assert content(Path(name)) == content(Path("whole", name)) and report.icd == unbroken.icd
    assert not Path(f"{name}.unfinished").exists()


@pytest.mark.parametrize(
    ("name", "options"),
    [("out.tif", {"projections": True}), ("out.zarr", {"dtype": "uint16", "overwrite": True})],
)
def test_a_kill_before_any_step_on_the_disk_loses_nothing(monkeypatch, name, options):
    options = options | {"frames": slice(9)}
    if "overwrite" in options:
        job(f"job/{name}", frames=slice(1))
    moments = moments_of_a_kill(monkeypatch, lambda: job(f"job/{name}", **options))
    whole = content(Path("job"))
    for moment in moments:
        try:
            job(moment / name, **options)
        except InputError as error:
            assert "already exists" in str(error)
        assert content(moment) == whole


def test_a_kill_while_earlier_volumes_are_set_aside_neither_loses_nor_doubles_them(monkeypatch):
    break_off("job/out.tif", share=0.2)
    options = {"frames": slice(2), "overwrite": True}
    moments = moments_of_a_kill(monkeypatch, lambda: job("job/out.tif", **options))
    whole = content(Path("job"))
    assert set(whole) == {Path("out.tif"), Path("out.kept.tif")}
    for moment in moments:
        job(moment / "out.tif", **options)
        assert content(moment) == whole


def test_a_kill_while_volumes_move_to_a_new_journal_loses_none(monkeypatch, computed):
    for t in (*range(8), *range(16, FRAMES)):
        Path(f"night/{t}.tif").rename(f"{t}.tif")
    break_off("job/out.tif", share=1)
    for t in range(8):
        Path(f"{t}.tif").rename(f"night/{t}.tif")
    moments = moments_of_a_kill(monkeypatch, lambda: job("job/out.tif"))
    whole = content(Path("job"))
    np.testing.assert_array_equal(volumes("job/out.tif"), reconstruct("night", SCOPE, **QUICK).data)
    for moment in moments:
        computed.clear()
        try:
            job(moment / "out.tif")
        except InputError as error:
            assert "already exists" in str(error)
        assert len(computed) <= 8 and content(moment) == whole


@pytest.mark.parametrize("name", ["out.ome.tif", "out.ome.zarr"])
def test_a_job_that_starts_afresh_gives_up_its_finished_volumes(name, caplog):
    """They are float32 whatever was asked for, and no later start replaces them."""
    kept = [Path(name.replace("out", stem)) for stem in ("out.kept", "out.kept-2")]
    break_off(name, dtype="uint16", frames=slice(1, None))
    (note,) = estimate("night", SCOPE, name, overwrite=True, **QUICK).notes
    assert "will start afresh" in note and not kept[0].exists()
    break_off(name, share=0.2, iterations=3, overwrite=True)
    assert f"The 16 frames that it had finished are kept in {kept[0]}" in caplog.text
    (note,) = job(name, inputs=series(2), iterations=3, overwrite=True).notes
    assert "other inputs" in note and note.endswith(str(kept[1]))

    first = reconstruct("night", SCOPE, frames=slice(1, 17), **QUICK).data
    second = reconstruct("night", SCOPE, frames=slice(8), **QUICK | {"iterations": 3}).data
    np.testing.assert_array_equal(volumes(kept[0]), first)
    np.testing.assert_array_equal(volumes(kept[1]), second)
    with open_result(kept[0]) as result:
        assert (result.metadata["frames"], result.metadata["iterations"]) == ([1, 17, 1], 2)


def test_volumes_that_there_is_no_room_to_keep_stay_in_their_folder(monkeypatch):
    break_off()
    before = content(Path("out.tif.unfinished"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=500_000))
    for run in (job, dry_run):
        with pytest.raises(InputError, match=r"kept\.tif: needs .* delete out\.tif\.unfinished"):
            run(frames=slice(1), overwrite=True)
    assert content(Path("out.tif.unfinished")) == before


def test_a_dry_run_counts_the_room_that_unfinished_work_holds(monkeypatch):
    whole = dry_run()
    break_off()
    lacking = whole.bytes_at_work - 4 * 16 * int(np.prod(whole.shape[1:]))
    disk = SimpleNamespace(free=lacking)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk)
    dry_run()
    disk.free -= 1
    with pytest.raises(InputError, match=r"out\.tif: needs"):
        dry_run()
    Path("out.tif.unfinished/made/half.tif").write_bytes(b"A job would delete this first.")
    dry_run()
    disk.free = whole.bytes_at_work - 1000  # Enough for the kept file, but not to start afresh.
    with pytest.raises(InputError, match=r"out\.tif: needs"):
        dry_run(iterations=3, overwrite=True)
    disk.free = whole.bytes_at_work
    assert dry_run(iterations=3, overwrite=True).notes


def test_a_kept_file_is_named_to_the_batch_tab_before_the_job_fails(monkeypatch, capsys):
    def fail(*_):
        raise InputError("out of luck")

    break_off()
    monkeypatch.setattr(LocalEngine, "process", fail)
    command = f"reconstruct {COMMAND} --iterations 3 --overwrite --progress-as-json"
    assert main(command.split()) == 2
    lines = map(json.loads, capsys.readouterr().out.splitlines())
    (note,) = (line["kept"] for line in lines if "kept" in line)
    assert note.endswith("out.kept.tif")


@pytest.mark.parametrize("options", [{}, {"iterations": 3, "overwrite": True}])
def test_a_copy_that_fills_the_disk_gives_its_room_back(monkeypatch, options):
    """The volumes are copied to a new journal as a file was added, or else to a kept file."""
    break_off()
    before, write = content(Path("out.tif.unfinished")), TiffVolumes.write
    shutil.copy("night/0.tif", f"night/{FRAMES}.tif")

    def filling(store, index, *volumes):
        if index == 8:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(store, index, *volumes)

    monkeypatch.setattr(TiffVolumes, "write", filling)
    with pytest.raises(InputError, match="No space"):
        job(**options)
    assert content(Path("out.tif.unfinished")) == before


def test_an_earlier_releases_output_is_kept_when_its_bad_file_is_mended(monkeypatch, computed):
    good = Path("night/2.tif").read_bytes()
    Path("night/2.tif").write_bytes(b"")
    with monkeypatch.context() as patch:
        pretend_release(patch, "0.0.1")
        job(frames=slice(11))
    before = volumes("out.tif")
    Path("night/2.tif").write_bytes(good)
    computed.clear()
    assert not job(frames=slice(11)).failed and len(computed) == 11
    np.testing.assert_array_equal(volumes("out.kept.tif"), before)


@pytest.mark.parametrize("name", ["out.tif", "out.zarr"])
def test_volumes_that_a_power_cut_lost_are_made_again(name):
    job(f"whole/{name}")
    break_off(name, share=0.8)
    run = Path(f"{name}.unfinished/run-0000")
    torn = run / "volumes" / "0/c/9/0/0/0" if name == "out.zarr" else run / "volumes"
    os.truncate(torn, torn.stat().st_size // 2)
    with (run / "journal").open("ab") as journal:
        journal.write(b'{"volumes": [{"pe')
    assert job(name).resumed_frames == 8
    assert content(Path(name)) == content(Path("whole", name))


def test_a_real_kill_and_a_real_interrupt():
    tifffile.imwrite("long.tif", np.concatenate([series(FRAMES)] * 30))
    command = COMMAND.replace("night", "long.tif").split()
    for end in ("kill", "terminate"):
        before = batches_done("out.tif")
        with start(*command) as process:
            wait_for(lambda: batches_done("out.tif") > before + 1)  # noqa: B023
            getattr(process, end)()
        assert not Path("out.tif").exists()
    assert process.returncode == 130 or sys.platform == "win32"
    assert job(inputs="long.tif").resumed_frames >= 32
    whole = reconstruct("long.tif", SCOPE, **QUICK).data
    np.testing.assert_array_equal(volumes("out.tif"), whole)


def test_a_full_disk(monkeypatch):
    write = TiffVolumes.write

    def filling(store, index, *volumes):
        if index == 16:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(store, index, *volumes)

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=500_000))
        with pytest.raises(InputError, match=r"out\.tif: needs 1\.1 MB, .* 500\.0 kB free"):
            job()
        assert not list(Path().glob("out*"))
    with monkeypatch.context() as patch:
        patch.setattr(TiffVolumes, "write", filling)
        with pytest.raises(InputError, match=r"out\.tif: cannot be written: No space"):
            job()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=500_000))
    assert job().resumed_frames == 16
    np.testing.assert_array_equal(volumes("out.tif"), reconstruct("night", SCOPE, **QUICK).data)


def test_only_overwrite_replaces_other_work():
    break_off()
    before = content(Path("out.tif.unfinished"))
    with pytest.raises(InputError, match=r"other settings \(iterations\).*--overwrite"):
        job(iterations=3)
    with pytest.raises(InputError, match=r"other inputs \(0\.tif"):
        job(inputs="night/1*.tif")
    with WorkFolder(Path("out.tif")), pytest.raises(InputError, match="another job"):
        job(overwrite=True)
    assert content(Path("out.tif.unfinished")) == before
    assert job(iterations=3, overwrite=True).resumed_frames == 0

    before = content(Path("out.tif"))
    with pytest.raises(InputError, match="already exists"):
        job(iterations=3)
    break_off(overwrite=True)
    with pytest.raises(InputError, match="already exists"):
        job()
    assert content(Path("out.tif")) == before
    assert job(overwrite=True).resumed_frames == 16


def test_no_input_and_no_foreign_folder_is_replaced():
    shutil.copytree("night", "mine.zarr")
    job("made.zarr", frames=slice(1))
    shutil.copytree("night", "made.zarr/raw")
    zarr.create_array("raw.zarr", data=series(3))
    for output, inputs, cause in (
        ("raw.zarr", "night", "another program's"),
        ("raw.zarr/out.zarr", "raw.zarr", "lies in the input"),
        ("night/3.tif", "night", "also an input"),
        ("mine.zarr", "night", "is a folder"),
        ("made.zarr", "made.zarr/raw", "also an input"),
    ):
        with pytest.raises(InputError, match=cause):
            job(output, inputs, overwrite=True)
    for _ in range(2):  # The output among the frames is not taken for more of them.
        assert job("night/out.tif", overwrite=True, projections=True).frames == FRAMES


@pytest.mark.parametrize("kept", [0, 500])
def test_a_bad_file_keeps_its_place_in_time_until_it_is_mended(capsys, computed, kept):
    job("whole/out.tif")
    good = Path("night/20.tif").read_bytes()
    Path("night/20.tif").write_bytes(good[:kept])
    for _ in range(2):
        computed.clear()
        assert main(["reconstruct", *COMMAND.split(), "--json"]) == 2
        out, err = capsys.readouterr()
        report = json.loads(out)
        assert (report["missing_frames"], len(report["icd"])) == ([20], FRAMES)
        assert report["failed"][0]["file"] == str(Path("night/20.tif")) and "20.tif: is" in err
    assert not computed
    assert np.isnan(volumes("out.tif")).all((1, 2, 3)).nonzero()[0].tolist() == [20]
    np.testing.assert_array_equal(volumes("out.tif")[24:], volumes("whole/out.tif")[24:])
    with open_result(Path("out.tif")) as result:
        assert result.missing(20) and not result[20].data.any() and not result.missing(19)
    with pytest.raises(InputError, match=r"20\.tif"):
        reconstruct("night", SCOPE, **QUICK)
    with pytest.raises(InputError, match="already exists"):
        job(iterations=3)

    Path("night/20.tif").write_bytes(good)
    computed.clear()
    assert main(["reconstruct", *COMMAND.split()]) == 0
    assert len(computed) == 8  # The batch with the mended frame.
    np.testing.assert_array_equal(volumes("out.tif"), volumes("whole/out.tif"))


def test_a_bad_stack_asks_for_its_length_and_can_be_mended_halfway(computed):
    for name, part in zip("abc", np.split(series(FRAMES), [20, 22]), strict=True):
        tifffile.imwrite(f"{name}.tif", part)
    good = Path("b.tif").read_bytes()
    Path("b.tif").write_bytes(good[:9000])
    with pytest.raises(InputError, match=r"b\.tif: is damaged.*--lost-frames N"):
        job(inputs="?.tif")
    report = job("without.tif", "?.tif", lost_frames=2)
    assert (report.frames, report.missing_frames) == (FRAMES, [20, 21])
    assert job("closed.tif", "?.tif", lost_frames=0).frames == FRAMES - 2

    break_off(inputs="?.tif", lost_frames=2)
    Path("b.tif").write_bytes(good)
    computed.clear()
    assert not job(inputs="?.tif").failed and len(computed) < FRAMES
    np.testing.assert_array_equal(volumes("out.tif"), reconstruct("night", SCOPE, **QUICK).data)


@pytest.mark.parametrize("finish", [job, break_off])
def test_another_number_of_lost_frames_moves_the_finished_volumes(finish):
    """A range of frames keeps the output's shape the same, so only the frames' places tell."""
    for name, part in zip("abc", np.split(series(FRAMES), [2, 5]), strict=True):
        tifffile.imwrite(f"{name}.tif", part, photometric="minisblack")
    Path("b.tif").write_bytes(b"")
    options = {"inputs": "?.tif", "frames": slice(20)}
    finish(lost_frames=1, **options)
    assert job(lost_frames=3, **options).missing_frames == [2, 3, 4]
    fresh = reconstruct(series(FRAMES)[5:20], SCOPE, **QUICK).data
    np.testing.assert_allclose(volumes("out.tif")[5:], fresh, atol=1e-5 * fresh.max())


def test_a_file_that_is_missing_keeps_its_time_point_until_it_is_back(capsys):
    Path("night/5.tif").rename("aside.tif")
    assert main(["reconstruct", *COMMAND.split(), "--frame-interval", "0.5"]) == 2
    assert "5.tif: is missing" in capsys.readouterr().err
    with open_result(Path("out.tif")) as result:
        assert len(result) == FRAMES and result.missing(5) and result.time_s(6) == 3
    assert not job("before.tif", frames=slice(5)).failed
    assert job("closed.tif", in_order=True).frames == FRAMES - 1
    Path("aside.tif").rename("night/5.tif")
    assert main(["reconstruct", *COMMAND.split(), "--frame-interval", "0.5"]) == 0
    np.testing.assert_array_equal(volumes("out.tif"), reconstruct("night", SCOPE, **QUICK).data)


@pytest.mark.parametrize("name", ["a.tif", "a.zarr", "night"])
def test_an_input_that_is_rewritten_during_a_job_stops_it(name):
    def save(frames):
        if name == "night":
            for t, frame in enumerate(frames):
                tifffile.imwrite(f"night/{t}.tif", frame)
        elif name == "a.tif":
            tifffile.imwrite(name, frames)
        else:
            zarr.create_array(name, data=frames, chunks=(1, *frames.shape[1:]), overwrite=True)

    class Rewriter(Progress):
        def report(self, done=None, text=""):
            if text.startswith("8 of"):
                save(frames[::-1])

    save(frames := np.concatenate([series(FRAMES)] * 2))
    with pytest.raises(InputError, match="has changed since the job began"):
        job(inputs=name, watcher=Rewriter())
    assert not Path("out.tif").exists()
    job(inputs=name, overwrite=True)
    np.testing.assert_array_equal(
        volumes("out.tif"), reconstruct(frames[::-1], SCOPE, **QUICK).data
    )


def test_the_file_of_another_position_is_an_input_too():
    for position in range(2):
        save_as_micromanager(Path("mm"), series(3)[:, None], 3, position=position, positions=2)
    with pytest.raises(InputError, match="also an input"):
        job("mm/run_MMStack_Pos1.ome.tif", "mm", position=0, overwrite=True)


def test_a_job_that_was_finishing_among_its_frames_does_not_read_its_own_work():
    break_off("night/out.tif", inputs="night/**/*.tif", dtype="uint16")
    Path("night/out.tif.unfinished/made/out.tif").write_bytes(bytes(99))
    report = job("night/out.tif", "night/**/*.tif", dtype="uint16")
    assert (report.frames, report.failed) == (FRAMES, [])


def test_one_bad_frame_does_not_give_a_result_up_to_other_work():
    def save(name):
        Path(name).parent.mkdir(exist_ok=True)
        tifffile.imwrite(name, series(11), compression="zlib")

    save("one/a.tif")
    save("two/a.tif")
    with tifffile.TiffFile("one/a.tif") as tiff, Path("one/a.tif").open("rb+") as file:
        file.seek(tiff.pages[9].dataoffsets[0])
        file.write(bytes(99))
    assert job(inputs="one").missing_frames == [9]
    before = content(Path("out.tif"))
    with pytest.raises(InputError, match="already exists"):
        job(inputs="two")

    save("one/a.tif")
    Path("out.preview.mp4").write_text("somebody's")
    with pytest.raises(InputError, match="already exists"):
        job(inputs="one", movie=True)
    break_off(overwrite=True, iterations=3)
    with pytest.raises(InputError, match="was begun with other settings"):
        job(inputs="one")
    assert content(Path("out.tif")) == before
    shutil.rmtree("out.tif.unfinished")
    assert not job(inputs="one").failed


def test_progress_does_not_start_again_while_the_files_are_finished():
    told = []
    job(dtype="uint16", watcher=SimpleNamespace(report=lambda *news: told.append(news)))
    shares, texts = zip(*told, strict=True)
    assert list(shares) == sorted(shares) and texts[-1] == "Finishing, 96%"


def test_a_dry_run_refuses_what_the_run_would():
    break_off()
    before = content(Path("out.tif.unfinished"))
    assert estimate("night", SCOPE, "out.tif", **QUICK).frames == FRAMES
    with pytest.raises(InputError, match=r"was begun with other settings \(iterations\)"):
        estimate("night", SCOPE, "out.tif", **QUICK | {"iterations": 3})
    Path("out.tif").write_text("somebody's")
    with pytest.raises(InputError, match="already exists"):
        estimate("night", SCOPE, "out.tif", **QUICK)
    assert content(Path("out.tif.unfinished")) == before


def test_a_dry_run_tells_the_size_and_writes_nothing(capsys):
    assert main(["reconstruct", *COMMAND.split(), "--dry-run", "--json"]) == 0
    told = json.loads(capsys.readouterr().out)
    assert not list(Path().glob("out*")) and told["seconds"] > 0
    assert tuple(told["shape"]) == job().shape
    assert told["bytes"] == pytest.approx(Path("out.tif").stat().st_size, rel=0.05)
