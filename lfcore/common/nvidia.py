"""The NVIDIA card as its driver reports it, and the build of torch that suits it.

The launcher imports this before anything is installed, so it needs only Python itself.
"""

import subprocess
import sys
from dataclasses import dataclass

# For `creationflags`. Else Windows opens a console for a program that the window starts.
NO_CONSOLE = 0x08000000 if sys.platform == "win32" else 0

# pytorch.org's index spells some packages' names in a way that older versions of pip refuse.
PIP_REQUIREMENT = "pip>=23.3"

_QUERY = "nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"


@dataclass(frozen=True)
class NvidiaCard:
    name: str
    driver: int
    capability: float

    @property
    def build(self) -> str | None:
        """CUDA 13 dropped the cards before Turing, and 12.6 has none after Hopper. None if the
        driver, or the card, is too old for both."""
        if self.capability >= 7.5 and self.driver >= 580:
            return "cu130"
        return "cu126" if 5 <= self.capability < 10 and self.driver >= 528 else None

    def pip_arguments(self, torch_version: str) -> list[str]:
        index = f"https://download.pytorch.org/whl/{self.build}"
        return ["install", f"torch=={torch_version}+{self.build}", "--index-url", index]


def find_card() -> NvidiaCard | None:
    """The first one. A driver from before 2022 cannot tell its card's capability, which is 0."""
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
