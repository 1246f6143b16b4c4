"""Report the device, OpenGL, camera support and the cache, and what to do about each."""

import json
import platform
import sys
from argparse import SUPPRESS, ArgumentParser, Namespace
from dataclasses import asdict
from typing import Any

from .. import __version__


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the hidden option with which `doctor` runs itself to ask Qt about OpenGL."""
    parser.add_argument("--ask-qt", action="store_true", help=SUPPRESS)


def run(arguments: Namespace) -> tuple[str, dict[str, Any]]:
    """Check this computer, and return the findings as text and as a report for `--json`."""
    if arguments.ask_qt:
        from ..gui.start import probe_opengl

        return json.dumps(probe_opengl()), {}
    from ..diagnostics import format_findings, run_checks

    findings = run_checks()
    system = f"{platform.system()} {platform.machine()}, Python {sys.version.split()[0]}"
    checks = {name: asdict(finding) for name, finding in findings.items()}
    summary = f"Plenoscope {__version__} on {system}\n{format_findings(findings)}"
    return summary, {"version": __version__, "system": system, **checks}
