"""Both operators against a direct convolution, and against linear algebra."""

from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lfcore.operators import base
from lfcore.operators.lenslet.fft import FftOperator
from lfcore.operators.lenslet.kernel import Kernel
from lfcore.operators.lenslet.symmetric import SymmetricOperator
from lfcore.operators.lenslet.tiling import choose_tiles
from lfcore.reconstruction.smoothing import smooth_planes
from plenoscope import InputError
from tests.support.kernels import convolve, lopsided
from tests.support.microscopes import SMALL

OPTICS = replace(SMALL, z_min_um=-3, z_max_um=5, z_step_um=4)
WHOLE, TILED = 2**30, 1
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]
every_sampling = pytest.mark.parametrize(("pixels", "voxels"), [(7, 3), (8, 4), (9, 1), (7, 2)])
both_kinds = pytest.mark.parametrize("kind", [SymmetricOperator, FftOperator])


@cache
def kernel(pixels, voxels, kind=SymmetricOperator):
    """The FFT operator gets a PSF that has no symmetry."""
    ideal = Kernel.compute(OPTICS, pixels, voxels)
    return lopsided(ideal) if kind is FftOperator else ideal


def rand(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def assert_is_the_direct_convolution(kind, psf, device="cpu", lenslets=(17, 22), **options):
    every_pixel = torch.ones(psf.pixels, psf.pixels, dtype=torch.bool)
    operator = kind(psf, lenslets, kept=every_pixel, device=device, **options)
    volumes = rand(2, *operator.sampling.volume_shape) ** 8
    frames = operator.to_image(operator.forward(operator.from_zyx(volumes.to(device)))).cpu()
    for frame, volume in zip(frames.numpy(), volumes.numpy(), strict=True):
        np.testing.assert_allclose(frame, convolve(psf, volume), atol=2e-5 * frame.max())
    return operator


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("memory", [WHOLE, TILED])
@every_sampling
def test_the_symmetric_operator_equals_a_direct_convolution(pixels, voxels, memory, packed, device):
    operator = assert_is_the_direct_convolution(
        SymmetricOperator, kernel(pixels, voxels), device, memory_bytes=memory, packed=packed
    )
    assert (operator.tiles.count > 1) == (memory == TILED)
    assert operator.tiles.folded == packed or memory == WHOLE


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("lenslets", "memory"), [((17, 22), WHOLE), ((17, 22), TILED), ((2, 3), WHOLE)]
)
@every_sampling
def test_the_fft_operator_equals_a_direct_convolution(pixels, voxels, lenslets, memory, device):
    operator = assert_is_the_direct_convolution(
        FftOperator,
        kernel(pixels, voxels, FftOperator),
        device,
        lenslets,
        memory_bytes=memory,
        dropped=0,
    )
    assert operator.tiles[0].count > 1 or memory == WHOLE


def test_leaving_out_weak_rows_saves_memory_and_changes_a_point_s_image_little():
    psf = lopsided(Kernel.compute(replace(SMALL, z_min_um=-18, z_max_um=18, z_step_um=6), 9, 4))
    exact, pruned = FftOperator(psf, (9, 9), dropped=0), FftOperator(psf, (9, 9))
    points = exact.from_zyx((rand(1, 7, 36, 36) > 0.998).float())
    expected = exact.forward(points)
    assert (pruned.forward(points) - expected).norm() < 0.015 * expected.norm()
    assert pruned.nbytes < 0.9 * exact.nbytes


def test_a_torch_without_the_private_onednn_calls_gives_the_same(monkeypatch):
    monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace())
    assert_is_the_direct_convolution(SymmetricOperator, kernel(7, 2))


@both_kinds
@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(
    st.tuples(st.integers(3, 30), st.integers(3, 30)),
    st.sampled_from([(7, 3), (8, 4), (7, 2)]),
    st.sampled_from([WHOLE, TILED]),
)
def test_backprojection_is_the_adjoint(kind, lenslets, sampling, memory):
    operator = kind(kernel(*sampling, kind), lenslets, memory_bytes=memory)
    x = rand(2, *operator.period, 3 * operator.voxels**2) - 0.5
    projected = operator.forward(x)
    y = rand(*projected.shape, seed=1) - 0.5
    difference = (projected * y).sum() - (x * operator.adjoint(y)).sum()
    assert abs(difference) < 1e-6 * projected.norm() * y.norm()


