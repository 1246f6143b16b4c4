"""The verdict names the real cause and its figure, on frames from the independent simulator."""

import shutil
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from scipy import ndimage

from lfcore.batch.report import flagged_lines
from lfcore.calibration.scope import LensletScope
from lfcore.geometry.base import Health
from lfcore.geometry.selection import geometry_of
from lfcore.optics.aberrations import Aberrations
from lfcore.reconstruction.quality.checks import Diagnostics, judge
from lfcore.reconstruction.quality.icd import InterClassDetector
from lfcore.reconstruction.quality.verdict import Verdict
from lfcore.reconstruction.tcd.model_files import load_model, shipped_model
from lfcore.training import bead_slides
from lfcore.training.data.microscopes import ScopeMicroscopes
from plenoscope import Reconstructor, calibrate
from tests.support import reference
from tests.support.microscopes import SMALL, TINY
from tests.support.slides import bead_slide, expose

SHAPE = 11, 126, 126


@pytest.fixture(scope="module")
def light():
    rng = np.random.default_rng(0)
    cells = reference.phantom("cells", SHAPE, 9, 2 / 0.3, rng)
    volumes = {
        "one bead": bead_slide(SHAPE, 1, rng, plane=9),
        "layer": bead_slide(SHAPE, 12, rng, plane=9),
        "near the native plane": bead_slide(SHAPE, 12, rng, plane=6),
        "cells": cells,
        "far cells": cells * (np.abs(SMALL.depths_um) > 4)[:, None, None],
    }
    return dict(zip(volumes, reference.project(SMALL, np.stack([*volumes.values()])), strict=True))


def results(scope, *lights, photons=2000, **options):
    reconstructor = Reconstructor(scope, lights[0].shape, refuse_wrong_grid=False, **options)
    return reconstructor.process([expose(one, photons) for one in lights])


def verdicts(scope, *lights, **options):
    return [result.verdict for result in results(scope, *lights, **options)]


@pytest.mark.parametrize("method", ["tcd", "rld"])
def test_bead_slides_pass_through_the_right_optics(scope, light, method):
    slides = light["one bead"], light["layer"], light["near the native plane"]
    for verdict in verdicts(scope, *slides, method=method):
        assert verdict.trusted and verdict.state == "No fault found"
        assert verdict.finding == f"{verdict.misfit:.0%} of the frame is unexplained"
        assert method == "rld" or verdict.distance < 0.8 * verdict.threshold


def test_a_mistyped_focal_length_is_blamed_on_the_psf(light):
    scope = LensletScope.rectified(replace(SMALL, lenslet_focal_length_um=2750), 9)
    (by_pupil,) = verdicts(scope, light["cells"], method="refocus")
    assert by_pupil.cause == "psf" and "narrower" in by_pupil.summary
    assert by_pupil.pupil_growth == pytest.approx(1 / 1.1 - 1, abs=0.02)
    # A stored scope's white frame has the same narrow pupils, and was never fitted.
    white = np.tile(reference.pupil_image(SMALL), (14, 14)).astype(np.float32) * 2000
    scope = replace(scope, frame_shape=SHAPE[1:], white=white)
    (by_white,) = verdicts(scope, light["near the native plane"])
    assert by_white.cause == "psf" and "narrower than the typed optics" in by_white.summary
    assert "refine" in by_white.remedy and not by_white.calls_for_fine_tuning


def test_a_high_misfit_is_blamed_on_the_psf():
    verdict = judge(Health(), Diagnostics(misfit=torch.tensor(0.33), misfit_limit=0.2))
    assert verdict.cause == "psf" and "33% of the frame" in verdict.summary


@pytest.mark.parametrize("share", [0.9, 1.1])
def test_a_mistyped_focal_length_is_named_once_the_white_frame_s_pupil_is_fitted(light, share):
    white = np.tile(reference.pupil_image(SMALL), (14, 14)) * 2000
    scope = calibrate(replace(SMALL, lenslet_focal_length_um=2500 * share), white=white)
    (verdict,) = verdicts(scope, light["layer"], method="refocus")
    assert verdict.cause == "psf" and "than the typed optics give" in verdict.summary


def test_a_dim_bead_slide_is_not_blamed_on_the_psf(scope, light):
    for photons in (20, 40):
        found = verdicts(scope, light["layer"], light["near the native plane"], photons=photons)
        assert "psf" not in [verdict.cause for verdict in found]


def test_a_saturated_white_frame_does_not_blame_a_good_frame(light):
    white = (np.tile(reference.pupil_image(SMALL), (14, 14)) * 130_000).clip(max=65535)
    scope = calibrate(SMALL, white=white.astype(np.uint16))
    assert verdicts(scope, light["cells"], method="refocus")[0].trusted


