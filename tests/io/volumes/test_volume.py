"""Volumes on disk, as other programs read and write them."""

import json

import numpy as np
import ome_types
import pytest
import tifffile
import zarr

from lfcore.io.atomic import remove
from lfcore.io.volumes.volume import Volume, VolumeInfo, read_volume, write_volumes
from plenoscope import InputError
from tests.support.time_series import content

SERIES = np.random.default_rng(0).integers(0, 60_000, (5, 40, 50), np.uint16)
INFO = VolumeInfo((2.0, 0.5, 0.5), -3.0, {"model": "<a> & 'b' é.safetensors"})


@pytest.mark.parametrize("shape", [(3, 8, 4), (2, 3, 8, 4), (1, 8, 4)])
def test_another_reader_finds_the_axes_and_the_voxel_size(tmp_path, shape):
    data = np.random.default_rng(0).random(shape, np.float32)
    Volume(data, INFO).save(tmp_path / "v.ome.tif")
    image = ome_types.from_tiff(tmp_path / "v.ome.tif").images[0]
    pixels = image.pixels
    assert (pixels.size_t, pixels.size_z, pixels.size_y, pixels.size_x) == (1, *shape)[-4:]
    assert (pixels.physical_size_z, pixels.physical_size_y, pixels.physical_size_x) == (2, 0.5, 0.5)
    assert [plane.position_z for plane in pixels.planes] == [
        -3 + 2 * p.the_z for p in pixels.planes
    ]
    assert json.loads(image.description)["model"] == INFO.provenance["model"]
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "v.ome.tif").reshape(shape), data)


def test_the_voxel_size_of_an_imagej_stack(tmp_path):
    metadata = {"axes": "ZYX", "spacing": 1.5, "unit": "um"}
    tifffile.imwrite(tmp_path / "v.tif", SERIES, imagej=True, resolution=(4, 5), metadata=metadata)
    assert read_volume(tmp_path / "v.tif")[1] == pytest.approx((1.5, 0.2, 0.25))


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, failure):
    def volumes():
        yield np.zeros((3, 8, 4), np.float32)
        raise failure

    (tmp_path / "v.tif").write_text("old")
    with pytest.raises((KeyboardInterrupt, InputError)):
        write_volumes(tmp_path / "v.tif", volumes(), (2, 3, 8, 4), INFO)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("shape", [(5, 8, 4), (2, 3, 5, 8, 4)])
def test_zarr_reads_our_chunks_and_would_write_the_same(tmp_path, monkeypatch, shape):
    monkeypatch.setattr("lfcore.io.volumes.ome_zarr._CHUNK_BYTES", 256)
    data = np.random.default_rng(0).random(shape, np.float32)
    Volume(data, INFO).save(path := tmp_path / "v.zarr")
    array, ours = zarr.open_array(path / "0", mode="r+"), content(path)
    assert array.chunks[-3] == 2
    np.testing.assert_array_equal(array[:], data)
    remove(path / "0" / "c")
    array[:] = data
    assert content(path) == ours
