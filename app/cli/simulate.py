"""Project a specimen or a volume through the microscope."""

from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path
from typing import Any

from lfcore.common import choices
from lfcore.common.errors import InputError

from .options import FOURIER_VOXELS_HELP


def add_arguments(parser: ArgumentParser) -> None:
    """Add the options of `simulate` to its parser."""
    kinds = *choices.SPECIMENS, *choices.UNFAMILIAR_SPECIMENS
    parser.add_argument("--scope", type=Path, required=True, help="made by `calibrate`")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FRAME.tif")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--specimen", choices=kinds, metavar="KIND", help=", ".join(kinds))
    source.add_argument("--volume", type=Path, metavar="F", help="a ZYX TIFF")
    parser.add_argument(
        "--photons",
        type=float,
        metavar="P",
        help="in the brightest pixel; default: 2000 for a specimen, and no noise for a volume",
    )
    parser.add_argument(
        "--voxels-per-lenslet", type=int, metavar="S", help=f"of the volume; {FOURIER_VOXELS_HELP}"
    )
    parser.add_argument(
        "--lenslets",
        type=int,
        nargs=2,
        metavar=("ROWS", "COLUMNS"),
        help="the frame's size, where the scope leaves it open; never a Fourier scope's",
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--truth", type=Path, metavar="F", help="also write the projected volume")


def run(arguments: Namespace) -> tuple[str, dict[str, Any]]:
    """Simulate and write the frame. Return the text to print, and the result for `--json`."""
    from lfcore.io.atomic import write_all
    from lfcore.io.output_checks import check_output
    from lfcore.io.volumes.volume import check_tiff_name, write_frame
    from lfcore.simulation.simulate import simulate

    if arguments.truth and arguments.truth.resolve() == arguments.output.resolve():
        raise InputError(f"{arguments.truth}: the frame and its truth need different names")
    for output in filter(None, (arguments.output, arguments.truth)):
        check_tiff_name(output)
        check_output(output, (arguments.scope, arguments.volume), overwrite=arguments.overwrite)
    result = simulate(
        arguments.scope,
        specimen=arguments.specimen,
        volume=arguments.volume,
        photons=arguments.photons,
        voxels_per_lenslet=arguments.voxels_per_lenslet,
        lenslets=arguments.lenslets and tuple(arguments.lenslets),
        seed=arguments.seed,
        progress=True,
    )
    writes = [partial(write_frame, arguments.output, result.frame)]
    if arguments.truth:
        writes.insert(0, partial(result.truth.save, arguments.truth, overwrite=True))
    write_all(*writes)
    height, width = result.frame.shape
    return f"Wrote {arguments.output}: {width} x {height} pixels", {"shape": result.frame.shape}
