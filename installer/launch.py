"""Set up Plenoscope's own environment if need be, then run it.

python installer/launch.py             open the window
python installer/launch.py ARGS...     run `plenoscope ARGS...`
python installer/launch.py test        run the tests; further arguments go to pytest
python installer/launch.py lint        run ruff, mypy and the import check
python installer/launch.py benchmark   run the benchmarks
python installer/launch.py wheel       build the wheel in dist/, and try it in an empty environment
python installer/launch.py git         try an installation from the checkout's git URL
python installer/launch.py bundle      build the standalone app in dist/, and try it

The environment is `.venv` in the checkout, or the folder that PLENOSCOPE_VENV names. If the
checkout's path is too long for Windows, it lies in `.plenoscope` in the user's home folder.
"""

import hashlib
import os
import signal
import subprocess
import sys
from pathlib import Path

if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit(f"Plenoscope needs Python 3.11 or later, and this is {sys.version.split()[0]}.")

from environment import CONSTRAINTS, ROOT, own_environment, virtual_screen
from packages import PACKAGES

OWN = own_environment()

# What each task runs, from the checkout. It installs the optional extra of the same name.
TASKS = {
    "test": [["-m", "pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=worksteal"]],
    "lint": [
        ["-m", "ruff", "check"],
        ["-m", "ruff", "format", "--check"],
        ["-m", "mypy"],
        ["-c", "from importlinter.cli import lint_imports_command as run; run()"],
    ],
    "benchmark": [["-m", "tests.benchmarks"]],
}


def install(extra: str) -> None:
    """Install the tested versions with this `extra`, unless that was done from the same lists.

    A stamp file in the environment records each installation. CUDA has a stamp of its own, so that
    it is still installed if a download failed, or if the card or its driver came later.
    """
    lists = CONSTRAINTS.read_bytes() + (ROOT / "pyproject.toml").read_bytes()
    wanted = hashlib.sha256(lists + os.fsencode(ROOT)).hexdigest()

    def stamp(part: str) -> Path:
        return OWN.folder / f"installed-{part}.txt"

    def has(part: str) -> bool:
        return OWN.python.exists() and stamp(part).exists() and stamp(part).read_text() == wanted

    if not has(extra or "app"):
        print(f"Installing Plenoscope into {OWN.folder}. This happens once.", file=sys.stderr)
        OWN.make()
        has_cuda = OWN.install("-e", f".[camera,cluster,{extra}]" if extra else ".[camera,cluster]")
        for part in {extra or "app", "app"}:
            stamp(part).write_text(wanted)
    elif has("cuda") or os.environ.get("CUDA_VISIBLE_DEVICES") == "-1":
        return
    else:
        has_cuda = OWN.install_cuda(again=True)
    if has_cuda:
        stamp("cuda").write_text(wanted)


def run_task(task: str, arguments: list[str]) -> int:
    """Run the commands of one of the `TASKS` until one fails, and return the last exit status."""
    screen = virtual_screen() if task == "test" else []
    for command in TASKS[task]:
        if status := subprocess.call([*screen, OWN.python, *command, *arguments], cwd=ROOT):
            return status
    return 0


def main(arguments: list[str]) -> int:
    """Install what is missing, run the task or the command, and return its exit status."""
    task = arguments[0] if arguments else ""
    if task in PACKAGES:
        return PACKAGES[task]()
    install(task if task in TASKS else "")
    if task in TASKS:
        return run_task(task, arguments[1:])
    # -P keeps the user's own files from shadowing a module.
    command = [str(OWN.python), "-P", "-m", "plenoscope", *arguments]
    if os.name != "nt":
        os.execv(OWN.python, command)
    signal.signal(signal.SIGINT, lambda *_: None)  # The command answers Ctrl-C itself.
    return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
