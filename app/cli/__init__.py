"""The `plenoscope` command, with a module for each of its subcommands.

A module's docstring is its help. Its `add_arguments(parser)` declares the options, and its
`run(arguments)` returns a summary for people and a report for `--json`. It imports the library only
in `run`, so that `--help` is quick.
"""

import argparse
import io
import json
import signal
import sys
from collections.abc import Sequence

from lfcore.common.errors import InputError
from lfcore.common.gpu_memory import explaining_full_gpu

from .. import __version__, runtime
from . import (
    calibrate,
    decode,
    depth,
    doctor,
    evaluate,
    finetune,
    reconstruct,
    refine,
    simulate,
    train,
    upsample,
)
from .options import add_device

# The commands that take --overwrite, in the order of the help, and those that take --device.
_WRITERS = (
    calibrate,
    refine,
    reconstruct,
    simulate,
    train,
    finetune,
    evaluate,
    decode,
    upsample,
    depth,
)
_ON_A_DEVICE = refine, reconstruct, train, finetune, evaluate, decode, upsample, depth


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, by default the process's own, and return the exit status.

    The status is 0 for success, 2 for bad input or too little memory, and 130 for an interruption.
    With no command, the window opens.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # A file name need not fit the code page.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = _parser().parse_args(argv)
    try:
        if arguments.command is None:
            from ..gui.start import open_window

            return open_window()
        # Like Ctrl-C, a request to end unwinds the stack, which removes an unfinished output.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        runtime.use_huge_pages()
        if _repeats_large_tensors(arguments):
            runtime.keep_freed_memory()
        with explaining_full_gpu():
            summary, report = arguments.run(arguments)
    except InputError as error:
        print(f"plenoscope: {error}", file=sys.stderr)
        return 2
    except MemoryError:
        print("plenoscope: the computer has too little free memory for this", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("plenoscope: interrupted", file=sys.stderr)
        return 130
    if "output" in arguments:
        report = {"output": arguments.output and str(arguments.output), **report}
    print(json.dumps(report) if arguments.json else summary)
    # A command that went on past bad files has named each of them, and lists them here.
    return 2 if report.get("failed") else 0


def _repeats_large_tensors(arguments: argparse.Namespace) -> bool:
    """Return whether the command is one that gains enough from keeping its freed memory."""
    if arguments.command == "evaluate":
        return bool(arguments.light_fields)
    return arguments.command in ("refine", "reconstruct", "decode", "upsample", "depth")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="plenoscope", description="Light fields to 3D. With no command, opens the window."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for module in (*_WRITERS, doctor):
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        if module in _ON_A_DEVICE:
            add_device(command)
        if module in _WRITERS:
            command.add_argument(
                "--overwrite", action="store_true", help="replace the output if it exists"
            )
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        command.set_defaults(run=module.run)
    return parser
