"""Small series of frames, and the files that other programs would keep them in."""

import json
import struct
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
import tifffile
import zarr

from lfcore.io.recordings import RecordingWriter
from plenoscope import Scope, simulate
from tests.microscopes import TINY, TINY_PIXELS

SCOPE = Scope.rectified(TINY, TINY_PIXELS)
QUICK = {"method": "rld", "iterations": 2}


@cache
def series(count, lenslets=(10, 12)):
    """Cells that pulse, with new noise in each frame."""
    frame = simulate(SCOPE, specimen="cells", lenslets=lenslets, seed=1).frame
    rng = np.random.default_rng(count)
    return np.array([rng.poisson(frame * (1.5 + np.sin(t))) for t in range(count)], np.uint16)


def volumes(path):
    """By readers that know nothing of Plenoscope."""
    is_zarr = Path(path).suffix == ".zarr"
    return zarr.open_array(Path(path, "0"), mode="r")[:] if is_zarr else tifffile.imread(path)


def content(path):
    """Every byte of a file or a folder."""
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return {file.relative_to(path): file.read_bytes() for file in files if file.is_file()}


def record(path, frames, scope=SCOPE, started="2026-03-01T22:00:00+00:00"):
    writer = RecordingWriter(path, scope and scope.encode(), {"started": started})
    for number, frame in enumerate(frames):
        writer.write(frame, 0.05 * number, number)
    writer.close()


def save_as_micromanager(folder, frames, per_file, names=("Default",), position=0, positions=1):
    """TCYX frames as an image stack, laid out as micro-manager.org/Micro-Manager_File_Formats
    describes. A file ends after `per_file` images, as a real one does at 4 GB."""
    summary = {"MicroManagerVersion": "2.0.3", "Prefix": "run", "ChNames": list(names)}
    summary |= {"Frames": len(frames), "Channels": len(names), "Slices": 1, "Positions": positions}
    text = json.dumps(summary).encode().ljust(300)
    images, (height, width) = list(np.ndindex(frames.shape[:2])), frames.shape[2:]
    folder.mkdir(exist_ok=True)
    for part, start in enumerate(range(0, len(images), per_file)):
        body, index, own = b"", b"", images[start : start + per_file]
        for t, c in own:
            at, pixels = 40 + len(text) + len(body), frames[t, c].astype("<u2").tobytes()
            facts = json.dumps({"ElapsedTime-ms": 100.0 * t + 10 * c}).encode().ljust(40)
            end = at + 162 + len(pixels) + len(facts)
            tags = [(256, 4, 1, width), (257, 4, 1, height), (258, 3, 1, 16), (259, 3, 1, 1)]
            tags += [(262, 3, 1, 1), (273, 4, 1, at + 162), (277, 3, 1, 1), (278, 3, 1, height)]
            tags += [(279, 4, 1, len(pixels)), (282, 5, 1, 8), (283, 5, 1, 8), (296, 3, 1, 3)]
            tags += [(51123, 2, len(facts), end - len(facts))]
            body += struct.pack("<H", 13) + b"".join(struct.pack("<HHII", *tag) for tag in tags)
            body += struct.pack("<I", 0 if (t, c) == own[-1] else end) + pixels + facts
            index += struct.pack("<5I", c, 0, t, position, at)
        marks = 54773648, end, 483765892, 0, 99384722, 0, 2355492, len(text)
        header = struct.pack("<2sHI8I", b"II", 42, 40 + len(text), *marks)
        name = f"run_MMStack_Pos{position}{f'_{part}' if part else ''}.ome.tif"
        tail = struct.pack("<II", 3453623, len(own)) + index
        (folder / name).write_bytes(header + text + body + tail)


def start(*arguments):
    command = [sys.executable, "-m", "plenoscope", "reconstruct", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def batches_done(output):
    journals = Path(f"{output}.unfinished").glob("run-*/journal")
    try:
        return sum(journal.read_bytes().count(b"\n") for journal in journals)
    except FileNotFoundError:  # The job has just ended.
        return 0


def wait_until(condition, seconds=120):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.005)
