"""The cache under several processes, and after damage."""

import multiprocessing
import os
import weakref
from concurrent.futures import ProcessPoolExecutor

import pytest
import safetensors.torch
import torch

from lfcore.io import cache


def churn(seed):
    """Each process reads, writes and drops the same few entries. Gives the wrong answers."""
    cache.LIMIT_BYTES, wrong = 150_000, 0
    for turn in range(1500):
        key = turn * seed % 7
        (found,) = cache.cached(str(key), lambda key=key: [torch.full([10_000], float(key))])
        wrong += not (found == key).all()
    return wrong


def test_two_processes_get_right_values_and_keep_the_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("PLENOSCOPE_CACHE", str(tmp_path))
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert list(pool.map(churn, (1, 3))) == [0, 0]
    assert 0 < cache.stored_bytes() <= 150_000


@pytest.fixture
def entry(tmp_path, monkeypatch):
    monkeypatch.setenv("PLENOSCOPE_CACHE", str(tmp_path))
    cache.cached("ones", lambda: [torch.ones(10_000)])
    return next(tmp_path.iterdir())


def test_an_entry_that_a_power_cut_left_as_zeros_is_computed_again(entry):
    entry.write_bytes(entry.read_bytes()[:-40_004] + bytes(40_004))
    assert cache.cached("ones", lambda: [torch.ones(10_000)])[0].all()


def test_a_damaged_entry_is_no_longer_mapped_when_it_is_replaced(entry, monkeypatch):
    entry.write_bytes(entry.read_bytes()[:-400] + b"x" * 400)
    load, mapped = safetensors.torch.load_file, []

    def watched(path):
        mapped.extend(map(weakref.ref, (stored := load(path)).values()))
        return stored

    monkeypatch.setattr(safetensors.torch, "load_file", watched)
    (held,) = cache.cached(
        "ones", lambda: [torch.tensor([one() is not None for one in mapped]) * 1.0]
    )
    assert held.tolist() == [0, 0]


def test_what_a_killed_writer_leaves_counts_towards_the_limit(entry, tmp_path, monkeypatch):
    def killed(_, path):
        (left := path.with_name(".tmpAb12Cd")).write_bytes(bytes(200_000))  # safetensors' name.
        os.utime(left, (0, 0))
        raise OSError

    with monkeypatch.context() as patch:
        patch.setattr(safetensors.torch, "save_file", killed)
        patch.setattr(cache, "remove", lambda _: None)
        cache.cached("lost", lambda: [torch.ones(50_000)])
    assert cache.stored_bytes() > 200_000
    monkeypatch.setattr(cache, "LIMIT_BYTES", 150_000)
    cache.cached("next", lambda: [torch.ones(10_000)])
    assert 0 < sum(file.stat().st_size for file in tmp_path.rglob("*")) <= 150_000
