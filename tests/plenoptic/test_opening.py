"""Light fields as people store them, and the order of their views."""

import h5py
import imagecodecs
import numpy as np
import pytest
import scipy.io
import tifffile
from PIL import Image

import plenoscope
from lfcore.plenoptic.choices import VIEW_ORDERS
from plenoscope import InputError
from tests.support.lytro_files import DATA, needs_data, rendered, write_views

NAMINGS = {
    "hci": lambda r, c, n: f"input_Cam{n:03}.png",
    "row and column": lambda r, c, n: f"{r + 1}_{c + 1}.png",
    "numbered scene": lambda r, c, n: f"2067_{r + 8:02}_{c + 8:02}.bmp",
    "running from 1": lambda r, c, n: f"lf{n + 1}.png",
    "joined": lambda r, c, n: f"view{r + 1:02}{c + 1:02}.PNG",
    "gantry": lambda r, c, n: f"out_{r:02}_{c:02}_{-800.5 + 3.1 * r + n / 99:.4f}_{n / 7:.4f}_.png",
    "snaking": lambda r, c, n: f"IMG_0001_{5 * r + (4 - c if r % 2 else c):02}_{r}_{c}.png",
}


@pytest.fixture
def views():
    return rendered()[0]


def stored(path):
    """The views without any search for their order."""
    return plenoscope.decode(path, order="as-stored").views


def interleaved(views):
    rows, columns, height, width, channels = views.shape
    return views.transpose(2, 0, 3, 1, 4).reshape(height * rows, width * columns, channels)


@pytest.mark.parametrize("naming", NAMINGS)
def test_folders_of_views(tmp_path, views, naming):
    write_views(tmp_path, views, NAMINGS[naming])
    write_views(tmp_path, views[..., 0], lambda r, c, n: f"objectids_{n}.png")
    (tmp_path / "._input_Cam000.png").write_bytes(b"resource fork")
    assert np.array_equal(stored(tmp_path), views)
    assert np.array_equal(stored(tmp_path / NAMINGS[naming](0, 1, 1)), views)


@pytest.mark.parametrize(
    ("naming", "gone", "message"),
    [
        ("hci", 7, "the view input_Cam007.png is missing"),
        ("hci", 0, "input_Cam000.png is missing"),
        ("hci", 24, "input_Cam024.png is missing"),
        ("row and column", 13, "the view 3_4 is missing"),
    ],
)
def test_a_missing_view(tmp_path, views, naming, gone, message):
    (
        write_views(tmp_path, views, NAMINGS[naming]) / NAMINGS[naming](*divmod(gone, 5), gone)
    ).unlink()
    with pytest.raises(InputError, match=message):
        plenoscope.decode(tmp_path)


def test_views_that_are_not_as_many_as_their_parameters_say(tmp_path, views):
    parameters = write_views(tmp_path, views) / "parameters.cfg"
    parameters.write_text("[extrinsics]\nnum_cams_x = 9\nnum_cams_y = 9")
    assert "states 9×9 views, but there are 25" in plenoscope.decode(tmp_path).notes[0]
    parameters.write_text("[extrinsics]\nnum_cams_x = 1e9\nnum_cams_y = 1e9")
    (tmp_path / "input_Cam007.png").unlink()
    with pytest.raises(InputError, match=r"input_Cam007\.png is missing from a grid of 5×5"):
        plenoscope.decode(tmp_path)


def test_two_light_fields_in_one_folder(tmp_path, views):
    write_views(tmp_path, views, lambda r, c, n: f"left_{r}_{c}.png")
    write_views(tmp_path, 255 - views, lambda r, c, n: f"right_{r}_{c}.png")
    field = plenoscope.decode(tmp_path)
    assert np.array_equal(field.views, views)
    assert "like left_0_0.png were read. To read those like right_0_0.png" in field.notes[0]


