"""Windows's limit on the length of a path.

The launcher imports this before anything is installed, so it needs only Python itself.
"""

import sys
from contextlib import suppress
from importlib import import_module

_MOST_CHARACTERS = 259
LONG_PATHS_ADVICE = "switch on Windows's long paths (LongPathsEnabled)"


def excess_characters(length: int) -> int:
    """Return by how many characters a full path of this `length` is too long for Windows.

    The result is 0 if the path fits, if long paths are switched on, and on other systems.
    """
    if sys.platform != "win32" or length <= _MOST_CHARACTERS:
        return 0
    with suppress(ImportError, OSError):
        registry, key = import_module("winreg"), r"SYSTEM\CurrentControlSet\Control\FileSystem"
        with registry.OpenKey(registry.HKEY_LOCAL_MACHINE, key) as settings:
            if registry.QueryValueEx(settings, "LongPathsEnabled")[0]:
                return 0
    return length - _MOST_CHARACTERS
