"""Frames in single TIFF, PNG and BMP files."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from lfcore.io.frames.series import FrameFile
from plenoscope import InputError

SERIES = np.random.default_rng(0).integers(0, 60_000, (5, 40, 50), np.uint16)
BYTES = (SERIES[0] >> 8).astype(np.uint8)


def read(path):
    with FrameFile(path) as frames:
        pages = list(frames)
        assert len(frames) == len(pages)
        return np.array(pages)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">", "imagej": True},
        {"imagej": True, "truncate": True},
        {"compression": "lzw"},
        {"compression": "packbits"},
        {"bigtiff": True, "tile": (16, 16)},
        {"ome": True},
        {"metadata": None},
    ],
    ids=str,
)
def test_tiff_stacks(tmp_path, options):
    tifffile.imwrite(tmp_path / "é 1.TIF", SERIES, **options)
    np.testing.assert_array_equal(read(tmp_path / "é 1.TIF"), SERIES)


def test_a_tiff_written_page_by_page(tmp_path):
    for frame in SERIES:
        tifffile.imwrite(tmp_path / "a.tif", frame, append=True)
    np.testing.assert_array_equal(read(tmp_path / "a.tif"), SERIES)


def test_pages_keep_their_order_whatever_their_compression(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        for i, frame in enumerate(SERIES):
            tiff.write(frame, metadata=None, compression="zlib" if i % 2 else None)
    np.testing.assert_array_equal(read(tmp_path / "a.tif"), SERIES)


def test_each_file_of_a_linked_ome_series_gives_its_own_pages(tmp_path):
    links = "".join(
        f'<TiffData FirstT="{2 * i}" IFD="0" PlaneCount="2">'
        f'<UUID FileName="{i}.ome.tif">urn:uuid:{i}</UUID></TiffData>'
        for i in range(2)
    )
    for i in range(2):
        xml = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{i}"><Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYCZT" '
            f'Type="uint16" SizeX="50" SizeY="40" SizeC="1" SizeZ="1" SizeT="4">{links}'
            "</Pixels></Image></OME>"
        )
        frames = SERIES[2 * i : 2 * i + 2]
        tifffile.imwrite(tmp_path / f"{i}.ome.tif", frames, description=xml, metadata=None)
    np.testing.assert_array_equal(read(tmp_path / "1.ome.tif"), SERIES[2:4])


def test_three_frames_stored_as_colour_planes(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", SERIES[:3], photometric="rgb", planarconfig="separate")
    np.testing.assert_array_equal(read(tmp_path / "a.tif"), SERIES[:3])


@pytest.mark.parametrize("name", ["a.png", "a.bmp", "a.tif"])
@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "P"])
def test_grey_in_any_mode(tmp_path, name, mode):
    Image.fromarray(BYTES).convert(mode).save(tmp_path / name)
    np.testing.assert_array_equal(read(tmp_path / name)[0], BYTES)


@pytest.mark.parametrize("channels", [1, 3])
def test_16_bit_png(tmp_path, channels):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(np.dstack([SERIES[0]] * channels)))
    np.testing.assert_array_equal(read(tmp_path / "a.png")[0], SERIES[0])


@pytest.mark.parametrize(
    "options", [{}, {"imagej": True}, {"metadata": None}, {"ome": True}], ids=str
)
@pytest.mark.parametrize("share", [0.001, 0.1, 0.55, 0.95])
def test_a_file_cut_short_is_never_read_as_a_shorter_series(tmp_path, options, share):
    path = tmp_path / "cut.tif"
    tifffile.imwrite(path, SERIES, **options)
    path.write_bytes(path.read_bytes()[: int(share * SERIES.nbytes)])
    with pytest.raises(InputError, match=r"cut\.tif: .*(cut short|no image)"):
        read(path)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.mkdir(), "holds no file"),
        (lambda path: path.touch(), "not a TIFF"),
        (lambda path: path.write_text("It is text"), "not a TIFF"),
        (lambda path: tifffile.imwrite(path, np.dstack(SERIES[:3]), photometric="rgb"), "colour"),
        (
            lambda path: tifffile.imwrite(
                path, SERIES[:2], imagej=True, metadata={"axes": "CYX", "mode": "composite"}
            ),
            "channel",
        ),
        (lambda path: tifffile.imwrite(path, np.stack([SERIES] * 2)), "axes"),
        (lambda path: tifffile.imwrite(path, shape=(10_000, 9_000), dtype="uint8"), "limit"),
    ],
)
def test_unusable_frame_files(tmp_path, make, cause):
    make(tmp_path / "bad.tif")
    with pytest.raises(InputError, match=rf"bad\.tif: .*{cause}"):
        read(tmp_path / "bad.tif")


def test_a_tiff_cut_within_a_directory_is_not_read_as_a_shorter_series(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "cut.tif", bigtiff=True) as tiff:
        for frame in SERIES:
            tiff.write(frame, metadata=None)
    with tifffile.TiffFile(path) as tiff:
        whole, start = path.read_bytes(), tiff.pages[3].offset
    for kept in range(0, 300, 3):
        path.write_bytes(whole[: start + kept])
        with pytest.raises(InputError, match=r"cut\.tif"):
            read(path)


def test_a_tiff_without_byte_counts_is_whole(tmp_path):
    """Some cameras' programs leave that tag out, and tifffile works it out."""
    tifffile.imwrite(path := tmp_path / "a.tif", SERIES[0], metadata=None)
    path.write_bytes(path.read_bytes().replace(b"\x17\x01\x04\x00", b"\x18\x01\x04\x00", 1))
    np.testing.assert_array_equal(read(path), SERIES[:1])
