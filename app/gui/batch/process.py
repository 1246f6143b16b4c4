"""Running the `reconstruct` command in a process of its own.

A separate process can be stopped at any moment, gives its memory back, and cannot crash the window.
"""

import json
import shutil
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from PySide6.QtCore import QObject, QProcess, QProcessEnvironment, Signal

from ...programs import plenoscope_command, program_path, shell_command

_KEPT_ERROR_BYTES = 20_000


class ReconstructProcess(QObject):
    """This object runs one `reconstruct` command at a time, and turns its output into signals.

    `progressed` carries a share from 0 to 1 or None, and a text. `kept` carries a note that names a
    file in which earlier volumes were kept. `ended` carries the command's JSON result and "", or
    None and the reason why there is no result.
    """

    progressed = Signal(object, str)
    kept = Signal(str)
    ended = Signal(object, str)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._result: dict[str, Any] | None = None
        self._errors = b""
        self._process = process = QProcess(self)
        environment = QProcessEnvironment.systemEnvironment()
        environment.insert("PYTHONIOENCODING", "utf-8")
        process.setProcessEnvironment(environment)
        process.readyReadStandardOutput.connect(self._read_output)
        process.readyReadStandardError.connect(self._read_errors)
        process.finished.connect(self._finish)
        process.errorOccurred.connect(self._not_started)

    def start(self, arguments: Sequence[str]) -> None:
        """Start the command with these arguments, and return at once."""
        self._result, self._errors = None, b""
        start, *rest = plenoscope_command("reconstruct", "--json", "--progress-as-json", *arguments)
        self._process.start(start, rest)

    def kill(self, *, wait: bool = False) -> None:
        """Kill the process, after which `ended` follows. Its finished volumes are on the disk."""
        self._process.kill()
        if wait:
            self._process.waitForFinished(5000)

    def _read_output(self) -> None:
        while self._process.canReadLine():
            with suppress(ValueError):  # A library may print too.
                match json.loads(bytes(self._process.readLine().data())):
                    case {"output": _} as result:
                        self._result = result
                    case {"share": share, "text": str(text)}:
                        self.progressed.emit(share, text)
                    case {"kept": str(note)}:
                        self.kept.emit(note)

    def _read_errors(self) -> None:
        more = bytes(self._process.readAllStandardError().data())
        self._errors = (self._errors + more)[-_KEPT_ERROR_BYTES:]

    def _finish(self, code: int, status: QProcess.ExitStatus) -> None:
        self._read_output()
        self._read_errors()
        last = self._errors.decode(errors="replace").strip().rpartition("\n")[2]
        why = last.removeprefix("plenoscope: ").removeprefix("plenoscope reconstruct: error: ")
        if status == QProcess.ExitStatus.CrashExit or not why:
            why = "The job's process was ended, perhaps for lack of memory."
        self.ended.emit(self._result, "" if self._result else why)

    def _not_started(self, error: QProcess.ProcessError) -> None:
        if error == QProcess.ProcessError.FailedToStart:
            hint = "Of very many files, add their folder."
            self.ended.emit(None, f"The job did not start: {self._process.errorString()}. {hint}")


def command_line(arguments: Sequence[str]) -> str:
    """Return a job's command as a user would type it in a shell.

    If `plenoscope` is not on the PATH, as with the launcher and the standalone app, the command has
    the program's full path.
    """
    own = program_path("plenoscope")
    name = str(own) if own.exists() and not shutil.which("plenoscope") else "plenoscope"
    return shell_command([name, "reconstruct", *arguments])
