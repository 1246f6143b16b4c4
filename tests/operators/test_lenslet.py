"""The operator against a direct convolution, and against linear algebra."""

import itertools
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

from lfcore.operators.lenslet.kernel import Kernel, smooth_native_planes, smoothed_kernel
from lfcore.operators.lenslet.symmetric import SymmetricOperator
from lfcore.operators.lenslet.tiling import choose_tiles
from tests.support.microscopes import SMALL

OPTICS = replace(SMALL, z_min_um=-3, z_max_um=5, z_step_um=4)
WHOLE, TILED = 2**30, 1
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


@cache
def kernel(pixels, voxels):
    return Kernel.compute(OPTICS, pixels, voxels)


def rand(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def convolve(psf, volume):
    """One image-sized convolution for each plane and each position in the cell."""
    n, s = psf.pixels, psf.voxels
    frame = np.zeros((volume.shape[1] // s * n, volume.shape[2] // s * n))
    for plane, y, x in itertools.product(range(len(volume)), range(s), range(s)):
        image = psf.quarters[plane][min(y, s - 1 - y), min(x, s - 1 - x)].numpy()
        image = image[:: 1 if 2 * y < s else -1, :: 1 if 2 * x < s else -1]
        points = np.zeros_like(frame)
        points[::n, ::n] = volume[plane, y::s, x::s]
        margin = (len(image) - n) // 2
        frame += signal.convolve(points, image)[margin:, margin:][: len(frame), : frame.shape[1]]
    return frame


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("memory", [WHOLE, TILED])
@pytest.mark.parametrize(("pixels", "voxels"), [(7, 3), (8, 4), (9, 1), (7, 2)])
def test_it_equals_a_direct_convolution(pixels, voxels, memory, packed, device):
    psf = kernel(pixels, voxels)
    kept = torch.ones(pixels, pixels, dtype=torch.bool)
    projector = SymmetricOperator(
        psf, (17, 22), kept=kept, device=device, memory_bytes=memory, packed=packed
    )
    assert (projector.tiles.count > 1) == (memory == TILED)
    assert projector.tiles.folded == packed or memory == WHOLE
    volumes = rand(2, 3, 17 * voxels, 22 * voxels) ** 8
    frames = projector.to_image(projector.project(projector.from_zyx(volumes.to(device)))).cpu()
    for frame, volume in zip(frames.numpy(), volumes.numpy(), strict=True):
        np.testing.assert_allclose(frame, convolve(psf, volume), atol=2e-5 * frame.max())


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(
    st.tuples(st.integers(3, 30), st.integers(3, 30)),
    st.sampled_from([(7, 3), (8, 4), (7, 2)]),
    st.sampled_from([WHOLE, TILED]),
)
def test_backprojection_is_the_adjoint(lenslets, sampling, memory):
    projector = SymmetricOperator(kernel(*sampling), lenslets, memory_bytes=memory)
    x = rand(*projector.period, 2, 3 * projector.voxels**2) - 0.5
    projected = projector.project(x)
    y = rand(*projected.shape, seed=1) - 0.5
    difference = (projected * y).sum() - (x * projector.backproject(y)).sum()
    assert abs(difference) < 1e-6 * projected.norm() * y.norm()


def test_the_inverse_solves_the_regularised_normal_equations(monkeypatch):
    # (AᵀA + λ)·Wy = Aᵀy, for the A that sees the whole period.
    psf = kernel(7, 2)
    monkeypatch.setattr(Kernel, "radius", 0)
    projector = SymmetricOperator(psf, (13, 13))
    power = rand(*projector.period, 1, 12)
    for _ in range(30):
        power = projector.backproject(projector.project(power / power.norm()))
    y = rand(*projector.project(power).shape)
    x = projector.inverses((0.3, 0.01))(y)[:, :, 1:]
    left = projector.backproject(projector.project(x)) + 0.01 * power.norm() * x
    assert (left - projector.backproject(y)).norm() < 1e-3 * left.norm()


@pytest.mark.parametrize("inverse", [False, True])
def test_gradients_are_those_of_the_linear_map(inverse):
    projector = SymmetricOperator(kernel(7, 2), (6, 5))
    operator, x = projector.project, rand(*projector.period, 1, 12)
    if inverse:
        operator, x = projector.inverses((0.1, 0.01)), operator(x)
    step, weights = rand(*x.shape, seed=1), rand(*operator(x).shape, seed=2)
    (operator(x.requires_grad_()) * weights).sum().backward()
    assert float((x.grad * step).sum()) == pytest.approx(
        float((operator(step) * weights).sum()), 1e-4
    )


@pytest.mark.parametrize(("pixels", "voxels"), [(7, 3), (8, 4)])
def test_the_smoothed_kernel_is_the_projection_of_the_smoothed_volume(pixels, voxels):
    psf = kernel(pixels, voxels)
    volume = torch.nn.functional.pad(rand(1, 3, 6 * voxels, 6 * voxels) ** 20, [3 * voxels] * 4)
    plain, folded = (
        SymmetricOperator(k, (12, 12), kept=psf.lit) for k in (psf, smoothed_kernel(psf))
    )
    expected = plain.project(plain.from_zyx(smooth_native_planes(volume.clone(), OPTICS, voxels)))
    assert (folded.project(folded.from_zyx(volume)) - expected).norm() < 0.01 * expected.norm()


def test_tiles_keep_to_the_memory_budget():
    for budget in (2**29, 2**30, 2**31):
        assert choose_tiles((127, 127), 10, 220, 656, budget).nbytes(220, 656) <= budget
