"""Set up Plenoscope's own environment if need be, then run it.

python installer/launch.py             open the window
python installer/launch.py ARGS...     run `plenoscope ARGS...`
python installer/launch.py test        run the tests; further arguments go to pytest
python installer/launch.py lint        run ruff, mypy and the import check
python installer/launch.py benchmark   run the benchmarks

The environment is `.venv` in the checkout, or the folder that PLENOSCOPE_VENV names.
"""

import hashlib
import os
import shutil
import signal
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CONSTRAINTS = ROOT / "installer" / "constraints.txt"
ENVIRONMENT = Path(os.environ.get("PLENOSCOPE_VENV") or ROOT / ".venv").absolute()
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

# What each task runs, from the checkout. It installs the optional extra of the same name.
TASKS = {
    "test": [["-m", "pytest"]],
    "lint": [
        ["-m", "ruff", "check"],
        ["-m", "ruff", "format", "--check"],
        ["-m", "mypy"],
        ["-c", "from importlinter.cli import lint_imports_command as run; run()"],
    ],
    "benchmark": [["-m", "tests.benchmarks"]],
}


def install(extra: str) -> None:
    """Install the tested versions, unless this checkout has done so with the same lists."""
    lists = CONSTRAINTS.read_bytes() + (ROOT / "pyproject.toml").read_bytes()
    wanted = hashlib.sha256(lists + os.fsencode(ROOT)).hexdigest()
    stamp = ENVIRONMENT / f"installed-{extra or 'app'}.txt"
    if PYTHON.exists() and stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing Plenoscope into {ENVIRONMENT}. This happens once.", file=sys.stderr)
    if not PYTHON.exists() or subprocess.call([PYTHON, "-c", "import pip"]):
        try:
            venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
        except (OSError, subprocess.CalledProcessError) as error:
            sys.exit(
                f"Could not make {ENVIRONMENT}: {error}\n"
                "On Debian and Ubuntu, Python needs the package python3-venv."
            )
    # Relative paths, because pip splits some arguments at spaces and brackets.
    target = f".[camera,{extra}]" if extra else ".[camera]"
    command = ["-m", "pip", "install", "-c", "installer/constraints.txt", "-e", target]
    # Standard output is kept for the command's own result.
    if subprocess.call([PYTHON, *command], cwd=ROOT, stdout=sys.stderr):
        sys.exit("The installation failed, for the reason that pip gives above.")
    for done in {stamp, ENVIRONMENT / "installed-app.txt"}:
        done.write_text(wanted)


def run_task(task: str, arguments: list[str]) -> int:
    headless = sys.platform == "linux" and not os.environ.get("DISPLAY")
    screen = []
    if task == "test" and headless and shutil.which("xvfb-run"):
        screen = ["xvfb-run", "--auto-servernum", "--server-args=-screen 0 1400x900x24"]
    for command in TASKS[task]:
        if status := subprocess.call([*screen, PYTHON, *command, *arguments], cwd=ROOT):
            return status
    return 0


def main(arguments: list[str]) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"Plenoscope needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    task = arguments[0] if arguments and arguments[0] in TASKS else ""
    install(task)
    if task:
        return run_task(task, arguments[1:])
    # -P keeps the user's own files from shadowing a module.
    command = [str(PYTHON), "-P", "-m", "plenoscope", *arguments]
    if os.name != "nt":
        os.execv(PYTHON, command)
    signal.signal(signal.SIGINT, lambda *_: None)  # The command answers Ctrl-C itself.
    return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
