"""Series as users save them: every way gives the same frames in the same order."""

from pathlib import Path

import h5py
import numcodecs
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

from lfcore.io.folders import folder_files, natural_key
from lfcore.io.frames import ome as ome_reader
from lfcore.io.frames.listing import list_frame_files
from lfcore.io.frames.series import FrameFile
from lfcore.io.images import Channel
from lfcore.io.volumes.volume import Volume, VolumeInfo
from plenoscope import InputError
from tests.support.bad_headers import ABSURD, described_tiff
from tests.support.reading import ONE, TWO, read, same, timeline
from tests.support.time_series import record, save_as_micromanager


def hdf5(path, arrays, **options):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **options)
    return path


@pytest.fixture
def night(tmp_path):
    """A folder with a file for each frame, and what gathers in such folders."""
    (folder := tmp_path / "Nuit d'été [1]").mkdir()
    for t, frame in enumerate(ONE):
        Image.fromarray(frame).save(folder / f"frame {t}.{'PNG' if t % 2 else 'Tif'}")
    for stray in ("Thumbs.db", "._frame 1.PNG", ".DS_Store", "notes.txt"):
        (folder / stray).write_text("stray")
    Volume(np.ones((3, 20, 30), np.float32), VolumeInfo((1, 1, 1), 0)).save(folder / "old.ome.tif")
    return folder


def test_folders_and_patterns_come_in_natural_order(night):
    same(read(night), ONE)
    same(read(night / "frame*"), ONE)
    same(read(night / "*.PNG"), ONE[1::2])
    same(read(night.parent / "**" / "frame 1*"), ONE[[1, 10, 11]])


@pytest.mark.parametrize(
    "names", [("t0.25", "t0.5", "t1", "t9.5", "t10.0"), ("v1.2.9", "v1.2.10", "v1.10.1")]
)
def test_decimals_and_versions_sort_by_their_value(names):
    paths = [Path(f"{name}.tif") for name in names]
    assert sorted(set(paths), key=natural_key) == paths


def test_only_frames_are_listed_by_the_rules_of_acquisition_programs(tmp_path):
    (tmp_path / "Full resolution").mkdir()
    for name in ("a_thumb.tif", "Full resolution/b.tif", "Full resolution/b_thumb.tif"):
        (tmp_path / name).touch()
    assert list_frame_files([tmp_path]) == [tmp_path / "Full resolution/b.tif"]
    assert folder_files(tmp_path, (".tif",)) == [tmp_path / "a_thumb.tif"]


def test_what_a_shell_made_of_a_pattern_is_put_right_and_a_chosen_order_stays(night, caplog):
    (night / "out.tif.unfinished").mkdir()
    same(read(sorted(night.glob("[!.]*"))), ONE)
    same(read([night / "frame 4.Tif", night / "frame 2.Tif"]), ONE[[4, 2]])
    assert caplog.text.count("alphabetical order") == 1
    same(read([night / "frame 2.Tif", night / "Thumbs.db"]), ONE[[2]])


@pytest.mark.parametrize(
    ("array", "options", "axes"),
    [
        (ONE, {}, None),
        (ONE.astype(">u2"), {"chunks": (5, 8, 8), "compression": "gzip"}, None),
        (ONE[:, None, None], {}, None),
        (np.stack([ONE] * 3, -1), {}, None),
        (ONE.transpose(1, 2, 0), {"chunks": True}, "YXT"),
        (ONE.transpose(0, 2, 1), {}, "TXY"),
        (ONE.reshape(3, 4, 20, 30), {}, "TTYX"),
    ],
)
def test_hdf5(tmp_path, array, options, axes):
    path = hdf5(tmp_path / "é.H5", {"run/images": array})
    with h5py.File(path, "a") as file:
        del file["run/images"]
        file.create_dataset("run/images", data=array, **options)
        file["run/times"], file["stage"], file["note"] = np.arange(12.0), np.ones((12, 3)), "text"
    same(read(path, axes), ONE)


def test_hdf5_with_several_arrays(tmp_path):
    same(read(hdf5(tmp_path / "a.h5", {f"frame_{t}": f for t, f in enumerate(ONE)})), ONE)
    path = hdf5(tmp_path / "b.h5", {"dark": ONE[0], "raw/frames": ONE})
    with pytest.raises(InputError, match=r"b\.h5: .*dark, raw/frames.*--dataset"):
        read(path)
    same(read(path, dataset="/raw/frames"), ONE)


@pytest.mark.parametrize("version", [2, 3])
def test_zarr(tmp_path, version):
    path = tmp_path / "a.zarr"
    zarr.create_array(path, data=ONE, chunks=(5, 10, 30), zarr_format=version)
    same(read(path), ONE)
    same(read(tmp_path), ONE)
    same(read([path, hdf5(tmp_path / "b.h5", {"a": ONE[::-1]})]), [*ONE, *ONE[::-1]])


