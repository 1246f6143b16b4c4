"""A damaged file gets a message. A fault of our own, or a lack of memory, is not called damage."""

import logging
import threading
from contextlib import suppress

import numpy as np
import pytest
import scipy.io
import tifffile

from lfcore.io.arrays import ArrayFormat
from lfcore.io.damage import reading
from lfcore.io.frames.stack import FrameStack
from lfcore.io.matlab import matlab_arrays
from plenoscope import InputError
from plenoscope.cli import main
from tests.support.reading import ONE, TWO, read
from tests.support.time_series import (
    SCOPE,
    record,
    save_as_micromanager,
    save_as_ndtiff,
    save_as_stk,
    series,
)


@pytest.mark.parametrize("error", [MemoryError, KeyError, TypeError, ValueError, RuntimeError])
def test_our_own_errors_are_not_blamed_on_the_file(tmp_path, monkeypatch, error):
    def fail(*arguments, **options):
        raise error("ours")

    tifffile.imwrite(tmp_path / "a.tif", ONE)
    scipy.io.savemat(tmp_path / "a.mat", {"H": ONE})
    (form := ArrayFormat("scope", 1)).write(tmp_path / "a.scope", {"grid": ONE}, {})
    monkeypatch.setattr(FrameStack, "frame", fail)
    for opened in (form.open(tmp_path / "a.scope"), matlab_arrays(tmp_path / "a.mat", ["H"])):
        with pytest.raises(error, match=r"^'?ours"), opened:
            fail()
    with pytest.raises(error, match=r"^'?ours"):
        read(tmp_path / "a.tif")


def test_a_library_that_runs_out_of_memory_has_not_met_damage(tmp_path, monkeypatch, capsys):
    SCOPE.save(tmp_path / "a.scope")
    tifffile.imwrite(tmp_path / "b.tif", series(2))
    tifffile.imwrite(tmp_path / "a.tif", ONE)
    monkeypatch.setattr(tifffile.FileHandle, "read_array", lambda *_, **__: np.empty(2**60, "u1"))
    with pytest.raises(MemoryError):
        read(tmp_path / "a.tif")
    monkeypatch.chdir(tmp_path)
    assert main(["reconstruct", "b.tif", "--scope", "a.scope", "-o", "out.tif"]) == 2
    assert "too little free memory" in capsys.readouterr().err


ROUNDS = 200
SMALL = TWO[:3, :, :9, :9]
WRITERS = {
    "shaped": lambda folder: tifffile.imwrite(folder / "a.tif", SMALL, metadata={"axes": "TCYX"}),
    "imagej": lambda folder: tifffile.imwrite(folder / "a.tif", SMALL, imagej=True),
    "ome": lambda folder: tifffile.imwrite(folder / "a.ome.tif", SMALL, compression="zlib"),
    "micromanager": lambda folder: save_as_micromanager(folder, SMALL, 4, ("a", "b")),
    "ndtiff": lambda folder: save_as_ndtiff(
        folder, [({"time": t}, SMALL[t, 0], {"ElapsedTime-ms": t}) for t in range(3)], 2
    ),
    "stk": lambda folder: save_as_stk(folder / "a.stk", SMALL[:, 0], [0, 5, 9]),
    "recording": lambda folder: record(folder / "a.tif", SMALL[:, 0], None),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_damaged_bytes_give_frames_or_a_message(tmp_path, write):
    write(tmp_path)
    files, rng, readable = (
        {p: p.read_bytes() for p in sorted(tmp_path.iterdir())},
        np.random.default_rng(0),
        0,
    )
    for _ in range(ROUNDS):
        path = [*files][rng.integers(len(files))]
        damaged = np.frombuffer(files[path], np.uint8).copy()
        damaged[rng.integers(len(damaged), size=2)] = rng.integers(256, size=2)
        path.write_bytes(damaged.tobytes())
        with suppress(InputError):
            readable += len(read(tmp_path)[0]) > 0
        path.write_bytes(files[path])
    assert 0 < readable < ROUNDS


def test_tifffiles_log_is_muted_for_the_reading_thread_alone(caplog):
    log = logging.getLogger("tifffile").error
    with reading("a.tif"):
        log("ours")
        (other := threading.Thread(target=log, args=["somebody else's"])).start()
        other.join()
    assert caplog.messages == ["somebody else's"]
