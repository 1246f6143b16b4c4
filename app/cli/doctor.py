"""Report the device, OpenGL, camera support and the cache, and what to do about each."""

import json
import platform
import sys
from argparse import SUPPRESS, ArgumentParser, Namespace
from dataclasses import asdict
from importlib.metadata import version
from typing import Any


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--ask-qt", action="store_true", help=SUPPRESS)  # For its own child.


def run(arguments: Namespace) -> tuple[str, dict[str, Any]]:
    if arguments.ask_qt:
        from ..gui.opengl_probe import probe

        return json.dumps(probe()), {}
    from ..diagnostics import format_findings, run_checks

    findings = run_checks()
    system = f"{platform.system()} {platform.machine()}, Python {sys.version.split()[0]}"
    facts = {"version": version("plenoscope"), "system": system}
    checks = {name: asdict(finding) for name, finding in findings.items()}
    return f"Plenoscope {facts['version']} on {system}\n{format_findings(findings)}", facts | checks