def test_a_moved_or_turned_grid_is_blamed_on_the_calibration(scope, light):
    moved = ndimage.shift(light["cells"], (0.9, -1.2), order=1, mode="nearest")
    turned = ndimage.rotate(light["cells"], 2.5, reshape=False, order=1, mode="nearest")
    moved, turned = verdicts(scope, moved, turned, method="rld")
    assert moved.cause == turned.cause == "calibration"
    assert moved.pupil_shift_px == pytest.approx(1.5, abs=0.15)
    assert moved.finding == f"the pupils have moved by {moved.pupil_shift_px:.1f} px"


@pytest.mark.parametrize(("size", "x", "y"), [(0.75, 0, 0), (1, 0.3, -0.1)])
def test_the_pupils_are_compared_with_those_of_the_fitted_psf(size, x, y):
    true = replace(SMALL, numerical_aperture=size * SMALL.numerical_aperture)
    cell = reference.pupil_image(true, reference.Flaws(shift=(x, y)))
    glow = np.tile(cell, (12, 12)) * np.kron(np.hanning(14)[1:-1] + 1, np.ones(9))
    ideal = LensletScope.rectified(replace(SMALL, z_min_um=0, z_max_um=0), 9)
    fitted = replace(ideal, aberrations=Aberrations(pupil_size=size, pupil_x=x, pupil_y=y))
    causes = [verdicts(scope, glow, method="refocus")[0].cause for scope in (ideal, fitted)]
    assert causes == ["calibration", ""]


def test_a_specimen_beyond_the_range_is_named_with_its_share_of_the_light(scope, light):
    (verdict,) = verdicts(scope, light["cells"], z=(-4, 4))
    share = light["far cells"].sum() / light["cells"].sum()
    assert verdict.cause == "range" and verdict.beyond_share == pytest.approx(share, abs=0.15)
    assert f"{verdict.beyond_share:.0%} of the light" in verdict.summary
    assert "--z auto" in verdict.remedy


def test_an_unfamiliar_specimen_calls_for_fine_tuning_even_if_it_reaches_past_the_range():
    detector = InterClassDetector(np.random.default_rng(0).normal(size=(200, 3)))

    def judged(feature, **health):
        found = Diagnostics(torch.full([3], feature), beyond_share=torch.tensor(0.5))
        verdict = judge(Health(**health), found, detector)
        return verdict.cause, verdict.calls_for_fine_tuning

    assert [judged(0.0), judged(9.0)] == [("range", False), ("range", True)]
    assert judged(9.0, saturated_share=0.5) == ("saturation", False)


@pytest.mark.parametrize("method", ["tcd", "rld"])
def test_the_residual_shows_where_a_frame_is_spoilt_and_not_its_noise(scope, light, method):
    spoilt = light["cells"].copy()
    # No specimen lights one half of every other pupil.
    spoilt[18:45, 81:108] += 0.5 * spoilt.max() * (np.arange(27) % 9 < 4)
    spoilt[18:45, 81:108] *= np.kron([[1, 0, 1], [0, 1, 0], [1, 0, 1]], np.ones((9, 9)))
    sound, bad = results(scope, light["cells"], spoilt, photons=100, method=method)
    assert sound.residual.shape == (14, 14) and sound.residual.mean() < 0.03
    assert bad.residual[2:5, 9:12].mean() > 0.2 > 4 * bad.residual[8:, :6].mean()


def test_a_summary_gives_each_cause_with_a_figure_and_reads_earlier_verdicts():
    def beyond(share):
        return asdict(judge(Health(), Diagnostics(beyond_share=torch.tensor(share))))

    earlier = {"score": 2.0, "threshold": 1.0, "flagged": True, "cause": "dark", "misfit": None}
    first, second = flagged_lines([earlier, beyond(0.3), beyond(0.0), beyond(0.41)], [0, 1, 3])
    assert first.startswith("2 of 4 frames flagged") and "41% of the light" in first
    assert second == f"1 of 4 frames flagged. Too little light. {Verdict(**earlier).remedy}"


def test_bead_slides_are_added_to_a_model_file_and_nothing_else_changes(tmp_path, monkeypatch):
    geometry = geometry_of(LensletScope.rectified(TINY, 7), 2, torch.device("cpu"))
    flawless = ScopeMicroscopes(geometry, 6)
    monkeypatch.setattr(
        bead_slides, "RandomMicroscopes", lambda *_: lambda _, rng: flawless(0, rng)
    )
    path = shutil.copy(shipped_model("draft"), tmp_path / "draft.safetensors")
    bead_slides.add_bead_slides(path, microscopes=1)
    old, new = load_model(shipped_model("draft")), load_model(path)
    assert len(new.detector.bead_slides.familiar) <= 8 < len(old.detector.bead_slides.familiar)
    assert np.array_equal(new.detector.familiar, old.detector.familiar)
    assert all(map(torch.equal, new.parameters(), old.parameters()))
