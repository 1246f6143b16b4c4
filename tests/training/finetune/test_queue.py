"""The fine-tune queue and the model history, on disk."""

import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import tifffile

from lfcore.calibration.scope import LensletScope
from lfcore.io.arrays import ArrayFormat
from lfcore.reconstruction.quality.verdict import Verdict
from lfcore.training.finetune import queue as tuning_queue
from lfcore.training.finetune.history import ModelHistory
from lfcore.training.finetune.queue import TuningQueue, enqueue
from plenoscope import InputError, Reconstructor, Volume, simulate
from tests.support.microscopes import SMALL, TINY
from tests.support.paths import STORED

ODD = Verdict(12.0, 8.0, True, "unfamiliar", 12.0, 0.02)


@pytest.fixture(scope="module")
def made(scope):
    return [simulate(scope, specimen="muscle", lenslets=(10, 12), seed=i) for i in range(6)]


def names(queue, scope=None):
    return [entry.name for entry in queue.entries(scope)]


def test_only_unfamiliar_frames_come_by_themselves_and_they_survive_a_restart(scope, made):
    queue, frame = TuningQueue(), made[0].frame
    for verdict in (None, Verdict(1, 8, False), replace(ODD, cause="calibration")):
        assert queue.add(frame, scope, verdict) is None
    queue.add(frame.astype(">u2"), scope, ODD, volume=made[0].truth.data)
    (entry,) = TuningQueue().entries(scope)
    assert np.array_equal(entry.frame(), frame) and entry.scope().optics == SMALL
    assert entry.verdict == ODD and entry.thumbnail.shape == (80, 96) and not entry.by_hand
    assert queue.entries() == queue.entries(scope)
    queue.remove(entry)
    assert not list(queue.folder.iterdir())


def test_near_duplicates_are_left_out_whatever_their_noise_gain_and_offset(scope, made):
    queue, rng = TuningQueue(), np.random.default_rng(0)
    vignetting = np.linspace(1, 0.2, 108)
    for one in made:
        assert queue.add(one.frame * vignetting, scope, ODD)
        assert not queue.add(rng.poisson(one.frame * vignetting / 10) + 100, scope, ODD)
    assert queue.add(np.zeros((90, 108)), scope, by_hand=True)
    assert not queue.add(np.full((90, 108), 7.0), scope, by_hand=True)


def test_microscopes_are_kept_apart_but_not_their_depths_or_frame_sizes(scope, made):
    queue, frame = TuningQueue(), made[0].frame
    deeper = LensletScope.rectified(replace(SMALL, z_max_um=14), 9)
    other = LensletScope.rectified(replace(SMALL, magnification=60), 9)
    first, second = queue.add(frame, scope, ODD), queue.add(frame[:72], deeper, ODD)
    third = queue.add(frame, other, ODD)
    assert names(queue, scope) == [first.name, second.name] and names(queue, other) == [third.name]
    assert second.scope().optics.z_max_um == 14
    with pytest.raises(InputError, match="calibrated for"):
        queue.add(frame, replace(scope, frame_shape=(99, 99)), ODD)


@pytest.mark.parametrize("cap", [{"max_frames": 3}, {"max_bytes": 100_000}])
def test_a_full_queue_drops_its_oldest_but_never_the_users_own(scope, made, cap):
    queue = TuningQueue(**cap)
    own = queue.add(made[0].frame, scope, by_hand=True)
    added = [queue.add(one.frame, scope, ODD).name for one in made[1:]]
    assert names(queue) == [own.name, *added[-2:]]
    assert sum(path.stat().st_size for path in queue.folder.iterdir()) <= queue.max_bytes
    for one in made[1:3]:
        queue.add(one.frame, scope, by_hand=True)
    assert queue.add(made[3].frame, scope, ODD) is None
    with pytest.raises(InputError, match="no room"):
        queue.add(made[3].frame, scope, by_hand=True)
    assert len(names(queue)) == 3


def test_threads_may_add_and_list_at_once(scope, made):
    queue = TuningQueue(max_frames=6)
    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(queue.add, one.frame, scope, ODD) for one in made * 3]
        while not all(job.done() for job in jobs):
            assert not any(entry.problem for entry in queue.entries())
    assert sum(job.result() is not None for job in jobs) == len(names(queue)) == 6


def test_two_programs_share_a_queue(scope, made, monkeypatch):
    """One takes the scope's last frame off while the other is writing the next."""
    one, other, write, jobs = TuningQueue(), TuningQueue(), tuning_queue.atomic_write, []
    first = one.add(made[0].frame, scope, ODD)
    with ThreadPoolExecutor(1) as pool:

        def slowly(path):
            jobs.append(pool.submit(other.remove, first))
            time.sleep(0.2)
            return write(path)

        monkeypatch.setattr(tuning_queue, "atomic_write", slowly)
        second = one.add(made[1].frame, scope, ODD)
    assert [job.result() for job in jobs] == [None] and names(other) == [second.name]
    assert second.scope().optics == SMALL


