"""The computed PSF of a Fourier microscope, against a simulator that shares no code with it."""

import numpy as np
import pytest

from lfcore.optics.fourier_psf import computed_psf
from lfcore.optics.parameters import FourierOptics
from lfcore.optics.views import Views
from tests.support.fourier_reference import SEVEN, Rig, on_frames, psf_stack

# The objective's pupil cuts off the corners of these lenslets.
SQUARE = Rig("square", 0, (200, 200), lenslet_shape="square", numerical_aperture=0.6, z_step_um=8)


@pytest.mark.parametrize("rig", [SEVEN, SQUARE], ids=["seven", "square"])
def test_the_computed_psf_has_the_places_and_shapes_of_the_reference(rig):
    optics = FourierOptics(**rig.all_keys)
    views = Views(rig.centres_px, (50, 50), lenslets_um=rig.lenslets_um)
    found = on_frames(
        computed_psf(optics, views, optics.depths_um), rig.centres_px, rig.frame_shape
    )
    truth = psf_stack(rig) * (found > 0)
    assert truth.sum((1, 2)).min() > 0.96
    truth /= truth.sum((1, 2), keepdims=True)
    errors = np.linalg.norm(found - truth, axis=(1, 2)) / np.linalg.norm(truth, axis=(1, 2))
    assert errors.max() < 0.03


def test_a_point_further_from_the_objective_moves_the_views_towards_the_axis():
    y, x = np.indices(SEVEN.frame_shape)
    outer = SEVEN.nearest_view() == 1
    distances = np.hypot(x - SEVEN.axis_px[0], y - SEVEN.axis_px[1])[outer]
    radii = [np.average(distances, weights=page[outer]) for page in psf_stack(SEVEN)]
    # The ray through the lenslet's centre leaves the point at this angle.
    angle = np.arcsin(650 * 12 / 16_000 / 1.33)
    slope = np.polyfit(SEVEN.depths_um, radii, 1)[0] * SEVEN.voxel_um
    assert slope == pytest.approx(-np.tan(angle), rel=0.05)
