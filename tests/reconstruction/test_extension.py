"""What docs/architecture.md promises to a new geometry and to a new method."""

import pytest
import torch

from lfcore.common import choices
from lfcore.geometry.base import Health
from lfcore.reconstruction import pipeline
from lfcore.reconstruction.method import Solution
from lfcore.reconstruction.quality.checks import Diagnostics, judge
from lfcore.reconstruction.quality.verdict import UNFAMILIAR
from plenoscope import Reconstructor


def test_the_checks_that_a_geometry_leaves_out_pass():
    assert not judge(Health()).flagged


class Pseudoinverse:
    """A method that reports a misfit, and no other diagnostic."""

    smoothed_operator, adaptive, replayable, detector = False, False, True, None

    def operator_voxels(self, wanted):
        return wanted

    def prepare(self, operator):
        inverse, poor = operator.regularised_inverse((1e-2,)), Diagnostics(misfit=torch.tensor(0.5))

        def solve(measurements, weights, iterations=None):
            volumes = operator.to_zyx(inverse(measurements * weights.weight))
            return [Solution(volume[None], poor) for volume in volumes]

        return solve


def test_a_new_method_must_be_built_and_is_judged_by_what_it_reports(scope, beads, monkeypatch):
    monkeypatch.setattr(choices, "METHODS", (*choices.METHODS, "pseudoinverse"))
    with pytest.raises(NotImplementedError, match="pseudoinverse"):
        Reconstructor(scope, beads.frame.shape, method="pseudoinverse")
    monkeypatch.setattr(pipeline, "_load_method", lambda *_: (Pseudoinverse(), {}))
    reconstructor = Reconstructor(scope, beads.frame.shape, method="pseudoinverse")
    (result,) = reconstructor.process([beads.frame])
    assert result.volume.shape == beads.truth.data.shape and result.verdict.cause == UNFAMILIAR
    assert result.info.provenance["method"] == "pseudoinverse"