def test_ome_zarr_gives_its_finest_level_with_its_channels_and_times(tmp_path):
    group = zarr.open_group(tmp_path / "a.ome.zarr", mode="w", zarr_format=2).create_group("0")
    group.create_array("s0", data=TWO[:, :, None])
    group.create_array("s1", data=TWO[:, :, None, ::2, ::2])
    scale = [{"type": "scale", "scale": [50, 1, 1, 1, 1]}]
    group.attrs["multiscales"] = [
        {
            "axes": [{"name": "t", "unit": "millisecond"}, *({"name": name} for name in "czyx")],
            "datasets": [{"path": "s0", "coordinateTransformations": scale}, {"path": "s1"}],
        }
    ]
    same(found := read(tmp_path / "a.ome.zarr"), TWO)
    assert found[1] == pytest.approx(0.05 * np.arange(12))


def test_a_pickled_zarr_is_not_opened(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=ONE, compressors=numcodecs.Pickle(), zarr_format=2)
    with pytest.raises(InputError, match="pickle"):
        read(tmp_path / "a.zarr")


@pytest.mark.parametrize("array", [TWO, np.zeros((40, 40, 30))])
def test_ambiguous_axes_are_asked_for(tmp_path, array):
    with pytest.raises(InputError, match=r"a\.h5: .*--axes"):
        read(hdf5(tmp_path / "a.h5", {"a": array}))


@pytest.mark.parametrize(
    ("array", "options", "selection"),
    [
        (TWO, {"imagej": True, "metadata": {"axes": "TCYX"}}, {}),
        (TWO, {"imagej": True, "metadata": {"axes": "ZCYX"}, "truncate": True}, {}),
        (TWO.swapaxes(0, 1), {"ome": True, "metadata": {"axes": "CTYX"}}, {}),
        (TWO, {"metadata": {"axes": "TCYX"}}, {}),
        (TWO, {}, {"axes": "TCYX"}),
        (TWO, {"metadata": None}, {"axes": "TCYX", "interleaved": 2}),
        (np.moveaxis(TWO[:, [0, 1, 1]], 1, -1), {"photometric": "rgb"}, {"axes": "TYXC"}),
    ],
)
def test_channels_in_a_tiff(tmp_path, array, options, selection):
    tifffile.imwrite(tmp_path / "a.tif", array, **options)
    np.testing.assert_array_equal(read(tmp_path / "a.tif", **selection)[0][:, :2], TWO)


def test_times_and_wavelengths_in_ome_and_imagej(tmp_path):
    stamps = (np.arange(24) ** 1.5).tolist()
    metadata = {"axes": "TCYX", "Plane": {"DeltaT": stamps, "DeltaTUnit": ["ms"] * 24}}
    metadata["Channel"] = {"Name": ["GCaMP", "tdTomato"], "EmissionWavelength": [515, 581]}
    tifffile.imwrite(tmp_path / "a.ome.tif", TWO, metadata=metadata)
    assert read(tmp_path / "a.ome.tif")[1] == pytest.approx(np.divide(stamps[::2], 1000))
    channels = timeline(tmp_path / "a.ome.tif").channels
    assert channels == [Channel("GCaMP", 515), Channel("tdTomato", 581)]
    tifffile.imwrite(tmp_path / "b.tif", ONE, imagej=True, metadata={"finterval": 0.25})
    assert read([tmp_path / "b.tif"] * 2)[1] == pytest.approx(np.arange(24) / 4)


def test_files_with_their_channels_in_another_order_are_not_joined(tmp_path):
    for name, channels in (("a", ["GFP", "RFP"]), ("b", ["RFP", "GFP"])):
        metadata = {"axes": "TCYX", "Channel": {"Name": channels}}
        tifffile.imwrite(tmp_path / f"{name}.ome.tif", TWO, metadata=metadata)
    with pytest.raises(InputError, match=r"b\.ome\.tif: has other channels than"):
        read(tmp_path)


def test_imagej_stacks_that_were_joined_lose_no_page(tmp_path):
    for name, told in (("a.tif", "slices=6"), ("b.tif", "channels=2\nframes=3")):
        with tifffile.TiffWriter(tmp_path / name) as tiff:
            for frame in ONE:
                tiff.write(frame, description=f"ImageJ=1.54f\nimages=6\n{told}\n", metadata=None)
    same(read(tmp_path / "a.tif"), ONE)
    with pytest.raises(InputError, match="has 12 pages, but its ImageJ description is of 6"):
        read(tmp_path / "b.tif")


def test_a_position_that_is_not_there_is_refused(tmp_path):
    save_as_micromanager(tmp_path, TWO[:, :1], 12)
    same(read(tmp_path, position=0), ONE)
    with pytest.raises(InputError, match="no frames of position 1"):
        read(tmp_path, position=1)


