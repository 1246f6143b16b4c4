"""Small series of frames, and the files that other programs would keep them in."""

import json
import struct
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import tifffile
import zarr

from lfcore.calibration.scope import LensletScope
from lfcore.io.recordings import RecordingWriter
from plenoscope import simulate
from tests.support.microscopes import TINY, TINY_PIXELS

SCOPE = LensletScope.rectified(TINY, TINY_PIXELS)
QUICK = {"method": "rld", "iterations": 2}


@cache
def series(count, lenslets=(10, 12)):
    """Return TYX frames of cells that pulse, with new noise in each frame."""
    frame = simulate(SCOPE, specimen="cells", lenslets=lenslets, seed=1).frame
    rng = np.random.default_rng(count)
    return np.array([rng.poisson(frame * (1.5 + np.sin(t))) for t in range(count)], np.uint16)


def volumes(path):
    """Read a result's voxels with tifffile or zarr alone."""
    is_zarr = Path(path).suffix == ".zarr"
    return zarr.open_array(Path(path, "0"), mode="r")[:] if is_zarr else tifffile.imread(path)


def content(path):
    """Return the bytes of a file, or of each file in a folder, by relative path."""
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return {file.relative_to(path): file.read_bytes() for file in files if file.is_file()}


def record(path, frames, scope=SCOPE, started="2026-03-01T22:00:00+00:00"):
    writer = RecordingWriter(path, scope and scope.encode(), {"started": started})
    for number, frame in enumerate(frames):
        writer.write(frame, 0.05 * number, number)
    writer.close()


def save_as_micromanager(folder, frames, per_file, names=("Default",), position=0, positions=1):
    """Save TCYX frames as an image stack, laid out as micro-manager.org/Micro-Manager_File_Formats
    describes. A file ends after `per_file` images, as a real one does at 4 GB."""
    summary = {"MicroManagerVersion": "2.0.3", "Prefix": "run", "ChNames": list(names)}
    summary |= {"Frames": len(frames), "Channels": len(names), "Slices": 1, "Positions": positions}
    text = json.dumps(summary).encode().ljust(300)
    images = list(np.ndindex(frames.shape[:2]))
    folder.mkdir(exist_ok=True)
    for part, start in enumerate(range(0, len(images), per_file)):
        body, index, own = b"", b"", images[start : start + per_file]
        for t, c in own:
            at = 40 + len(text) + len(body)
            facts = {"ElapsedTime-ms": 100.0 * t + 10 * c, "FrameIndex": t, "ChannelIndex": c}
            facts = json.dumps(facts | {"SliceIndex": 0, "PositionIndex": position}).encode()
            body += micromanager_page(at, frames[t, c], facts.ljust(120), (t, c) == own[-1])
            index += struct.pack("<5I", c, 0, t, position, at)
        marks = 54773648, 40 + len(text) + len(body), 483765892, 0, 99384722, 0, 2355492, len(text)
        header = struct.pack("<2sHI8I", b"II", 42, 40 + len(text), *marks)
        name = f"run_MMStack_Pos{position}{f'_{part}' if part else ''}.ome.tif"
        tail = struct.pack("<II", 3453623, len(own)) + index
        (folder / name).write_bytes(header + text + body + tail)


def save_as_ndtiff(folder, images, per_file=10**6, version=3):
    """Save images given as (axes, frame, metadata), as ndstorage's specification describes."""
    folder = folder / "Full resolution" if version == 2 else folder
    folder.mkdir(parents=True, exist_ok=True)
    summary, index = b'{"Prefix": "run"}  ', b""
    marks = (483729, 3, 3) if version == 3 else (483729, 2)
    header = struct.pack(f"<{len(marks) + 2}I", *marks, 2355492, len(summary)) + summary + b" "
    for part, start in enumerate(range(0, len(images), per_file)):
        name, own = f"run_NDTiffStack{f'_{part}' if part else ''}.tif", images[start:][:per_file]
        body = struct.pack("<2sHI", b"II", 42, 8 + len(header)) + header
        for number, (axes, frame, facts) in enumerate(own, 1):
            pixels, text = frame.tobytes(), json.dumps(facts).encode().ljust(100)
            at = len(body) + 162
            body += micromanager_page(len(body), frame, text, is_last=number == len(own))
            for field in (json.dumps(axes).encode(), name.encode()):
                index += struct.pack("<I", len(field)) + field
            index += struct.pack(
                "<8I", at, *frame.shape[::-1], frame.itemsize - 1, 0, at + len(pixels), len(text), 0
            )
        (folder / name).write_bytes(body)
    (folder / "NDTiff.index").write_bytes(index)


def micromanager_page(at, frame, facts, is_last):
    """Return a page for the offset `at`: 162 bytes of tags, the pixels, and then the metadata."""
    pixels, (height, width) = frame.tobytes(), frame.shape
    end = at + 162 + len(pixels) + len(facts)
    tags = [(256, 4, 1, width), (257, 4, 1, height), (258, 3, 1, 16), (259, 3, 1, 1)]
    tags += [(262, 3, 1, 1), (273, 4, 1, at + 162), (277, 3, 1, 1), (278, 3, 1, height)]
    tags += [(279, 4, 1, len(pixels)), (282, 5, 1, 8), (283, 5, 1, 8), (296, 3, 1, 3)]
    tags += [(51123, 2, len(facts), end - len(facts))]
    head = struct.pack("<H", 13) + b"".join(struct.pack("<HHII", *tag) for tag in tags)
    return head + struct.pack("<I", 0 if is_last else end) + pixels + facts


def save_as_stk(path, frames, times_ms, wavelengths=None):
    """Save a MetaMorph stack: one page for all planes, with six numbers for each in tag UIC2."""
    count, (height, width), pixels = len(frames), frames.shape[1:], frames.astype("<u2").tobytes()
    days, ms = np.divmod(np.array(times_ms), 86_400_000)
    planes = np.stack([0 * ms, 0 * ms + 1, *[2460311 + days, ms] * 2], 1).astype("<u4").tobytes()
    waves = np.array([(nm, 1) for nm in wavelengths or [520] * count], "<u4").tobytes()
    at = 8 + len(pixels)
    tags = [(256, 4, 1, width), (257, 4, 1, height), (258, 3, 1, 16), (259, 3, 1, 1)]
    tags += [(262, 3, 1, 1), (273, 4, 1, 8), (278, 4, 1, height), (279, 4, 1, 2 * height * width)]
    tags += [
        (33628, 4, 2, at),
        (33629, 5, count, at + 16),
        (33630, 5, count, at + 16 + len(planes)),
    ]
    values = struct.pack("<4I", 0, 1, 0, 1) + planes + waves
    head = struct.pack("<H", len(tags)) + b"".join(struct.pack("<HHII", *tag) for tag in tags)
    path.write_bytes(
        struct.pack("<2sHI", b"II", 42, at + len(values)) + pixels + values + head + bytes(4)
    )


def start(*arguments):
    """Start `plenoscope reconstruct` in a process of its own, and return the process."""
    command = [sys.executable, "-m", "plenoscope", "reconstruct", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def batches_done(output):
    """Count the batches in the journal of an unfinished output."""
    journals = Path(f"{output}.unfinished").glob("run-*/journal")
    try:
        return sum(journal.read_bytes().count(b"\n") for journal in journals)
    except FileNotFoundError:  # The job has just ended.
        return 0
