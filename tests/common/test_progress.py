"""Cancelling work through `cancel_when` and `check_cancelled`."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lfcore.common.progress import Cancelled, cancel_when, check_cancelled


def test_work_is_cancelled_only_inside_the_block_and_once_the_condition_holds():
    reasons = []
    with pytest.raises(Cancelled), cancel_when(lambda: bool(reasons)):
        check_cancelled()
        reasons.append("the settings changed")
        check_cancelled()
    assert reasons
    check_cancelled()


def test_an_inner_block_does_not_hide_an_outer_one():
    with cancel_when(lambda: True), cancel_when(lambda: False), pytest.raises(Cancelled):
        check_cancelled()


def test_other_threads_are_not_cancelled():
    with cancel_when(lambda: True), ThreadPoolExecutor(1) as pool:
        pool.submit(check_cancelled).result()