def test_a_view_of_another_size_or_cut_short(tmp_path, views):
    odd = write_views(tmp_path, views) / "input_Cam000.png"
    whole = odd.read_bytes()
    Image.fromarray(views[0, 0, 1:]).save(odd)
    with pytest.raises(InputError, match=r"Cam000\.png: has 80×63 pixels, but the other views"):
        plenoscope.decode(tmp_path)
    odd.write_bytes(whole[:2000])
    with pytest.raises(InputError, match=r"Cam000\.png: is damaged or cut short"):
        plenoscope.decode(tmp_path)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_a_16_bit_eslf_image_with_alpha_and_black_corners(tmp_path, name):
    views = rendered(grid=(14, 14), shape=(32, 40), disparities=(-0.6, 0.6))[0] * np.uint16(201)
    lit = np.hypot(*(np.indices((14, 14)) - 6.5)) < 7.2
    picture = interleaved(views * lit[:, :, None, None, None])
    picture = np.dstack([picture, np.full_like(picture[..., 0], 65535)])
    if name == "a.png":
        (tmp_path / name).write_bytes(imagecodecs.png_encode(picture))
    else:
        tifffile.imwrite(tmp_path / name, picture, photometric="rgb")
    assert np.array_equal(stored(tmp_path / name), views[3:12, 3:12])
    wanted = plenoscope.decode(tmp_path / name, views=13, order="as-stored")
    assert np.array_equal(wanted.views, (views * lit[:, :, None, None, None])[1:, 1:])


def test_other_pictures(tmp_path, views):
    Image.fromarray(interleaved(views)).save(tmp_path / "five.png")
    assert np.array_equal(stored(tmp_path / "five.png"), views)
    Image.fromarray(np.hstack(list(np.hstack(list(views))))).save(tmp_path / "tiled.png")
    assert np.array_equal(stored(tmp_path / "tiled.png"), views)
    Image.fromarray(views[0, 0]).resize((640, 512)).save(tmp_path / "photo.jpg", quality=60)
    with pytest.raises(InputError, match=r"photo\.jpg: is a single picture"):
        plenoscope.decode(tmp_path / "photo.jpg")


def test_array_files(tmp_path, views):
    floats = views / np.float32(255)
    np.save(tmp_path / "bytes.npy", views)
    np.save(tmp_path / "listed.npy", floats.reshape(25, 64, 80, 3))
    np.save(tmp_path / "planar.npy", np.moveaxis(views, 4, 2).astype(np.int64))
    np.save(tmp_path / "pixels_first.npy", floats.transpose(2, 3, 0, 1, 4))
    np.save(tmp_path / "torch.npy", np.moveaxis(floats.reshape(25, 64, 80, 3), 3, 1))
    np.save(tmp_path / "centred.npy", views / 127.5 - 1)
    with h5py.File(tmp_path / "labelled.h5", "w") as file:
        file["data"], file["label"] = views, rendered()[1]
    scipy.io.savemat(tmp_path / "old.mat", {"LF": np.concatenate([floats, floats[..., :1]], -1)})
    with h5py.File(tmp_path / "new.mat", "w", userblock_size=512) as file:
        file["LF"] = floats.T
    with h5py.File(tmp_path / "nested.h5", "w") as file:
        file["scene/views"], file["depth"] = views, floats[0, 0]
    for path in tmp_path.iterdir():
        found = stored(path)
        assert np.array_equal(found if found.dtype == np.uint8 else found / 257, views), path


def test_a_basic_lfsr_mosaic(tmp_path, views):
    from skimage.color import rgb2ycbcr

    mosaic = rgb2ycbcr(np.hstack(list(np.hstack(list(views))))).astype(np.float32) / 255
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["Hr_SAI_y"], file["Sr_SAI_cbcr"] = mosaic[..., 0].T, mosaic[..., 1:].T
    assert np.abs(stored(tmp_path / "a.h5") / 257 - views).max() < 1


