"""The library leaves its host process alone, and the command and the window tune theirs."""

import platform
import subprocess
import sys
import textwrap

import pytest

from tests.support.paths import ROOT

needs_glibc = pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc", reason="only glibc is told to keep memory"
)

_PRELUDE = """
import os, sys, numpy, psutil

def resident():
    return psutil.Process().memory_info().rss

def keeps_freed_memory():
    before = resident()
    numpy.ones(2**25)
    return resident() - before > 2**27
"""


@pytest.fixture
def run_in_new_process(monkeypatch):
    monkeypatch.delenv("THP_MEM_ALLOC_ENABLE", raising=False)

    def run(script, *arguments):
        command = [sys.executable, "-c", _PRELUDE + textwrap.dedent(script), *arguments]
        subprocess.run(command, check=True, cwd=ROOT)

    return run


def test_the_library_changes_no_variable_no_malloc_option_and_no_thread_count(run_in_new_process):
    run_in_new_process("""
        from concurrent.futures import ThreadPoolExecutor
        import torch

        def thread_counts():
            with ThreadPoolExecutor(1) as new_thread:
                return torch.get_num_threads(), new_thread.submit(torch.get_num_threads).result()

        torch.set_num_threads(2)
        environment = dict(os.environ)
        import lfcore, plenoscope
        from plenoscope import Reconstructor, depth, simulate
        assert dict(os.environ) == environment

        from lfcore.calibration.scope import LensletScope
        from tests.support.microscopes import TINY
        from tests.support.walls import wall
        scope = LensletScope.rectified(TINY, 7)
        frame = simulate(scope, specimen="beads", lenslets=(8, 8)).frame
        reconstructor = Reconstructor(scope, frame.shape, method="rld")
        reconstructor(frame)
        depth(wall(1, (5, 5), 32))
        assert sys.platform != "linux" or not keeps_freed_memory()
        assert thread_counts() == (2, 2) and "THP_MEM_ALLOC_ENABLE" not in os.environ
    """)


@needs_glibc
def test_a_program_opts_in_and_can_give_the_memory_back(run_in_new_process):
    run_in_new_process("""
        import plenoscope

        plenoscope.tune_process()
        before = resident()
        assert os.environ["THP_MEM_ALLOC_ENABLE"] == "1" and keeps_freed_memory()
        plenoscope.release_freed_memory()
        assert resident() - before < 2**26
    """)


@needs_glibc
@pytest.mark.parametrize(
    ("command", "keeps"),
    [("reconstruct a.tif -o b.tif", True), ("train -o a", False), ("evaluate", False)],
)
def test_the_commands_that_gain_from_it_keep_freed_memory(run_in_new_process, command, keeps):
    script = f"""
        from plenoscope import cli

        getattr(cli, sys.argv[1]).run = lambda _: ("", {{}})
        assert cli.main() == 0
        assert os.environ["THP_MEM_ALLOC_ENABLE"] == "1" and keeps_freed_memory() == {keeps}
    """
    run_in_new_process(script, *command.split())
