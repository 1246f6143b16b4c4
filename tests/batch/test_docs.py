"""The examples of docs/batch.md."""

import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
import tifffile

from plenoscope.cli import main
from tests.support.clusters import cluster
from tests.support.docs import examples
from tests.support.time_series import SCOPE, record, series, volumes


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SCOPE.save("my.scope")
    Path("night").mkdir()
    tifffile.imwrite("night/1.tif", series(2))
    tifffile.imwrite("two.tif", series(6))
    record(Path("recording.tif"), series(2))


def test_commands():
    for command in examples("docs/batch.md", "sh").splitlines():
        assert main(command.split()[1:]) == 0
    assert volumes("night.ome.zarr").shape == volumes("recording.ome.tif").shape == (2, 5, 40, 48)
    assert volumes("two.ome.tif").shape == (2, 2, 5, 40, 48)
    assert volumes("thin.ome.tif").shape == (2, 7, 40, 48)


def test_the_slurm_recipe_with_a_local_cluster_in_its_place(tmp_path, monkeypatch):
    @contextmanager
    def local(**_):
        with cluster(tmp_path, 1, 1) as (address, *_):
            yield SimpleNamespace(scale=dict, scheduler_address=address)

    monkeypatch.setitem(sys.modules, "dask_jobqueue", SimpleNamespace(SLURMCluster=local))
    exec(examples("docs/batch.md", "python"), {})
    assert volumes("cluster.ome.zarr").shape == (2, 5, 40, 48)
