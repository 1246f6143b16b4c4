"""Measuring a PSF in bead stacks of a simulator that shares no code with the product."""

from dataclasses import replace
from functools import cache

import h5py
import numpy as np
import pytest
import scipy.io
import tifffile

from lfcore.calibration.fourier.bead_stack import measure_psf
from lfcore.common.errors import InputError
from lfcore.optics.parameters import FourierOptics
from tests.support.fourier_reference import (
    SEVEN,
    Rig,
    bead_light,
    bead_stack,
    exposed,
    on_frames,
    white_frame,
)
from tests.support.reference import save_mat_73

# Three unequal views, 60 pixels apart, in nine planes.
SMALL = Rig(
    "three",
    frame_shape=(120, 132),
    lenslet_pitch_um=390,
    lenslet_focal_length_um=9600,
    z_min_um=-8,
    z_max_um=8,
    transmission=(1, 0.5, 0.8),
    aberration_waves=0.05,
)


@cache
def light():
    return bead_light(SMALL)


@cache
def stack():
    return exposed(light())


@cache
def usual():
    return measure(stack())


def measure(pages, rig=SMALL, dark=None, **keys):
    return measure_psf(pages, FourierOptics(**rig.keys | keys), dark)


def error(found, truth=None):
    """The mean relative error of the planes. The tails that are cut off give about 0.03."""
    truth = light() if truth is None else truth
    frames = on_frames(found.psf, found.centres_px, found.frame_shape)
    return np.mean(np.linalg.norm(frames - truth, axis=(1, 2)) / np.linalg.norm(truth, axis=(1, 2)))


def matched(found, centres_px):
    """The index of the view that was found at each true centre, and the largest miss."""
    distances = np.linalg.norm(centres_px[:, None] - found.centres_px, axis=2)
    assert sorted(distances.argmin(1)) == list(range(len(found.centres_px)))
    return distances.argmin(1), distances.min(1).max()


def assert_same(found, expected):
    assert found.psf.checksum == expected.psf.checksum
    np.testing.assert_array_equal(found.centres_px, expected.centres_px)


def test_a_stack_gives_the_views_with_their_brightness_and_the_offset():
    found = usual()
    order, miss = matched(found, SMALL.centres_px)
    assert miss < 0.3
    assert error(found) < 0.05
    assert found.optics.dark_level == pytest.approx(100, abs=0.1)
    assert (found.frame_shape, found.notes) == (SMALL.frame_shape, [])
    for plane in found.psf.planes:
        assert plane.min() >= 0
        assert plane.shape[1] < 40
        np.testing.assert_allclose(
            plane.sum((1, 2))[order], np.array([1, 0.5, 0.8]) / 2.3, atol=0.01
        )


def test_a_dim_stack_that_bleaches_loses_most_of_its_noise():
    pages, truth = bead_stack(SEVEN, 300, bleaching=0.4), bead_light(SEVEN)
    found = measure(pages, SEVEN)
    assert matched(found, SEVEN.centres_px)[1] < 0.1
    kept = (pages - 100.0) * (on_frames(found.psf, found.centres_px, found.frame_shape) > 0)
    kept /= kept.sum((1, 2), keepdims=True)
    raw = np.linalg.norm(kept - truth, axis=(1, 2)) / np.linalg.norm(truth, axis=(1, 2))
    assert error(found, truth) < min(0.07, raw.mean() / 2)


def test_views_are_found_that_focus_apart_touch_as_rings_or_are_dim():
    rig = replace(SMALL, arrangement="irregular", frame_shape=(200, 200), z_step_um=5)
    rig = replace(rig, z_min_um=-30, z_max_um=30, focus_um=(15, -15, 15, -15, 15))
    rig = replace(rig, transmission=(1, 1, 0.1, 1, 0.7))
    found = measure(bead_stack(rig, 5000), rig)
    assert matched(found, rig.centres_px)[1] < 1
    assert error(found, bead_light(rig)) < 0.06


def test_many_small_images_are_found_on_a_large_frame():
    centres_px = (
        np.array([(x + y % 2 / 2, 0.87 * y) for x in range(6) for y in range(5)]) * 130 + 80.4
    )
    y, x = np.arange(700), np.arange(900)
    pages = []
    for z in range(-2, 3):
        across, down = (centres_px - 0.01 * z * (centres_px - (450, 350))).T[..., None]
        width = np.hypot(0.8, 0.6 * z)
        rows, columns = (np.exp(-0.5 * (at / width) ** 2) / width for at in (y - down, x - across))
        pages.append(rows.T @ columns)
    found = measure(exposed(np.array(pages)), z_min_um=-2, z_max_um=2, z_step_um=1)
    assert matched(found, centres_px)[1] < 0.1


