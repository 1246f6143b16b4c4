"""Turn frames into volumes, in one OME-TIFF."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lfcore import choices


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "inputs", type=Path, nargs="+", metavar="INPUT", help="pages and files make a time series"
    )
    parser.add_argument("--scope", type=Path, required=True, help="made by `calibrate`")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.ome.tif")
    parser.add_argument("--method", choices=choices.METHODS, default="tcd", help="default: tcd")
    parser.add_argument(
        "--iterations", type=int, metavar="N", help=f"for rld; default: {choices.RLD_ITERATIONS}"
    )
    parser.add_argument(
        "--voxels-per-lenslet",
        type=int,
        default=choices.VOXELS_PER_LENSLET,
        metavar="S",
        help="default: %(default)s",
    )
    parser.add_argument("--model", type=Path, metavar="M", help="for tcd; default: the shipped one")


def run(arguments: Namespace) -> tuple[str, dict[str, Any]]:
    from lfcore.workflows.batch import reconstruct_to_file

    report = reconstruct_to_file(
        arguments.inputs,
        arguments.scope,
        arguments.output,
        overwrite=arguments.overwrite,
        method=arguments.method,
        iterations=arguments.iterations,
        voxels_per_lenslet=arguments.voxels_per_lenslet,
        model=arguments.model,
        progress=True,
    )
    size = " x ".join(map(str, report.shape))
    summary = f"Wrote {arguments.output}: {size} voxels, {report.seconds_per_frame:.2f} s a frame"
    return summary, asdict(report)
