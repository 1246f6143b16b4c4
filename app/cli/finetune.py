"""Adapt a model to the frames in the fine-tune queue, with or without their true stacks."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lfcore.common.errors import InputError

# The options that go to `finetune` under their own names.
_KEYS = "stacks", "model", "output", "folder", "minutes", "steps", "learning_rate", "seed", "device"


def add_arguments(parser: ArgumentParser) -> None:
    """Add the options of `plenoscope finetune` to its parser."""
    parser.add_argument(
        "frames", type=Path, nargs="*", metavar="FRAME", help="files to add to the queue first"
    )
    parser.add_argument(
        "--scope", type=Path, required=True, help="only its microscope's frames are used"
    )
    parser.add_argument(
        "--stacks", type=Path, nargs="+", default=(), metavar="F", help="one for each FRAME"
    )
    parser.add_argument("--model", type=Path, metavar="M", help="default: the shipped one")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="MODEL.safetensors", help="a copy of the new model"
    )
    parser.add_argument("--minutes", type=float, metavar="T", help="the time budget; default: 5")
    parser.add_argument("--steps", type=int, metavar="N")
    parser.add_argument("--learning-rate", type=float, metavar="R")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--folder", type=Path, metavar="DIR", help="of the queue and models; default: the window's"
    )
    parser.add_argument(
        "--remove", nargs="+", default=(), metavar="NAME", help="frames of the queue, or all"
    )
    parser.add_argument(
        "--list", action="store_true", help="show the queue and the models, and do not train"
    )


def run(arguments: Namespace) -> tuple[str, dict[str, Any]]:
    """Fine-tune, or only edit the queue. Return the text to print, and the values of `--json`."""
    if arguments.list or arguments.remove:
        return _edit_queue(arguments)
    from lfcore.training.finetune.run import finetune

    settings = {key: getattr(arguments, key) for key in _KEYS}
    report = finetune(
        arguments.scope, arguments.frames, overwrite=arguments.overwrite, progress=True, **settings
    )
    written = report.model and str(arguments.output or report.model)
    result = asdict(report) | {"output": written, "model": report.model and str(report.model)}
    return report.message + (f" Wrote {written}" if written else ""), result


def _edit_queue(arguments: Namespace) -> tuple[str, dict[str, Any]]:
    """Remove and add the frames that the options name, and list the queue and its models."""
    from lfcore.calibration.scope import Scope
    from lfcore.training.finetune.history import ModelHistory
    from lfcore.training.finetune.queue import TuningQueue, enqueue

    scope, queue = Scope.load(arguments.scope), TuningQueue(arguments.folder)
    entries = {entry.name: entry for entry in queue.entries(scope)}
    if unknown := sorted(set(arguments.remove) - {"all", *entries}):
        raise InputError(f"{queue.folder}: has no frame {unknown[0]} from {scope.name}")
    for name in entries if "all" in arguments.remove else arguments.remove:
        queue.remove(entries[name])
    enqueue(queue, scope, arguments.frames, arguments.stacks)

    queued, models = queue.entries(scope), (history := ModelHistory(arguments.folder)).models(scope)
    lines = [f"{len(queued)} frames from {scope.name} in {queue.folder}"]
    for entry in queued:
        origin = "added by hand" if entry.by_hand else "flagged"
        lines.append(
            f"  {entry.name}  {entry.problem or origin}" + ", true stack" * entry.has_truth
        )
    lines += [f"{len(models)} models", *(f"  {m.path}  {m.gain_db:+.2f} dB" for m in models)]
    lines += [f"  {problem}" for problem in history.problems.values()]
    keys = "name", "added", "by_hand", "has_truth", "problem"
    return "\n".join(lines), {
        "output": None,
        "queue": [{key: getattr(entry, key) for key in keys} for entry in queued],
        "models": [asdict(model) | {"path": str(model.path)} for model in models],
    }
