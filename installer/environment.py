"""Python environments that hold the tested versions, with a torch that suits the computer."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import venv
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CONSTRAINTS = ROOT / "installer" / "constraints.txt"

sys.path.append(str(ROOT))
from lfcore.common import long_paths, nvidia  # noqa: E402

# The longest path below site-packages. It is that of a licence in torch 2.13's CUDA builds.
_LONGEST_FILE = 173


@dataclass(frozen=True)
class Environment:
    """An environment is a Python virtual environment in `folder`, which need not exist yet."""

    folder: Path

    @property
    def python(self) -> Path:
        """Return the path of the environment's interpreter."""
        return self.folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

    @property
    def packages(self) -> Path:
        """Return where site-packages lies on Windows, for the check of its path's length."""
        return self.folder / "Lib" / "site-packages"

    def make(self) -> None:
        """Create the environment unless it works already, and see that its pip is new enough."""
        check_path_length(self.packages, "Name a folder with a shorter path in PLENOSCOPE_VENV")
        if not self.python.exists() or subprocess.call([self.python, "-c", "import pip"]):
            try:
                venv.create(self.folder, with_pip=True, symlinks=os.name != "nt")
            except (OSError, subprocess.CalledProcessError) as error:
                sys.exit(
                    f"Could not make {self.folder}: {error}\n"
                    "On Debian and Ubuntu, Python needs the package python3-venv."
                )
        self.update_pip()

    def update_pip(self, *options: str) -> None:
        """Update pip if it is too old for the CUDA builds' index. Otherwise nothing is fetched."""
        self.pip("install", "--quiet", nvidia.PIP_REQUIREMENT, *options)

    def install(self, *plenoscope: str) -> bool:
        """Install torch for the card, and then Plenoscope, as these arguments of pip name it.

        Return whether the environment has a torch that can use an NVIDIA card.
        """
        has_cuda = self.install_cuda()
        self.add(*plenoscope)
        return has_cuda

    def install_cuda(self, *, again: bool = False) -> bool:
        """Install the torch that the NVIDIA card needs, and return whether it can then be used.

        Nothing is installed if PyPI's torch is that one: it has CUDA 13 on Linux, and no CUDA on
        Windows. A try that is made `again` gives up soon, so that an offline computer still starts
        quickly.
        """
        card = nvidia.find_card()
        if card is None or card.build is None:
            return False
        if card.build == "cu130" and sys.platform == "linux":
            return True
        (version,) = re.findall(r"(?m)^torch==(\S+)", CONSTRAINTS.read_text())
        options = ("--retries", "0", "--timeout", "10") if again else ()
        if again:
            self.update_pip(*options)
        if not (installed := self.pip(*card.pip_arguments(version), *options)):
            print(
                "Going on without CUDA. The next start tries to install it again, unless the "
                "environment variable CUDA_VISIBLE_DEVICES is -1.",
                file=sys.stderr,
            )
        return installed

    def add(self, *requirements: str) -> None:
        """Install requirements in their tested versions, and exit with a message if that fails."""
        # Relative paths, because pip splits some arguments at spaces and brackets.
        if not self.pip("install", "-c", "installer/constraints.txt", *requirements):
            sys.exit("The installation failed, for the reason that pip gives above.")

    def pip(self, *arguments: str) -> bool:
        """Run pip in the checkout, and return whether it succeeded.

        It prints to standard error, because standard output is kept for the command's own result.
        """
        command = [str(self.python), "-m", "pip", "--disable-pip-version-check", *arguments]
        return not subprocess.call(command, cwd=ROOT, stdout=sys.stderr)


def own_environment() -> Environment:
    """Return the launcher's environment: PLENOSCOPE_VENV, or else `.venv` in the checkout.

    If its paths would be too long for Windows there, it lies in the user's home folder.
    """
    if chosen := os.environ.get("PLENOSCOPE_VENV"):
        return Environment(Path(chosen).absolute())
    if not _excess_characters((usual := Environment(ROOT / ".venv")).packages):
        return usual
    # Not in AppData, where the Microsoft Store's Python is redirected to a far longer path.
    name = hashlib.sha256(os.fsencode(ROOT)).hexdigest()[:8]
    return Environment(Path.home() / ".plenoscope" / name)


def check_path_length(packages: Path, remedy: str) -> None:
    """Exit with the `remedy` if torch's paths below `packages` would be too long for Windows.

    That spares downloading gigabytes for a folder in which they cannot be unpacked.
    """
    if excess := _excess_characters(packages):
        sys.exit(
            f"The paths of torch's files in {packages} would be {excess} characters too long for "
            f"Windows. {remedy}, or {long_paths.LONG_PATHS_ADVICE}."
        )


def _excess_characters(packages: Path) -> int:
    return long_paths.excess_characters(len(str(packages)) + 1 + _LONGEST_FILE)


def virtual_screen() -> list[str]:
    """Return the words to put before a command that opens windows, if Linux has no display."""
    if sys.platform == "linux" and not os.environ.get("DISPLAY") and shutil.which("xvfb-run"):
        return ["xvfb-run", "--auto-servernum", "--server-args=-screen 0 1400x900x24"]
    return []