def test_an_hci_file_of_2013(tmp_path):
    views, truth = rendered()
    depth = 0.5 * 40 / (truth + 3)
    with h5py.File(tmp_path / "lf.h5", "w") as file:
        file["LF"], file["GT_DEPTH"] = views[:, ::-1], np.broadcast_to(depth, views.shape[:4])
        file.attrs.update(dH=[0.5], focalLength=[40.0], shift=[3.0])
    field = plenoscope.decode(tmp_path / "lf.h5")
    assert np.array_equal(field.views, views)
    assert np.allclose(field.geometry.depth(truth), depth)
    assert (
        plenoscope.evaluate_depth(tmp_path / "lf.h5").scores["lf.h5"]["learned"]["badpix_0.07"] < 15
    )


def test_a_stored_truth_past_the_limit(tmp_path):
    with h5py.File(tmp_path / "lf.h5", "w") as file:
        file.create_dataset("GT_DEPTH", (9, 9, 10**6, 10**6), "f4", chunks=(1, 1, 64, 64))
        file.attrs.update(dH=0.5, focalLength=40.0, shift=3.0)
    with pytest.raises(InputError, match="the limit is"):
        plenoscope.evaluate_depth(tmp_path / "lf.h5")


def test_bad_arrays(tmp_path, views):
    np.save(tmp_path / "pickle.npy", np.array([{}], object))
    np.save(tmp_path / "flat.npy", views[0, 0, :, :, 0])
    np.save(tmp_path / "nan.npy", views * np.nan)
    (tmp_path / "text.mat").write_text("no array")
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("LF", (9, 9, 10**5, 10**5, 3), "u1", chunks=(1, 1, 64, 64, 3))
    causes = {"pickle": "array of numbers", "flat": "not numbers as", "nan": "NaN", "huge": "limit"}
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=f"{path.name}: .*{causes.get(path.stem, 'damaged')}"):
            plenoscope.decode(path)


@pytest.mark.parametrize("order", VIEW_ORDERS)
def test_every_order_is_found_and_can_be_set(tmp_path, views, order):
    swap, rows, columns = VIEW_ORDERS[order]
    mixed = views[:: -1 if rows else 1, :: -1 if columns else 1]
    np.save(tmp_path / "a.npy", mixed.swapaxes(0, 1) if swap else mixed)
    field = plenoscope.decode(tmp_path / "a.npy")
    assert np.array_equal(field.views, views)
    if order == "as-stored":
        assert field.notes == ()
    else:
        assert field.notes[0] == f"The view order was corrected: {order}."
        swapped = plenoscope.decode(tmp_path / "a.npy", order=field.notes[1].split("'")[1])
        assert np.array_equal(swapped.views, views[::-1, ::-1])
    assert np.array_equal(plenoscope.decode(tmp_path / "a.npy", order=order).views, views)


def test_views_without_parallax_stay_as_they_are(tmp_path, views):
    same = views[2, 2] + np.random.default_rng(0).normal(0, 2, views.shape)
    np.save(tmp_path / "a.npy", same.clip(0, 255).astype(np.uint8))
    field = plenoscope.decode(tmp_path / "a.npy")
    assert np.array_equal(field.views, np.load(tmp_path / "a.npy"))
    assert "too little parallax" in field.notes[0]


@needs_data
@pytest.mark.parametrize(
    ("name", "shape", "corrected"),
    [
        ("lytro/bikes_crop_eslf.png", (176, 256), None),
        ("lytro/f01_flowers_crop192", (192, 192), "transpose."),
        ("hci/old_buddha_crop256", (256, 256), None),
    ],
)
def test_real_light_fields(name, shape, corrected):
    field = plenoscope.decode(DATA / name)
    assert (field.grid, field.shape) == ((9, 9), shape)
    changes = [note.split()[-1] for note in field.notes if "corrected" in note]
    assert changes == ([corrected] if corrected else [])
