"""Real microscopes, against the measurements of other people and other tools."""

import numpy as np
import pytest
import tifffile
from scipy import ndimage

from plenoscope import InputError, calibrate, reconstruct
from tests.support import microscopes as real
from tests.support.responses import held_out_errors
from tests.support.rings import measure_ring


@pytest.fixture(scope="module")
def vesicle_scope(data):
    return calibrate(real.VESICLE, white=data / real.VESICLE_WHITE, dark=data / real.VESICLE_DARK)


def assert_grid(scope, right, down, centre):
    summary = scope.summary()
    assert summary["right_px"] == pytest.approx(right, abs=0.05)
    assert summary["down_px"] == pytest.approx(down, abs=0.05)
    nearest = scope.grid.to_pixels(*scope.grid.to_lenslets(*centre).round())
    assert np.hypot(*(nearest - centre)) < 0.3


VESICLE_GRID = (15.387, -0.030), (0.032, 15.410), (224.64, 210.05)


def test_the_urchins_grid(data):
    scope = calibrate(real.URCHIN, white=data / real.URCHIN_WHITE, dark=data / real.URCHIN_DARK)
    assert_grid(scope, (17.202, 0.054), (-0.053, 17.203), (1021.56, 1017.16))


@pytest.mark.parametrize("name", ["peers/vesicle.lfc", "vesicle/metadata.txt"])
def test_napari_lf_files_give_the_optics_the_grid_and_the_flat_field(data, vesicle_scope, name):
    scope = calibrate(data / name, imported=data / name)
    assert_grid(scope, *VESICLE_GRID)
    assert (scope.optics.numerical_aperture, scope.optics.wavelength_nm) == (1.2, 593)
    assert scope.optics.z_min_um == -scope.optics.z_max_um
    np.testing.assert_array_equal(scope.dark, vesicle_scope.dark)
    whites = (s.white[30:-30, 30:-30].ravel() for s in (scope, vesicle_scope))
    assert np.corrcoef(*whites)[0, 1] > 0.995


@pytest.mark.parametrize("method", ["tcd", "rld"])
def test_the_vesicle_is_a_smooth_ring(data, vesicle_scope, method):
    volume = reconstruct(data / real.VESICLE_FRAME, vesicle_scope, method=method)
    for plane in volume.data[15:18]:
        ring = measure_ring(plane, volume.info.voxel_size_um[1])
        assert ring.diameter_um == pytest.approx(27, abs=1)
        assert ring.ripple < 0.15
        assert ring.border < 0.15

    # napari-LF's volume has the same voxels, and one row of lenslets fewer. Its wall is about a
    # lenslet wide, so ours is blurred to that.
    theirs = tifffile.imread(data / "peers/vesicle_napari_lf.tif").astype(float).max(0)
    ours = ndimage.gaussian_filter(volume.data[11:22].max(0), 2)
    shifts = (np.roll(ours, (y, x), (0, 1))[: len(theirs)] for y in (-4, 0, 4) for x in (-4, 0, 4))
    best = max(shifts, key=lambda one: np.corrcoef(one.ravel(), theirs.ravel())[0, 1])
    assert np.corrcoef(best.ravel(), theirs.ravel())[0, 1] > 0.85
    spots = [np.unravel_index(one.argmax(), one.shape) for one in (best, theirs)]
    assert np.abs(np.subtract(*spots)).max() <= 1


@pytest.mark.parametrize("name", ["vesicle", "mitochondria"])
def test_the_model_predicts_held_out_pixels_at_least_as_well_as_deconvolution(data, name):
    tcd, rld = held_out_errors(*real.real_frame(name))
    assert tcd <= rld


@pytest.mark.parametrize(
    ("optics", "name"), [(real.VESICLE, real.VESICLE_FRAME), (real.URCHIN, real.URCHIN_FRAME)]
)
def test_a_specimen_is_not_taken_for_a_white_frame(data, optics, name):
    with pytest.raises(InputError, match="give it as the sample"):
        calibrate(optics, white=data / name)
