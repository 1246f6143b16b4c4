from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage, signal

from lfcore.geometry.fourier.geometry import FourierGeometry
from lfcore.optics.fourier_psf import computed_psf
from tests.support.fourier_scopes import fourier_scope

CPU = torch.device("cpu")
FEW_PLANES = {"z_min_um": -9, "z_max_um": 6, "z_step_um": 5}


def operator_of(scope, voxels=4, **options):
    geometry = FourierGeometry(scope, voxels, CPU)
    return geometry, geometry.forward_model(geometry.fields.view_shape, **options)


def convolved_frame(scope, volume):
    """Convolve each plane with each view's patch, and add the pictures up behind the stop."""
    psf = computed_psf(scope.optics, scope.views, scope.optics.depths_um)
    y, x = np.indices(scope.frame_shape)
    frame, spare = np.zeros(scope.frame_shape), 100
    for view, centre in enumerate(scope.views.centres_px):
        picture = np.zeros(np.add(scope.frame_shape, 2 * spare))
        for plane, patches, corners in zip(volume, psf.planes, psf.corners_um, strict=True):
            image = signal.fftconvolve(plane, patches[view])
            first = centre + corners[view] / psf.pixel_um - len(plane) // 2 + spare
            left, top = np.rint(first).astype(int)
            picture[top : top + len(image), left : left + len(image)] += image
        radius = scope.views.field_um[0] / psf.pixel_um / 2 if scope.views.stop == "round" else 1e9
        passed = np.hypot(x - centre[0], y - centre[1]) <= radius
        frame += picture[spare:-spare, spare:-spare] * passed
    return frame


@pytest.mark.parametrize(("stop", "field"), [("round", 1), ("round", 1.3), ("none", 1)])
def test_projection_is_the_convolution_of_the_whole_frame_with_overlapping_views(stop, field):
    scope = fourier_scope(stop=stop, field=field, dark_level=None, **FEW_PLANES)
    geometry, operator = operator_of(scope)
    volume = torch.rand(1, *operator.sampling.volume_shape)
    frame = convolved_frame(scope, volume[0].numpy())
    (values, weight), _ = geometry.preprocessor(scope.frame_shape)(frame.astype("f4"))()
    error = (operator.forward(operator.from_zyx(volume)) - values) * weight
    assert error.abs().max() < 1e-3 * values.max()
    if stop == "round":  # Each lit pixel is measured once.
        assert geometry.fields.owned.sum() == pytest.approx(np.count_nonzero(frame), rel=0.01)


