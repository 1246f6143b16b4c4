"""Options that several commands share."""

from argparse import _ActionsContainer
from pathlib import Path

from lfcore.common import choices

FOURIER_VOXELS_HELP = "for a Fourier scope, 4 is a voxel to a camera pixel, and 2 bins them 2x2"


def add_device(parser: _ActionsContainer) -> None:
    """Add `--device`, which names the CPU or a CUDA card."""
    parser.add_argument(
        "--device", help="cpu, cuda or cuda:N; default: a CUDA card if there is one, or else cpu"
    )


def add_specimens(parser: _ActionsContainer) -> None:
    """Add `--specimens` and `--stacks`, which choose the volumes to simulate frames from."""
    parser.add_argument(
        "--specimens",
        nargs="+",
        choices=choices.SPECIMENS,
        metavar="KIND",
        help="kinds to simulate: %(choices)s; default: all, unless there are files",
    )
    parser.add_argument(
        "--stacks", type=Path, nargs="+", metavar="F", help="3D TIFF stacks, or folders of them"
    )
