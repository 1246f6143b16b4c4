"""What this computer offers Plenoscope, and what to do about whatever it lacks."""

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

_LITTLE_ROOM = 2**31
_DRIVER = (
    "Install or update the graphics driver (on Debian: libgl1-mesa-dri). A remote desktop may "
    "offer no OpenGL. Without it the window works, with projections in place of the 3D view."
)


@dataclass(frozen=True)
class Finding:
    """What is not `ok` has `advice`, and so has what could be better."""

    ok: bool
    found: str
    advice: str = ""


def run_checks() -> dict[str, Finding]:
    """A check that fails is a finding too, and the others go on."""
    checks: dict[str, Callable[[], Finding]] = {
        "device": _device,
        "opengl": _opengl,
        "camera": _camera,
        "cache": _cache,
        "data": _data,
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
    lines = []
    for name, finding in findings.items():
        lines.append(f"{'ok' if finding.ok else '!!'}  {name:<8}{finding.found}")
        lines += [" " * 12 + line for line in finding.advice.splitlines()]
    return "\n".join(lines)


def _device() -> Finding:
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
    version, _, own = str(torch.__version__).partition("+")
    if card.build is None:
        advice = "Update the NVIDIA driver. A card from before 2014 cannot be used."
    elif card.build == own:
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


def _opengl() -> Finding:
    """In a process of its own, because Qt and graphics drivers abort where they fail."""
    from .system_libraries import check_desktop

    try:
        check_desktop()
    except InputError as error:
        found, _, advice = str(error).partition(". ")
        return Finding(False, found, advice)
    try:
        child = plenoscope_command("doctor", "--ask-qt")
        answer = subprocess.run(child, capture_output=True, timeout=60, creationflags=NO_CONSOLE)
        name, usable = json.loads(answer.stdout.splitlines()[-1])
    except subprocess.TimeoutExpired:
        return Finding(False, "the graphics driver does not answer", _DRIVER)
    except (IndexError, ValueError):
        why = answer.stderr.decode(errors="replace").strip().partition("\n")[0]
        return Finding(False, f"the window cannot open: {why}", "Check the display and its driver.")
    if not usable:
        return Finding(False, name or "none", _DRIVER)
    slow = "It is drawn in software, so the 3D view is slow. A graphics driver would mend that."
    return Finding(True, name, slow * ("llvmpipe" in name))


def _camera() -> Finding:
    from lfcore.acquisition.mmcore import adapter_folders, adapter_names

    try:
        folder = adapter_folders()[0]
    except InputError as error:
        found, _, advice = str(error).rpartition("; ")
        return Finding(False, found, f"Only cameras need it: {advice}.")
    return Finding(True, f"{len(adapter_names(folder))} Micro-Manager adapters in {folder}")


def _cache() -> Finding:
    from lfcore.io.cache import LIMIT_BYTES, stored_bytes

    held = f"{format_bytes(stored_bytes())} of at most {format_bytes(LIMIT_BYTES)}"
    return _folder(cache_folder(), held, "PLENOSCOPE_CACHE", "every start is as slow as the first")


def _data() -> Finding:
    held = "settings, logs and fine-tuned models"
    return _folder(data_folder(), held, "PLENOSCOPE_DATA", "none of these can be kept")


def _folder(folder: Path, held: str, variable: str, otherwise: str) -> Finding:
    advice = f"Make room, or name another folder in {variable}. Until then, {otherwise}."
    try:
        # Not tempfile, which on Windows tries name after name where it is refused.
        (trial := existing_folder(folder / "file") / f".plenoscope-{uuid.uuid4().hex}").touch()
        trial.unlink()
        free = shutil.disk_usage(trial.parent).free
    except OSError as error:
        return Finding(
            False, f"{held} in {folder}, which cannot be written: {error.strerror}", advice
        )
    found = f"{held} in {folder}; {format_bytes(free)} free"
    return Finding(True, found) if free > _LITTLE_ROOM else Finding(False, found, advice)
