"""The NVIDIA card as its driver reports it, and the build of torch that suits it.

The launcher imports this before anything is installed, so it needs only Python itself.
"""

import subprocess
import sys
from dataclasses import dataclass

# Without these `creationflags`, Windows opens a console for each program that the window starts.
NO_CONSOLE = 0x08000000 if sys.platform == "win32" else 0

# pytorch.org's index spells some packages' names in a way that older versions of pip refuse.
PIP_REQUIREMENT = "pip>=23.3"

_QUERY = "nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"


@dataclass(frozen=True)
class NvidiaCard:
    """A card is described as nvidia-smi reports it.

    `driver` is the driver's major version, such as 580, and `capability` is the CUDA compute
    capability, such as 8.6.
    """

    name: str
    driver: int
    capability: float

    @property
    def build(self) -> str | None:
        """Return this card's torch build, "cu130" or "cu126", or None if none fits.

        CUDA 13 dropped the cards before Turing, and CUDA 12.6 has none after Hopper.
        """
        if self.capability >= 7.5 and self.driver >= 580:
            return "cu130"
        return "cu126" if 5 <= self.capability < 10 and self.driver >= 528 else None

    def pip_arguments(self, torch_version: str) -> list[str]:
        """Return pip's arguments that install this version of torch in the card's `build`."""
        index = f"https://download.pytorch.org/whl/{self.build}"
        return ["install", f"torch=={torch_version}+{self.build}", "--index-url", index]


def find_card() -> NvidiaCard | None:
    """Return the first card that nvidia-smi lists, or None if it lists none or is missing.

    A driver from before 2022 cannot tell the card's capability, which is then given as 0.
    """
    for query in (_QUERY, [word.removesuffix(",compute_cap") for word in _QUERY]):
        try:
            answer = subprocess.run(
                query, capture_output=True, check=True, timeout=20, creationflags=NO_CONSOLE
            )
            name, driver, *capability = answer.stdout.decode().splitlines()[0].split(", ")
            return NvidiaCard(name, int(driver.partition(".")[0]), float(*capability))
        except (OSError, subprocess.SubprocessError, IndexError, TypeError, ValueError):
            continue
    return None
