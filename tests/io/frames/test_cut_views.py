"""Frames whose views are saved as separate pictures, in the ways that labs save them."""

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image

from lfcore.common.errors import InputError
from lfcore.io.frames.inputs import scan_inputs
from lfcore.io.frames.series import FrameFile, FrameSeries, read_mean_frame
from lfcore.io.frames.stack import InputOptions

HEIGHT, WIDTH = 12, 10


def views(*sizes):
    """Pictures that all differ, along axes of these sizes."""
    return np.random.default_rng(0).integers(0, 4000, (*sizes, HEIGHT, WIDTH), np.uint16)


def stacked(pictures):
    return pictures.reshape(*pictures.shape[:-3], -1, WIDTH)


def opened(inputs, count=3, **settings):
    options = InputOptions(cut_views=count, frame_shape=(count * HEIGHT, WIDTH), **settings)
    return FrameSeries(scan_inputs(inputs, options), options)


def read(inputs, count=3, channel=0, **settings):
    with opened(inputs, count, **settings) as series:
        return [series.read(t, channel).frame for t in range(len(series))]


def write_pages(path, pictures):
    tifffile.imwrite(path, pictures, photometric="minisblack", metadata=None)
    return path


WRITERS = {
    "plain pages": lambda path, data: write_pages(path, data.reshape(-1, HEIGHT, WIDTH)),
    "unnamed axes": lambda path, data: tifffile.imwrite(path, data, photometric="minisblack"),
    "planes of a colour page": lambda path, data: tifffile.imwrite(
        path, data, photometric="rgb", planarconfig="separate"
    ),
    "slices": lambda path, data: tifffile.imwrite(
        path, data, imagej=True, metadata={"axes": "TZYX"}
    ),
    "channels": lambda path, data: tifffile.imwrite(
        path, data, imagej=True, metadata={"axes": "TCYX", "mode": "composite"}
    ),
    "times": lambda path, data: tifffile.imwrite(
        path, data.reshape(-1, HEIGHT, WIDTH), imagej=True, metadata={"axes": "TYX"}
    ),
    "OME": lambda path, data: tifffile.imwrite(
        path, data, ome=True, photometric="minisblack", metadata={"axes": "TZYX"}
    ),
    "stacked already": lambda path, data: write_pages(path, stacked(data)),
}


@pytest.mark.parametrize("times", [1, 2, 3])
@pytest.mark.parametrize("writer", WRITERS)
def test_a_tiff_gives_the_same_frames_whatever_it_calls_the_views(tmp_path, writer, times):
    data = views(times, 3)
    WRITERS[writer](path := tmp_path / "run.tif", data)
    np.testing.assert_array_equal(read(path), stacked(data))
    np.testing.assert_allclose(read_mean_frame(path, 3), stacked(data).mean(0), rtol=1e-6)


def test_arrays_and_hdf5(tmp_path):
    data = views(4, 3)
    np.testing.assert_array_equal(read(data), stacked(data))
    np.testing.assert_array_equal(read(data[0]), stacked(data[:1]))
    np.testing.assert_array_equal(read(stacked(data)), stacked(data))
    with h5py.File(path := tmp_path / "run.h5", "w") as file:
        file["first"], file["last"] = data.swapaxes(0, 1), data.transpose(0, 2, 3, 1)
        file["usual"] = data
    np.testing.assert_array_equal(read(path, dataset="usual"), stacked(data))
    np.testing.assert_array_equal(read(path, dataset="first", axes="VTYX"), stacked(data))
    np.testing.assert_array_equal(read(path, dataset="last", axes="TYXV"), stacked(data))
    with pytest.raises(InputError, match="V counts the 3 views"):
        read(path, dataset="first")
    with pytest.raises(InputError, match="the scope has 3 views"):
        read(path, dataset="usual", axes="VTYX")


