"""The pupil that a white frame shows, against the second simulator and real frames."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from lfcore.calibration.scope import LensletScope
from lfcore.calibration.white_fit import fit_cell, with_fitted_pupil
from lfcore.calibration.white_report import white_report
from lfcore.optics.aberrations import IDEAL, Aberrations
from plenoscope import Optics, calibrate
from tests.support import microscopes as real
from tests.support.reference import FLAWLESS, Flaws, pupil_image

OPTICS = Optics(32, 0.7, 1.33, 520, 110, 2500, 10, -4, 4, 4, dark_level=100)
SOFT = Flaws(rim=0.5, blur_px=0.7)
STOPPED_DOWN = replace(OPTICS, numerical_aperture=0.65)


def light_of(optics=OPTICS, flaws=FLAWLESS):
    cell = pupil_image(optics, flaws)
    return np.tile(cell / cell.max(), (20, 20))


def exposed(light, photons=2000, top=65535):
    counts = np.random.default_rng(0).poisson(photons * light) + 100
    return counts.clip(max=top).astype(np.uint16)


@pytest.mark.parametrize("photons", [100, 20_000])
def test_a_flawless_microscope_comes_out_as_ideal(photons, caplog):
    scope = calibrate(OPTICS, white=exposed(light_of(), photons))
    assert scope.aberrations == IDEAL
    assert not caplog.text


def test_a_small_dim_and_soft_pupil_is_measured_and_is_no_slip():
    scope = calibrate(OPTICS, white=exposed(light_of(STOPPED_DOWN, SOFT)))
    assert scope.aberrations.symmetric
    report = white_report(scope)
    pupil = report.summary()["pupil"]
    assert pupil["size"] == pytest.approx(0.65 / 0.7, abs=0.02)
    assert pupil["edge_transmission"] == pytest.approx(0.5, abs=0.1)
    assert pupil["blur_px"] == pytest.approx(0.7, abs=0.07)
    assert pupil["misfit"] < 0.02 and pupil["typed_misfit"] > 0.3
    assert not report.doubts_optics
    assert "usual for a real objective" in report.lines()[-1]


def test_the_blur_of_resampling_is_in_the_psf_but_is_not_blamed_on_the_optics():
    between_pixels = np.fft.ifft2(ndimage.fourier_shift(np.fft.fft2(light_of()), 0.5)).real
    scope = calibrate(OPTICS, white=exposed(between_pixels.clip(0)))
    assert 11 * scope.aberrations.relay_blur_lenslets == pytest.approx(0.5, abs=0.1)
    assert white_report(scope).pupil.blur_px < 0.3


@pytest.mark.parametrize("factor", [0.9, 1.1])
@pytest.mark.parametrize(
    "key", ["numerical_aperture", "lenslet_focal_length_um", "magnification", "lenslet_pitch_um"]
)
def test_a_value_that_is_a_tenth_wrong_is_named_with_the_right_one(key, factor, caplog):
    typed = replace(OPTICS, **{key: factor * getattr(OPTICS, key)})
    report = white_report(calibrate(typed, white=exposed(light_of())))
    assert report.likely_slip.key == key
    assert report.likely_slip.needed == pytest.approx(getattr(OPTICS, key), rel=0.015)
    assert f"The likely slip is {key}" in " ".join(report.lines())
    assert "of the width that the optics give" in caplog.text


def test_a_wrong_pixel_size_is_told_of_and_casts_no_doubt():
    report = white_report(calibrate(replace(OPTICS, pixel_size_um=11), white=exposed(light_of())))
    assert not report.doubts_optics
    assert "pixel_size_um 10," in report.lines()[0]


def test_without_a_hint_no_value_is_singled_out():
    white = exposed(light_of(replace(OPTICS, numerical_aperture=0.58), SOFT))
    report = white_report(calibrate(OPTICS, white=white))
    assert report.doubts_optics and report.likely_slip is None
    needed = {c.key: c.needed for c in report.pupil.candidates}
    assert needed["numerical_aperture"] == pytest.approx(0.58, abs=0.015)
    assert "cannot tell which" in " ".join(report.lines())


@pytest.mark.parametrize("top", [4095, 3000])
def test_a_saturated_frame_gives_no_pupil(top):
    scope = calibrate(OPTICS, white=exposed(light_of(STOPPED_DOWN, SOFT), 6000, top))
    assert scope.aberrations == IDEAL
    report = white_report(scope)
    assert "saturated" in report.lines()[-1]
    assert json.loads(json.dumps(report.summary()))["pupil"] is None


def test_four_pixels_across_a_lenslet_are_too_few_to_show_the_pupil():
    cell = pupil_image(replace(STOPPED_DOWN, pixel_size_um=110 / 12)).reshape(4, 3, 4, 3)
    white = np.float32(np.tile(cell.sum((1, 3)), (20, 20)))
    scope = replace(LensletScope.rectified(OPTICS, 4), frame_shape=white.shape, white=white)
    assert with_fitted_pupil(scope) is scope
    assert "under 5 px" in white_report(scope).lines()[-1]


def test_a_cell_may_be_off_centre_tilted_and_on_an_offset():
    cell = pupil_image(STOPPED_DOWN, replace(SOFT, shift=(0.08, -0.05)))
    fit = fit_cell(OPTICS, 7 * cell * np.linspace(0.9, 1.1, 11) + 30, centre=True).aberrations
    assert (fit.pupil_x, fit.pupil_y) == pytest.approx((0.08, -0.05), abs=0.015)
    assert fit.pupil_size == pytest.approx(0.65 / 0.7, abs=0.02)


def test_other_aberrations_stay_and_a_frame_without_pupils_changes_nothing():
    rectified = replace(LensletScope.rectified(OPTICS, 11), aberrations=Aberrations(coma_x_nm=30))
    assert with_fitted_pupil(rectified) is rectified and white_report(rectified) is None
    white = np.float32(1000 * light_of(STOPPED_DOWN))
    scope = replace(rectified, frame_shape=white.shape, white=white)
    fitted = with_fitted_pupil(scope).aberrations
    assert fitted.coma_x_nm == 30 and fitted.pupil_size == pytest.approx(0.65 / 0.7, abs=0.01)
    noise = np.random.default_rng(0).random(white.shape, np.float32)
    for blank in (replace(scope, white=frame) for frame in (noise, 0 * noise)):
        assert with_fitted_pupil(blank) is blank
        assert white_report(blank).pupil is None


def test_pupils_that_are_cut_in_one_corner_are_reported_there():
    light = light_of(STOPPED_DOWN)
    y, x = np.indices((11, 11)) - 5
    light[-33:, :33] *= np.tile(np.clip(4 - (x - y) / 2**0.5, 0.05, 1), (3, 3))
    scope = calibrate(OPTICS, white=exposed(light))
    assert scope.aberrations.pupil_size == pytest.approx(0.65 / 0.7, abs=0.01)
    # The grid keeps to the centres of the whole pupils, and not to those of what is left of them.
    corner = scope.grid.to_lenslets(5, 214)
    assert corner == pytest.approx(corner.round(), abs=0.02)
    assert "field's bottom left" in white_report(scope).lines()[2]


def test_the_real_vesicles_pupil_is_usual_also_when_imported(data):
    lfc = data / "peers/vesicle.lfc"
    white, dark = data / real.VESICLE_WHITE, data / real.VESICLE_DARK
    for scope in calibrate(real.VESICLE, white=white, dark=dark), calibrate(lfc, imported=lfc):
        assert scope.aberrations.pupil_size == pytest.approx(0.88, abs=0.02)
        assert not white_report(scope).doubts_optics
