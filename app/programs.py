"""Finding and running Plenoscope's own programs, in an environment or in the standalone app."""

import re
import shlex
import subprocess
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

STANDALONE = hasattr(sys, "frozen")


def program_path(name: str) -> Path:
    """Return where the program "plenoscope" or "plenoscope-window" is installed."""
    folder = Path(sys.executable).parent if STANDALONE else Path(sysconfig.get_path("scripts"))
    return folder / (f"{name}.exe" if sys.platform == "win32" else name)


def plenoscope_command(*arguments: str) -> list[str]:
    """Return the command that runs `plenoscope` with these arguments as a single process.

    Killing that process ends the work. On Windows, the program that pip installs is only a wrapper.
    """
    start = (
        [str(program_path("plenoscope"))]
        if STANDALONE
        else [sys.executable, "-P", "-m", "plenoscope"]
    )
    return [*start, *arguments]


def shell_command(words: Iterable[str]) -> str:
    """Return a command as one line, quoted for this system's shell."""
    return " ".join(map(_windows_word if sys.platform == "win32" else shlex.quote, words))


def _windows_word(text: str) -> str:
    """Quote one argument for the Command Prompt.

    list2cmdline quotes only what has a space in it, but the shell also acts on & and the like.
    """
    if re.fullmatch(r"[\w.:=\\/-]+", text):
        return text
    return '"' + subprocess.list2cmdline([f" {text}"])[2:]
