"""Small microscopes and real data sets that several tests share."""

from dataclasses import replace

import numpy as np
import tifffile

import plenoscope
from plenoscope import Optics, calibrate
from tests.support.paths import SHARED_DATA

DATA = SHARED_DATA / "microscope"

SMALL_KEYS = {
    "magnification": 40,
    "numerical_aperture": 0.8,
    "medium_index": 1.33,
    "wavelength_nm": 520,
    "lenslet_pitch_um": 108,
    "lenslet_focal_length_um": 2500,
    "pixel_size_um": 12,
    "z_min_um": -10,
    "z_max_um": 10,
    "z_step_um": 2,
}
SMALL = Optics(**SMALL_KEYS)
SMALL_PIXELS = 9

TINY = Optics(40, 0.8, 1.33, 520, 105, 2500, 15, -6, 6, 3)
TINY_PIXELS = 7

VESICLE = Optics(60, 1.2, 1.35, 593, 100, 2500, 6.5, -16, 16, 1)
VESICLE_FRAME = "vesicle/Lightfield_GUVExperim1.tif"
VESICLE_WHITE = "vesicle/Radiometry_GUVExperim1.tif"
VESICLE_DARK = "vesicle/DarkFrame_GUVExperim1.tif"

URCHIN = Optics(20, 0.5, 1.33, 593, 125, 2500, 7.4, -100, 100, 5)
URCHIN_FRAME = "seaurchin/light_field.tif"
URCHIN_WHITE = "seaurchin/radiometry_frame.tif"
URCHIN_DARK = "seaurchin/dark_frame.tif"

# Their optics are only partly known.
WORM = Optics(40, 0.8, 1.33, 520, 150, 3000, 10, -26, 26, 2)
HEART = Optics(22.222, 0.5, 1.33, 520, 125, 3125, 6.5, -100, 140, 8)
BEADS = replace(HEART, z_min_um=-140, z_max_um=140, z_step_um=7, dark_level=100)
MITOCHONDRIA = Optics(60, 1.1, 1.4, 520, 100, 2800, 6.67, -5.1, 3.4, 0.34)


def as_yaml(keys):
    return "".join(f"{key}: {value}\n" for key, value in keys.items() if value is not None)


def real_frame(name):
    """A real frame with its scope. The large ones are cropped to their specimens."""
    if name in ("vesicle", "urchin"):
        optics, *files = {
            "vesicle": (VESICLE, VESICLE_FRAME, VESICLE_WHITE, VESICLE_DARK),
            "urchin": (URCHIN, URCHIN_FRAME, URCHIN_WHITE, URCHIN_DARK),
        }[name]
        box = np.s_[:, :] if name == "vesicle" else np.s_[700:1400, 700:1400]
        frame, white, dark = (tifffile.imread(DATA / file)[box] for file in files)
        return frame, calibrate(optics, white=white, dark=dark)
    if name == "beads":
        frame, white = (
            tifffile.imread(DATA / "beads" / file)[340:880, 530:1070]
            for file in ("beads.tif", "white.tif")
        )
        return frame, calibrate(BEADS, white=white)
    optics, file, box = {
        "heart": (HEART, "heart_N19.tif", np.s_[380:912, 380:912]),
        "worm": (WORM, "worm_N15.tif", np.s_[750:1200, 345:795]),
        "mitochondria": (MITOCHONDRIA, "alpha_mito_N15.tif", np.s_[150:600, 150:600]),
    }[name]
    return tifffile.imread(DATA / "rectified" / file)[box], calibrate(
        optics, rectified=19 if name == "heart" else 15
    )


def distance(a, b):
    return np.linalg.norm(a - b) / np.linalg.norm(b)


def white_frame(scope):
    uniform = np.ones((11, 120, 128), np.float32)
    return plenoscope.simulate(scope, volume=uniform, photons=3000).frame[54:-54, 54:-54]