@pytest.mark.parametrize("voxels", [1, 2, 3])
def test_coarser_voxels_show_the_specimen_in_the_same_place(voxels):
    scope = fourier_scope(dark_level=None, **FEW_PLANES)
    fine = np.zeros((4, 96, 96))
    fine[0, 40, 30] = fine[3, 61, 55] = 1e4
    fine = ndimage.gaussian_filter(fine, (0, 5, 5))
    geometry, operator = operator_of(scope, voxels)
    frame = convolved_frame(scope, fine).astype("f4")
    (values, weight), _ = geometry.preprocessor(scope.frame_shape)(frame)()
    thirds = fine.repeat(3, 1).repeat(3, 2).reshape(4, 24 * voxels, 12 // voxels, 24 * voxels, -1)
    coarse = torch.tensor(thirds.sum((2, 4)) / 9).float()
    error = (operator.forward(operator.from_zyx(coarse[None])) - values) * weight
    assert error.norm() < (0.06 if voxels == 1 else 0.02) * values.norm()


@pytest.mark.parametrize("memory_bytes", [2**30, 2**20], ids=["whole", "tiled"])
@pytest.mark.parametrize(("stop", "field"), [("round", 2.2), ("none", 2)])
def test_the_adjoint_is_exact_and_tiles_change_nothing(stop, field, memory_bytes):
    scope = fourier_scope(stop=stop, field=field, **FEW_PLANES)
    operator, whole = operator_of(scope, memory_bytes=memory_bytes)[1], operator_of(scope)[1]
    assert (operator.nbytes < whole.nbytes / 2) == (memory_bytes == 2**20)
    inside = torch.randn(2, *operator.sampling.volume_shape)
    projected = operator.forward(operator.from_zyx(inside))
    wrapped = 2e-3 if stop == "none" else 1e-5  # The faintest tails wrap around another period.
    assert torch.allclose(projected, whole.forward(whole.from_zyx(inside)), atol=wrapped)
    measurement = torch.randn_like(projected)
    volume = torch.randn_like(back := operator.adjoint(measurement))
    there = (operator.forward(volume) * measurement).double().sum()
    assert there.isclose((volume * back).double().sum(), rtol=1e-3)
    assert torch.allclose(operator.forward(torch.ones_like(back)), operator.white, atol=1e-4)


def test_the_regularised_inverse_solves_the_normal_equations_and_has_its_adjoint():
    operator = FourierGeometry(fourier_scope(**FEW_PLANES), 4, CPU).forward_model((40, 40))
    inside = torch.zeros(2, *operator.sampling.volume_shape)
    inside[..., 70:90, 70:90] = torch.rand(2, 4, 20, 20)
    measurement, lambdas = operator.forward(operator.from_zyx(inside)), (1e-1, 1e-2)
    inverse = operator.regularised_inverse(lambdas)
    volumes = inverse(measurement)
    # Four planes each give a seventh of their light to each of seven views.
    largest, wanted = 4 / 7, operator.adjoint(measurement)
    for i, share in enumerate(lambdas):
        found = operator.adjoint(operator.forward(volumes[i::2])) + share * largest * volumes[i::2]
        assert (found - wanted).norm() < 0.01 * wanted.norm()
    other = torch.randn_like(volumes)
    back = (inverse.T(other) * measurement).sum()
    assert (volumes * other).sum().isclose(back, rtol=1e-3)


def test_the_laplacian_is_scipys(monkeypatch):
    monkeypatch.setattr("lfcore.operators.fourier.operator._VOXELS_AT_ONCE", 3 * 2 * 20 * 24)
    operator = operator_of(fourier_scope(**FEW_PLANES))[1]
    volume, onto = torch.rand(2, 7, 20, 24), torch.ones(2, 7, 20, 24)
    operator.add_laplacian(volume, torch.tensor([1.0, 2]), 0.3, onto=onto)
    along = [ndimage.correlate1d(volume, [1, -2, 1], axis, mode="nearest") for axis in (2, 3)]
    expected = sum(along) + 0.3 * ndimage.correlate1d(volume, [1, -2, 1], 1, mode="nearest")
    assert np.allclose(onto - 1, expected * np.reshape([1, 2], (2, 1, 1, 1)), atol=1e-5)


@pytest.mark.parametrize("measured", [False, True])
def test_fitted_places_and_brightness_move_and_dim_the_views(measured):
    scope = fourier_scope(**FEW_PLANES)
    if measured:
        scope = replace(scope, psf=computed_psf(scope.optics, scope.views, scope.optics.depths_um))
    rng = np.random.default_rng(0)
    shifts, tilts, brightness = (
        rng.normal(0, 1, (7, 2)),
        rng.normal(0, 0.05, (7, 2)),
        np.arange(2, 9),
    )
    views = replace(scope.views, shifts_um=shifts, tilts=tilts, brightness=brightness)
    point, places = torch.zeros(1, 4, 96, 96), []
    point[0, 0, 48, 48] = 1
    for one in (scope, replace(scope, views=views)):
        operator = operator_of(one)[1]
        pictures = operator.forward(operator.from_zyx(point))[0].numpy()
        places.append(np.array([ndimage.center_of_mass(p)[::-1] for p in pictures]))
    moved_um = (places[1] - places[0]) * scope.optics.sample_pixel_um
    assert np.allclose(moved_um, shifts - 9 * tilts, atol=0.03)
    assert np.allclose(pictures.sum((1, 2)), brightness / brightness.sum(), rtol=0.01)
