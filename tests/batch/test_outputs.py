"""What a job writes, as other programs read it."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import ome_types
import pytest
import tifffile
import zarr
from ome_zarr_models.v05.image import Image as OmeZarrImage
from PIL import Image

from lfcore.calibration.scope import LensletScope
from lfcore.io.volumes import ome_tiff
from lfcore.io.volumes.reader import open_result
from lfcore.io.volumes.volume import Volume, VolumeInfo
from plenoscope import InputError, Reconstructor, reconstruct, reconstruct_to_file
from plenoscope.cli import main
from tests.support.microscopes import TINY, TINY_PIXELS
from tests.support.paths import STORED
from tests.support.time_series import QUICK, SCOPE, record, series, volumes

NAMES = ["out.ome.tif", "out.ome.zarr"]
VOXEL_UM = 3, 105 / 40 / 4, 105 / 40 / 4


@pytest.fixture(autouse=True)
def recording(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record(Path("rec.tif"), series(11))


@pytest.fixture(scope="module")
def expected():
    one_by_one = Reconstructor(SCOPE, series(11).shape[1:], **QUICK)
    return np.array([one_by_one(frame) for frame in series(11)])


def close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-4 * expected.max(), rtol=0)


def test_a_recording_needs_no_scope_and_keeps_its_times(capsys):
    assert main(["reconstruct", "rec.tif", "-o", "out.ome.tif", "--frames", "2:5", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [{"score", "threshold", "flagged"} <= set(one) for one in report["icd"]] == [True] * 3
    np.testing.assert_array_equal(volumes("out.ome.tif"), reconstruct(series(11)[2:5], SCOPE).data)

    ome_types.validate_xml(xml := tifffile.tiffcomment("out.ome.tif"))
    pixels = (image := ome_types.from_xml(xml).images[0]).pixels
    assert (pixels.physical_size_z, pixels.physical_size_y, pixels.physical_size_x) == VOXEL_UM
    assert [plane.delta_t for plane in pixels.planes[::5]] == [0.1, 0.15, 0.2]
    assert (pixels.time_increment, pixels.planes[0].position_z) == (0.05, -6)
    metadata = json.loads(image.description)
    assert (metadata["model"], metadata["scope"]["optics"]["magnification"]) == (
        "tcd-live.safetensors",
        40,
    )
    assert [volume["icd"] for volume in metadata["volumes"]] == report["icd"]
    assert str(Path.cwd()) not in xml


def test_recordings_with_different_scopes_are_not_joined():
    record(Path("rec2.tif"), series(3), replace(SCOPE, optics=replace(TINY, wavelength_nm=600)))
    with pytest.raises(InputError, match=r"rec2\.tif: .*another scope than rec\.tif"):
        reconstruct("rec*.tif", **QUICK)
    assert len(reconstruct("rec*.tif", SCOPE, **QUICK).data) == 14
    with pytest.raises(InputError, match="never replaced"):
        reconstruct_to_file("rec.tif", output="rec2.tif", overwrite=True)


def test_ome_zarr_passes_its_validator(expected):
    reconstruct_to_file("rec.tif", output="out.ome.zarr", **QUICK)
    image = OmeZarrImage.from_zarr(zarr.open_group("out.ome.zarr", mode="r"))
    (scales,) = image.ome_attributes.multiscales
    assert [(axis.name, axis.unit) for axis in scales.axes][:2] == [
        ("t", "second"),
        ("z", "micrometer"),
    ]
    scale, origin = scales.datasets[0].coordinateTransformations
    assert (scale.scale, origin.translation) == ([0.05, *VOXEL_UM], [0, -6, 0, 0])
    close(volumes("out.ome.zarr"), expected)


@pytest.mark.parametrize("classic_bytes", [2**32, 0])
@pytest.mark.parametrize("dtype", ["float32", "uint16"])
def test_libtiff_reads_the_tiff_and_the_bigtiff(monkeypatch, classic_bytes, dtype):
    from imagecodecs import tiff_decode

    monkeypatch.setattr(ome_tiff, "_CLASSIC_BYTES", classic_bytes)
    monkeypatch.setattr(ome_tiff, "_MAX_LISTED_PLANES", 0)
    reconstruct_to_file("rec.tif", output="out.tif", dtype=dtype, **QUICK)
    with tifffile.TiffFile("out.tif") as tiff:
        assert (tiff.is_bigtiff, tiff.series[0].axes) == (not classic_bytes, "TZYX")
        assert 1e4 / tiff.pages[54].resolution[0] == pytest.approx(VOXEL_UM[2])
        assert len(ome_types.from_xml(tiff.ome_metadata).images[0].pixels.planes) == 5 + 10
        pages = tiff.asarray().reshape(55, 40, 48)
    np.testing.assert_array_equal(tiff_decode(Path("out.tif").read_bytes(), index=None), pages)
    with Image.open("out.tif") as image:
        assert image.n_frames == 55


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 4, 1), (3, 5, 3), (2, 3, 4, 1, 4)])
def test_a_tiff_keeps_every_voxel_of_a_narrow_volume(shape):
    """No axis may be taken for colour samples, and no byte may be touched in finishing."""
    data = np.random.default_rng(0).random(shape, np.float32)
    Volume(data, VolumeInfo((1, 1, 1), 0)).save("out.tif")
    ome_types.validate_xml(tifffile.tiffcomment("out.tif"))
    with tifffile.TiffFile("out.tif") as tiff:
        pages = [page.asarray() for page in tiff.pages]
    np.testing.assert_array_equal(pages, data.reshape(-1, *shape[-2:]))


@pytest.mark.parametrize("name", NAMES)
def test_uint16_has_one_scale_and_clips_nothing(name):
    frames = series(11).astype(np.float32)
    frames[-1] *= 300
    exact = reconstruct(frames, SCOPE, **QUICK).data
    scale = reconstruct_to_file(frames, SCOPE, name, dtype="uint16", **QUICK).scale
    counts = volumes(name)
    assert (counts.dtype, counts.max(), exact.max() > 65535) == (np.uint16, 65535, True)
    assert np.abs(counts * scale - exact).max() <= 0.51 * scale
    with open_result(Path(name)) as result:
        assert np.abs(result[-1].data - exact[-1]).max() <= 0.51 * scale


@pytest.mark.parametrize("name", NAMES)
def test_each_channel_is_reconstructed_at_its_own_wavelength(name):
    frames = np.stack([series(3), series(3)[::-1]], 1)
    channels = {"Name": ["<green> & é", "red"], "EmissionWavelength": [500, 700]}
    tifffile.imwrite("two.ome.tif", frames, metadata={"axes": "TCYX", "Channel": channels})
    report = reconstruct_to_file("two.ome.tif", SCOPE, name, movie=True, **QUICK)
    assert report.shape == volumes(name).shape == (3, 2, 5, 40, 48)
    with open_result(Path(name)) as result:
        for result.channel, nm in enumerate((500, 700)):
            scope = LensletScope.rectified(replace(TINY, wavelength_nm=nm), TINY_PIXELS)
            alone = reconstruct(frames[:, result.channel], scope, **QUICK).data
            np.testing.assert_array_equal(volumes(name)[:, result.channel], alone)
            np.testing.assert_array_equal(result[2].data, alone[2])
            assert result[0].info.channels[0].name == channels["Name"][result.channel]
    np.testing.assert_array_equal(
        reconstruct("two.ome.tif", SCOPE, channels=[1], **QUICK).data, alone
    )
    assert np.abs(reconstruct(frames[:, 1], SCOPE, **QUICK).data - alone).max() > 0.01 * alone.max()


def test_wavelengths_are_asked_for():
    frames = np.stack([series(3)] * 2, 1)
    with pytest.raises(InputError, match="--wavelengths"):
        reconstruct(frames, SCOPE, axes="TCYX", **QUICK)
    volume = reconstruct(frames, SCOPE, axes="TCYX", wavelengths_nm=[500, 700], **QUICK)
    volume.save("saved.ome.tif")
    pixels = ome_types.from_tiff("saved.ome.tif").images[0].pixels
    assert [channel.emission_wavelength for channel in pixels.channels] == [500, 700]


def test_a_region_off_the_lenslets_edges_takes_the_whole_ones_in_it():
    part = reconstruct("rec.tif", region=(12, 5, 60, 53), frames=slice(1, None, 4), **QUICK)
    close(part.data, reconstruct(series(11)[1::4, 7:56, 14:70], SCOPE, **QUICK).data)


@pytest.mark.parametrize("ending", [".ome.tif", ".ome.zarr"])
def test_projections_and_the_movie(expected, ending):
    reconstruct_to_file("rec.tif", output=f"out{ending}", projections=True, movie=True, **QUICK)
    for axis, view in enumerate(("xy", "xz", "yz"), 1):
        close(volumes(f"out.max-{view}{ending}").squeeze(), expected.max(axis))
    with av.open("out.preview.mp4") as movie:
        assert movie.streams.video[0].average_rate == 20
        light = [frame.to_ndarray(format="gray").mean() for frame in movie.decode(video=0)]
    assert np.corrcoef(light, expected.sum((1, 2, 3)))[0, 1] > 0.98
    assert len(list(Path().iterdir())) == 6


def test_a_flagged_frame_can_be_left_empty():
    frames = series(3).copy()
    frames[1, :40] = 65535
    report = reconstruct_to_file(frames, SCOPE, "out.tif", flagged="reject", **QUICK)
    assert (report.overexposed_frames, report.icd[1]["handling"]) == ([1], "reject")
    assert volumes("out.tif").any((1, 2, 3)).tolist() == [True, False, True]


def test_frames_are_no_result_and_a_result_is_no_frames():
    zarr.create_array("frames.zarr", data=series(3))
    Image.fromarray(series(3)[0]).save("frame.png")
    assert not any(open_result(Path(name)) for name in ("rec.tif", "frames.zarr", "frame.png", "."))
    with pytest.raises(InputError, match="holds reconstructed volumes"):
        reconstruct(STORED / "version-1.ome.tif", SCOPE)


@pytest.mark.parametrize("name", ["version-1.ome.tif", "version-1.ome.zarr"])
def test_results_of_the_first_format_open(name):
    with open_result(STORED / name) as result:
        assert (len(result), result.time_s(1), result[1].info.z_min_um) == (2, 0.05, -6)
        assert result[1].data.shape == (5, 4, 4) and result[1].data.sum() > result[0].data.sum() > 0
        assert result.verdict(0)["threshold"] == 1


def test_a_result_that_states_no_version_opens():
    with open_result(STORED / "unversioned.ome.tif") as result:
        found, info = np.array([result[t].data for t in range(len(result))]), result[0].info
    np.testing.assert_array_equal(found, np.arange(864).reshape(4, 3, 8, 9))
    assert (info.voxel_size_um, info.z_min_um, info.provenance["method"]) == ((2, 1, 1), -3, "tcd")


def test_a_result_of_a_later_format_is_refused():
    shutil.copytree(STORED / "version-1.ome.zarr", "later.zarr")
    group = zarr.open_group("later.zarr")
    group.attrs["plenoscope"] = group.attrs["plenoscope"] | {"version": 2}
    with pytest.raises(InputError, match="newer Plenoscope"):
        open_result(Path("later.zarr"))


def test_volumes_in_memory_tell_which_were_rejected(tmp_path, scope, beads):
    frames = np.stack([beads.frame, np.minimum(beads.frame * 30.0, 4095).astype(np.uint16)])
    made = reconstruct(frames, scope, method="refocus", flagged="reject")
    assert [verdict["handling"] for verdict in made.info.provenance["icd"]] == ["keep", "reject"]
    made.save(tmp_path / "a.tif")
    with open_result(tmp_path / "a.tif") as saved:
        assert saved.verdict(1)["cause"] == "saturation" and not saved[1].data.any()
