"""Lytro's containers, sidecars and calibration archives."""

import gzip
import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lfcore.plenoptic.io.lfp import LfpContainer
from lfcore.plenoptic.io.lytro import ProcessedPicture, RawCapture, read_lytro
from lfcore.plenoptic.io.lytro_calibration import calibration_beside, find_white_image
from lfcore.plenoptic.io.lytro_metadata import CAMERA_DEFAULTS, LytroMetadata, first_frame
from plenoscope import InputError
from tests.support.lytro_files import (
    DATA,
    Camera,
    container,
    needs_data,
    pack,
    write_data_c,
    write_tar,
)

FIRST, ILLUM = Camera(False, (64, 64)), Camera(True, (64, 64))
fuzz = settings(
    max_examples=200,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


def noise(camera, seed=0):
    return np.random.default_rng(seed).integers(camera.levels[2] + 1, size=camera.shape, dtype="u2")


def read(tmp_path, content, name="capture.lfp"):
    (tmp_path / name).write_bytes(content)
    return read_lytro(tmp_path / name)


@pytest.mark.parametrize("camera", [FIRST, ILLUM])
def test_a_container_gives_its_counts_and_metadata(tmp_path, camera):
    capture = read(tmp_path, camera.capture(noise(camera)))
    assert np.array_equal(capture.counts, noise(camera))
    assert capture.metadata.mosaic[0] == ("gr" if camera.illum else "b")
    assert (capture.metadata.serial, capture.metadata.colour_matrix[1]) == ("A1", -0.7)


def test_the_packing_of_bits():
    twelve, ten = (replace(camera, shape=(1, 4)) for camera in CAMERA_DEFAULTS)
    assert twelve.unpack(bytes.fromhex("abcdef123456")).tolist() == [[0xABC, 0xDEF, 0x123, 0x456]]
    assert ten.unpack(bytes([1, 2, 3, 255, 0b11100100])).tolist() == [[4, 9, 14, 1023]]


@pytest.mark.parametrize(
    ("name", "sidecar"),
    [("a.RAW", "a.TXT"), ("a.raw", "A.json"), ("a_imageRef0.raw", "a_metadataRef.json")],
)
def test_a_sensor_dump_with_its_sidecar(tmp_path, name, sidecar):
    (tmp_path / sidecar).write_bytes(json.dumps(ILLUM.metadata()).encode("utf-8-sig") + b"\0junk")
    assert np.array_equal(read(tmp_path, pack(noise(ILLUM), 10), name).counts, noise(ILLUM))
    with pytest.raises(InputError, match=r"5,000 bytes of sensor data.*cut short"):
        read(tmp_path, bytes(5000), name)


def test_a_bare_dump_is_known_by_its_size(tmp_path):
    capture = read(tmp_path, bytes(16_137_600), "a.raw")
    assert capture.counts.shape == (3280, 3280)
    assert "colours are a guess" in capture.notes[0]
    with pytest.raises(InputError, match=r"no sidecar a\.json"):
        read(tmp_path, bytes(100), "a.raw")


@pytest.mark.parametrize("camera", [FIRST, ILLUM])
def test_every_truncation_is_reported(tmp_path, camera):
    whole = camera.capture(noise(camera))
    for size in (*range(1, 130, 7), *range(16, len(whole) - 200, 48)):
        with pytest.raises(InputError, match=r"capture\.lfp: .*cut short"):
            read(tmp_path, whole[:size])


def test_a_wrong_checksum_and_a_foreign_file(tmp_path):
    damaged = bytearray(FIRST.capture(noise(FIRST)))
    damaged[3000] ^= 1
    with pytest.raises(InputError, match="the checksum of its sensor data does not match"):
        read(tmp_path, damaged)
    for content in (b"", b"\x89PNG\r\n\x1a\n" + bytes(200)):
        with pytest.raises(InputError, match="is not a Lytro file"):
            read(tmp_path, content)


@fuzz
@given(
    st.sampled_from([FIRST, ILLUM]),
    st.lists(st.tuples(st.integers(0, 8000), st.binary(max_size=9), st.integers(0, 9)), max_size=4),
)
def test_damaged_bytes_give_the_same_counts_or_a_message(tmp_path, camera, edits):
    content = bytearray(camera.capture(noise(camera)))
    for at, new, length in edits:
        content[at : at + length] = new
    (tmp_path / "a.lfp").write_bytes(content)
    try:
        LfpContainer(tmp_path / "a.lfp")  # On its own, so that no stray exception is reworded.
        assert np.array_equal(read_lytro(tmp_path / "a.lfp").counts, noise(camera))
    except InputError as error:
        assert isinstance(error.__cause__, InputError | ValueError | None)


@fuzz
@given(st.data())
def test_odd_metadata_gives_a_capture_or_a_message(data):
    tree = node = json.loads(json.dumps(ILLUM.metadata()))
    while True:
        key = data.draw(st.sampled_from(sorted(node)))
        if not isinstance(node[key], dict) or data.draw(st.integers(0, 3)) == 0:
            break
        node = node[key]
    leaves = st.none() | st.integers() | st.floats() | st.text(max_size=3)
    node[key] = data.draw(leaves | st.lists(leaves, max_size=10))
    try:
        metadata = LytroMetadata.from_frame({"metadata": tree})
    except InputError:
        return
    assert np.isfinite([*metadata.black, *metadata.colour_matrix, metadata.pitch_px]).all()
    assert 0 < metadata.payload_bytes < 2**27


@needs_data
@pytest.mark.parametrize(
    ("name", "pictures", "depth"),
    [
        ("IMG_0001-stk.lfp", 12, (20, 20)),
        ("IMG_0002-dm.lfp", 0, (330, 330)),
        ("demo.LFP", 10, (60, 88)),
    ],
)
def test_real_processed_files(name, pictures, depth):
    found = read_lytro(DATA / "lytro" / "containers" / name)
    assert isinstance(found, ProcessedPicture)
    assert (len(found.pictures), found.depth.shape) == (pictures, depth)
    assert found.focus == sorted(found.focus)
    assert -21 < found.depth.min() < found.depth.max() < 21
    assert "without sensor data" in found.describe()


@needs_data
def test_real_metadata():
    folder = DATA / "lytro"
    trees = [
        json.loads((folder / "metadata" / n).read_bytes())
        for n in ("IMG_0001__frame.json", "MOD_0015.TXT")
    ]
    trees.append(LfpContainer(folder / "containers" / "demo.LFP").table)
    first, white, illum = (LytroMetadata.from_frame(first_frame(tree)) for tree in trees)
    assert (first.payload_bytes, white.payload_bytes) == (16_137_600, 51_854_880)
    assert first.gains == pytest.approx((1.7227, 1.1172, 1.1172, 1), abs=1e-3)
    assert (white.serial, white.zoom_step, illum.focus_step) == ("B5152102610", -560, 814)
    assert illum.pitch_px == pytest.approx(14.286, abs=1e-3)


def whites(camera):
    settings = [(90, 900, 0.01), (90, 400, 0.005), (90, 400, 0.01), (300, 500, 0.01)]
    return {
        name: content
        for n, (zoom, focus, exposure) in enumerate(settings)
        for name, content in camera.white_files(
            n, noise(camera, n), zoom=zoom, focus=focus, exposure=exposure
        ).items()
    }


def test_the_white_image_by_hash_or_else_the_nearest(tmp_path):
    manifest = {"calibrationFiles": [{"name": "MOD_0003.GCT", "hash": "sha1-ABC"}]}
    files = whites(ILLUM) | {"cal_file_manifest.json": json.dumps(manifest).encode()}
    write_tar(tmp_path / "caldata-A1.tar", {f"unitdata/{name}": v for name, v in files.items()})
    for reference, number in (("sha1-abc", 3), ("sha1-def", 2)):
        capture = read(tmp_path, ILLUM.capture(noise(ILLUM), geometryCorrectionRef=reference))
        white = find_white_image(calibration_beside(tmp_path / "capture.lfp"), capture.metadata)
        assert np.array_equal(white.counts, noise(ILLUM, number))
    with pytest.raises(InputError, match="of another camera, A1"):
        find_white_image([tmp_path / "caldata-A1.tar"], replace(capture.metadata, serial="B2"))


@pytest.mark.parametrize("kind", ["data.C.0", "caldata.tar", "folder"])
def test_names_in_archives_are_never_paths(tmp_path, monkeypatch, kind):
    home = tmp_path / "one" / "two"
    home.mkdir(parents=True)
    monkeypatch.chdir(home)
    files = whites(FIRST)
    if kind == "data.C.0":  # Sidecars lie in another part of the series than their images.
        for part, ending in enumerate(("RAW", "TXT")):
            some = {f"..\\..\\T1CALIB\\{n}": v for n, v in files.items() if n.endswith(ending)}
            write_data_c(home / f"data.C.{part}", some)
    elif kind == "caldata.tar":
        write_tar(home / kind, {f"../../{name}": content for name, content in files.items()})
    else:
        (home / kind).mkdir()
        for name, content in files.items():
            (home / kind / name).write_bytes(content)
    capture = read(tmp_path, FIRST.capture(noise(FIRST)))
    before = set(tmp_path.rglob("*"))
    white = find_white_image([home / kind], capture.metadata)
    assert isinstance(white, RawCapture)
    assert np.array_equal(white.counts, noise(FIRST, 2))
    assert set(tmp_path.rglob("*")) == before


def test_stray_files_do_not_spoil_a_calibration(tmp_path):
    (folder := tmp_path / "caldata-A1").mkdir()
    for name, content in whites(FIRST).items():
        (folder / name).write_bytes(content)
        (folder / f"._{name}").write_bytes(b"resource fork")
    (tmp_path / "caldata-A1.zip").write_bytes(b"PK")
    capture = read(tmp_path, FIRST.capture(noise(FIRST)))
    white = find_white_image(calibration_beside(tmp_path / "capture.lfp"), capture.metadata)
    assert np.array_equal(white.counts, noise(FIRST, 2))


def test_small_files_that_ask_for_endless_work(tmp_path):
    write_tar(tar := tmp_path / "caldata.tar", whites(FIRST))
    tar.write_bytes(gzip.compress(tar.read_bytes()))
    with pytest.raises(InputError, match="uncompressed"):
        find_white_image([tar], CAMERA_DEFAULTS[0])
    write_data_c(tmp_path / "data.C.0", {f"MOD_{n}.TXT": b"{}" for n in range(6000)})
    with pytest.raises(InputError, match="more than 5,000 files"):
        find_white_image([tmp_path / "data.C.0"], CAMERA_DEFAULTS[0])
    for parts in ([{}] * 1000, [{"perImage": [{"focus": 0}] * 1000}]):
        with pytest.raises(InputError, match=r"1,000.*the limit is"):
            read(tmp_path, container({"views": [{"accelerations": parts}]}, []))


def test_a_calibration_archive_is_not_a_picture(tmp_path):
    with pytest.raises(InputError, match="calibration archive"):
        read(tmp_path, container({"files": [{"name": "a"}]}, []))
