"""Series as acquisition programs save them, with their own axes, channels, positions and times."""

import logging

import numpy as np
import pytest
import tifffile
import zarr

from lfcore.io.volumes.reader import open_result
from lfcore.io.volumes.volume import read_volume
from plenoscope import InputError, calibrate, reconstruct, reconstruct_to_file
from tests.support.reading import ONE, TWO, read, same, timeline, without
from tests.support.time_series import (
    QUICK,
    SCOPE,
    save_as_micromanager,
    save_as_ndtiff,
    save_as_stk,
    series,
    volumes,
)

UNEVEN_MS = [0, 36, 72, 110, 500, 536, 572, 608, 644, 680, 716, 4000]
UNEVEN_S = [ms / 1000 for ms in UNEVEN_MS]


def two_dyes(with_axes=False):
    images = []
    for t, c in np.ndindex(12, 2):
        axes = {"time": t, "channel": ["RFP", "GFP"][c]}
        metadata = {"ElapsedTime-ms": UNEVEN_MS[t]} | ({"Axes": axes} if with_axes else {})
        images.append((dict(sorted(axes.items(), reverse=bool(t % 2))), TWO[t, c], metadata))
    return images


def described(path, frames, descriptions, **options):
    with tifffile.TiffWriter(path) as tiff:
        for frame, text in zip(frames, descriptions, strict=True):
            tiff.write(frame, description=text, metadata=None, **options)
    return path


@pytest.mark.parametrize(("per_file", "version"), [(24, 3), (7, 3), (2, 3), (7, 2)])
def test_ndtiff_however_it_is_split_and_named(tmp_path, per_file, version):
    save_as_ndtiff(tmp_path, two_dyes(), per_file, version)
    index = next(tmp_path.rglob("NDTiff.index"))
    first = index.with_name("run_NDTiffStack.tif")
    for given in (tmp_path, index, first, sorted(index.parent.iterdir())):
        same(found := read(given), TWO)
        assert found[1] == UNEVEN_S
    assert [channel.name for channel in timeline(tmp_path).channels] == ["RFP", "GFP"]


@pytest.mark.parametrize(("part", "lost"), [("", range(7)), ("_1", range(7, 14))])
@pytest.mark.parametrize("content", [None, b"II*\0"])
def test_the_frames_after_a_lost_ndtiff_file_keep_their_time_points(tmp_path, part, lost, content):
    save_as_ndtiff(tmp_path, two_dyes(), 7)
    path = tmp_path / f"run_NDTiffStack{part}.tif"
    path.write_bytes(content) if content else path.unlink()
    same(read(tmp_path), without(TWO.reshape(24, 20, 30), *lost).reshape(TWO.shape))
    assert [source.path for source in timeline(tmp_path).inputs if source.problem] == [path]


