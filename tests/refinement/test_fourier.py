"""Refining a Fourier microscope, against the second simulator, whose flaws are known."""

import json
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from PIL import Image

from lfcore.calibration.derived_scopes import with_planes
from lfcore.common.progress import Cancelled, cancel_when
from lfcore.refinement.fourier.optics import Rays
from lfcore.refinement.frames import read_frames
from lfcore.refinement.report import report_lines, report_values
from plenoscope import InputError, Scope, refine
from plenoscope.cli import main
from tests.support import fourier_reference as reference
from tests.support.fourier_flaws import (
    FLAWS,
    exposures,
    mean_psnr,
    true_scope,
    typed_scope,
    visible,
)
from tests.support.pretend_gpu import CARD, PretendGpu

RIG = replace(reference.SEVEN, stop=1, z_min_um=-7.5, z_max_um=7.5, z_step_um=2.5)
FLAWED = replace(RIG, **FLAWS)


@pytest.fixture(scope="module")
def flawed():
    return exposures(FLAWED, ["beads", "filaments"])


def test_the_command_finds_the_flaws_and_gives_other_frames_better_volumes(
    flawed, tmp_path, capsys
):
    (frames, truths), typed, true = flawed, typed_scope(FLAWED), true_scope(FLAWED)
    tifffile.imwrite(frame := tmp_path / "frame.tif", frames[0])
    typed.save(old := tmp_path / "typed.scope")
    new = tmp_path / "new.scope"
    assert main(["refine", str(frame), "--scope", str(old), "-o", str(new), "--json"]) == 0
    report, refined = json.loads(capsys.readouterr().out), Scope.load(new)
    assert report["accepted"] and report["error_after"] < 0.7 * report["error_before"]
    assert report["depths_um"] == pytest.approx([-7.5, 7.5], abs=3)
    assert all(row["fwhm_before_um"] for row in report["beads"]) and report["beads"]
    with Image.open(report["figure"]) as figure:
        assert figure.height > 800

    views = report["views"]
    misplaced = visible(FLAWED.centres_px - typed.views.centres_px, Rays.of(typed).slopes)
    assert views["shift_px"] == pytest.approx(misplaced, abs=0.3)
    light = np.bincount(FLAWED.nearest_view().ravel(), reference.psf_stack(FLAWED).sum(0).ravel())
    assert views["brightness"] == pytest.approx(light / light.mean(), abs=0.07)
    assert report["wavefront_rms_waves"] == pytest.approx(FLAWED.aberration_waves, abs=0.03)

    flat = replace(refined, views=replace(refined.views, wavefronts_nm=None))
    before, moved, after = (
        mean_psnr(one, true, frames[1:], truths[1:], "rld") for one in (typed, flat, refined)
    )
    assert before + 1 < moved < after


def test_a_measured_psf_follows_views_that_have_drifted_and_dimmed(flawed, monkeypatch):
    """Its views are compared in groups, as they are where there are many."""
    monkeypatch.setattr("lfcore.refinement.fourier.refine._VIEWS_A_PATCH", 4)
    true = true_scope(FLAWED)
    drift = visible(np.random.default_rng(0).normal(0, 4, (7, 2)), Rays.of(true).slopes)
    views = replace(true.views, shifts_um=drift * RIG.voxel_um, brightness=np.ones(7))
    found = refine(flawed[0], replace(true, views=views))
    assert found.accepted and found.scope.psf is true.psf
    assert found.scope.views.wavefronts_nm is None
    report = report_values(found)["views"]
    assert np.abs(report["shift_px"]).max() < 0.25
    assert np.corrcoef(report["brightness"], FLAWED.transmission)[0, 1] > 0.9
    assert "\n".join(report_lines(found)).encode("cp437").count(b"waves") == 0


def test_a_psf_that_is_right_stays_and_frames_are_corrected_on_the_device(flawed):
    true = true_scope(FLAWED)
    with PretendGpu():
        found = refine(flawed[0][1], true, device=CARD)
    assert not found.accepted and found.scope is true and "no other PSF" in found.message


@pytest.mark.parametrize("light", [0, 500])
def test_noise_and_an_even_glow_change_nothing_and_say_so(light):
    glow, scope = reference.white_frame(FLAWED), typed_scope(FLAWED)
    frames = np.random.default_rng(0).poisson(100 + light * glow, (2, *glow.shape))
    found = refine(frames, scope)
    assert not found.accepted and found.scope is scope and found.error_after is None
    assert "unchanged" in found.message and "oo little" in found.message


def test_a_field_stop_that_the_scope_lacks_is_not_taken_for_the_specimen(flawed):
    scope = typed_scope(replace(FLAWED, stop=None))
    narrow = reference.white_frame(replace(FLAWED, stop=0.8))
    found = refine(np.uint16(100 + narrow * (flawed[0][1] + 200)), scope)
    assert found.scope is scope and "field stop that the scope lacks" in found.message


def test_a_stage_sweep_gives_true_depths_and_other_frames_do_not(flawed):
    specimen = reference.specimen(RIG, "beads", (100, 100))
    specimen[0] = specimen[-1] = 0
    moved = [np.roll(specimen, planes, 0) for planes in (1, 0, -1)]
    frames = [reference.exposed(reference.frame(FLAWED, one)) for one in moved]
    true = true_scope(FLAWED)
    mistyped = replace(true.optics, z_min_um=-9, z_max_um=9, z_step_um=3)
    found = refine(frames, replace(true, optics=mistyped), stage_step_um=2.5)
    assert found.accepted and "which is corrected" in found.message
    assert found.stage_depths_um == pytest.approx([0, -2.5, -5], abs=0.1)
    assert Rays.of(found.scope).slopes == pytest.approx(Rays.of(true).slopes, abs=0.02)
    assert report_values(found)["values"]["depth_scale"]["value"] == pytest.approx(1.2, abs=0.03)

    found = refine(flawed[0], true, stage_step_um=2.5)
    assert found.scope is true and "not measured" in found.message


def test_views_that_are_cut_out_are_stacked_from_files_and_from_arrays(tmp_path):
    scope = typed_scope(RIG)
    scope = replace(scope, optics=replace(scope.optics, cut_views=7), frame_shape=(7 * 40, 48))
    pages = np.random.default_rng(0).integers(0, 999, (14, 40, 48), np.uint16)
    tifffile.imwrite(path := tmp_path / "views.tif", pages)
    (folder := tmp_path / "files").mkdir()
    for index, page in enumerate(pages):
        tifffile.imwrite(folder / f"view{index % 7}_t{index // 7}.tif", page)
    for given in (path, folder, sorted(folder.iterdir()), pages, pages.reshape(2, -1, 48)):
        frames, _ = read_frames(given, scope)
        assert np.array_equal(frames, pages.reshape(2, -1, 48))


def test_a_wrong_frame_is_refused_and_the_fit_can_be_broken_off(flawed):
    frame, scope, shares = flawed[0][0], typed_scope(FLAWED), []
    with pytest.raises(InputError, match="calibrated for"):
        refine(frame[4:], scope)
    with pytest.raises(InputError, match="only one plane"):
        refine(frame, with_planes(true_scope(FLAWED), (0, 0)))
    with pytest.raises(Cancelled), cancel_when(lambda: len(shares) > 2):
        refine(frame, scope, progress=lambda share, _: shares.append(share))
    assert shares == sorted(shares) and len(shares) == 3