def test_an_imagej_stack_above_4_gb(tmp_path):
    """The file is sparse: only its first page and its last frame are written."""
    path, count, last = tmp_path / "a.tif", 2200, np.resize(ONE, (1000, 1000))
    told = f"ImageJ=1.54f\nimages={count}\nslices={count}\n"
    tifffile.imwrite(path, last * 0, byteorder=">", description=told, metadata=None)
    with path.open("rb+") as file:
        file.seek((count - 2) * last.nbytes, 2)
        file.write(last.astype(">u2").tobytes())
    with FrameFile(path) as frames:
        assert len(frames) == count and path.stat().st_size > 2**32
        np.testing.assert_array_equal(frames[-1], last)
    path.unlink()


def test_a_micromanager_stack_that_is_split_between_channels(tmp_path):
    save_as_micromanager(tmp_path, TWO, 5, ("GFP", "RFP"))
    first, second = (tmp_path / f"run_MMStack_Pos0{part}.ome.tif" for part in ("", "_1"))
    np.testing.assert_array_equal(tifffile.imread(first), TWO)  # The files are as real ones are.
    for given in (tmp_path, first, sorted(tmp_path.iterdir(), reverse=True)):
        same(found := read(given), TWO)
        assert found[1] == pytest.approx(np.arange(12) / 10)
    same(read(second), TWO[3:5])

    second.write_bytes(b"II*\0")
    expected = TWO.astype(int).reshape(24, 20, 30)
    expected[5:10] = -1
    same(read(tmp_path), expected.reshape(TWO.shape))


def test_stage_positions_are_never_joined_in_time(tmp_path):
    for position in range(2):
        save_as_micromanager(tmp_path, TWO[:, [position]], 7, position=position, positions=2)
    with pytest.raises(InputError, match=r"2 stage positions.*--position"):
        read(tmp_path)
    same(read(tmp_path, position=1), TWO[:, 1])
    same(read(tmp_path / "*Pos0*"), ONE)


@pytest.mark.parametrize(
    "name", ["img_channel{c:03}_position000_time{t:09}_z000.tif", "img_{t:09}_dye {c}_000.tif"]
)
def test_micromanagers_separate_images(tmp_path, name):
    for t, c in np.ndindex(12, 2):
        tifffile.imwrite(tmp_path / name.format(t=t, c=c), TWO[t, c], metadata=None)
    same(read(tmp_path), TWO)


def test_an_ome_series_with_a_file_for_each_channel_and_a_companion(tmp_path):
    ome = '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"'
    links = "".join(
        f'<Channel ID="Channel:{c}"/><TiffData FirstC="{c}" PlaneCount="12">'
        f'<UUID FileName="{c}.ome.tif">urn:uuid:{c}</UUID></TiffData>'
        for c in range(2)
    )
    (tmp_path / "a.companion.ome").write_text(
        f'{ome}><Image><Pixels DimensionOrder="XYZTC" SizeX="30" SizeY="20" SizeC="2" SizeZ="1" '
        f'SizeT="12">{links}</Pixels></Image></OME>'
    )
    for c in range(2):
        xml = f'{ome} UUID="urn:uuid:{c}"><BinaryOnly MetadataFile="a.companion.ome"/></OME>'
        tifffile.imwrite(tmp_path / f"{c}.ome.tif", TWO[:, c], description=xml, metadata=None)
    before = ome_reader._parse_file.cache_info().misses
    same(read(tmp_path), TWO)
    for c in range(2):
        same(read(tmp_path / f"{c}.ome.tif"), TWO[:, c])
    assert ome_reader._parse_file.cache_info().misses == before + 1


@pytest.mark.parametrize("ome", [False, True])
def test_a_tiff_written_in_blocks(tmp_path, ome):
    with tifffile.TiffWriter(tmp_path / "a.tif", ome=ome) as tiff:
        for block in (ONE[:5], ONE[5:10], ONE[10:]) if not ome else (ONE[:6], ONE[6:]):
            tiff.write(block)
    same(read(tmp_path / "a.tif"), ONE)


def test_thumbnails_are_no_frames(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        for frame in ONE:
            tiff.write(frame, metadata=None)
            tiff.write(frame[::2, ::2], metadata=None, subfiletype=1)
    same(read(tmp_path / "a.tif"), ONE)


def test_recordings_share_one_clock(tmp_path):
    record(tmp_path / "a.tif", ONE[:2])
    record(tmp_path / "b.tif", ONE[2:4], started="2026-03-01T23:01:00+01:00")
    assert read(tmp_path)[1] == [0, 0.05, 60, 60.05]


def test_a_description_that_a_crop_has_left_behind(tmp_path):
    described_tiff(tmp_path / "a.tif", '{"shape": [2048, 2048]}')
    same(read(tmp_path / "a.tif"), ONE[:1])


@pytest.mark.parametrize("make", ABSURD.values(), ids=ABSURD)
def test_an_absurd_header_is_refused_against_a_limit(tmp_path, make):
    make(tmp_path / "huge")
    with pytest.raises(InputError, match=r"huge: claims .*the limit is"):
        read(tmp_path / "huge")