def test_a_killed_ndtiff_run_whose_index_lags_and_whose_last_page_is_empty(tmp_path):
    for with_axes, count in ((True, 12), (False, 9)):
        save_as_ndtiff(tmp_path, two_dyes(with_axes))
        index, path = tmp_path / "NDTiff.index", tmp_path / "run_NDTiffStack.tif"
        index.write_bytes(index.read_bytes()[: index.stat().st_size * 19 // 24 - 30])
        with tifffile.TiffFile(path) as tiff:
            link, content = tiff.pages.next_page_offset, bytearray(path.read_bytes())
        content[link : link + 4] = len(content).to_bytes(4, "little")
        path.write_bytes(content + bytes(5000))
        same(read(tmp_path), TWO[:count])
    assert "last 6 images are not in NDTiff.index" in timeline(tmp_path).notes[0]


def test_ndtiff_takes_the_type_of_its_pixels_from_the_index(tmp_path):
    frames = (ONE >> 8).astype(np.uint8)
    save_as_ndtiff(tmp_path, [({"time": t}, frame, {}) for t, frame in enumerate(frames)])
    same(read(tmp_path), frames)


def test_axes_that_the_user_names_do_not_transpose_an_index(tmp_path):
    save_as_ndtiff(tmp_path, two_dyes(), 7)
    for axes in ("TCYX", "CTYX"):
        same(read(tmp_path, axes), TWO)


def test_a_time_point_that_was_never_taken_is_empty_in_memory_too(tmp_path):
    save_as_ndtiff(tmp_path, [({"time": t}, series(4)[t], {}) for t in (0, 1, 3)])
    volume = reconstruct(tmp_path, SCOPE, **QUICK)
    assert np.isnan(volume.data).all((1, 2, 3)).tolist() == [False, False, True, False]
    assert volume.info.provenance["icd"][2]["cause"] == "missing"


def test_another_positions_missing_file_is_no_loss(tmp_path):
    for position in range(2):
        save_as_micromanager(tmp_path, TWO[:, [position]], 5, position=position, positions=2)
    (tmp_path / "run_MMStack_Pos1_1.ome.tif").unlink()
    assert not any(source.problem for source in timeline(tmp_path, position=0).inputs)
    same(read(tmp_path, position=1), without(TWO[:, 1], *range(5, 10)))


def test_no_cut_through_the_tags_of_later_pages_shortens_a_series(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", ONE[:10], imagej=True)
    whole = path.read_bytes()
    with tifffile.TiffFile(path) as tiff:
        ends = range(tiff.pages[7].offset, tiff.pages[8].offset)
    for end in ends:
        path.write_bytes(whole[:end])
        with pytest.raises(InputError, match="cut short"):
            read(path)


def test_ndtiff_without_its_index_is_never_read_as_plain_pages(tmp_path):
    for with_axes in (True, False):
        save_as_ndtiff(tmp_path, two_dyes(with_axes), 15)
        (tmp_path / "NDTiff.index").unlink()
        if with_axes:
            same(read(tmp_path), TWO)
    with pytest.raises(InputError, match=r"NDTiff\.index .*--axes"):
        read(tmp_path)
    same(read(tmp_path, "TYX"), TWO.reshape(24, 20, 30))


@pytest.mark.parametrize("axis", ["position", "row", "well"])
def test_ndtiff_positions_are_never_time(tmp_path, axis):
    save_as_ndtiff(tmp_path / "a", [({axis: f"B{p}"}, ONE[p], {}) for p in range(3)])
    images = [({"time": t, axis: "AB"[p]}, TWO[t, p], {}) for t, p in np.ndindex(12, 2)]
    save_as_ndtiff(tmp_path / "b", images, 5)
    for name, count, second in (("a", 3, ONE[1:2]), ("b", 2, TWO[:, 1])):
        with pytest.raises(InputError, match=rf"{count} stage positions.*--position"):
            read(tmp_path / name)
        same(read(tmp_path / name, position=1), second)


def test_ndtiff_with_slices_skipped_images_and_images_taken_again(tmp_path):
    images = [({"time": t, "z": z - 1}, TWO[t, z], {}) for t, z in np.ndindex(12, 2)]
    save_as_ndtiff(tmp_path / "a", images)
    with pytest.raises(InputError, match="--axes"):
        read(tmp_path / "a")
    same(read(tmp_path / "a", "TTYX"), TWO.reshape(24, 20, 30))
    images = [({"time": t}, ONE[t], {}) for t in range(12) if t != 4]
    save_as_ndtiff(tmp_path / "b", [({"time": 2}, ONE[0], {}), *images])
    same(read(tmp_path / "b"), without(ONE, 4))
    assert "lack a frame" in timeline(tmp_path / "b").notes[0]


@pytest.mark.parametrize(("part", "lost"), [("", range(5)), ("_2", range(10, 15))])
def test_a_micromanager_stack_with_a_file_missing(tmp_path, part, lost):
    save_as_micromanager(tmp_path, TWO, 5, ("GFP", "RFP"))
    (path := tmp_path / f"run_MMStack_Pos0{part}.ome.tif").unlink()
    for given in (tmp_path, tmp_path / "run_MMStack_Pos0.ome.tif")[: 1 + bool(part)]:
        same(read(given), without(TWO.reshape(24, 20, 30), *lost).reshape(TWO.shape))
        assert [source.path for source in timeline(given).inputs if source.problem] == [path]


def test_a_micromanager_stack_that_has_lost_its_index(tmp_path):
    save_as_micromanager(tmp_path, TWO, 24, ("GFP", "RFP"))
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[: -8 - 20 * 24])
    same(read(path), TWO)


def test_ome_pages_without_their_companion_are_not_taken_for_time(tmp_path):
    xml = '<OME UUID="urn:uuid:1"><BinaryOnly MetadataFile="a.companion.ome"/></OME>'
    tifffile.imwrite(tmp_path / "a.ome.tif", ONE, description=xml, metadata=None)
    with pytest.raises(InputError, match=r"a\.companion\.ome, which describes it, is missing"):
        read(tmp_path)
    same(read(tmp_path, "TYX"), ONE)


def test_ome_images_that_were_taken_side_by_side_are_positions(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        for p in range(2):
            times = {"DeltaT": [t + p / 2 for t in range(12)]}
            tiff.write(TWO[:, p], metadata={"axes": "TYX", "Plane": times})
    with pytest.raises(InputError, match="2 stage positions"):
        read(tmp_path)
    same(read(tmp_path, position=1), TWO[:, 1])


CLOCKS = {
    "HCImage": lambda ms: f"Hamamatsu\r\n Time_From_Start = 00:00:{ms / 1000:07.4f}\r\n Time_From",
    "ScanImage": lambda ms: f"frameNumbers = 1\nframeTimestamps_sec = {ms / 1000:.6f}\n",
    "MetaSeries": lambda ms: (
        '<MetaData><prop id="acquisition-time-local" type="time" '
        f'value="20240816 09:49:{10 + ms / 1000:06.3f}"/></MetaData>'
    ),
}


@pytest.mark.parametrize("clock", CLOCKS.values(), ids=CLOCKS)
def test_times_on_pages_in_one_file_or_in_many(tmp_path, clock):
    described(tmp_path / "all.tif", ONE, map(clock, UNEVEN_MS))
    for t, ms in enumerate(UNEVEN_MS):
        described(tmp_path / f"f{t}.tif", [ONE[t]], [clock(ms)])
    for given in ("all.tif", "f*"):
        same(found := read(tmp_path / given), ONE)
        assert found[1] == pytest.approx(UNEVEN_S, abs=1e-6)


def test_stk_files_in_a_folder_across_midnight_and_with_two_wavelengths(tmp_path):
    times_ms = np.add(UNEVEN_MS, 86_400_000 - 100)
    save_as_stk(tmp_path / "a1.stk", ONE[:5], times_ms[:5])
    save_as_stk(tmp_path / "a2.STK", ONE[5:], times_ms[5:])
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "a1.stk"), ONE[:5])
    same(found := read(tmp_path), ONE)
    assert found[1] == pytest.approx(UNEVEN_S, abs=1e-6)
    save_as_stk(tmp_path / "b.stk", TWO.reshape(24, 20, 30), times_ms.repeat(2), [488, 561] * 12)
    same(found := read(tmp_path / "b.stk"), TWO)
    assert found[1] == pytest.approx(UNEVEN_S, abs=1e-6)


def scanimage(path, pages, **settings):
    told = {"hChannels.channelSave": "[1;3]", "hStackManager.framesPerSlice": 12} | settings
    software = "\n".join(f"SI.{key} = {value}" for key, value in told.items())
    times = map(CLOCKS["ScanImage"], np.repeat(UNEVEN_MS, 2)[:pages])
    return described(path, TWO.reshape(24, 20, 30)[:pages], times, software=software)


def test_scanimage_channels_and_a_run_that_was_stopped_between_them(tmp_path):
    same(found := read(scanimage(tmp_path / "a.tif", 24)), TWO)
    assert found[1] == UNEVEN_S and not timeline(tmp_path / "a.tif").notes
    same(read(scanimage(tmp_path / "b.tif", 11)), TWO[:5])
    assert "of 12 planned" in timeline(tmp_path / "b.tif").notes[0]
    with pytest.raises(InputError, match=r"3 slices.*--axes"):
        read(scanimage(tmp_path / "c.tif", 24, **{"hStackManager.numSlices": 3}))


PLANS = {
    "ImageJ": "ImageJ=1.54\nimages=24\nchannels=2\nframes=12\nmode=composite\n",
    "tifffile": '{"shape": [12, 2, 20, 30], "axes": "TCYX"}',
    "OME": '<OME><Image><Pixels DimensionOrder="XYCZT" SizeC="2" SizeZ="1" SizeT="12">'
    '<TiffData PlaneCount="24"/></Pixels></Image></OME>',
}


@pytest.mark.parametrize("plan", PLANS.values(), ids=PLANS)
@pytest.mark.parametrize("pages", [10, 11])
def test_a_run_that_was_stopped_early_gives_its_whole_time_points(tmp_path, plan, pages):
    described(tmp_path / "a.tif", TWO.reshape(24, 20, 30)[:pages], [plan] + [None] * (pages - 1))
    same(read(tmp_path), TWO[:5])
    assert "of 12 planned time points" in timeline(tmp_path).notes[0]


@pytest.mark.parametrize("plan", [None, "ImageJ=1.54\nimages=10\n"])
@pytest.mark.parametrize("compression", [None, "lzw"])
def test_a_cut_is_found_with_the_log_silenced(tmp_path, plan, compression):
    path = described(tmp_path / "a.tif", ONE[:10], [plan] + [None] * 9, compression=compression)
    with tifffile.TiffFile(path) as tiff:
        page, whole = tiff.pages[6].offset, path.read_bytes()
    logging.disable()
    try:
        for end in (page, page + 1, page + 40, page + 500):
            path.write_bytes(whole[:end])
            for reader in (read, read_volume):
                with pytest.raises(InputError, match="cut short"):
                    reader(path)
    finally:
        logging.disable(logging.NOTSET)


def test_a_cut_that_takes_only_the_description_does_not_turn_channels_into_time(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.ome.tif", TWO, metadata={"axes": "TCYX"})
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="cut short"):
        read(path)


def test_uneven_times_give_ome_zarr_their_usual_step(tmp_path):
    described(tmp_path / "a.tif", series(12), map(CLOCKS["HCImage"], UNEVEN_MS))
    reconstruct_to_file(tmp_path / "a.tif", SCOPE, tmp_path / "out.zarr", **QUICK)
    (image,) = zarr.open_group(tmp_path / "out.zarr").attrs["ome"]["multiscales"]
    assert image["axes"][0] == {"name": "t", "type": "time", "unit": "second"}
    assert image["datasets"][0]["coordinateTransformations"][0]["scale"][0] == 0.036
    with open_result(tmp_path / "out.zarr") as result:
        assert [result.time_s(t) for t in range(12)] == UNEVEN_S


@pytest.mark.parametrize(
    ("name", "shape", "interval_s"),
    [
        ("ndtiff_split_channels/run", (6, 2), 0.05),
        ("frame_times/ndtiff", (6, 2), 0.05),
        ("frame_times/scanimage.tif", (5, 2), 0.05),
        ("frame_times/hcimage.tif", (5, 1), 0.036),
        ("frame_times/run.stk", (5, 1), 0.1),
        ("stopped_early/scanimage.tif", (5, 2), 0.05),
        ("stopped_early/imagej.tif", (5, 1), None),
    ],
)
def test_files_of_other_writers_through_a_job(data, tmp_path, name, shape, interval_s):
    inputs, output = data.parent / "inputs", tmp_path / "out.tif"
    scope = calibrate(inputs / "optics.yaml", rectified=5)
    waves = {"wavelengths_nm": [520, 580]} if shape[1] > 1 else {}
    reconstruct_to_file(inputs / name, scope, output, method="refocus", **waves)
    with open_result(output) as result:
        assert (len(result), result.channels) == shape
        assert result.time_s(4) == (interval_s and pytest.approx(4 * interval_s))
    if "split" in name:
        control = inputs / "ndtiff_split_channels/unsplit_control"
        reconstruct_to_file(control, scope, tmp_path / "control.tif", method="refocus", **waves)
        np.testing.assert_array_equal(volumes(output), volumes(tmp_path / "control.tif"))
