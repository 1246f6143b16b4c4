"""Small microscopes and real data sets that several tests share."""

from pathlib import Path

from lfcore.microscope.optics import Optics

DATA = Path(__file__).resolve().parents[2] / "shared" / "data" / "microscope"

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

VESICLE = Optics(60, 1.2, 1.35, 593, 100, 2500, 6.5, -16, 16, 1)
VESICLE_FRAME = "vesicle/Lightfield_GUVExperim1.tif"
VESICLE_WHITE = "vesicle/Radiometry_GUVExperim1.tif"
VESICLE_DARK = "vesicle/DarkFrame_GUVExperim1.tif"

URCHIN = Optics(20, 0.5, 1.33, 593, 125, 2500, 7.4, -100, 100, 5)
URCHIN_FRAME = "seaurchin/light_field.tif"
URCHIN_WHITE = "seaurchin/radiometry_frame.tif"
URCHIN_DARK = "seaurchin/dark_frame.tif"


def as_yaml(keys):
    return "".join(f"{key}: {value}\n" for key, value in keys.items() if value is not None)