@both_kinds
@every_sampling
def test_white_is_the_projection_of_a_volume_of_ones(kind, pixels, voxels):
    operator = kind(kernel(pixels, voxels, kind), (5, 6))
    projected = operator.forward(torch.ones(1, *operator.period, 3 * voxels**2))
    assert (projected / operator.white - 1).abs().max() < 1e-4


@both_kinds
@pytest.mark.parametrize("voxels", [2, 5])
def test_the_inverse_solves_the_regularised_normal_equations(kind, voxels, monkeypatch):
    # (AᵀA + λ)·Wy = Aᵀy, for the A that sees the whole period.
    psf = kernel(7, voxels, kind)
    monkeypatch.setattr(Kernel, "radius", 0)
    operator = kind(psf, (14, 14))
    power = rand(1, *operator.period, 3 * voxels**2)
    for _ in range(30):
        power = operator.adjoint(operator.forward(power / power.norm()))
    y = rand(2, *operator.forward(power).shape[1:])
    x = operator.regularised_inverse((0.3, 0.01))(y)[1::2]
    left = operator.adjoint(operator.forward(x)) + 0.01 * power.norm() * x
    assert (left - operator.adjoint(y)).norm() < 1e-3 * left.norm()


@both_kinds
@pytest.mark.parametrize("inverse", [False, True])
def test_gradients_are_those_of_the_linear_map(kind, inverse):
    operator = kind(kernel(7, 2, kind), (6, 5))
    linear, x = operator.forward, rand(2, *operator.period, 12)
    if inverse:
        linear, x = operator.regularised_inverse((0.1, 0.01)), linear(x)
    step, weights = rand(*x.shape, seed=1), rand(*linear(x).shape, seed=2)
    (linear(x.requires_grad_()) * weights).sum().backward()
    expected = float((linear(step) * weights).sum())
    assert float((x.grad * step).sum()) == pytest.approx(expected, 1e-4)


@both_kinds
@pytest.mark.parametrize(("pixels", "voxels"), [(7, 3), (8, 4)])
def test_the_smoothed_kernel_is_the_projection_of_the_smoothed_volume(kind, pixels, voxels):
    psf = kernel(pixels, voxels, kind)
    volume = torch.nn.functional.pad(rand(1, 3, 6 * voxels, 6 * voxels) ** 20, [3 * voxels] * 4)
    plain, folded = (kind(k, (12, 12), kept=psf.lit) for k in (psf, psf.smoothed()))
    expected = plain.forward(plain.from_zyx(smooth_planes(volume.clone(), plain.sampling)))
    assert (folded.forward(folded.from_zyx(volume)) - expected).norm() < 0.01 * expected.norm()


def test_the_laplacian_is_that_of_the_periodic_volume():
    operator = SymmetricOperator(kernel(7, 3), (4, 5))
    volume, rate = rand(2, *operator.period, 27), torch.tensor([0.1, 0.3])
    added = torch.zeros_like(volume)
    operator.add_laplacian(volume, rate, 0.7, onto=added)
    x, found = (
        v.view(2, *operator.period, 3, 3, 3).permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3)
        for v in (volume, added)
    )
    lateral = sum(x.roll(step, axis) - x for axis in (2, 3) for step in (1, -1))
    deep = torch.cat([x[:, :1], x, x[:, -1:]], 1).diff(2, 1)
    assert torch.allclose(found, rate.view(2, 1, 1, 1) * (lateral + 0.7 * deep), atol=1e-5)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_mirrored_measurement_shows_the_mirrored_volume(axis):
    operator = SymmetricOperator(kernel(8, 4), (5, 7))
    volume, symmetry = rand(2, *operator.period, 48), operator.symmetry
    expected = symmetry.mirror_measurement(operator.forward(volume), axis)
    assert torch.allclose(operator.forward(symmetry.mirror_volume(volume, axis)), expected, 1e-4)
    assert FftOperator(kernel(8, 4, FftOperator), (5, 7)).symmetry is None


def test_an_fft_operator_keeps_to_the_memory_budget():
    assert FftOperator(kernel(8, 4, FftOperator), (200, 200), memory_bytes=2**24).nbytes <= 2**24


def test_an_fft_operator_past_the_memory_limit_is_refused(monkeypatch):
    monkeypatch.setattr(base, "MAX_MEMORY_BYTES", 2**16)
    with pytest.raises(InputError, match="the limit is"):
        FftOperator(kernel(8, 4, FftOperator), (20, 20))


def test_tiles_keep_to_the_memory_budget():
    for budget in (2**29, 2**30, 2**31):
        assert choose_tiles((127, 127), 10, 220, 656, budget).nbytes(220, 656) <= budget
