"""Building the wheel and the standalone app, each in an empty environment, and trying them."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from environment import ROOT, Environment, check_path_length, virtual_screen

DIST = ROOT / "dist"


def wheel() -> int:
    """Build the wheel in dist/, install it, and return the exit status of its trial."""
    with _empty_environment() as environment:
        environment.install(_build_wheel(environment))
        return _run_trial(environment.python, "-P")


def git() -> int:
    """Install the last commit from the checkout's git URL, and return the status of its trial."""
    with _empty_environment() as environment:
        environment.install(f"git+{ROOT.as_uri()}")
        return _run_trial(environment.python, "-P")


def bundle() -> int:
    """Build the standalone app in dist/, and return the exit status of the build or its trial."""
    check_path_length(DIST / "plenoscope" / "_internal", "Move the checkout to a shorter path")
    with _empty_environment() as environment:
        environment.install(f"{_build_wheel(environment)}[camera,cluster,bundle]")
        recipe, work = ROOT / "installer" / "plenoscope.spec", environment.folder / "work"
        options = "--noconfirm", "--log-level", "WARN", "--distpath", DIST, "--workpath", work
        if status := subprocess.call(
            [environment.python, "-P", "-m", "PyInstaller", *options, recipe], cwd=work.parent
        ):
            return status
    # Its environment is gone by now, so it cannot lean on that.
    print(f"Built {DIST / 'plenoscope'}", file=sys.stderr)
    with _empty_environment() as environment:
        environment.add("mm-test-adapters")
        (adapters,) = environment.folder.rglob("mm_test_adapters/libs")
        os.environ["MICROMANAGER_PATH"] = str(adapters)
        return _run_trial(DIST / "plenoscope" / "plenoscope", "--script")


PACKAGES = {"wheel": wheel, "git": git, "bundle": bundle}


@contextmanager
def _empty_environment() -> Iterator[Environment]:
    with TemporaryDirectory(prefix="plenoscope-", ignore_cleanup_errors=True) as folder:
        (environment := Environment(Path(folder))).make()
        yield environment


def _build_wheel(environment: Environment) -> str:
    """Build the wheel, and return its path relative to the checkout."""
    # setuptools would put in the files of an earlier build, even those that are gone.
    shutil.rmtree(ROOT / "build" / "lib", ignore_errors=True)
    for old in DIST.glob("plenoscope-*.whl"):
        old.unlink()
    if not environment.pip("wheel", "--no-deps", "--wheel-dir", "dist", "."):
        sys.exit("The wheel could not be built, for the reason that pip gives above.")
    (built,) = DIST.glob("plenoscope-*.whl")
    return f"dist/{built.name}"


def _run_trial(*program: str | Path) -> int:
    """Run tests/trial.py with this interpreter, in a folder whose name has spaces and an accent."""
    with TemporaryDirectory(prefix="plenoscope trial é ", ignore_cleanup_errors=True) as folder:
        return subprocess.call([*virtual_screen(), *program, ROOT / "tests/trial.py"], cwd=folder)
