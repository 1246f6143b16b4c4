"""Windows's rule for open files: they cannot be renamed, replaced or deleted, and neither can a
folder that holds one be renamed."""

import errno
import os
from collections import Counter
from pathlib import Path

from lfcore.io import atomic


class OpenFiles:
    """`held` maps each open file to the number of refusals after which its program lets go.

    A virus scanner has each temporary file open for the first `scanner_refusals` tries to give it
    its name.
    """

    def __init__(self, monkeypatch):
        self.held = {}
        self.scanner_refusals = 0
        self._tries = Counter()
        monkeypatch.setattr(atomic, "_PATIENCE_S", 0.01)
        monkeypatch.setattr(atomic, "_RETRY_S", 0.001)
        for name, paths in (("replace", 2), ("rename", 2), ("unlink", 1), ("remove", 1)):
            monkeypatch.setattr(os, name, self._guarded(getattr(os, name), paths))

    def hold(self, path, refusals=float("inf")):
        self.held[Path(path).absolute()] = refusals

    def _guarded(self, call, count):
        def guarded(*arguments, **options):
            paths = [Path(given).absolute() for given in arguments[:count]]
            if count == 2 and paths[0].suffix == ".partial":
                self._tries[paths[1]] += 1
                if self._tries[paths[1]] <= self.scanner_refusals:
                    raise PermissionError(errno.EACCES, "The file is in use", str(paths[0]))
            for path in paths:
                for file, refusals in self.held.items():
                    if refusals > 0 and file.is_relative_to(path) and file.exists():
                        self.held[file] -= 1
                        raise PermissionError(errno.EACCES, "Access is denied", str(path))
            return call(*arguments, **options)

        return guarded
