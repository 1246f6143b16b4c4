"""A job on a real scheduler, with real workers."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from distributed import LocalCluster

from lfcore.batch import cluster as engine
from lfcore.reconstruction.tcd.model_files import shipped_model
from plenoscope import InputError, reconstruct_to_file
from tests.support.clusters import cluster
from tests.support.time_series import QUICK, SCOPE, batches_done, content, series
from tests.support.waiting import wait_for


def test_workers_give_what_one_process_gives_whichever_of_them_is_lost(tmp_path):
    def job(name, frames, **options):
        return reconstruct_to_file(frames, SCOPE, tmp_path / name, **options)

    model = shutil.copy(shipped_model(), tmp_path / "mine.safetensors")
    long = np.concatenate([series(27)] * 20)
    job("short.tif", series(11), model=model)
    job("long.tif", long, **QUICK)
    with (
        ThreadPoolExecutor(1) as background,
        cluster(tmp_path, 2, torch.get_num_threads()) as (address, scheduler, workers),
    ):
        with pytest.raises(InputError, match="iterations are a setting of the method rld"):
            job("bad.tif", series(11), iterations=3, scheduler=address)
        job("spread.tif", series(11), model=model, scheduler=address)
        assert content(tmp_path / "spread.tif") == content(tmp_path / "short.tif")

        for _, notes in workers:
            notes.write_text("")
        running = background.submit(job, "lost.tif", long, scheduler=address, **QUICK)
        wait_for(lambda: all(notes.read_text().count("process") > 2 for _, notes in workers))
        workers[0][0].kill()
        assert not running.done()
        running.result(120)
        assert content(tmp_path / "lost.tif") == content(tmp_path / "long.tif")
        assert [notes.read_text().count("__init__") for _, notes in workers] == [1, 1]

        running = background.submit(job, "moved.tif", long, scheduler=address, **QUICK)
        wait_for(lambda: batches_done(tmp_path / "moved.tif") > 2)
        scheduler.kill()
        with pytest.raises(InputError, match="the scheduler was lost"):
            running.result(120)
    assert job("moved.tif", long, **QUICK).resumed_frames > 16
    assert content(tmp_path / "moved.tif") == content(tmp_path / "long.tif")


def test_an_address_that_makes_no_sense(tmp_path):
    with pytest.raises(InputError, match="nonsense://here: no Dask scheduler"):
        reconstruct_to_file(series(3), SCOPE, tmp_path / "out.tif", scheduler="nonsense://here")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("fault", "words"), [("paused", "--memory-limit 0"), ("bare", "need this same Plenoscope")]
)
def test_a_cluster_that_cannot_do_the_work_says_so(tmp_path, monkeypatch, fault, words):
    def lacking(*_):
        raise ModuleNotFoundError("No module named 'torch'")

    monkeypatch.setattr(engine, "_STALLED_S", 0.1)
    monkeypatch.setattr(engine, "LocalEngine", lacking)
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    limit = "10 MB" if fault == "paused" else 0
    with LocalCluster(n_workers=1, processes=False, memory_limit=limit, **local) as own:
        wait_for(lambda: not limit or own.workers[0].status.name == "paused")
        with pytest.raises(InputError, match=words):
            reconstruct_to_file(
                series(3), SCOPE, tmp_path / "a.tif", scheduler=own.scheduler_address
            )
