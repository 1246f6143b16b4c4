"""Find a capture's white image among the camera's calibration files.

A white image is a frame of an evenly lit scene, which shows the lenslets and their shading.
Archives are read in place. Nothing is extracted, and names in them serve only as keys.
"""

import re
import tarfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from lfcore.common.errors import InputError, prefix_errors
from lfcore.io.damage import reading

from .file_names import is_calibration
from .lfp import LfpContainer, json_list, json_value, parse_json
from .lytro import RawCapture
from .lytro_metadata import LytroMetadata, first_frame

# An archive holds a few hundred files, and its sidecars have about 3 kB.
_MAX_FILES, _MAX_TEXT_BYTES = 5_000, 2**18
_MAX_FOLDER_DEPTH = 3
_MANIFEST = "cal_file_manifest.json"

# A reader returns a file's content, up to a given number of bytes.
_Reader = Callable[[int], bytes]


@dataclass(frozen=True)
class _WhiteImage:
    """A candidate white image, whose packed pixels `read` returns on demand.

    `by_hash` says that the capture's metadata refer to this image by its hash.
    """

    name: str
    metadata: LytroMetadata
    read: _Reader
    by_hash: bool


def calibration_beside(capture: Path) -> list[Path]:
    """Return the calibration files and folders that lie in a capture's folder."""
    return sorted(path for path in capture.parent.iterdir() if is_calibration(path))


def find_white_image(sources: list[Path], wanted: LytroMetadata) -> RawCapture:
    """Read the white image that best fits the capture's metadata `wanted`, from these `sources`.

    Those are archives or folders. The best image is the one that the capture refers to by a hash,
    or else the same camera's nearest in zoom and then in focus. The result has one note, which says
    which image it is.
    """
    with ExitStack() as stack, reading(sources[0]):
        files: dict[str, _Reader] = {}
        for source in sources:
            for key, read in _list_files(source, stack, _MAX_FOLDER_DEPTH):
                files[key] = read
                _check_file_count(len(files))
        whites = list(_white_images(files, wanted.geometry_hash))
        if not whites:
            raise InputError("holds no white image (MOD_nnnn.RAW with its .TXT)")
        own = [white for white in whites if _same_camera(white.metadata, wanted)]
        if not own:
            other = whites[0].metadata.serial
            raise InputError(f"is the calibration of another camera{other and f', {other}'}")
        best = min(own, key=partial(_sort_key, wanted))
        with prefix_errors(best.name):
            counts = best.metadata.unpack(best.read(best.metadata.payload_bytes + 1))
    how = "which the capture names by its hash" if best.by_hash else "the nearest in zoom and focus"
    return RawCapture(counts, best.metadata, (f"Decoded with the white image {best.name}, {how}.",))


def _sort_key(wanted: LytroMetadata, white: _WhiteImage) -> tuple[float, ...]:
    """Return a key that sorts the best image first. Of two exposures, the longer is better."""
    own = white.metadata
    zoom = abs(own.zoom_step - wanted.zoom_step)
    return not white.by_hash, zoom, abs(own.focus_step - wanted.focus_step), -own.exposure_s


def _same_camera(one: LytroMetadata, other: LytroMetadata) -> bool:
    """Return whether the sensors are alike and no serial numbers disagree."""
    serials = {one.serial.lower(), other.serial.lower()} - {""}
    return (one.shape, one.mosaic) == (other.shape, other.mosaic) and len(serials) < 2


def _white_images(files: dict[str, _Reader], geometry_hash: str) -> Iterator[_WhiteImage]:
    """Yield each MOD_nnnn.RAW among the files that has its .TXT sidecar."""
    hashed = set(_stems_with_hash(files, geometry_hash))
    for key, read in files.items():
        stem, name = key.removesuffix(".raw"), re.search(r"mod_\d+\.raw$", key)
        if name and f"{stem}.txt" in files:
            with prefix_errors(name[0].upper()):
                tree = parse_json(files[f"{stem}.txt"](_MAX_TEXT_BYTES), "sidecar")
                yield _WhiteImage(
                    name[0].upper(),
                    LytroMetadata.from_frame(first_frame(tree)),
                    read,
                    stem in hashed,
                )


def _stems_with_hash(files: dict[str, _Reader], geometry_hash: str) -> Iterator[str]:
    """Yield the key in `files`, less its suffix, of each file that a manifest gives this hash."""
    for key, read in files.items():
        if geometry_hash and key.endswith(_MANIFEST):
            manifest = parse_json(read(_MAX_TEXT_BYTES), _MANIFEST)
            for entry in json_list(manifest, "calibrationFiles"):
                digest = str(json_value(entry, "hash")).lower().removeprefix("sha1-")
                if digest == geometry_hash.removeprefix("sha1-"):
                    stem = str(json_value(entry, "name")).lower().rpartition(".")[0]
                    yield key.removesuffix(_MANIFEST) + stem


def _list_files(path: Path, stack: ExitStack, depth: int) -> Iterator[tuple[str, _Reader]]:
    """Yield a lower-case key and a reader for each file in a folder or an archive.

    Folders are searched `depth` levels deep, and archives stay open until `stack` closes.
    """
    name = path.name.lower()
    if path.is_dir():
        for child in sorted(path.glob("[!.]*")) if depth else ():
            if child.is_dir() or is_calibration(child) or child.suffix.lower() == ".tar":
                yield from _list_files(child, stack, depth - 1)
    elif re.fullmatch(r"data\.c\.\d+", name):
        # A white image and its sidecar may lie in different parts of the series.
        for part in sorted(path.parent.glob(f"{path.stem}.*")):
            if part.suffix[1:].isdigit():
                with prefix_errors(part.name):
                    container = LfpContainer(part)
                for entry in json_list(container.table, "files"):
                    key = f"{path.parent}/{json_value(entry, 'name')}".lower()
                    yield key, partial(container.read, json_value(entry, "dataRef"), "white image")
    elif name.endswith((".raw", ".txt", ".json", ".gct")):
        for file in {path, *(path.with_suffix(suffix) for suffix in (".TXT", ".txt"))}:
            if file.exists():
                yield file.as_posix().lower(), partial(_read_file, file)
    else:
        try:
            # Compressed archives are refused, as merely listing one could take any time.
            archive = stack.enter_context(tarfile.open(path, "r:"))  # noqa: SIM115
        except tarfile.ReadError as error:
            raise InputError(
                "is not a calibration archive (an uncompressed caldata-*.tar, or data.C.0)"
            ) from error
        for index, member in enumerate(archive):
            _check_file_count(index + 1)
            if member.isfile() and "/._" not in f"/{member.name}":
                yield f"{path}/{member.name}".lower(), partial(_read_member, archive, member)


def _check_file_count(count: int) -> None:
    if count > _MAX_FILES:
        raise InputError(f"holds more than {_MAX_FILES:,} files")


def _read_file(path: Path, limit: int) -> bytes:
    with path.open("rb") as file:
        return file.read(limit)


def _read_member(archive: tarfile.TarFile, member: tarfile.TarInfo, limit: int) -> bytes:
    file = archive.extractfile(member)
    return file.read(limit) if file else b""
