"""A model file holds data, and a bad one gets a message."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch

from lfcore.calibration.scope import LensletScope
from lfcore.reconstruction.tcd.live import LiveConfig, LiveTcd
from lfcore.reconstruction.tcd.model_files import (
    load_model,
    load_model_for,
    save_model,
    shipped_model,
)
from plenoscope import InputError, reconstruct, simulate
from tests.support.microscopes import TINY
from tests.support.paths import STORED


@pytest.fixture
def path(tmp_path):
    save_model(LiveTcd(LiveConfig(1, 4)), tmp_path / "m.safetensors", {})
    return tmp_path / "m.safetensors"


def test_the_shipped_weights_are_small_and_belong_to_no_scope():
    assert shipped_model().stat().st_size < 10e6 and load_model(shipped_model()).owner is None


class Trap:
    def __init__(self, mark):
        self.mark = mark

    def __reduce__(self):
        return Path.touch, (self.mark,)


@pytest.mark.parametrize("dump", [pickle.dump, torch.save])
def test_a_pickle_is_refused_and_not_run(path, dump):
    with path.open("wb") as file:
        dump(Trap(path.with_name("ran")), file)
    with pytest.raises(InputError, match="is not a Plenoscope model"):
        load_model(path)
    assert not path.with_name("ran").exists()


def test_a_cut_file_or_a_flipped_weight_is_damage(path):
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    cuts = [whole[:length] for length in (0, 7, 100, len(whole) // 2, len(whole) - 1)]
    flips = [
        whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :]
        for at in rng.integers(len(whole) // 2, len(whole), 10)
    ]
    for content in cuts + flips:
        path.write_bytes(content)
        with pytest.raises(InputError, match=r"m\.safetensors: .*damaged"):
            load_model(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"preset": "other"}, "damaged"),
        ({"config": {"steps": 2, "width": 4}}, "damaged"),
        ({"config": {"steps": 1, "width": 8}}, "damaged"),
        ({"config": {"steps": 1, "width": 10**9}}, "width"),
        ({"preset": "paper", "config": {"steps": 8, "width": 128, "pruned": False}}, "damaged"),
        ({"owner": 3}, "damaged"),
    ],
)
def test_settings_that_do_not_fit_the_weights_are_refused(path, change, cause):
    with safetensors.safe_open(path, "numpy") as file:
        header = json.loads(file.metadata()["plenoscope"])
    header["settings"] |= change
    arrays = safetensors.numpy.load(path.read_bytes())
    path.write_bytes(safetensors.numpy.save(arrays, {"plenoscope": json.dumps(header)}))
    with pytest.raises(InputError, match=cause):
        load_model(path)


def test_weights_that_are_not_numbers_are_refused(path):
    model = load_model(path)
    next(model.parameters()).fill_(torch.nan)
    save_model(model, path, {})
    with pytest.raises(InputError, match="not numbers"):
        load_model(path)


def test_a_stored_model_of_version_1_opens_and_knows_its_scope():
    path, scope = STORED / "version-1.safetensors", LensletScope.rectified(TINY, 7)
    made = simulate(scope, specimen="cells", lenslets=(8, 8))
    volume = reconstruct(made.frame, scope, model=path).data
    assert volume.sum() == pytest.approx(made.truth.data.sum(), rel=0.1)
    with pytest.raises(InputError, match="pixels per lenslet is 7 there"):
        load_model_for(path, LensletScope.rectified(TINY, 9))
