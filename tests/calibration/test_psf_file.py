"""A user's own PSF, from a `.mat` file that the second simulator writes."""

from dataclasses import asdict, replace

import h5py
import numpy as np
import pytest
import scipy.io
import tifffile
import torch
from scipy import signal

from lfcore.calibration import psf_file
from lfcore.calibration.scope import LensletScope
from lfcore.common.filters import resize_laterally
from lfcore.operators.lenslet import kernel
from plenoscope import InputError, calibrate, reconstruct, simulate, train
from plenoscope.cli import main
from tests.support import reference
from tests.support.microscopes import TINY, TINY_PIXELS, as_yaml

# The optics file knows neither of this lenslet defocus nor of these depths.
TRUE = replace(TINY, sensor_distance_um=2000, z_min_um=-3, z_max_um=9)
N = TINY_PIXELS
# No mirror image, turn or transpose leaves these as they are.
FLAWS = reference.Flaws(astigmatism=(0.1, 0.05), coma=(0.15, -0.05), shift=(0.03, 0.12))


@pytest.fixture(scope="module")
def variables():
    return reference.psf_variables(TRUE)


@pytest.fixture(scope="module")
def volume():
    return reference.phantom("beads", (5, 12 * N, 14 * N), N, 8, np.random.default_rng(1))


@pytest.fixture(scope="module")
def frame(variables, volume):
    return prevedel_frame(variables["H"], volume)


@pytest.fixture(scope="module")
def flawed():
    return reference.psf_variables(TRUE, FLAWS)


def prevedel_frame(h, volume):
    """As Prevedel's program projects."""
    frame, n = np.zeros(volume.shape[1:]), h.shape[2]
    for z, i, j in np.ndindex(len(volume), n, n):
        points = np.zeros_like(frame)
        points[i::n, j::n] = volume[z, i::n, j::n]
        frame += signal.fftconvolve(points, h[:, :, i, j, z], "same")
    return (frame / h.sum((0, 1)).mean()).astype(np.float32)


def distance(a, b):
    return np.linalg.norm(a - b) / np.linalg.norm(b)


def imported(tmp_path, variables, pixels=N, save=reference.save_mat_73):
    save(tmp_path / "psf.mat", variables)
    return calibrate(TINY, rectified=pixels, psf=tmp_path / "psf.mat")


def test_the_second_simulator_projects_as_prevedel_does(volume, frame):
    assert distance(reference.project(TRUE, volume[None])[0], frame) < 1e-4


def test_the_computed_psf_agrees_with_the_second_simulator(volume, frame):
    ours = simulate(LensletScope.rectified(TRUE, N), volume=volume, voxels_per_lenslet=N).frame
    assert distance(ours, frame) < 0.05


@pytest.mark.parametrize("save", [reference.save_mat_73, scipy.io.savemat])
def test_frames_are_projected_through_the_files_psf(tmp_path, variables, volume, frame, save):
    scope = imported(tmp_path, variables, save=save)
    assert scope.optics.depths_um == [-3, 0, 3, 6, 9]
    assert distance(simulate(scope, volume=volume, voxels_per_lenslet=N).frame, frame) < 0.005


def test_a_psf_is_kept_as_a_quarter_only_if_all_its_planes_are_symmetric(tmp_path, variables):
    h = variables["H"] * np.random.default_rng(0).normal(1, 0.003, variables["H"].shape)
    assert imported(tmp_path, variables | {"H": h}).psf.planes[0].shape[:2] == (4, 4)
    h[..., -1] *= np.linspace(0.9, 1.1, len(h))[:, None, None]
    assert imported(tmp_path, variables | {"H": h}).psf.planes[0].shape[:2] == (N, N)


