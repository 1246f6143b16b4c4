"""Refinement against the second simulator, whose flaws are known."""

import json
from dataclasses import replace

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from lfcore.calibration.scope import LensletScope
from lfcore.common.filters import resize_laterally
from lfcore.common.progress import Cancelled, cancel_when
from lfcore.operators.lenslet.kernel import Kernel
from lfcore.optics.aberrations import IDEAL, Aberrations
from lfcore.optics.given_psf import GivenPsf
from lfcore.refinement.frames import read_frames
from lfcore.refinement.lenslet.excerpt import Excerpt
from lfcore.training.metrics import psnr
from plenoscope import InputError, Scope, calibrate, reconstruct, refine, simulate
from plenoscope.cli import main
from tests.support import reference
from tests.support.microscopes import SMALL, SMALL_PIXELS
from tests.support.pretend_gpu import CARD, PretendGpu

N, SIDE, MARGIN = SMALL_PIXELS, 13, 2
OPTICS = replace(SMALL, z_min_um=-7.5, z_max_um=7.5, z_step_um=1.5)
TRUE_OPTICS = replace(OPTICS, numerical_aperture=0.75)
FLAWS = reference.Flaws((0.04, -0.03), (0.06, 0.04), (-0.03, 0.03), 0.04, (0.04, -0.03), 0.7, 0.4)
SCOPE = LensletScope.rectified(OPTICS, N)
INSIDE = ..., *[slice(MARGIN * N, -MARGIN * N)] * 2


def specimens(kinds, seed):
    rng, shape = np.random.default_rng(seed), (OPTICS.planes, *[(SIDE + 2 * MARGIN) * N] * 2)
    depth_px = N * OPTICS.z_step_um / OPTICS.view_pixel_um
    return np.stack([reference.phantom(kind, shape, N, depth_px, rng) for kind in kinds])


def expose(volumes, optics=OPTICS, flaws=reference.FLAWLESS):
    """Frames with 2,000 photons in the brightest pixel of all, and their true volumes."""
    images = reference.project(optics, volumes, flaws)[INSIDE]
    exposure = 2000 / images.max()
    truths = resize_laterally(torch.tensor(volumes[INSIDE] * exposure), (4 * SIDE, 4 * SIDE))
    return np.random.default_rng(0).poisson(images * exposure).astype(np.uint16), truths


@pytest.fixture(scope="module")
def flawed():
    return expose(specimens(["vessels", "vessels"], 1), TRUE_OPTICS, FLAWS)


