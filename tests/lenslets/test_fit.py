"""The grid fit against rendered lenslet arrays with known centres, and real frames."""

import numpy as np
import pytest
import tifffile
from scipy import ndimage

from lfcore.common.errors import InputError
from lfcore.lenslets.fit import fit_grid
from tests.support.white_frames import Array, blobs, expose


def frame_lenslets(grid, shape):
    """The coordinates and centres of the grid's lenslets that lie in a frame."""
    lenslets = np.mgrid[-70:71, -70:71].reshape(2, -1).T
    straight = grid.coefficients[0, 0] + lenslets @ grid.coefficients[[1, 0], [0, 1]]
    lenslets = lenslets[((straight > 0) & (straight < shape[::-1])).all(axis=1)]
    return lenslets, grid.to_pixels(*lenslets.T)


def worst_error_px(fit, array):
    """The largest distance of a fitted centre from the true centre of the same lenslet."""
    lenslets, centres = frame_lenslets(fit.grid, array.shape)
    return np.hypot(*((array.to_lenslets(centres) - lenslets) @ array.steps_px).T).max()


def read(folder, name, dark):
    frame, dark = (tifffile.imread(folder / file).astype(np.float32) for file in (name, dark))
    return frame - dark


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"aspect": 1.03},
        {"rotation_deg": 12},
        {"rotation_deg": -40},
        {"offset": (-0.48, 0.47)},
        {"pitch_px": 5.5, "shape": (200, 220)},
        {"pitch_px": 16, "rotation_deg": 0},
        {"pitch_px": 39.6},
        {"fill": 0.3},
        {"fill": 1.0},
        {"fill": 1.12},
        {"shape": (78, 80)},
        {"shape": (92, 92), "rotation_deg": 10},
        {"shape": (90, 900)},
        {"distortion": 0.01},
        {"distortion": -0.015, "pitch_px": 8.2, "shape": (700, 700)},
    ],
    ids=str,
)
def test_white_frame(changes):
    array = Array(**changes)
    fit = fit_grid(expose(array.render()), array.pitch_px, white=True)
    assert worst_error_px(fit, array) < 0.15
    assert fit.error_px < 0.15


@pytest.mark.parametrize("factor", [0.81, 0.9, 1.1, 1.2])
def test_stated_pitch_may_be_off(factor):
    array = Array()
    fit = fit_grid(expose(array.render()), factor * array.pitch_px, white=True)
    assert worst_error_px(fit, array) < 0.05


def dusty(array):
    frame, rng = array.render(), np.random.default_rng(1)
    y, x = np.indices(array.shape)
    for row, column, radius in rng.uniform((0, 0, 3), (*array.shape, 25), (15, 3)):
        frame[np.hypot(y - row, x - column) < radius] *= 0.1
    return expose(frame)


def hot(array):
    frame = expose(array.render(), photons=200)
    frame[np.random.default_rng(1).random(array.shape) < 0.002] = 65535
    return frame


FLAWS = {
    "dust": dusty,
    "hot pixels": hot,
    "vignetting": lambda array: expose(array.render() * np.exp(-(array.radius() ** 2))),
    "field stop": lambda array: expose(array.render() * (array.radius() < 0.8)),
    "noise": lambda array: expose(array.render(), photons=5) - 103,
    "8 bit": lambda array: np.round(expose(array.render()) / 256),
    "saturation": lambda array: np.minimum(expose(array.render() / (1 + array.radius())), 1200),
    "tiny values": lambda array: expose(array.render()) * 1e-12,
}


@pytest.mark.parametrize("flaw", FLAWS)
def test_flawed_white_frame(flaw):
    array = Array()
    assert worst_error_px(fit_grid(FLAWS[flaw](array), 15, white=True), array) < 0.2


def test_error_is_the_scatter_of_the_centres():
    array, rng = Array(fill=0.5), np.random.default_rng(0)
    lenslets = np.round(array.to_lenslets(np.indices(array.shape)[::-1].transpose(1, 2, 0)))
    jitter_px = rng.normal(0, 0.15, (2, 64, 64))[:, *lenslets.astype(int).transpose(2, 0, 1)]
    frame = ndimage.map_coordinates(array.render(), np.indices(array.shape) + jitter_px)
    fit = fit_grid(expose(frame.clip(0)), 15, white=True)
    assert fit.error_px == pytest.approx(0.15 * np.sqrt(2), rel=0.3)


@pytest.mark.parametrize("changes", [{}, {"rotation_deg": 11, "fill": 1}, {"fill": 0.6}], ids=str)
def test_defocused_specimen_does_not_move_the_grid(changes):
    array, rng = Array(**changes), np.random.default_rng(2)
    specimen = blobs(rng.uniform(-150, 150, (6, 2)), [20] * 6, [70] * 6, background=0.2)
    fit = fit_grid(expose(array.render(specimen)), 16, white=False)
    assert worst_error_px(fit, array) < 0.2


