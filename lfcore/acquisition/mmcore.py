"""Starting Micro-Manager's core, with device adapters and paths that it can use.

pymmcore-plus is optional, and is imported only when a camera is opened or looked for.
"""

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
    """Turn Micro-Manager's errors in the block into an InputError that begins with `what`."""
    try:
        yield
    except InputError:
        raise
    except (OSError, RuntimeError, ValueError) as error:  # What Micro-Manager's errors become.
        raise InputError(f"{what}: {' '.join(str(error).split())}") from error


def new_core(configuration: Path) -> "CMMCorePlus":
    """Return a core that can find the adapters of this configuration, without loading it yet."""
    if not configuration.is_file():
        raise InputError("no such Micro-Manager configuration")
    with camera_errors("cannot be loaded"):
        return _create_core(adapter_folders(configuration))


def load_configuration(core: "CMMCorePlus", configuration: Path) -> None:
    """Load a configuration file into the core, through a copy if its path is not ASCII."""
    path = configuration.resolve()
    if not str(path).isascii():  # A link would not do, because pymmcore-plus resolves it.
        path = shutil.copyfile(path, _ascii_folder() / f"{uuid.uuid4().hex[:8]}.cfg")
    core.loadSystemConfiguration(path)


def adapter_folders(configuration: Path | None = None) -> list[Path]:
    """Return the folders whose device adapters can be loaded, in the order in which to search them.

    These are the one that MICROMANAGER_PATH names, the configuration's own, and Micro-Manager's
    installation. The core takes the first adapter of a name that it finds, and gives up if that one
    is of another version. So a folder of such adapters is left out. Where no usable folder remains,
    an InputError says what to install.
    """
    _import_pymmcore_plus()
    from pymmcore_plus import find_micromanager

    installed = [Path(name) for name in [find_micromanager()] if name]
    beside = [configuration.absolute().parent] if configuration else []
    is_named = bool(os.environ.get("MICROMANAGER_PATH"))
    folders = dict.fromkeys([*installed, *beside] if is_named else [*beside, *installed])
    missing = _adapters_named_in(configuration) if configuration else set()
    usable: list[Path] = []
    problems = {}
    for folder in filter(adapter_names, folders):
        if usable and not missing & adapter_names(folder):
            continue  # It is not needed, and its libraries might be loaded in place of the others'.
        if problem := _adapter_problem(folder, missing):
            problems[folder] = problem
        else:
            usable.append(folder)
            missing -= adapter_names(folder)
    for folder, problem in problems.items():
        if not usable or missing & adapter_names(folder):
            raise _no_adapters_error(problem)
    if usable:
        return usable
    if installed:  # Only a folder that the user has named can be empty.
        (empty,) = installed
        raise _no_adapters_error(f"MICROMANAGER_PATH names {empty}, which holds no device adapters")
    if others := [name for name in find_micromanager(False) if adapter_names(Path(name))]:
        raise _no_adapters_error(f"the Micro-Manager in {others[0]} is too old or too new")
    raise _no_adapters_error("Micro-Manager's device adapters were not found")


def adapter_names(folder: Path) -> set[str]:
    """Return the names by which a configuration calls the adapters in this folder."""
    files = folder.glob("*mmgr_dal_*")
    return {path.name.partition("mmgr_dal_")[2].partition(".")[0] for path in files}


def _adapters_named_in(configuration: Path) -> set[str]:
    text = configuration.read_text(encoding="utf-8", errors="replace")
    return set(re.findall(r"(?m)^Device,[^,\n]*,([^,\n]+),", text))


def _adapter_problem(folder: Path, needed: set[str]) -> str:
    """Return why the `needed` adapters that this folder holds cannot be used, or "" if they can.

    Asking an adapter for its devices touches no hardware. The demo's adapter is asked first, so
    that an old Micro-Manager is found out before it has loaded a maker's driver.
    """
    held, search_path = adapter_names(folder), os.environ["PATH"]
    core = _create_core([folder])
    try:
        for name in [*held & {"DemoCamera"}, *sorted(held & needed)]:
            core.getAvailableDevices(name)
    except (OSError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        return f"the Micro-Manager in {folder} is too old, too new or damaged ({cause})"
    finally:
        os.environ["PATH"] = search_path  # pymmcore-plus has put the folder first in it.
    return ""


def _no_adapters_error(problem: str) -> InputError:
    interface = _create_core([]).getAPIVersionInfo().partition(",")[0].split()[-1]
    return InputError(
        f"{problem}; install a Micro-Manager with device interface version {interface} (its Help > "
        "About tells), or name its folder in the environment variable MICROMANAGER_PATH"
    )


def _create_core(folders: list[Path]) -> "CMMCorePlus":
    from pymmcore_plus import CMMCorePlus

    with _default_environment(PYMM_SIGNALS_BACKEND="psygnal"):  # This is not Qt's thread.
        core = CMMCorePlus(adapter_paths=[str(_ascii_path(folder)) for folder in folders])
    # Its events are not used, and one that comes while Python ends aborts the process.
    super(CMMCorePlus, core).registerCallback(None)
    return core


def _import_pymmcore_plus() -> None:
    """Import pymmcore-plus, with its log in Plenoscope's data folder and the root logger unchanged.

    The import itself opens the log, and only environment variables can tell it where.
    """
    root = logging.getLogger()
    level = root.level
    try:
        # The level is for standard error. Errors reach the user as InputErrors instead.
        log_file = str(data_folder() / "camera.log")
        with _default_environment(PYMM_LOG_FILE=log_file, PYMM_LOG_LEVEL="CRITICAL"):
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


@contextmanager
def _default_environment(**variables: str) -> Iterator[None]:
    """Set the environment variables that the user has not set, for the length of the block."""
    added = {name: value for name, value in variables.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


@cache
def _ascii_path(folder: Path) -> Path:
    """Return a path to this folder that has only ASCII characters: its own, or else a link.

    The core is given paths in UTF-8, and Windows reads them in the computer's own code page. So the
    core cannot open anything under a folder such as C:/Users/Müller by its real name.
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
    """Return a private folder with an ASCII path, which lasts as long as the process.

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