def test_pages_that_run_towards_the_objective_are_reversed():
    found = measure(stack()[::-1])
    assert error(found) < 0.05
    assert found.optics.depths_um == usual().optics.depths_um
    assert "first page is taken as z = 8 µm" in found.notes[0]


@pytest.mark.parametrize(("z_min_um", "z_max_um"), [(-2, 8), (-8, 2)])
def test_the_sharpest_page_tells_reversed_pages_from_a_reversed_sign(z_min_um, z_max_um):
    found = measure(stack()[:2:-1], z_min_um=z_min_um, z_max_um=z_max_um)
    assert (found.optics.z_min_um, found.optics.z_max_um) == (-2, 8)
    assert error(found, light()[3:]) < 0.05


def test_the_centres_are_extrapolated_to_the_focal_plane():
    found = measure(stack()[5:], z_min_um=2)
    assert matched(found, SMALL.centres_px)[1] < 0.4


def test_depths_that_do_not_count_from_the_focus_get_a_note():
    assert "sharpest at z =" in measure(stack(), z_min_um=0, z_max_um=16).notes[0]


def test_a_file_that_states_another_step_gets_a_note(tmp_path):
    for step_um, notes in ((2, 0), (1, 1)):
        sizes = {"PhysicalSizeZ": step_um, "PhysicalSizeY": 6.5, "PhysicalSizeX": 6.5}
        tifffile.imwrite(path := tmp_path / "b.ome.tif", stack(), metadata={"axes": "ZYX", **sizes})
        assert sum("states a step of 1 µm" in note for note in measure(path).notes) == notes
    with pytest.raises(InputError, match="must be positive"):
        measure(stack(), z_step_um=-2)


def save_folder(path, pages):
    """Its files' numbers run past 9, so they are out of order as text."""
    path.mkdir()
    for number, page in enumerate(pages, 5):
        tifffile.imwrite(path / f"bead_z{number}.tif", page)


def save_hdf5(path, array):
    with h5py.File(path, "w") as file:
        file["run/beads"], file["run/z"] = array, np.arange(9)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("beads.tif", tifffile.imwrite),
        ("folder", save_folder),
        ("beads.h5", save_hdf5),
        ("last.h5", lambda path, pages: save_hdf5(path, pages.transpose(1, 2, 0))),
        (
            "v5.mat",
            lambda path, pages: scipy.io.savemat(path, {"M": 12, "b": pages.transpose(1, 2, 0)}),
        ),
        ("v73.mat", lambda path, pages: save_mat_73(path, {"FLFPSF": pages.transpose(1, 2, 0)})),
    ],
)
def test_every_format_gives_the_same_psf(tmp_path, name, save):
    save(tmp_path / name, stack())
    assert_same(measure(tmp_path / name), usual())
    with pytest.raises(InputError, match=rf"^[^:]*.?[^:]*{name}: has .*9.* give 11 depths"):
        measure(tmp_path / name, z_max_um=12)


def test_a_tiff_may_have_its_depths_last(tmp_path):
    tifffile.imwrite(tmp_path / "last.tif", stack().transpose(1, 2, 0))
    assert_same(measure(tmp_path / "last.tif"), usual())


def test_files_without_one_stack_are_refused(tmp_path):
    scipy.io.savemat(tmp_path / "two.mat", {"a": stack().T, "b": stack().T})
    scipy.io.savemat(tmp_path / "flat.mat", {"a": stack()[0]})
    (tmp_path / "cut.mat").write_bytes((tmp_path / "two.mat").read_bytes()[:1000])
    messages = {"two": "3D arrays a, b", "flat": "no 3D array", "cut": "damaged", "no": "no such"}
    for name, message in messages.items():
        with pytest.raises(InputError, match=message):
            measure(tmp_path / f"{name}.mat")


@pytest.mark.parametrize(
    ("clean", "most_error"),
    [
        (lambda counts: counts - 100, 0.05),
        (lambda counts: (counts / counts.max() * 65535).round().astype(np.uint16), 0.05),
        (lambda counts: (counts - 100).clip(0) / (counts - 100).max((1, 2), keepdims=True), 0.08),
        (
            lambda counts: (
                ((counts - 100).clip(0) / (counts.max() - 100) * 255).round().astype("u1")
            ),
            0.1,
        ),
        # The threshold has taken a tenth of the light, and nothing can bring it back.
        (lambda counts: (counts - 100) * (counts > 108) / counts.max(), 0.13),
        (lambda counts: light(), 0.04),
    ],
    ids=["no offset", "stretched", "scaled by page", "8 bits", "thresholded", "computed"],
)
def test_a_cleaned_stack_opens_and_gives_no_dark_level(clean, most_error):
    found = measure(clean(stack().astype(float)))
    assert error(found) < most_error
    assert found.optics.dark_level is None
    assert "give a dark frame or dark_level" in found.notes[0]