@pytest.mark.parametrize("pixels", [N, 2 * N])
def test_a_psf_without_symmetry_is_used_as_it_is(tmp_path, flawed, volume, frame, pixels):
    imported(tmp_path, flawed, pixels).save(tmp_path / "s")
    ours = simulate(tmp_path / "s", volume=volume, voxels_per_lenslet=N).frame
    true = reference.project(TRUE, volume[None], FLAWS)[0]
    assert distance(ours.reshape(12 * N, -1, 14 * N, pixels // N).sum((1, 3)), true) < 0.005
    assert distance(frame, true) > 0.2


def test_a_psf_without_symmetry_serves_coarser_voxels(tmp_path, variables, flawed, volume):
    true = reference.project(TRUE, volume[None], FLAWS)[0]
    coarse = resize_laterally(torch.from_numpy(volume)[None], (48, 56))[0].numpy()
    right, ideal = (imported(tmp_path, one) for one in (flawed, variables))
    assert distance(simulate(right, volume=coarse, voxels_per_lenslet=4).frame, true) < 0.06
    errors = [distance(reconstruct(true, scope).data, coarse) for scope in (right, ideal)]
    assert errors[0] < 0.9 * errors[1]


@pytest.mark.parametrize("symmetric", [True, False])
def test_a_lenslet_may_have_an_even_number_of_pixels(tmp_path, volume, symmetric):
    """H is that of rays: each pixel of a lenslet sees the point moved by its own angle."""
    n, depths = 6, np.array([-3.0, 0, 3])
    offset, point = np.arange(-20, 21)[:, None, None], np.arange(n)[:, None]
    lenslet, pixel = np.divmod(offset + point, n)
    miss = lenslet - (point - 2.5) / n - depths * (pixel - 2.5) / n
    y, x = (np.exp(-8 * (miss - shift * (not symmetric)) ** 2) for shift in (0.1, -0.3))
    h, part = np.einsum("yiz,xjz->yxijz", y, x), volume[1:4, :, : 14 * n]
    scope = imported(tmp_path, {"H": h, "x3objspace": depths[None] * 1e-6}, n)
    assert scope.psf.symmetric == symmetric
    ours = simulate(scope, volume=part, voxels_per_lenslet=n).frame
    assert distance(ours, prevedel_frame(h, part)) < 0.005


def test_a_whole_psf_is_held_to_the_limit_on_memory(tmp_path, monkeypatch, variables, flawed):
    scope = imported(tmp_path, flawed)
    for module in (psf_file, kernel):
        monkeypatch.setattr(module, "MAX_PSF_BYTES", sum(p.nbytes for p in scope.psf.planes) - 1)
    assert imported(tmp_path, variables).psf.symmetric
    with pytest.raises(InputError, match="H is past the limit"):
        imported(tmp_path, flawed)
    with pytest.raises(InputError, match="at 9 voxels per lenslet the PSF would take"):
        simulate(scope, specimen="beads", voxels_per_lenslet=9)


@pytest.mark.parametrize("source", ["variables", "flawed"])
def test_a_file_whose_z_runs_the_other_way_gives_the_same_scope(tmp_path, request, source):
    variables = request.getfixturevalue(source)
    turned = {"H": variables["H"][..., ::-1], "x3objspace": -variables["x3objspace"][:, ::-1]}
    first, second = (imported(tmp_path, v) for v in (variables, variables | turned))
    assert first.optics == second.optics and first.optics.z_max_um == TRUE.z_max_um
    for a, b in zip(first.psf.planes, second.psf.planes, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5)


def test_frames_may_have_other_pixels_than_the_psf(tmp_path, variables, volume, frame):
    finer = simulate(imported(tmp_path, variables, 2 * N), volume=volume, voxels_per_lenslet=N)
    assert distance(finer.frame.reshape(12 * N, 2, -1, 2).sum((1, 3)), frame) < 0.005


@pytest.mark.parametrize("method", ["tcd", "rld"])
def test_the_scope_file_holds_the_psf(tmp_path, monkeypatch, variables, volume, frame, method):
    monkeypatch.chdir(tmp_path)
    reference.save_mat_73(tmp_path / "psf.mat", variables)
    (tmp_path / "optics.yaml").write_text(as_yaml(asdict(TINY)))
    tifffile.imwrite("frame.tif", frame)
    assert (
        main(["calibrate", "optics.yaml", "--rectified", "7", "--psf", "psf.mat", "-o", "s"]) == 0
    )
    (tmp_path / "psf.mat").unlink()
    given, computed = (
        distance(reconstruct("frame.tif", s, method=method, voxels_per_lenslet=N).data, volume)
        for s in ("s", LensletScope.rectified(replace(TRUE, sensor_distance_um=None), N))
    )
    assert given < 0.95 * computed


def test_a_model_tells_a_given_psf_from_the_computed_one(tmp_path, variables, frame):
    scope = imported(tmp_path, variables)
    scope.save(tmp_path / "s")
    train(tmp_path / "m", scope=tmp_path / "s", steps=1, width=4, lenslets=5, sampling_steps=1)
    assert reconstruct(frame, scope, model=tmp_path / "m").data.any()
    with pytest.raises(InputError, match=r"the PSF is file \w+ there, and computed here"):
        reconstruct(frame, replace(scope, psf=None), model=tmp_path / "m")


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("H", lambda h: h[:, :, :, :3], "must be .y, x, Nnum, Nnum, z."),
        ("H", lambda h: h * np.nan, "NaN"),
        ("H", lambda h: h * 0, "no light"),
        ("H", lambda h: h[1:], "with odd y and x"),
        ("H", lambda h: h[..., :4], "4 planes, but x3objspace has 5"),
        ("x3objspace", lambda z: z * 1e6, "must be in metres"),
        ("x3objspace", lambda z: z * np.abs(z) * 1e5, "evenly spaced"),
        ("NA", lambda _: np.array([[0.5]]), "numerical_aperture of 0.5, but the optics have 0.8"),
    ],
)
def test_a_bad_psf_is_named(tmp_path, variables, name, change, cause):
    with pytest.raises(InputError, match=rf"psf\.mat: .*{cause}"):
        imported(tmp_path, variables | {name: change(variables[name])})


@pytest.mark.parametrize("save", [reference.save_mat_73, scipy.io.savemat])
def test_other_and_damaged_files_are_named(tmp_path, variables, save):
    with pytest.raises(InputError, match="has no H"):
        imported(tmp_path, {"LF": np.ones((2, 2))}, save=save)
    path = tmp_path / "psf.mat"
    save(path, variables)
    for content in (path.read_bytes()[:100_000], b"", b"some text" * 50):
        path.write_bytes(content)
        with pytest.raises(InputError, match=r"psf\.mat: .*damaged"):
            calibrate(TINY, rectified=N, psf=path)


def test_an_absurd_size_is_refused_unread(tmp_path):
    with h5py.File(tmp_path / "psf.mat", "w") as file:
        file.create_dataset("H", (1, 7, 7, 1_000_001, 1_000_001), "f4", chunks=True)
        file["x3objspace"] = [[0.0]]
    with pytest.raises(InputError, match="radius of H"):
        calibrate(TINY, rectified=N, psf=tmp_path / "psf.mat")
