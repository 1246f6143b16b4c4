"""Starting Micro-Manager's core with adapters and paths that it can use, and its errors."""

import atexit
import logging
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from lfcore.common.errors import InputError
from lfcore.io.places import data_folder

if TYPE_CHECKING:
    from pymmcore_plus import CMMCorePlus


@contextmanager
def camera_errors(what: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, RuntimeError, ValueError) as error:  # What Micro-Manager's errors become.
        raise InputError(f"{what}: {' '.join(str(error).split())}") from error


def new_core(configuration: Path) -> "CMMCorePlus":
    """A core that can find the adapters of this configuration. Nothing is loaded yet."""
    if not configuration.is_file():
        raise InputError("no such Micro-Manager configuration")
    with camera_errors("cannot be loaded"):
        return _core(adapter_folders(configuration))


def load_configuration(core: "CMMCorePlus", configuration: Path) -> None:
    path = configuration.resolve()
    if not str(path).isascii():  # A link would not do, because pymmcore-plus resolves it.
        path = shutil.copyfile(path, _ascii_folder() / f"{uuid.uuid4().hex[:8]}.cfg")
    core.loadSystemConfiguration(path)


def adapter_folders(configuration: Path | None = None) -> list[Path]:
    """The folders whose device adapters can be loaded, in the order in which to search them.

    These are the one that MICROMANAGER_PATH names, the configuration's own, and Micro-Manager's
    installation. The core takes the first adapter of a name that it finds, and gives up if that
    one is of another version. So a folder of such adapters is left out.
    """
    _load_library()
    from pymmcore_plus import find_micromanager

    installed = [Path(name) for name in [find_micromanager()] if name]
    beside = [configuration.absolute().parent] if configuration else []
    named = bool(os.environ.get("MICROMANAGER_PATH"))
    folders = dict.fromkeys([*installed, *beside] if named else [*beside, *installed])
    missing = _adapters_named_in(configuration) if configuration else set()
    usable: list[Path] = []
    troubles = {}
    for folder in filter(adapter_names, folders):
        if usable and not missing & adapter_names(folder):
            continue  # It is not needed, and its libraries might be loaded in place of the others'.
        if trouble := _trouble(folder, missing):
            troubles[folder] = trouble
        else:
            usable.append(folder)
            missing -= adapter_names(folder)
    for folder, trouble in troubles.items():
        if not usable or missing & adapter_names(folder):
            raise _no_adapters(trouble)
    if usable:
        return usable
    if installed:  # Only a folder that the user has named can be empty.
        (empty,) = installed
        raise _no_adapters(f"MICROMANAGER_PATH names {empty}, which holds no device adapters")
    if others := [name for name in find_micromanager(False) if adapter_names(Path(name))]:
        raise _no_adapters(f"the Micro-Manager in {others[0]} is too old or too new")
    raise _no_adapters("Micro-Manager's device adapters were not found")


def adapter_names(folder: Path) -> set[str]:
    """The names by which a configuration calls the adapters in this folder."""
    files = folder.glob("*mmgr_dal_*")
    return {path.name.partition("mmgr_dal_")[2].partition(".")[0] for path in files}


def _adapters_named_in(configuration: Path) -> set[str]:
    text = configuration.read_text(encoding="utf-8", errors="replace")
    return set(re.findall(r"(?m)^Device,[^,\n]*,([^,\n]+),", text))


def _trouble(folder: Path, needed: set[str]) -> str:
    """Why the `needed` adapters that this folder holds cannot be used, or "" if they can.

    Asking an adapter for its devices touches no hardware. The demo's adapter is asked first, so
    that an old Micro-Manager is found out before it has loaded a maker's driver.
    """
    held, search_path = adapter_names(folder), os.environ["PATH"]
    core = _core([folder])
    try:
        for name in [*held & {"DemoCamera"}, *sorted(held & needed)]:
            core.getAvailableDevices(name)
    except (OSError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        return f"the Micro-Manager in {folder} is too old, too new or damaged ({cause})"
    finally:
        os.environ["PATH"] = search_path  # pymmcore-plus has put the folder first in it.
    return ""


def _no_adapters(trouble: str) -> InputError:
    interface = _core([]).getAPIVersionInfo().partition(",")[0].split()[-1]
    return InputError(
        f"{trouble}; install a Micro-Manager with device interface version {interface} (its Help > "
        "About tells), or name its folder in the environment variable MICROMANAGER_PATH"
    )


def _core(folders: list[Path]) -> "CMMCorePlus":
    from pymmcore_plus import CMMCorePlus

    core = CMMCorePlus(adapter_paths=[str(_ascii_path(folder)) for folder in folders])
    # Its events are not used, and one that comes while Python ends aborts the process.
    super(CMMCorePlus, core).registerCallback(None)
    return core


def _load_library() -> None:
    os.environ.setdefault("PYMM_LOG_FILE", str(data_folder() / "camera.log"))
    os.environ.setdefault("PYMM_LOG_LEVEL", "CRITICAL")  # On standard error. We tell the user.
    os.environ.setdefault("PYMM_SIGNALS_BACKEND", "psygnal")  # This is not Qt's thread.
    root = logging.getLogger()
    level = root.level
    try:
        import_module("pymmcore_plus")
        # Each new core opens the same file as this handler.
        for handler in logging.getLogger("pymmcore-plus").handlers:
            if isinstance(handler, logging.FileHandler):
                log = Path(handler.baseFilename)
                handler.baseFilename = str(_ascii_path(log.parent) / log.name)
    except ImportError as error:
        raise InputError(
            'pymmcore-plus is missing; run `pip install ".[camera]"` in Plenoscope\'s folder'
        ) from error
    except OSError as error:
        raise InputError(
            f"Micro-Manager's log cannot be written ({error}); name a folder that can be in the "
            "environment variable PLENOSCOPE_DATA"
        ) from error
    finally:
        root.setLevel(level)  # The import sets it to DEBUG.


@cache
def _ascii_path(folder: Path) -> Path:
    """A path to this folder that has only ASCII characters: its own, or else a link.

    The core is given paths in UTF-8, and Windows reads them in the computer's own code page. So
    the core cannot open anything under a folder such as C:/Users/Müller by its real name.
    """
    if str(folder).isascii():
        return folder
    link = _ascii_folder() / uuid.uuid4().hex[:8]
    if os.name == "nt":  # Unlike a symbolic link, a junction needs no administrator.
        import_module("_winapi").CreateJunction(str(folder), str(link))
    else:
        link.symlink_to(folder)
    return link


@cache
def _ascii_folder() -> Path:
    """A private folder with an ASCII path, which lasts as long as the process.

    The usual temporary folder of Windows lies under the user's name, but its shared ones do not.
    """
    shared = os.environ.get("PUBLIC"), os.environ.get("PROGRAMDATA"), "/tmp"
    for place in filter(None, (tempfile.gettempdir(), *shared)):
        folder = Path(place).resolve() / f"plenoscope-{uuid.uuid4().hex[:8]}"
        if str(folder).isascii():
            with suppress(OSError):
                folder.mkdir(0o700)
                atexit.register(shutil.rmtree, folder, ignore_errors=True)
                return folder
    raise InputError(
        "Micro-Manager can open only paths of plain ASCII letters; name a folder with such a path "
        "in the environment variable TMPDIR"
    )