def test_the_command_finds_the_flaws_and_gives_other_frames_better_volumes(
    flawed, tmp_path, capsys
):
    frames, truths = flawed
    tifffile.imwrite(frame := tmp_path / "frame.tif", frames[0])
    white = np.tile(reference.pupil_image(TRUE_OPTICS, FLAWS), (SIDE, SIDE))
    (calibrated := calibrate(OPTICS, white=3000 * white)).save(typed := tmp_path / "typed.scope")
    arguments = ["refine", str(frame), "--scope", str(typed), "-o", str(tmp_path / "new.scope")]
    assert main([*arguments, "--json"]) == 0
    report, refined = json.loads(capsys.readouterr().out), Scope.load(tmp_path / "new.scope")
    assert (
        report["accepted"]
        and report["noise_floor"] <= report["error_after"] < report["error_before"]
    )
    with Image.open(report["figure"]) as figure:
        assert figure.width > 500
    assert main(arguments) == 2 and "already exists" in capsys.readouterr().err

    found = refined.aberrations
    terms = (
        "astigmatism_0",
        "astigmatism_45",
        "coma_x",
        "coma_y",
        "trefoil_0",
        "trefoil_30",
        "spherical",
    )
    waves = [getattr(found, f"{term}_nm") / OPTICS.wavelength_nm for term in terms]
    true = *FLAWS.astigmatism, *FLAWS.coma, *FLAWS.trefoil, FLAWS.spherical
    assert waves == pytest.approx(true, abs=0.012)
    assert (found.pupil_x, found.pupil_y) == pytest.approx(FLAWS.shift, abs=0.012)
    assert found.pupil_size == pytest.approx(0.75 / 0.8, abs=0.02)
    assert np.all(refined.grid.coefficients[0, 0] % N == N // 2)
    assert refined.optics == OPTICS and found.depth_scale == 1

    before, after = (
        psnr(torch.tensor(reconstruct(frames[1], one).data), truths[1])
        for one in (calibrated, refined)
    )
    assert after > before + 3


@pytest.fixture
def few_planes(monkeypatch):
    monkeypatch.setattr("lfcore.refinement.lenslet.model._MOST_PLANES", 11)


def test_a_flawless_microscope_keeps_its_psf_and_its_work_stays_on_the_device(few_planes):
    frames, _ = expose(specimens(["vessels"], 2))
    with PretendGpu():
        found = refine(frames[0], SCOPE, device=CARD)
    assert not found.accepted and found.scope.aberrations == IDEAL
    assert "unchanged" in found.message


@pytest.mark.parametrize("light", [0, 500])
def test_noise_and_an_even_glow_change_nothing_and_say_so(light):
    glow = np.tile(reference.pupil_image(TRUE_OPTICS, FLAWS), (SIDE, SIDE))
    frames = np.random.default_rng(0).poisson(100 + light * glow, (2, *glow.shape))
    found = refine(frames, SCOPE)
    assert not found.accepted and found.scope is SCOPE and found.error_after is None
    assert "unchanged" in found.message and "oo little" in found.message


@pytest.mark.parametrize(
    ("fault", "order"), [({"sensor_distance_um": 2700}, 1), ({"medium_index": 1.5}, -1)]
)
def test_a_stage_sweep_gives_true_depths(fault, order, few_planes):
    (specimen,) = specimens(["beads"], 3)
    specimen[:2] = specimen[-2:] = 0
    lone = np.zeros_like(specimen)
    lone[-1, 76:79, 76:79] = 1
    volumes = np.stack([*(np.roll(specimen, planes, 0) for planes in (-2, 0, 2)), lone])
    true_optics = replace(OPTICS, **fault)
    frames, _ = expose(volumes[:3], true_optics)
    found = refine(frames[::order], SCOPE, stage_step_um=3)
    assert found.accepted
    assert found.stage_depths_um == pytest.approx(order * np.array([0, 3, 6]), abs=0.15)

    (bead,), _ = expose(volumes[3:], true_optics)

    def depth_um(scope):
        volume = reconstruct(bead, scope, z=(5.5, 9, 0.5), method="rld", iterations=40).data
        return np.average(np.linspace(5.5, 9, 8), weights=volume.sum((1, 2)) ** 2)

    through_true_optics = depth_um(LensletScope.rectified(true_optics, N))
    assert through_true_optics == pytest.approx(7.5, 0.03)
    assert depth_um(found.scope) == pytest.approx(through_true_optics, 0.03)


def test_frames_that_are_no_sweep_leave_the_depth_scale(few_planes):
    frames, _ = expose(specimens(["vessels", "beads"], 2))
    found = refine(frames, SCOPE, stage_step_um=3)
    assert found.scope.aberrations.depth_scale == 1 and not found.stage_depths_um
    assert "not measured" in found.message


def test_a_deep_specimen_gets_coarser_planes_and_a_grid_far_off_the_pixels_keeps_its_axis(
    monkeypatch,
):
    monkeypatch.setattr("lfcore.refinement.lenslet.model._MOST_PLANES", 9)
    true = replace(SCOPE, aberrations=Aberrations(coma_x_nm=30, pupil_x=0.11, axis_x=0.11))
    frame = simulate(true, specimen="tubulin", lenslets=(SIDE, SIDE), seed=1).frame
    white = np.tile(Kernel.of(true, 2).white.numpy(), (SIDE, SIDE)) * 1e5
    found = refine(frame, calibrate(OPTICS, white=white))
    aberrations = found.scope.aberrations
    assert found.accepted and aberrations.axis_x == pytest.approx(aberrations.pupil_x, abs=0.035)
    assert found.noise_floor > 0.3 * frame.sum() ** 0.5 / np.linalg.norm(frame.astype(float))


def test_a_large_frame_is_cut_to_its_specimen_and_a_long_series_to_a_few_frames():
    frames = np.zeros((30, 100 * N, 150 * N), np.uint8)
    frames[:, 20 * N : 24 * N, 130 * N : 134 * N] = np.arange(1, 31)[:, None, None]
    excerpt = Excerpt.of(*read_frames(frames, SCOPE), SCOPE)
    assert excerpt.indices[0] == 0 and excerpt.indices[-1] == 29 and len(excerpt.frames) < 10
    for index, frame in zip(excerpt.indices, excerpt.frames, strict=True):
        assert frame.size < frames[0].size / 2 and frame.sum() == frames[index].sum()


def test_bad_input_is_refused_by_its_cause(flawed, tmp_path):
    frame = flawed[0][0]
    given = GivenPsf(N, [np.ones((5, 5, N, N), np.float32)] * OPTICS.planes)
    sized = calibrate(OPTICS, rectified=N, dark=np.zeros((90, 90)))
    for frames, scope, step_um, cause in (
        ([], SCOPE, None, "no frames"),
        (tmp_path / "none.tif", SCOPE, None, "none.tif"),
        ([frame, frame[N:]], SCOPE, None, "the first frame has"),
        (frame, sized, None, "calibrated for"),
        (frame, SCOPE, 2, "two or more"),
        ([frame, frame], SCOPE, 0, "stage step"),
        ([frame, frame], SCOPE, float("nan"), "stage step"),
        (frame, replace(SCOPE, psf=given), None, "from a file"),
    ):
        with pytest.raises(InputError, match=cause):
            refine(frames, scope, stage_step_um=step_um)


def test_it_can_be_broken_off(flawed):
    shares = []
    with pytest.raises(Cancelled), cancel_when(lambda: len(shares) > 2):
        refine(flawed[0], SCOPE, progress=lambda share, _: shares.append(share))
    assert shares == sorted(shares) and len(shares) == 3
