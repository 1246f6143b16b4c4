"""Adding Plenoscope to the desktop's applications menu, on Linux and Windows."""

import re
import sys
from importlib.resources import files
from pathlib import Path

from PySide6.QtCore import QFile, QStandardPaths

from lfcore.common.errors import InputError
from lfcore.io.atomic import atomic_write, writing

from ..programs import program_path

SUPPORTED = sys.platform in ("linux", "win32")


def add_shortcut() -> Path:
    """Write a menu entry for this user that starts this installation, and return its path."""
    folder = Path(
        QStandardPaths.writableLocation(QStandardPaths.StandardLocation.ApplicationsLocation)
    )
    if not (target := program_path("plenoscope-window")).exists():
        raise InputError(f"{target}: no such program, so there is nothing to link to")
    if sys.platform == "win32":
        with writing(path := folder / "Plenoscope.lnk"):
            path.unlink(missing_ok=True)
            if not QFile.link(str(target), str(path)):
                raise OSError("Windows refused the shortcut")
    else:
        with atomic_write(path := folder / "plenoscope.desktop") as partial:
            partial.write_text(desktop_entry(target), encoding="utf-8")
    return path


def desktop_entry(target: Path) -> str:
    """Return the text of a Linux .desktop file that starts the program `target`.

    The program's path is escaped twice: as an argument, and as a value of the file.
    """
    resources = files("plenoscope_resources")
    argument = re.sub(r'["`$\\]', r"\\\g<0>", str(target)).replace("%", "%%")
    command, icon = (text.replace("\\", "\\\\") for text in (argument, str(resources / "icon.svg")))
    entry = (resources / "plenoscope.desktop").read_text(encoding="utf-8")
    entry = entry.replace("Icon=plenoscope", f"Icon={icon}")
    return entry.replace("Exec=plenoscope-window", f'Exec="{command}"')