@pytest.mark.parametrize("size_px", [5, 20, 50])
def test_lone_defocused_blob_is_refused(size_px):
    frame = Array().render(blobs([(10, -20)], [size_px], [120], background=0))
    with pytest.raises(InputError, match="white frame"):
        fit_grid(expose(frame), 15.3, white=False)


NOISE = np.random.default_rng(0).normal(size=(300, 300))
STRIPES = np.cos(2 * np.pi / 15 * (np.arange(300) + 0.1 * np.arange(300)[:, None]))
NO_GRID = {
    "black": np.zeros((300, 300)),
    "saturated": np.full((300, 300), 255),
    "noise": NOISE,
    "speckle": ndimage.gaussian_filter(NOISE, 3),
    "shapes": ndimage.gaussian_filter(NOISE, 12) > 0,
    "stripes": STRIPES,
    "noisy stripes": STRIPES + NOISE,
}


@pytest.mark.parametrize("white", [True, False])
@pytest.mark.parametrize("kind", NO_GRID)
def test_frame_without_a_grid_is_refused(kind, white):
    with pytest.raises(InputError, match="No lenslet grid"):
        fit_grid(NO_GRID[kind].astype(np.float32), 15, white=white)


@pytest.mark.parametrize("fill", [0.4, 1.1])
@pytest.mark.parametrize("factor", [1 / 3, 0.5, 0.707, 1.414, 2, 3])
def test_far_off_pitch_is_refused_with_the_true_one(factor, fill):
    with pytest.raises(InputError, match=r"pitch of 15\.3 px"):
        fit_grid(expose(Array(fill=fill).render()), 15.3 * factor, white=True)


@pytest.mark.parametrize("rotation_deg", [0, 17, 30])
def test_hexagonal_grid_is_refused_by_name(rotation_deg):
    frame = expose(Array(hexagonal=True, rotation_deg=rotation_deg).render())
    with pytest.raises(InputError, match="hexagonal"):
        fit_grid(frame, 15.3, white=True)


@pytest.mark.parametrize("fill", [1.3, 1.45, 1.6, 1.8])
def test_overlapping_pupils_do_not_put_the_grid_on_the_corners(fill):
    with pytest.raises(InputError, match="overfill"):
        fit_grid(expose(Array(fill=fill).render()), 15.3, white=True)


def test_unusable_frames_are_refused():
    frame = expose(Array().render())
    with pytest.raises(InputError, match="at least 5×5"):
        fit_grid(frame[:40], 15.3, white=True)
    frame[3, 4] = np.nan
    with pytest.raises(InputError, match="NaN"):
        fit_grid(frame, 15.3, white=True)


# Files (white, specimen, dark), the stated pitch, and the figures that come with the data.
REAL = {
    "vesicle": (
        [f"{kind}_GUVExperim1.tif" for kind in ("Radiometry", "Lightfield", "DarkFrame")],
        15.385,
        [(15.387, -0.030), (0.032, 15.410)],
        (224.64, 210.05),
    ),
    "seaurchin": (
        ["radiometry_frame.tif", "light_field.tif", "dark_frame.tif"],
        16.892,
        [(17.202, 0.054), (-0.053, 17.203)],
        (1021.56, 1017.16),
    ),
}


@pytest.mark.parametrize("white", [True, False])
@pytest.mark.parametrize("name", REAL)
def test_real_frame(data, name, white):
    files, pitch_px, steps_px, centre_px = REAL[name]
    frame = read(data / name, files[0 if white else 1], files[2])
    grid = fit_grid(frame, pitch_px, white=white).grid
    lenslets, centres = frame_lenslets(grid, frame.shape)
    steps = [(grid.to_pixels(*(lenslets + step).T) - centres).mean(axis=0) for step in np.eye(2)]
    np.testing.assert_allclose(steps, steps_px, atol=0.05)
    assert np.hypot(*(grid.to_pixels(0, 0) - centre_px)) < 0.3


def test_rectified_specimen(data):
    frame = tifffile.imread(data / "rectified/alpha_mito_N15.tif").astype(np.float32)
    lenslets, centres = frame_lenslets(fit_grid(frame, 15, white=False).grid, frame.shape)
    np.testing.assert_allclose(centres, 7 + 15 * (lenslets + 24), atol=0.3)


def test_sparse_specimen_with_a_false_pitch_is_refused(data):
    frame = tifffile.imread(data / "rectified/worm_N15.tif").astype(np.float32)
    with pytest.raises(InputError, match="white frame"):
        fit_grid(frame, 15, white=False)
