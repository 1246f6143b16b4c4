"""Where Plenoscope's own programs are, in an environment or in the standalone app."""

import re
import shlex
import subprocess
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

STANDALONE = hasattr(sys, "frozen")


def program_path(name: str) -> Path:
    """`plenoscope` or `plenoscope-window`."""
    folder = Path(sys.executable).parent if STANDALONE else Path(sysconfig.get_path("scripts"))
    return folder / (f"{name}.exe" if sys.platform == "win32" else name)


def plenoscope_command(*arguments: str) -> list[str]:
    """It runs `plenoscope` in one process, so that a kill reaches it. pip's program would be a
    wrapper on Windows."""
    start = (
        [str(program_path("plenoscope"))]
        if STANDALONE
        else [sys.executable, "-P", "-m", "plenoscope"]
    )
    return [*start, *arguments]


def shell_command(words: Iterable[str]) -> str:
    """As this system's shell takes it."""
    return " ".join(map(_windows_word if sys.platform == "win32" else shlex.quote, words))


def _windows_word(text: str) -> str:
    """list2cmdline quotes only what has a space, but the shell also acts on & and the like."""
    if re.fullmatch(r"[\w.:=\\/-]+", text):
        return text
    return '"' + subprocess.list2cmdline([f" {text}"])[2:]
