"""Turn frames into volumes, in one OME-TIFF or OME-Zarr. The same command resumes."""

import json
import logging
import re
import sys
import time
from argparse import SUPPRESS, Action, ArgumentError, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lfcore.common import choices
from lfcore.common.progress import Progress
from lfcore.common.units import format_bytes, format_duration

from .options import FOURIER_VOXELS_HELP

# The arguments that are options of the library's functions, by the same names.
_OPTIONS = """overwrite dtype projections movie method iterations voxels_per_lenslet model flagged
percentile z frames region channels wavelengths_nm axes dataset position in_order lost_frames
frame_interval_s scheduler device"""
# A word with a wildcard, a folder or a file's ending names an input, even one that is not there.
_PATH_LIKE = re.compile(r"[*?[/\\]|\.[a-zA-Z]")


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    add = parser.add_argument
    about = "files, folders or patterns"
    inputs = add("inputs", type=Path, nargs="+", action="extend", metavar="INPUT", help=about)
    add("--scope", type=Path, help="made by `calibrate`; a recording carries its own")
    add("-o", "--output", type=Path, required=True, metavar="OUT", help="ends in .tif or .zarr")
    add("--scheduler", metavar="ADDRESS", help="spread the frames over this Dask scheduler")
    add("--dry-run", action="store_true", help="tell the size and the time, and write nothing")
    add("--progress-as-json", action="store_true", help=SUPPRESS)  # For the Batch tab.

    add = parser.add_argument_group("method").add_argument
    add("--method", choices=choices.METHODS, default="tcd", help="default: tcd")
    add(
        "--z",
        action=_PlanesAction,
        inputs=inputs,
        nargs="+",
        metavar=("MIN MAX", "STEP"),
        help="the planes in µm, or `auto` to find their range in the frames; default: the scope's",
    )
    # Before Python 3.14, argparse takes -1e2 or -4. for an option.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    add("--iterations", type=int, metavar="N", help=f"for rld; default: {choices.RLD_ITERATIONS}")
    voxels = choices.VOXELS_PER_LENSLET
    add(
        "--voxels-per-lenslet",
        type=int,
        default=voxels,
        metavar="S",
        help=f"default: {voxels}; {FOURIER_VOXELS_HELP}",
    )
    add("--model", type=Path, metavar="M", help="for tcd; default: the shipped one")
    add(
        "--flagged",
        choices=choices.FLAGGED_HANDLINGS,
        default="keep",
        help="a flagged frame's volume is kept (the default), made by rld, or left empty",
    )
    add("--percentile", type=float, metavar="P", help="of familiar frames that ICD lets pass")

    add = parser.add_argument_group("input").add_argument
    add("--frames", type=_slice, metavar="START:STOP[:STEP]", help="from 0, and short of STOP")
    add("--region", type=int, nargs=4, metavar=("X", "Y", "WIDTH", "HEIGHT"), help="in pixels")
    add("--channels", type=int, nargs="+", metavar="C", help="from 0; default: all")
    add(
        "--wavelengths",
        dest="wavelengths_nm",
        type=float,
        nargs="+",
        metavar="NM",
        help="of the channels' emission, where the files do not tell",
    )
    add("--axes", help="such as TCYX, or TVYX for cut views, where the files do not tell")
    add("--dataset", metavar="NAME", help="the array to read, of several in HDF5 or Zarr")
    add("--position", type=int, metavar="P", help="the stage position to read, from 0")
    add("--in-order", action="store_true", help="each file follows the last, whatever its name")
    add("--lost-frames", type=int, metavar="N", help="the time points in each missing or bad file")
    add(
        "--frame-interval",
        dest="frame_interval_s",
        type=float,
        metavar="SECONDS",
        help="in the place of the files' frame times",
    )

    add = parser.add_argument_group("output").add_argument
    add("--dtype", default="float32", help="float32 (the default), or uint16 with one scale")
    add("--projections", action="store_true", help="also write the three maximum projections")
    add("--movie", action="store_true", help="also write a preview movie")


