"""All that a training needs to go on after a kill."""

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
    """How far a training has come. `validation_db` holds (step, PSNR) from the first step on."""

    steps: int = 0
    seconds: float = 0.0
    validation_db: list[tuple[int, float]] = field(default_factory=list)
    kept_step: int = 0


@dataclass
class Checkpoint:
    """`kept` holds the weights that would be written now. Only a run of the same `identity` goes
    on from the file. Without a `path`, there is none."""

    path: Path | None
    identity: dict[str, Any]
    model: nn.Module
    optimiser: Optimiser
    record: TrainingRecord = field(default_factory=TrainingRecord)
    kept: dict[str, Tensor] = field(default_factory=dict)

    def save(self) -> None:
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
