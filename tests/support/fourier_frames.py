"""Real frames of Fourier microscopes, each with a scope that is calibrated for it."""

from functools import cache

import numpy as np
import pytest
import tifffile
from PIL import Image

from lfcore.calibration.calibrate import calibrate

from .paths import SHARED_DATA

ZEBRAFISH_FRAMES = "1_x7", "4_x7", "8_x7"
# The (x, y) of the seven whole views, as the data's own description gives them.
ZEBRAFISH_CENTRES = np.array(
    [(695, 526), (1156, 526), (466, 925), (926, 925), (1387, 925), (696, 1325), (1157, 1324)]
)
# No optics are known, so these are guessed, with views 461 pixels apart. Depth is relative.
ZEBRAFISH_OPTICS = {
    "geometry": "fourier",
    "magnification": 1.3,
    "pixel_size_um": 2.17,
    "numerical_aperture": 0.45,
    "medium_index": 1,
    "wavelength_nm": 550,
    "lenslet_pitch_um": 1000,
    "lenslet_focal_length_um": 6500,
    "z_min_um": -120,
    "z_max_um": 120,
    "z_step_um": 12,
}
MITO_OPTICS = {
    "geometry": "fourier",
    "magnification": 40,
    "pixel_size_um": 6.5,
    "numerical_aperture": 1.4,
    "medium_index": 1.518,
    "wavelength_nm": 510,
    "lenslet_pitch_um": 3250,
    "lenslet_focal_length_um": 120_000,
    "z_min_um": -3.4,
    "z_max_um": 3.4,
    "z_step_um": 0.34,
    "cut_views": 3,
}


def real_file(name):
    """The path of a real file. The test is skipped where it is absent."""
    if not (path := SHARED_DATA / "microscope" / "fourier" / name).is_file():
        pytest.skip("the real frames (../shared/data/microscope) are not beside this checkout")
    return path


def zebrafish_frame(name):
    """(1853, 1853) uint8: "white" or one of the `ZEBRAFISH_FRAMES`, as the mean of its colours."""
    with Image.open(real_file(f"zebrafish/{name}.png")) as picture:
        return np.atleast_3d(picture).mean(2).round().astype(np.uint8)


@cache
def zebrafish_scope():
    """The scope of the zebrafish's white frame, which is saturated."""
    return calibrate(ZEBRAFISH_OPTICS, white=real_file("zebrafish/white.png"))


def zebrafish(name="4_x7"):
    """The scope, and one of the `ZEBRAFISH_FRAMES`."""
    return zebrafish_scope(), zebrafish_frame(name)


@cache
def mito():
    """The scope of the mitochondria, and their three views one below the other."""
    path = real_file("mito_3_views.tif")
    return calibrate(MITO_OPTICS, sample=path), np.concatenate(tifffile.imread(path))
