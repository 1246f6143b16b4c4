"""The PSF against physics, and against a slow calculation that shares no code with it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import special

from lfcore.calibration.scope import LensletScope
from lfcore.common.errors import InputError
from lfcore.common.progress import Cancelled, cancel_when
from lfcore.io import cache
from lfcore.operators.lenslet import kernel as kernel_module
from lfcore.operators.lenslet.kernel import Kernel
from lfcore.optics.aberrations import NAMES, Aberrations
from lfcore.optics.psf import PsfGrid, plane_psf
from tests.support import reference
from tests.support.microscopes import SMALL, VESICLE, distance

N = 15


def stored_kernel(optics):
    return Kernel.of(LensletScope.rectified(optics, 9), 2)


def centred_voxel(optics, z_um):
    return Kernel.compute(optics, N, 5, depths_um=[z_um]).planes[0][2, 2].numpy()


@pytest.mark.parametrize("z_um", [-9, -2, 0, 0.5, 6])
def test_square_lenslets_pass_all_the_light(z_um):
    assert plane_psf(VESICLE, z_um, N, 4).sum((2, 3)).numpy() == pytest.approx(1, abs=0.003)


@pytest.mark.parametrize(
    ("changes", "share"),
    [({"lenslet_shape": "round"}, np.pi / 4), ({"lenslet_fill_factor": 0.8}, 0.64)],
)
def test_smaller_apertures_pass_their_share_of_a_wide_beam(changes, share):
    assert centred_voxel(replace(VESICLE, **changes), 6).sum() == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize("z_um", [-4, 0, 3])
def test_a_centred_voxel_has_the_symmetry_of_a_square(z_um):
    image = centred_voxel(VESICLE, z_um)
    for same in (image.T, image[::-1], image[:, ::-1]):
        np.testing.assert_allclose(same, image, atol=1e-4 * image.max())


@pytest.mark.parametrize("z_um", [-36, -24, 24, 36])
@pytest.mark.parametrize("pixel", [2, 4])
def test_parallax_follows_ray_optics(z_um, pixel):
    # By the sine condition, a ray at angle θ lands f·n·sinθ/M from its lenslet's centre. From a
    # point beyond the focal plane it crosses that plane z·tanθ along, on the same side.
    image = centred_voxel(SMALL, z_um)
    view = image[N // 2 :: N, N // 2 + pixel :: N]
    lenslets = np.arange(len(view)) - len(view) // 2
    peak = np.where(view > 0.1 * view.max(), view, 0).sum(0)
    sine = pixel * SMALL.lenslet_pitch_um / N / 2500 * 40 / 1.33
    expected_um = z_um * np.tan(np.arcsin(sine))
    assert peak @ lenslets / peak.sum() * 108 / 40 == pytest.approx(expected_um, rel=0.08, abs=0.2)


def slow_image(optics, z_um, offset_um, side):
    """Broxton's model by direct integration, with the Fresnel integral in real space."""
    pitch, wavelength, samples = optics.lenslet_pitch_um, optics.wavelength_um, 4 * N
    x = ((np.arange(side * samples) + 0.5) / samples - side / 2) * pitch
    r_um = np.hypot(
        x[:, None] / optics.magnification - offset_um[0], x / optics.magnification - offset_um[1]
    )
    k = 2 * np.pi * optics.medium_index / wavelength
    theta = (
        (np.arange(300) + 0.5) / 300 * np.arcsin(optics.numerical_aperture / optics.medium_index)
    )
    radii = np.linspace(0, r_um.max(), 1500)
    integrand = np.sqrt(np.cos(theta)) * np.sin(theta) * np.exp(1j * k * z_um * np.cos(theta))
    field = np.interp(r_um, radii, special.j0(k * radii[:, None] * np.sin(theta)) @ integrand)
    local = (x + pitch / 2) % pitch - pitch / 2
    lens = np.exp(-1j * np.pi * local**2 / (wavelength * optics.lenslet_focal_length_um))
    apart = x[:, None] - x
    fresnel = np.exp(1j * np.pi * apart**2 / (wavelength * optics.sensor_gap_um))
    one_axis = fresnel * (np.abs(apart) < 3 * pitch) * lens
    power = np.abs(one_axis @ field @ one_axis.T) ** 2
    return power.reshape(side * N, 4, side * N, 4).sum((1, 3)) / power.sum()


