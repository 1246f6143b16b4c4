"""The files of view models and of the disparity network: stored ones, and bad ones."""

import gzip
from pathlib import Path

import numpy as np
import pytest
import torch

import plenoscope
from lfcore.io.arrays import ArrayFormat
from lfcore.plenoptic.stereo.network import load_network
from lfcore.plenoptic.views.models import load_view_model
from plenoscope import InputError
from tests.support.paths import STORED
from tests.support.walls import wall

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def test_models_of_version_1_open():
    model = load_view_model(STORED / "version-1-views.safetensors", CPU)
    assert (model.preset, model.config.blocks, model.config.width) == ("ddasr-s", (1,), 8)
    true = wall(1, (3, 3)).views
    made = plenoscope.upsample(true[::2, ::2], STORED / "version-1-views.safetensors").views
    plain = true[::2, ::2].mean((0, 1))
    assert np.abs(made[1, 1] * 1.0 - true[1, 1]).mean() < 0.95 * np.abs(plain - true[1, 1]).mean()
    made = plenoscope.upsample(true[::2, ::2], STORED / "version-1-slim.safetensors").views
    assert np.abs(made[1, 1] * 1.0 - true[1, 1]).mean() < 0.5 * np.abs(plain - true[1, 1]).mean()


def test_a_disparity_model_of_version_1_opens():
    """Its network has only one size. So that it packs small, each weight counts from 0 to 6."""
    packed = (STORED / "version-1-disparity.safetensors.gz").read_bytes()
    Path("m.st").write_bytes(gzip.decompress(packed))
    for weight in load_network(Path("m.st")).state_dict().values():
        assert weight.flatten().equal(torch.arange(weight.numel()) % 7.0)


@pytest.mark.parametrize(
    ("kind", "version", "message"),
    [
        ("view model", 2, "newer Plenoscope"),
        ("view model", 1, "damaged"),
        ("model", 1, "not a view"),
    ],
)
def test_other_model_files_are_refused(kind, version, message):
    ArrayFormat(kind, version).write(
        Path("m.st"), {}, {"preset": "slim", "config": {"blocks": [1]}}
    )
    with pytest.raises(InputError, match=f"m.st: .*{message}"):
        plenoscope.upsample(wall(1), "m.st")


def test_a_newer_disparity_model_is_refused():
    ArrayFormat("disparity model", 2).write(Path("m.st"), {}, {})
    with pytest.raises(InputError, match="newer Plenoscope"):
        load_network(Path("m.st"))