def test_adding_a_frame_again_mends_its_calibration_or_its_file_and_keeps_it(scope, made):
    queue, frame = TuningQueue(max_frames=1), made[0].frame
    queue.add(frame, scope, ODD)
    assert enqueue(queue, scope, [frame, frame + 1]) == 1
    assert queue.add(made[1].frame, scope, ODD) is None

    assert enqueue(queue, replace(scope, grid_error_px=0.125), [frame]) == 1
    (entry,) = queue.entries()
    assert entry.scope().grid_error_px == 0.125 and len(list(queue.folder.iterdir())) == 2

    content = bytearray(entry.path.read_bytes())
    content[len(content) // 2] ^= 1
    entry.path.write_bytes(content)
    assert enqueue(queue, entry.scope(), [frame]) == 1
    assert np.array_equal(queue.entries()[0].frame(), frame)


def test_a_true_stack_is_never_lost_without_a_word(scope, made, tmp_path, caplog, monkeypatch):
    frame, path = made[0].frame, tmp_path / "true.tif"
    made[0].truth.save(path)
    small = TuningQueue(tmp_path, max_bytes=50_000)
    own = small.add(frame, scope, by_hand=True)
    with pytest.raises(InputError, match="no room"):
        enqueue(small, scope, [frame + 1], [path])
    assert names(small) == [own.name]

    queue = TuningQueue()
    assert enqueue(queue, scope, [frame, frame + 1], [path, path]) == 1
    assert "true.tif, as a frame like its own" in caplog.text
    assert enqueue(queue, replace(scope, grid_error_px=0.125), [frame]) == 0
    (entry,) = queue.entries()
    queue.max_bytes = queue.nbytes
    queue.attach_truth(entry, path)

    read = tuning_queue.read_truth
    monkeypatch.setattr(tuning_queue, "read_truth", lambda *a: queue.remove(entry) or read(*a))
    with pytest.raises(InputError, match="has left the queue"):
        queue.attach_truth(entry, path)
    assert not queue.nbytes


def test_a_true_stack_must_span_the_frames_volume(scope, made, tmp_path):
    queue, truth, path = TuningQueue(), made[0].truth, tmp_path / "true.tif"
    entry = queue.add(made[0].frame, scope, ODD)
    for data, cause in ((truth.data[:7], "spans"), (0 * truth.data, "shows a specimen")):
        Volume(data, truth.info).save(path, overwrite=True)
        with pytest.raises(InputError, match=f"true.tif: .*{cause}"):
            queue.attach_truth(entry, path)
    tifffile.imwrite(path, truth.data[:, :30])
    with pytest.raises(InputError, match="has no voxel size"):
        queue.attach_truth(entry, path)
    assert not queue.entries()[0].has_truth

    truth.save(path, overwrite=True)
    with pytest.raises(InputError, match="2 frames, but 1 true"):
        enqueue(queue, scope, [made[1].frame, made[2].frame], [path])
    assert enqueue(queue, scope, [made[0].frame], [path]) == 1
    path.unlink()
    (entry,) = queue.entries()
    assert entry.has_truth and np.array_equal(entry.truth(), truth.data)


def test_damaged_and_newer_files_are_listed_with_their_problem(scope, made):
    queue = TuningQueue()
    cut, newer, whole = (queue.add(one.frame, scope, ODD) for one in made[:3])
    content, polled = cut.path.read_bytes(), TuningQueue()
    cut.path.write_bytes(content[:500])
    assert polled.entries()[0].problem and polled.entries() == polled.entries()
    cut.path.write_bytes(content)
    assert not polled.entries()[0].problem
    cut.path.write_bytes(content[:500])
    ArrayFormat("queued frame", 2).write(newer.path, {}, {})
    (queue.folder / "Thumbs.db").touch()
    first, second, third = TuningQueue().entries(scope)
    assert "damaged" in first.problem and "newer Plenoscope" in second.problem and not third.problem
    queue.remove(first)
    assert names(queue) == [newer.name, whole.name]


def test_a_stored_queue_and_history_of_version_1_open(tmp_path):
    folder = shutil.copytree(STORED / "finetune-1", tmp_path / "copy")
    scope, history = LensletScope.rectified(TINY, 7), ModelHistory(folder)
    entry = TuningQueue(folder).entries(scope)[0]
    assert entry.truth().shape == (5, 24, 24) and entry.scope().optics == TINY
    (model,) = history.models(scope)
    assert history.chosen(scope) == model.path and history.offered(scope) is None
    (result,) = Reconstructor(scope, (42, 42), model=model.path).process([entry.frame()])
    assert result.verdict.distance < result.verdict.threshold
    assert result.volume.sum() == pytest.approx(entry.truth().sum(), rel=0.15)


def test_what_the_window_polls_loads_no_torch():
    modules = "queue", "history", "process"
    imports = "; ".join(f"import lfcore.training.finetune.{module}" for module in modules)
    subprocess.run(
        [sys.executable, "-c", f"{imports}; import sys; assert 'torch' not in sys.modules"],
        check=True,
    )
