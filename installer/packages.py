"""Building what is handed to others, each from an empty environment, and trying it out."""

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
    with _empty() as environment:
        environment.install(_built_wheel(environment))
        return _trial(environment.python, "-P")


def git() -> int:
    """It takes the last commit, and no change since."""
    with _empty() as environment:
        environment.install(f"git+{ROOT.as_uri()}")
        return _trial(environment.python, "-P")


def bundle() -> int:
    check_path_length(DIST / "plenoscope" / "_internal", "Move the checkout to a shorter path")
    with _empty() as environment:
        environment.install(f"{_built_wheel(environment)}[camera,cluster,bundle]")
        recipe, work = ROOT / "installer" / "plenoscope.spec", environment.folder / "work"
        options = "--noconfirm", "--log-level", "WARN", "--distpath", DIST, "--workpath", work
        if status := subprocess.call(
            [environment.python, "-P", "-m", "PyInstaller", *options, recipe], cwd=work.parent
        ):
            return status
    # Its environment is gone by now, so it cannot lean on that.
    print(f"Built {DIST / 'plenoscope'}", file=sys.stderr)
    with _empty() as environment:
        environment.add("mm-test-adapters")
        (adapters,) = environment.folder.rglob("mm_test_adapters/libs")
        os.environ["MICROMANAGER_PATH"] = str(adapters)
        return _trial(DIST / "plenoscope" / "plenoscope", "--script")


PACKAGES = {"wheel": wheel, "git": git, "bundle": bundle}


@contextmanager
def _empty() -> Iterator[Environment]:
    with TemporaryDirectory(prefix="plenoscope-", ignore_cleanup_errors=True) as folder:
        (environment := Environment(Path(folder))).make()
        yield environment


def _built_wheel(environment: Environment) -> str:
    # setuptools would put in the files of an earlier build, even those that are gone.
    shutil.rmtree(ROOT / "build" / "lib", ignore_errors=True)
    for old in DIST.glob("plenoscope-*.whl"):
        old.unlink()
    if not environment.pip("wheel", "--no-deps", "--wheel-dir", "dist", "."):
        sys.exit("The wheel could not be built, for the reason that pip gives above.")
    (built,) = DIST.glob("plenoscope-*.whl")
    return f"dist/{built.name}"


def _trial(*program: str | Path) -> int:
    with TemporaryDirectory(prefix="plenoscope trial é ", ignore_cleanup_errors=True) as folder:
        return subprocess.call([*virtual_screen(), *program, ROOT / "tests/trial.py"], cwd=folder)