def run(arguments: Namespace) -> tuple[str, dict[str, Any]]:
    """Run the job or its dry run. Return a line for people, and the keys of `--json`."""
    from lfcore.batch.report import flagged_lines
    from lfcore.batch.runner import estimate, reconstruct_to_file
    from lfcore.calibration.derived_scopes import describe_planes

    files = arguments.inputs, arguments.scope, arguments.output
    options = {name: getattr(arguments, name) for name in _OPTIONS.split()}
    options["progress"] = not arguments.progress_as_json
    if arguments.dry_run:
        result = asdict(found := estimate(*files, **options))
        verb, took = "Would write", f"{format_bytes(found.bytes)}, {format_duration(found.seconds)}"
    else:
        with _printing_json() if arguments.progress_as_json else nullcontext() as watcher:
            result = asdict(report := reconstruct_to_file(*files, watcher=watcher, **options))
        verb, took = "Wrote", f"{report.seconds_per_frame:.2f} s a frame"
        took += "".join(f"\n{line}" for line in flagged_lines(report.icd, report.flagged_frames))
    for failure in result["failed"]:
        print(f"plenoscope: {failure['message']}", file=sys.stderr)
    if result["failed"] and not arguments.dry_run:
        print("Mend or replace those files, and the same command fills them in.", file=sys.stderr)
    size = " x ".join(map(str, result["shape"]))
    planes = f"{describe_planes(result['z_um'])}, " if arguments.z else ""
    return f"{verb} {arguments.output}: {size} voxels, {planes}{took}", result


def _slice(text: str) -> slice:
    try:
        numbers = [int(part) if part else None for part in text.split(":")]
        if len(numbers) in (2, 3):
            return slice(*numbers)
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is no range, such as 0:100, 500: or ::10")


class _PlanesAction(Action):
    """This action reads `--z MIN MAX [STEP]` or `--z auto`.

    argparse hands it every word up to the next option, so it passes the rest on to the `inputs`.
    """

    def __init__(self, inputs: Action, **settings: Any) -> None:
        super().__init__(**settings)
        self._inputs = inputs

    def __call__(self, _: ArgumentParser, arguments: Namespace, words: Any, *__: Any) -> None:
        numbers: list[float] = []
        with suppress(ValueError):
            for word in words[:3]:
                numbers.append(float(word.replace("\N{MINUS SIGN}", "-")))
        is_auto = words[0] == "auto"
        rest = [Path(word) for word in words[1 if is_auto else len(numbers) :]]
        # A mistyped number must not pass for a missing file, without which a job would go on.
        is_stray = any(not (path.exists() or _PATH_LIKE.search(str(path))) for path in rest[:1])
        if is_stray or not (is_auto or len(numbers) >= 2):
            problem = f"give MIN MAX, MIN MAX STEP or auto, such as -4 4 0.5; not {' '.join(words)}"
            raise ArgumentError(self, problem)
        arguments.z = "auto" if is_auto else tuple(numbers)
        if rest:
            arguments.inputs, self._inputs.required = [*(arguments.inputs or ()), *rest], False


class _JsonProgress(Progress):
    """A watcher that prints progress as lines of JSON, ten times a second at most."""

    _next_s = 0.0

    def report(self, share: float | None = None, text: str = "") -> None:
        if (now := time.monotonic()) > self._next_s:
            self._next_s = now + 0.1
            print(json.dumps({"share": share, "text": text}), flush=True)


class _JsonKeptNotes(logging.Handler):
    """A handler that prints the note on a kept file as a line of JSON."""

    def emit(self, record: logging.LogRecord) -> None:
        print(json.dumps({"kept": record.getMessage()}), flush=True)


@contextmanager
def _printing_json() -> Iterator[Progress]:
    """Yield a watcher that prints JSON, and meanwhile print each note on a kept file so too.

    The job's report has those notes as well, but a job that is stopped or fails gives no report.
    """
    from lfcore.batch.recovery import kept_files_log

    kept_files_log.addHandler(handler := _JsonKeptNotes())
    try:
        yield _JsonProgress()
    finally:
        kept_files_log.removeHandler(handler)