def test_hot_pixels_cosmic_rays_and_a_glowing_medium_are_taken_off():
    rng = np.random.default_rng(1)
    pages = exposed(light() + 0.005 * light().max() * white_frame(SMALL))
    pages[:, rng.integers(0, 120, 30), rng.integers(0, 132, 30)] = rng.choice(
        [200, 2000, 65535], 30
    )
    x, y = SMALL.centres_px[0].astype(int)
    pages[2, y + 8 : y + 10, x - 3 : x + 2] = pages[8, y - 9, x : x + 4] = 8000
    assert error(measure(pages)) < 0.06


def test_a_dark_frame_takes_off_the_camera_s_pattern():
    dark = np.random.default_rng(0).normal(100, 12, SMALL.frame_shape).astype(np.float32)
    pages = exposed(light(), 1000, offset=dark)
    found = measure(pages, dark=dark)
    assert error(found) < min(0.06, 0.7 * error(measure(pages)))
    assert found.optics.dark_level is None
    with pytest.raises(InputError, match="the dark frame 132×60"):
        measure(pages, dark=dark[:60])


def with_bead(share, x, y, pages=0):
    """A stack with a second bead, which lies `pages` deeper."""
    deeper = bead_light(replace(SMALL, z_min_um=-8 - 2 * pages, z_max_um=8 - 2 * pages))
    return exposed(light() + share * np.roll(deeper, (y, x), (1, 2)))


@pytest.mark.parametrize("bead", [(1, 15, 8), (0.2, -12, 16), (0.8, 4, 1), (0.6, 14, -6, 2)])
def test_several_beads_are_refused(bead):
    with pytest.raises(InputError, match="beads in each view"):
        measure(with_bead(*bead))


def test_a_faint_speck_is_left_out():
    found = measure(with_bead(0.06, 9, 5))
    assert error(found) < 0.05
    assert "left out" in found.notes[0]


def saturated_less_dark():
    dark = np.random.default_rng(0).normal(100, 3, SMALL.frame_shape)
    return exposed(light(), 8000, offset=dark).clip(0, 4095) - dark


def changed(page, value):
    pages = stack().astype(np.float32)
    pages[page] = value
    return pages


@pytest.mark.parametrize(
    ("pages", "message"),
    [
        (lambda: exposed(light(), 8000).clip(0, 4095), "saturated.* 4095 counts"),
        (lambda: exposed(light(), 8000).clip(0, 3000) / 3000, "saturated"),
        (lambda: saturated_less_dark(), "saturated"),
        (lambda: np.random.default_rng(0).poisson(100, stack().shape), "no bead"),
        (lambda: stack()[[0, 1, 6, 3, 4, 5, 2, 7, 8]], "jumps from page 2 to page 3"),
        (lambda: 0 * stack(), "no bead"),
        (lambda: stack()[:, 75:], "single image"),
        (lambda: exposed(light()[[4] * 9]), "do not move"),
        (lambda: changed(8, 100), "page 9 shows no light"),
        (lambda: changed(2, np.nan), "page 3 holds NaN"),
        (lambda: stack()[0], "give 9 depths"),
    ],
)
def test_a_stack_that_gives_no_psf_is_refused(pages, message):
    with pytest.raises(InputError, match=message):
        measure(pages())


def test_a_typed_saturation_level_is_heeded():
    with pytest.raises(InputError, match="saturated"):
        measure(stack(), saturation_level=2000)


def test_cut_views_keep_their_order_and_their_angles_give_the_direction_of_z(tmp_path):
    corners = SMALL.centres_px.round().astype(int) - 20
    pictures = np.array([[p[y : y + 40, x : x + 40] for x, y in corners] for p in stack()])
    tifffile.imwrite(tmp_path / "cut.tif", pictures.reshape(-1, 40, 40))
    found = measure(tmp_path / "cut.tif", cut_views=3)
    expected = SMALL.centres_px - corners + [(0, 0), (0, 40), (0, 80)]
    np.testing.assert_allclose(found.centres_px, expected, atol=0.3)
    assert found.frame_shape == (120, 40)
    assert "lenslet_angles_deg" in found.notes[0]
    assert_same(measure(pictures, cut_views=3), found)
    tifffile.imwrite(tmp_path / "by_view.tif", pictures.swapaxes(0, 1), photometric="minisblack")
    assert_same(measure(tmp_path / "by_view.tif", cut_views=3), found)

    angles = tuple(np.degrees(np.arctan2(*SMALL.lenslets_um.T[::-1])))
    turned = measure(pictures[::-1], cut_views=3, lenslet_angles_deg=angles)
    np.testing.assert_allclose(turned.psf.centroids_um, found.psf.centroids_um, atol=0.05)
    assert "towards the objective" in turned.notes[0]
