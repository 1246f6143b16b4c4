"""Smaller settings for trainings, so that they take seconds."""

from dataclasses import replace

import torch

from lfcore.calibration.scope import LensletScope
from lfcore.geometry.selection import geometry_of
from lfcore.training.data.microscopes import ScopeMicroscopes
from lfcore.training.presets import PRESET_TRAINING
from tests.support.microscopes import TINY, TINY_PIXELS


def tiny_geometry():
    return geometry_of(LensletScope.rectified(TINY, TINY_PIXELS), 4, torch.device("cpu"))


def tiny_microscopes():
    """Simulated microscopes of 8×8 lenslets."""
    return ScopeMicroscopes(tiny_geometry(), 8)


def change_training(monkeypatch, presets=tuple(PRESET_TRAINING), **fields):
    """Replace these fields of each preset's `PresetTraining` for one test."""
    for preset in presets:
        monkeypatch.setitem(PRESET_TRAINING, preset, replace(PRESET_TRAINING[preset], **fields))
