"""The flat field: it takes out what a white frame really shows, and adds little of its noise."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from lfcore.calibration.scope import LensletScope
from lfcore.geometry.lenslet.correction import FrameCorrector
from lfcore.operators.lenslet.kernel import Kernel
from lfcore.preprocessing.masking import PixelMasker
from plenoscope import Optics
from tests.support.reference import pupil_image

OPTICS = Optics(32, 0.7, 1.33, 520, 110, 2500, 10, 0, 0, 1, dark_level=0)
N, SIDE, CPU = 11, 24, torch.device("cpu")


def vignetted(tilt):
    """An even field that dims to its corners, with pupils that tilt more and more to the right."""
    cell = pupil_image(OPTICS)
    y, x = np.indices((SIDE * N, SIDE * N)) / N
    vignetting = 1 - 0.4 * ((x - 12) ** 2 + (y - 12) ** 2) / 288
    tilts = 1 + tilt * x / SIDE * (x % 1 - 0.5)
    return np.tile(cell / cell.max(), (SIDE, SIDE)) * vignetting * tilts


@pytest.fixture
def light():
    return vignetted(tilt=0.4)


def flatness_errors(light, white):
    """The share by which each corrected pixel of a noiseless even field misses the model's."""
    scope = replace(
        LensletScope.rectified(OPTICS, N), frame_shape=light.shape, white=np.float32(white)
    )
    kernel = Kernel.of(scope, 2)
    correct = FrameCorrector(scope, scope.layout(light.shape), kernel, CPU)
    cells, weight = correct(np.float32(1000 * light))
    flat = (cells / kernel.white[kernel.lit])[0]
    return ((flat / flat.median() - 1) * (weight[0] > 0)).numpy()


def photons(light, count):
    return np.random.default_rng(0).poisson(count * light)


def test_little_of_the_shot_noise_is_printed_on_frames(light):
    white = photons(light, 400)
    noise = (white / (400 * light))[light > 0.3].std()
    assert flatness_errors(light, white).std() < noise / 4


def test_shot_noise_is_not_taken_for_the_pixels_gains_in_a_field_of_one_brightness():
    light = np.tile(pupil_image(OPTICS), (SIDE, SIDE))
    for count in 100, 200, 300, 1000:
        assert flatness_errors(light, photons(light, count)).std() < 0.25 / count**0.5


def test_the_gains_of_pixels_and_of_lenslets_are_still_corrected(light):
    rng = np.random.default_rng(1)
    light = light * rng.normal(1, 0.03, light.shape)
    light *= np.kron(rng.normal(1, 0.03, (SIDE, SIDE)), np.ones((N, N)))
    assert flatness_errors(light, photons(light, 40_000)).std() < 0.01


def test_dust_and_a_weak_pixel_stand_out_of_the_noise(light):
    light[57:62, 112:117] *= 0.6
    light[170, 170] *= 0.5
    errors = np.abs(flatness_errors(light, photons(light, 10_000)))
    assert errors[5, 10].max() < 0.08 and errors[15, 15].max() < 0.08


def test_a_hot_pixel_in_a_white_frame_is_masked_and_its_noise_is_not():
    white = np.float32(photons(vignetted(tilt=0), 200))
    white[49, 49] = 600
    masker = PixelMasker(LensletScope.rectified(OPTICS, N), white.shape, CPU, wide_spots=False)
    masker.learn_from_white(white)
    assert masker.hot.nonzero().tolist() == [[49, 49]]


@pytest.mark.parametrize("count", [5000, 9000])
def test_a_saturated_white_frame_does_not_brighten_the_pupils_rim(count):
    light = vignetted(tilt=0)
    errors = flatness_errors(light, photons(light, count).clip(max=4095))
    assert errors.mean((0, 1)).std() < 0.02
