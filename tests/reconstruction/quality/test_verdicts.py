"""Verdicts: ICD, the physical check, and what becomes of flagged frames."""

import json
from dataclasses import asdict, replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.spatial.distance import mahalanobis

from lfcore.calibration.scope import LensletScope
from lfcore.common.choices import METHODS
from lfcore.reconstruction.quality.features import FEATURE_COUNT, icd_features
from lfcore.reconstruction.quality.icd import InterClassDetector
from lfcore.reconstruction.quality.verdict import Verdict, VerdictDebouncer
from lfcore.reconstruction.tcd.model_files import load_model
from plenoscope import InputError, Reconstructor, calibrate, simulate, train
from tests.support.faults import FaultyMicroscope
from tests.support.microscopes import SMALL, TINY, real_frame
from tests.support.paths import STORED


@pytest.fixture(scope="module")
def shared_bench():
    return FaultyMicroscope(SMALL, side=12)


@pytest.fixture
def bench(shared_bench):
    """Each test draws the same specimens, whichever tests ran before it."""
    shared_bench.rng = np.random.default_rng(0)
    return shared_bench


def verdicts(scope, frames, **options):
    reconstructor = Reconstructor(scope, frames[0].shape, refuse_wrong_grid=False, **options)
    return [result.verdict for result in reconstructor.process(frames)]


def test_the_score_is_the_mahalanobis_distance_and_thresholds_hold_for_new_frames():
    rng = np.random.default_rng(0)
    rows, fresh = np.split(rng.normal(size=(6000, 5)) @ (np.eye(5) + 0.3) + 7, [4000])
    detector, inverse = InterClassDetector(rows), np.linalg.inv(np.cov(rows.T))
    distances = np.array([detector.distance(row) for row in fresh])
    assert distances[:9] == pytest.approx(
        [mahalanobis(row, rows.mean(0), inverse) for row in fresh[:9]], rel=0.03
    )
    assert detector.threshold(85) == pytest.approx(stats.chi.ppf(0.85, 5), rel=0.03)
    assert 0.002 < np.mean(distances > detector.threshold()) < 0.02


def test_few_frames_with_collinear_features_do_not_raise_false_alarms():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1060, 20)) @ rng.normal(size=(20, FEATURE_COUNT))
    detector = InterClassDetector(rows[:60])
    assert np.mean([detector.distance(row) > detector.threshold() for row in rows[60:]]) < 0.02