@pytest.mark.parametrize(("z_um", "gap_um"), [(0, None), (-5, None), (7, None), (7, 2100)])
def test_it_matches_direct_integration(z_um, gap_um):
    optics = replace(SMALL, sensor_distance_um=gap_um)
    # With this many voxels, a voxel is nearly a point.
    image = plane_psf(optics, z_um, N, 20)[3, 8].numpy()
    offset_um = (np.array([3.5, 8.5]) / 20 - 0.5) * optics.view_pixel_um
    expected = slow_image(optics, z_um, offset_um, len(image) // N)
    assert np.linalg.norm(image - expected) < 0.05 * np.linalg.norm(expected)


def test_it_can_be_broken_off_within_a_plane():
    answers = iter([False] * 4)
    with cancel_when(lambda: next(answers, True)), pytest.raises(Cancelled):
        plane_psf(SMALL, 2, N, 4)


def test_an_absurd_depth_is_refused_before_any_work():
    with pytest.raises(InputError, match="z_min_um"):
        Kernel.compute(replace(VESICLE, z_max_um=400), N, 4)


@pytest.fixture
def computed(monkeypatch, tmp_path):
    """The depths for which a PSF has been computed, starting from an empty cache."""
    monkeypatch.setenv("PLENOSCOPE_CACHE", str(tmp_path))
    depths = []
    monkeypatch.setattr(
        kernel_module, "plane_psf", lambda *given: depths.append(given[1]) or plane_psf(*given)
    )
    return depths


ONE_PLANE = replace(SMALL, z_min_um=2, z_max_um=2)


def test_the_cache_serves_the_same_optics_and_no_others(computed):
    first = stored_kernel(ONE_PLANE).planes[0]
    assert stored_kernel(ONE_PLANE).planes[0].equal(first)
    assert len(computed) == 1
    assert not stored_kernel(replace(ONE_PLANE, wavelength_nm=600)).planes[0].equal(first)


@pytest.mark.parametrize("damage", [lambda b: b[:100], lambda b: b[:-600] + b"1234" + b[-596:]])
def test_a_damaged_cache_entry_is_rebuilt(computed, tmp_path, damage):
    first = stored_kernel(ONE_PLANE).planes[0]
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert stored_kernel(ONE_PLANE).planes[0].equal(first)
    assert len(computed) == 2


def test_the_cache_stays_within_its_limit_and_spares_other_files(computed, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT_BYTES", 60_000)
    (tmp_path / "notes.txt").write_text("mine")
    for wavelength_nm in range(500, 510):
        stored_kernel(replace(ONE_PLANE, wavelength_nm=wavelength_nm))
    assert 30_000 < sum(path.stat().st_size for path in tmp_path.iterdir()) <= 60_004
    assert (tmp_path / "notes.txt").exists()


def test_an_unwritable_cache_does_no_harm(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PLENOSCOPE_CACHE", str(tmp_path / "file" / "cache"))
    assert stored_kernel(ONE_PLANE).planes[0].sum() == pytest.approx(1, abs=0.01)


FLAWED = Aberrations(
    *(520 * waves for waves in (0.05, -0.04, 0.07, 0.03, -0.03, 0.04, 0.05)),
    pupil_size=0.9,
    pupil_x=0.05,
    pupil_y=-0.03,
    edge_transmission=0.62,
    relay_blur_lenslets=0.5 / 9,
    sensor_distance=1.05,
)


@pytest.mark.parametrize("z_um", [-6, 0, 3])
def test_a_flawed_pupil_matches_the_second_simulator(z_um):
    true = replace(SMALL, numerical_aperture=0.72, sensor_distance_um=2625)
    flaws = reference.Flaws(
        (0.05, -0.04), (0.07, 0.03), (-0.03, 0.04), 0.05, (0.05, -0.03), 0.6, 0.5
    )
    expected = reference.plane_of_h(true, z_um, flaws)[:, :, 4, 4]
    image = plane_psf(SMALL, z_um, 9, 15, FLAWED)[7, 7].numpy()
    side = max(len(image), len(expected))
    assert distance(*(np.pad(one, (side - len(one)) // 2) for one in (image, expected))) < 0.04


def test_a_round_lenslet_passes_less_of_a_point_in_its_corner():
    light = plane_psf(replace(SMALL, lenslet_shape="round"), 0, 9, 8).sum((2, 3))
    assert light[3, 3] > 0.9 and light[0, 0] < 0.25


@pytest.mark.parametrize("name", NAMES)
def test_gradients_reach_every_aberration(name):
    flawed = replace(FLAWED, lenslet_fill=0.93)
    grid, value = PsfGrid.of(SMALL, 3, 9, 2, flawed), getattr(flawed, name)

    def psf(value):
        return plane_psf(SMALL, 3, 9, 2, replace(flawed, **{name: value}), grid)

    step = 0.5 if "_nm" in name else 0.002
    slope = (psf(value + step) - psf(value - step)) / (2 * step)
    (psf(tensor := torch.tensor(value, requires_grad=True)) * slope).sum().backward()
    assert float(tensor.grad) == pytest.approx(float(slope.square().sum()), 0.03)
