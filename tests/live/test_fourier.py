"""The live preview of a Fourier microscope, on frames of the independent simulator."""

from dataclasses import replace

import numpy as np
import pytest

from lfcore.acquisition.sources import CapturedFrame
from lfcore.calibration.derived_scopes import with_region
from lfcore.calibration.optics_file import optics_from_settings
from lfcore.calibration.scope import FourierScope
from lfcore.calibration.sensor import SensorRegion
from lfcore.geometry.fourier.views import LensletViews
from lfcore.live.detail import AutomaticDetail, Detail
from lfcore.live.reconstructors import PreviewReconstructor, PreviewRequest, PreviewSettings
from lfcore.optics.fourier_psf import computed_psf
from lfcore.optics.views import Views
from tests.support import fourier_reference as reference
from tests.support.fourier_scopes import fourier_scope

RIG = reference.Rig(z_min_um=-4, z_max_um=4, z_step_um=4)
# A field that is no whole number of view pixels, at any binning.
FIELD_UM = 93 * RIG.voxel_um
SCOPE = FourierScope(
    optics_from_settings(RIG.all_keys | {"dark_level": 100}),
    Views(RIG.centres_px, (FIELD_UM, FIELD_UM), "round", RIG.lenslets_um),
    frame_shape=RIG.frame_shape,
)
# The PSF of this one is given, and its optics name no wavelength.
MEASURED = replace(
    SCOPE,
    optics=optics_from_settings(RIG.keys | {"dark_level": 100}),
    psf=computed_psf(SCOPE.optics, SCOPE.views, RIG.depths_um),
)
# A point at z = 4 µm, and so many pixels along x and y from the axis.
POINT_PX = 11, -17
FRAME = np.float32(100 + 1e6 * reference.psf_stack(RIG, POINT_PX)[-1])
WHOLE = SensorRegion(0, 0, *RIG.frame_shape[::-1])


def preview(scope, frame, detail):
    capture = CapturedFrame(frame, scope, 0, None, None)
    request = PreviewRequest(capture, PreviewSettings("rld"), lambda: False)
    return PreviewReconstructor(request, detail).reconstruct(request)


def centroid(image):
    return np.array([np.average(axis, weights=image) for axis in np.indices(image.shape)])


@pytest.mark.parametrize("scope", [SCOPE, MEASURED], ids=["computed", "measured"])
@pytest.mark.parametrize(
    ("detail", "region"),
    [
        (Detail(), WHOLE),
        (Detail(3), WHOLE),
        (Detail(2, bins=2), WHOLE),
        (Detail(4, bins=3), WHOLE),
        (Detail(), SensorRegion(7, 101, 311, 120)),
    ],
)
def test_a_point_keeps_its_place_and_its_light_at_any_detail_and_region(scope, detail, region):
    frame = FRAME[region.y : region.y + region.height, region.x : region.x + region.width]
    result = preview(with_region(scope, WHOLE, region), frame, detail)
    volume, voxel_um = result.volume.data, result.volume.info.voxel_size_um[1]
    place_um = result.corner_um + (centroid(volume.sum(0)) + 0.5) * voxel_um
    expected_um = FIELD_UM / 2 + np.multiply(POINT_PX[::-1], RIG.voxel_um)
    np.testing.assert_allclose(place_um, expected_um, atol=0.2 * voxel_um)
    assert volume.sum((1, 2)).argmax() == 2 and volume.sum() == pytest.approx(1e6, rel=0.05)
    assert result.detail == detail


def test_a_scope_without_a_wavelength_is_traced_and_saved():
    result = preview(replace(MEASURED, name="my.scope"), FRAME, Detail(2))
    assert result.to_time_point().labels[-1] == "my.scope"
    assert result.to_saved_volume().info.channels[0].wavelength_nm is None


def test_only_large_views_are_binned_and_a_model_can_refuse_that():
    large = fourier_scope(lenslet_pitch_um=4400, lenslet_focal_length_um=113_000)
    assert AutomaticDetail(Detail(), SCOPE).level == Detail(2)
    automatic = AutomaticDetail(Detail(), large)
    assert automatic.level == Detail(2, bins=4)
    for _ in range(40):
        level = automatic.level
        automatic.add_timing(5 * (level.voxels / 4 / level.bins) ** 2, 0.5)
    assert automatic.settled and automatic.level == Detail(2, bins=2)
    assert automatic.restrict() and automatic.level == Detail(2)


@pytest.mark.parametrize("scope", [SCOPE, MEASURED], ids=["computed", "measured"])
def test_a_view_shows_the_parallax_of_its_angle(scope):
    views = LensletViews(scope)
    middle, right = (np.nan_to_num(views.view(FRAME - 100, across, 0)) ** 2 for across in (0, 1))
    np.testing.assert_allclose(centroid(middle) - 46, POINT_PX[::-1], atol=0.1)
    degrees = np.degrees(np.arctan((centroid(middle) - centroid(right))[1] * RIG.voxel_um / 4))
    said = views.describe(1, 0)
    assert said.startswith("View 2 of 7") and abs(int(said.split()[5][:-1]) - degrees) < 1.5