def test_features_ignore_gain_empty_space_more_of_the_same_and_the_z_step(scope):
    def of(volume, optics=SMALL):
        sampling = SimpleNamespace(
            view_shape=(volume.shape[1] // 4, volume.shape[2] // 4),
            z_step_um=optics.z_step_um,
            parallax_per_um=optics.parallax_lenslets_per_um,
        )
        return icd_features(volume[None], sampling)[0].numpy()

    truth = torch.tensor(simulate(scope, specimen="vessels", lenslets=(16, 16)).truth.data)
    volume = torch.nn.functional.pad(truth, (32, 32, 32, 32))
    expected = of(volume)
    assert of(1e4 * volume) == pytest.approx(expected, abs=1e-3)
    assert of(volume.repeat(1, 2, 3)) == pytest.approx(expected, abs=0.05)
    assert of(torch.nn.functional.pad(volume, (0, 200, 0, 100))) == pytest.approx(
        expected, abs=0.05
    )
    finer = replace(SMALL, z_step_um=1)
    assert of(volume.repeat_interleave(2, 0), finer) == pytest.approx(expected, abs=0.01)


def test_a_verdict_does_not_hang_on_the_gain_the_frame_size_or_the_planes(scope):
    for kind, cause in (("tubulin", ""), ("muscle", "unfamiliar")):
        frame = simulate(scope, specimen=kind, lenslets=(24, 24), seed=1).frame.astype(np.float32)
        whole, brighter = verdicts(scope, [frame, 37 * frame])
        (part,) = verdicts(scope, [frame[:144, :144]])
        (finer,) = verdicts(
            LensletScope.rectified(replace(SMALL, z_step_um=1), 9), [frame[:144, :144]]
        )
        assert brighter.score == pytest.approx(whole.score, rel=0.02)
        assert finer.score == pytest.approx(part.score, rel=0.25)
        assert {whole.cause, brighter.cause, part.cause, finer.cause} == {cause}


@pytest.mark.parametrize("method", METHODS)
def test_each_fault_is_named_by_every_method(bench, method):
    frames = {
        "": [bench.sound("cells"), bench.sound("beads")],
        "calibration": [
            bench.sound("tubulin", shift_px=1.5),
            bench.sound("tissue", shift_px=4),
            bench.through("nuclei", (40, 0.6)),
        ],
        "saturation": [
            bench.saturated("beads"),
            bench.saturated("tissue").clip(0, 3000),
            np.full(bench.shape, 65535, np.uint16),
            np.full(bench.shape, np.nan, np.float32),
        ],
        "dark": [bench.dark("cells"), np.zeros(bench.shape), np.full(bench.shape, 100, np.uint8)],
    }
    found = verdicts(bench.scope, [one for some in frames.values() for one in some], method=method)
    assert [v.cause for v in found] == [cause for cause, some in frames.items() for _ in some]
    for verdict in found:
        assert verdict.flagged == (verdict.score > verdict.threshold) == bool(verdict.remedy)
        assert Verdict(**json.loads(json.dumps(asdict(verdict), allow_nan=False))) == verdict
        assert (verdict.distance is None) == (method != "tcd")
        assert not verdict.calls_for_fine_tuning


def test_a_cameras_stripes_and_hot_pixels_are_not_light(bench):
    rng, (rows, columns) = np.random.default_rng(0), bench.shape
    frame = (
        rng.normal(100, 2, bench.shape) + rng.normal(0, 1, (rows, 1)) + rng.normal(0, 1, columns)
    )
    frame[rng.random(bench.shape) < 1e-3] = 3000
    frame += rng.random(bench.shape)
    assert verdicts(bench.scope, [frame], method="refocus")[0].cause == "dark"


def test_a_frame_that_no_volume_explains_is_told_from_one_that_is_only_noisy(bench):
    light = bench.light("tubulin")
    cells = light.reshape(12, 9, 12, 9).transpose(1, 3, 0, 2).copy()
    for (y, x), _ in np.ndenumerate(cells[:, :, 0, 0]):
        # The pupil stays whole, but its parts show different specimens.
        cells[y, x] = np.rot90(cells[y, x], y // 3 + 2 * (x // 3))
    shuffled = cells.transpose(2, 0, 3, 1).reshape(light.shape)
    bright, noisy, wrong = verdicts(
        bench.scope, [bench.expose(one) for one in (2000 * light, 30 * light, 2000 * shuffled)]
    )
    assert max(bright.misfit, noisy.misfit) < 0.08 and not bright.flagged and not noisy.flagged
    assert wrong.misfit > 0.25 and wrong.cause == "calibration"


def test_the_white_frame_says_how_wide_the_pupil_should_be(bench):
    """Typed optics that are wrong call for a better PSF, and not for a new calibration."""
    narrow = replace(SMALL, numerical_aperture=0.65)
    white = bench.expose(2000 * bench.light("diffuse", narrow))
    frames = [bench.sound("tissue", optics=narrow), bench.sound("tissue")]
    scope = replace(calibrate(SMALL, rectified=9), frame_shape=bench.shape, white=white - 100.0)
    assert [v.cause for v in verdicts(scope, frames, method="refocus")] == ["psf", "calibration"]


def test_flagged_frames_are_kept_replaced_or_rejected_as_the_user_says(bench):
    good, bad = bench.sound("cells"), bench.sound("muscle")
    reconstructor = Reconstructor(bench.scope, bench.shape)
    kept, odd = reconstructor.process([good, bad])
    assert odd.verdict.calls_for_fine_tuning and odd.verdict.handling == "keep" and odd.volume.any()
    rld = Reconstructor(bench.scope, bench.shape, method="rld")(bad)
    for handling, expected in (("rld", rld), ("reject", 0 * rld)):
        reconstructor.flagged = handling
        first, second = reconstructor.process([good, bad])
        assert np.array_equal(first.volume, kept.volume) and first.verdict == kept.verdict
        assert np.array_equal(second.volume, expected)
        assert second.verdict.handling == second.info.provenance["flagged"] == handling
        methods = [one.info.provenance["method"] for one in (first, second)]
        assert methods == ["tcd", "rld" if handling == "rld" else "tcd"]
    reconstructor.percentile = 85
    stricter = reconstructor.process([good, bad])[0].verdict
    assert stricter.threshold < kept.verdict.threshold and stricter.score == kept.verdict.score
    for name, value in (("flagged", "hide"), ("percentile", 0.85), ("percentile", np.nan)):
        with pytest.raises(InputError, match=name):
            setattr(reconstructor, name, value)


@pytest.mark.parametrize("preset", ["live", "paper"])
def test_every_training_fits_a_detector_that_is_stored_with_the_model(tmp_path, preset):
    scope, path = LensletScope.rectified(TINY, 7), tmp_path / "m.safetensors"
    small = {"width": 8, "lenslets": 6, "voxels_per_lenslet": 2, "flaws": 0, "steps": 2}
    train(path, scope=scope, preset=preset, specimens=["beads"], **small)
    detector = load_model(path).detector
    assert len(detector.familiar) > 40
    frame = simulate(scope, specimen="beads", lenslets=(6, 6)).frame
    (verdict,) = verdicts(scope, [frame], model=path, voxels_per_lenslet=2)
    assert verdict.threshold == detector.threshold() and 0 < verdict.distance < 20


def test_a_model_without_a_detector_still_gets_the_physical_check():
    model, bench = (
        STORED / "version-1.safetensors",
        FaultyMicroscope(TINY, side=8),
    )
    good, dark = verdicts(bench.scope, [bench.sound("cells"), bench.dark("cells")], model=model)
    assert (good.distance, good.threshold, good.cause, dark.cause) == (None, 1, "", "dark")


def test_a_real_frame_passes_until_it_is_shifted(data):
    frame, scope = real_frame("vesicle")
    found = verdicts(scope, [frame, np.roll(frame, 2, 0), scope.dark], voxels_per_lenslet=3)
    assert [verdict.cause for verdict in found] == ["", "calibration", "dark"]


@pytest.mark.parametrize("seconds", [0.05, 0.5, 20])
def test_the_indicator_does_not_blink_and_yet_follows(seconds):
    def shown(causes):
        steadier = VerdictDebouncer()
        stream = (Verdict(2.0 * bool(cause), 1, bool(cause), cause) for cause in causes)
        return [steadier.add(one, i * seconds).cause for i, one in enumerate(stream)]

    assert set(shown(["", "dark"] * 100)) == {""}
    assert set(shown(["dark"] * 50 + ["", "dark", "dark"] * 50)) == {"dark"}
    late = max(3, round(2 / seconds))
    assert set(shown([""] * 50 + ["dark"] * 60)[50 + late :]) == {"dark"}
    assert set(shown(["dark"] * 50 + [""] * 60)[50 + late :]) == {""}
    assert "" not in shown([""] * 50 + ["dark", "saturation"] * 30)[50 + late :]
