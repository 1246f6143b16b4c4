"""The checks of `plenoscope doctor`: what this computer offers, and what to do where it lacks."""

import json
import shutil
import subprocess
import sys
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from lfcore.common.errors import InputError
from lfcore.common.nvidia import NO_CONSOLE, PIP_REQUIREMENT, find_card
from lfcore.common.units import format_bytes
from lfcore.io.atomic import existing_folder
from lfcore.io.places import cache_folder, data_folder

from .programs import STANDALONE, plenoscope_command, shell_command

# With less room than this, the cache and the data folder may soon fail to take a file.
_LEAST_FREE_BYTES = 2**31
_OPENGL_TIMEOUT_S = 60
_DRIVER_ADVICE = (
    "Install or update the graphics driver (on Debian: libgl1-mesa-dri). A remote desktop may "
    "offer no OpenGL. Without it the window works, with projections in place of the 3D view."
)


@dataclass(frozen=True)
class Finding:
    """A finding is the outcome of one check.

    `found` describes what is there. `advice` says what to do if it is not `ok`, or if it could be
    better.
    """

    ok: bool
    found: str
    advice: str = ""


def run_checks() -> dict[str, Finding]:
    """Return the finding of each check by its name. A check that raises gives a finding too."""
    checks: dict[str, Callable[[], Finding]] = {
        "device": _check_device,
        "opengl": _check_opengl,
        "camera": _check_camera,
        "cache": _check_cache,
        "data": _check_data,
    }
    findings = {}
    for name, check in checks.items():
        try:
            findings[name] = check()
        except Exception as error:
            found = f"{type(error).__name__}: {error}"
            findings[name] = Finding(False, found, "Install Plenoscope again.")
    return findings


def format_findings(findings: dict[str, Finding]) -> str:
    """Return the findings as lines for a terminal, each marked "ok" or "!!", with their advice."""
    lines = []
    for name, finding in findings.items():
        lines.append(f"{'ok' if finding.ok else '!!'}  {name:<8}{finding.found}")
        lines += [" " * 12 + line for line in finding.advice.splitlines()]
    return "\n".join(lines)


def _check_device() -> Finding:
    """Name the device that torch will use, and find out why an NVIDIA card is passed over."""
    import torch

    from lfcore.common.devices import default_device, network_dtype

    build, card, device = f"torch {torch.__version__}", find_card(), default_device()
    if device.type == "cuda":
        gpu = torch.cuda.get_device_properties(device)
        return Finding(True, f"{gpu.name} with {format_bytes(gpu.total_memory)}; {build}")
    precision = str(network_dtype(device)).removeprefix("torch.")
    cpu = f"CPU, {torch.get_num_threads()} threads, networks in {precision}"
    if card is None and shutil.which("nvidia-smi"):
        advice = "If this computer has one, restart it, or install the NVIDIA driver again."
        return Finding(False, f"{cpu}; {build}. The NVIDIA driver reports no card", advice)
    if card is None:
        return Finding(True, f"{cpu}; {build}", "An NVIDIA card with its driver would be faster.")
    version, _, installed_build = str(torch.__version__).partition("+")
    if card.build is None:
        advice = "Update the NVIDIA driver. A card from before 2014 cannot be used."
    elif card.build == installed_build:
        advice = "Restart the computer, and see that CUDA_VISIBLE_DEVICES does not hide the card."
    elif STANDALONE:
        advice = "Build the app on a computer with this card, or run Plenoscope by its launcher."
    else:
        # The window's own Python on Windows is pythonw, under which pip would show nothing.
        python = sys.executable.replace("pythonw.exe", "python.exe")
        steps = ["install", PIP_REQUIREMENT], card.pip_arguments(version)
        commands = (shell_command([python, "-m", "pip", *step]) for step in steps)
        advice = "\n".join(["Install the build for it:", *commands])
    return Finding(False, f"{cpu}. The {card.name} cannot be used by {build}", advice)


def _check_opengl() -> Finding:
    """Ask Qt for OpenGL in a child process, because Qt and graphics drivers abort on failure."""
    from .system_libraries import check_desktop

    try:
        check_desktop()
    except InputError as error:
        found, _, advice = str(error).partition(". ")
        return Finding(False, found, advice)
    try:
        child = plenoscope_command("doctor", "--ask-qt")
        answer = subprocess.run(
            child, capture_output=True, timeout=_OPENGL_TIMEOUT_S, creationflags=NO_CONSOLE
        )
        name, usable = json.loads(answer.stdout.splitlines()[-1])
    except subprocess.TimeoutExpired:
        return Finding(False, "the graphics driver does not answer", _DRIVER_ADVICE)
    except (IndexError, ValueError):
        why = answer.stderr.decode(errors="replace").strip().partition("\n")[0]
        return Finding(False, f"the window cannot open: {why}", "Check the display and its driver.")
    if not usable:
        return Finding(False, name or "none", _DRIVER_ADVICE)
    slow = "It is drawn in software, so the 3D view is slow. A graphics driver would mend that."
    return Finding(True, name, slow * ("llvmpipe" in name))


def _check_camera() -> Finding:
    from lfcore.acquisition.mmcore import adapter_folders, adapter_names

    try:
        folder = adapter_folders()[0]
    except InputError as error:
        found, _, advice = str(error).rpartition("; ")
        return Finding(False, found, f"Only cameras need it: {advice}.")
    return Finding(True, f"{len(adapter_names(folder))} Micro-Manager adapters in {folder}")


def _check_cache() -> Finding:
    from lfcore.io.cache import LIMIT_BYTES, stored_bytes

    contents = f"{format_bytes(stored_bytes())} of at most {format_bytes(LIMIT_BYTES)}"
    return _check_folder(
        cache_folder(), contents, "PLENOSCOPE_CACHE", "every start is as slow as the first"
    )


def _check_data() -> Finding:
    contents = "settings, logs and fine-tuned models"
    return _check_folder(data_folder(), contents, "PLENOSCOPE_DATA", "none of these can be kept")


def _check_folder(folder: Path, contents: str, variable: str, consequence: str) -> Finding:
    """Check that a folder can be written and has room.

    The environment `variable` names another folder, and `consequence` is what happens without one.
    """
    advice = f"Make room, or name another folder in {variable}. Until then, {consequence}."
    try:
        # tempfile is not used, because on Windows it tries name after name where it is refused.
        (trial := existing_folder(folder / "file") / f".plenoscope-{uuid.uuid4().hex}").touch()
        trial.unlink()
        free = shutil.disk_usage(trial.parent).free
    except OSError as error:
        return Finding(
            False, f"{contents} in {folder}, which cannot be written: {error.strerror}", advice
        )
    found = f"{contents} in {folder}; {format_bytes(free)} free"
    return Finding(True, found) if free > _LEAST_FREE_BYTES else Finding(False, found, advice)
