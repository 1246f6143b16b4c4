"""The checkpoint, from which a training goes on after a kill."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from lfcore.common.errors import InputError
from lfcore.io.arrays import ArrayFormat
from lfcore.io.damage import header_values

from .optimiser import Optimiser

_FORMAT = ArrayFormat("checkpoint", 1)


@dataclass
class TrainingRecord:
    """How far a training has come. Checkpoints and model files store these fields by name.

    `validation_db` holds (step, score) for each validation, from step 0 on. `kept_step` is the
    step whose weights validation prefers so far.
    """

    steps: int = 0
    seconds: float = 0.0
    validation_db: list[tuple[int, float]] = field(default_factory=list)
    kept_step: int = 0


@dataclass
class Checkpoint:
    """The state of a training, and the file at `path` that holds it. With None, there is no file.

    `kept` holds the weights of `record.kept_step`. `identity` holds the settings that a run must
    share with the file to go on from it.
    """

    path: Path | None
    identity: dict[str, Any]
    model: nn.Module
    optimiser: Optimiser
    record: TrainingRecord = field(default_factory=TrainingRecord)
    kept: dict[str, Tensor] = field(default_factory=dict)

    def save(self) -> None:
        """Write the state to the file atomically, so that a kill leaves the old one whole."""
        if self.path is None:
            return
        groups = {
            "model": self.model.state_dict(),
            "kept": self.kept,
            "moments": self.optimiser.moments(),
        }
        arrays = {
            f"{group}/{name}": value.cpu().numpy()
            for group, tensors in groups.items()
            for name, value in tensors.items()
        }
        _FORMAT.write(self.path, arrays, {"identity": self.identity, "record": asdict(self.record)})

    def resume(self) -> None:
        """Load the state if the file exists, and refuse one of another `identity`."""
        if self.path is None or not self.path.exists():
            return
        with _FORMAT.open(self.path) as (arrays, settings):
            for key, value in json.loads(json.dumps(self.identity)).items():
                if (stored := settings["identity"].get(key)) != value:
                    raise InputError(
                        f"is of a run with other settings ({key} was {stored}); delete it, or "
                        "choose another output"
                    )
            groups: dict[str, dict[str, Tensor]] = {"model": {}, "kept": {}, "moments": {}}
            for key, value in arrays.items():
                group, name = key.split("/")
                groups[group][name] = torch.from_numpy(value)
            self.model.load_state_dict(groups["model"])
            self.optimiser.restore(groups["moments"])
            with header_values():
                self.record, self.kept = TrainingRecord(**settings["record"]), groups["kept"]
            self.record.validation_db = [(step, db) for step, db in self.record.validation_db]