def test_channels_beside_the_views(tmp_path):
    data, path = views(2, 3, 2), tmp_path / "run.tif"
    tifffile.imwrite(path, data, imagej=True, metadata={"axes": "TZCYX", "finterval": 0.5})
    np.testing.assert_array_equal(read(path, channel=1), stacked(data[:, :, 1]))
    with opened(path) as series:
        assert series.read(1, 0).time_s == 0.5
    write_pages(path, data.swapaxes(1, 2).reshape(-1, HEIGHT, WIDTH))
    found = read(path, channel=1, axes="TCYX", interleaved=2)
    np.testing.assert_array_equal(found, stacked(data[:, :, 1]))

    tifffile.imwrite(path, data := views(2, 3, 3), imagej=True, metadata={"axes": "TZCYX"})
    with pytest.raises(InputError, match="such as TVCYX"):
        read(path)
    np.testing.assert_array_equal(read(path, axes="TVCYX", channel=2), stacked(data[:, :, 2]))


def test_a_lost_time_point_keeps_its_place(tmp_path):
    data = views(4, 3)
    for t in (0, 1, 3):
        write_pages(tmp_path / f"t{t}.tif", data[t])
    frames = read(tmp_path)
    assert frames[2] is None
    np.testing.assert_array_equal(frames[3], stacked(data[3]))


@pytest.mark.parametrize("name", ["t{t}_view{v}", "view{v}/{t}", "t{t}_z{v}", "t{t}_ch{v}"])
def test_a_file_for_each_view_and_time(tmp_path, name):
    data, paths = views(3, 3), {}
    for t, v in np.ndindex(3, 3):
        (path := tmp_path / f"{name.format(t=t, v=v + 9)}.tif").parent.mkdir(exist_ok=True)
        paths[t, v] = write_pages(path, data[t, v])
    np.testing.assert_array_equal(read([*paths.values()]), stacked(data))
    paths.pop((1, 1)).unlink()
    frames = read([*paths.values()])
    assert frames[1] is None
    np.testing.assert_array_equal(frames[2], stacked(data[2]))


def test_a_series_for_each_view(tmp_path):
    data = views(11, 11)
    paths = [write_pages(tmp_path / f"View{v + 1}.tif", data[:, v]) for v in range(11)]
    np.testing.assert_array_equal(read(tmp_path, 11), stacked(data))
    with pytest.raises(InputError, match="10 of the scope's 11 views"):
        read(paths[:-1], 11)


def test_numbered_pictures_are_one_frame_or_need_to_be_in_order(tmp_path):
    data = views(2, 3)
    paths = [write_pages(tmp_path / f"{i}.tif", data[i // 3, i % 3]) for i in range(6)]
    np.testing.assert_array_equal(read(paths[:3]), stacked(data[:1]))
    np.testing.assert_array_equal(read(paths, in_order=True), stacked(data))
    with pytest.raises(InputError, match="--in-order"):
        read(paths)


def test_pictures_that_make_no_whole_frames_are_refused(tmp_path):
    for count in (1, 2, 7):
        path = write_pages(tmp_path / "run.tif", views(count))
        with pytest.raises(InputError, match=f"has {count} picture.*cut into 3 views"):
            read_mean_frame(path, 3)
    with pytest.raises(InputError, match="calibrated for 3 views of 10×12"):
        read(views(3)[:, :-1])


def test_colours_are_averaged_only_on_request(tmp_path, caplog):
    pixels = np.full((HEIGHT, WIDTH, 3), (30, 120, 0), np.uint8)
    pixels[2, 3, 1] = 255
    Image.fromarray(pixels).save(path := tmp_path / "frame.png")
    with pytest.raises(InputError, match="is a colour image"):
        read_mean_frame(path)
    with FrameFile(path, colour=True) as file:
        frame, _ = file[0], file[0]
    assert frame.dtype == np.uint8
    assert (frame[0, 0], frame[2, 3]) == (50, 255)
    assert len(caplog.records) == 1
    assert "are averaged" in caplog.text
