"""PyInstaller's recipe for the standalone app, on any system. `launch.py bundle` runs it.

It bundles the installed wheel, so a new module or resource needs no mention here.
"""

import shutil
import sys
from importlib.resources import files
from pathlib import Path

from PIL import Image
from PyInstaller.utils.hooks import collect_data_files, collect_submodules, copy_metadata
from PySide6.QtCore import QSize
from PySide6.QtGui import QImageReader

RESOURCES = files("plenoscope_resources")
OURS = "lfcore", "plenoscope", "plenoscope_resources"
# These import their parts by name, where PyInstaller cannot see it.
BY_NAME = "imagecodecs", "numcodecs", "OpenGL.platform", "psygnal", "vispy.gloo.gl"
# They carry their own metadata and their licences, and so does all that they require.
DISTRIBUTIONS = "plenoscope", "pymmcore-plus", "distributed"
# The graphics driver and the C library need the system's own, which may be newer than these.
THE_SYSTEMS = "libstdc++.so.6", "libgcc_s.so.1", "libgbm.so.1", "libmvec.so.1"
# torch's own C++ tests, and a theme that would load the system's GTK into the bundled GLib.
UNUSED = "torch/test/", "torch/bin/test_", "PySide6/Qt/plugins/platformthemes/libqgtk3"


def windows_icon():
    reader = QImageReader(str(RESOURCES / "icon.svg"))
    reader.setScaledSize(QSize(256, 256))
    assert reader.read().save(picture := str(Path(workpath, "icon.png")))
    Image.open(picture).save(icon := str(Path(workpath, "icon.ico")))
    return icon


def wanted(entries):
    return [e for e in entries if not Path(e[0]).as_posix().startswith(THE_SYSTEMS + UNUSED)]


analysis = Analysis(
    [str(Path(SPECPATH, "entry.py"))],
    hiddenimports=[
        *(module for package in OURS + BY_NAME for module in collect_submodules(package)),
        "vispy.app.backends._pyside6",
        "vispy.glsl",
    ],
    datas=[
        (str(files("plenoscope") / "__init__.pyi"), "plenoscope"),  # It lists the API.
        *collect_data_files("plenoscope_resources"),
        *collect_data_files("vispy", excludes=["**/tests"]),
        *{entry for name in DISTRIBUTIONS for entry in copy_metadata(name, recursive=True)},
    ],
    excludes=["tkinter", "tensorstore"],
)
archive, icon = PYZ(analysis.pure), windows_icon()
programs = [
    EXE(
        archive,
        analysis.scripts,
        [("X utf8", None, "OPTION")],  # A frozen program does not read PYTHONIOENCODING.
        exclude_binaries=True,
        name=name,
        console=console,
        icon=icon if sys.platform == "win32" else None,
        upx=False,
    )
    for name, console in (("plenoscope", True), ("plenoscope-window", False))
]
folder = COLLECT(
    *programs, wanted(analysis.binaries), wanted(analysis.datas), name="plenoscope", upx=False
).name

checkout = Path(SPECPATH).parent
for name in ("README.md", "CHANGELOG.md", "LICENSE"):
    shutil.copy(checkout / name, folder)
shutil.copytree(checkout / "docs", Path(folder, "docs"))
if sys.platform == "linux":
    shutil.copy(RESOURCES / "plenoscope.desktop", folder)
    shutil.copy(RESOURCES / "icon.svg", Path(folder, "plenoscope.svg"))
