"""Finding a capture's white image among the camera's calibration files.

Archives are read where they lie. Nothing is extracted, and names in them serve only as keys.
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
_MAX_MEMBERS, _MAX_TEXT_BYTES = 5_000, 2**18
_MANIFEST = "cal_file_manifest.json"

# Reads a file's first bytes, up to a limit.
Reader = Callable[[int], bytes]


@dataclass(frozen=True)
class _White:
    name: str
    metadata: LytroMetadata
    read: Reader
    by_hash: bool


def calibration_beside(capture: Path) -> list[Path]:
    """The calibration files in a capture's folder."""
    return sorted(path for path in capture.parent.iterdir() if is_calibration(path))


def find_white_image(sources: list[Path], wanted: LytroMetadata) -> RawCapture:
    """The camera's white image for this zoom and focus. Its one note says which that is."""
    with ExitStack() as stack, reading(sources[0]):
        files: dict[str, Reader] = {}
        for source in sources:
            for key, read in _members(source, stack, 3):
                files[key] = read
                _check_members(len(files))
        whites = list(_whites(files, wanted.geometry_hash))
        if not whites:
            raise InputError("holds no white image (MOD_nnnn.RAW with its .TXT)")
        own = [white for white in whites if _same_camera(white.metadata, wanted)]
        if not own:
            other = whites[0].metadata.serial
            raise InputError(f"is the calibration of another camera{other and f', {other}'}")
        best = min(own, key=partial(_rank, wanted))
        with prefix_errors(best.name):
            counts = best.metadata.unpack(best.read(best.metadata.payload_bytes + 1))
    how = "which the capture names by its hash" if best.by_hash else "the nearest in zoom and focus"
    return RawCapture(counts, best.metadata, (f"Decoded with the white image {best.name}, {how}.",))


def _rank(wanted: LytroMetadata, white: _White) -> tuple[float, ...]:
    """Of the two exposures of a setting, the longer comes first."""
    own = white.metadata
    zoom = abs((own.zoom_step or 0) - (wanted.zoom_step or 0))
    return not white.by_hash, zoom, abs(own.focus_step - wanted.focus_step), -own.exposure_s


def _same_camera(one: LytroMetadata, other: LytroMetadata) -> bool:
    serials = {one.serial.lower(), other.serial.lower()} - {""}
    return (one.shape, one.mosaic) == (other.shape, other.mosaic) and len(serials) < 2


def _whites(files: dict[str, Reader], geometry_hash: str) -> Iterator[_White]:
    hashed = set()
    for key in files:
        if geometry_hash and key.endswith(_MANIFEST):
            manifest = parse_json(files[key](_MAX_TEXT_BYTES), _MANIFEST)
            for entry in json_list(manifest, "calibrationFiles"):
                digest = str(json_value(entry, "hash")).lower().removeprefix("sha1-")
                if digest == geometry_hash.removeprefix("sha1-"):
                    stem = str(json_value(entry, "name")).lower().rpartition(".")[0]
                    hashed.add(key.removesuffix(_MANIFEST) + stem)
    for key, read in files.items():
        stem, name = key.removesuffix(".raw"), re.search(r"mod_\d+\.raw$", key)
        if name and f"{stem}.txt" in files:
            with prefix_errors(name[0].upper()):
                tree = parse_json(files[f"{stem}.txt"](_MAX_TEXT_BYTES), "sidecar")
                yield _White(
                    name[0].upper(), LytroMetadata.of(first_frame(tree)), read, stem in hashed
                )


def _members(path: Path, stack: ExitStack, depth: int) -> Iterator[tuple[str, Reader]]:
    """Each file of a folder or an archive, under a key in lower case."""
    name = path.name.lower()
    if path.is_dir():
        for child in sorted(path.glob("[!.]*")) if depth else ():
            if child.is_dir() or is_calibration(child) or child.suffix.lower() == ".tar":
                yield from _members(child, stack, depth - 1)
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
            # Merely listing a compressed one could take any time.
            archive = stack.enter_context(tarfile.open(path, "r:"))  # noqa: SIM115
        except tarfile.ReadError as error:
            raise InputError(
                "is not a calibration archive (an uncompressed caldata-*.tar, or data.C.0)"
            ) from error
        for index, member in enumerate(archive):
            _check_members(index + 1)
            if member.isfile() and "/._" not in f"/{member.name}":
                yield f"{path}/{member.name}".lower(), partial(_read_member, archive, member)


def _check_members(count: int) -> None:
    if count > _MAX_MEMBERS:
        raise InputError(f"holds more than {_MAX_MEMBERS:,} files")


def _read_file(path: Path, limit: int) -> bytes:
    with path.open("rb") as file:
        return file.read(limit)


def _read_member(archive: tarfile.TarFile, member: tarfile.TarInfo, limit: int) -> bytes:
    file = archive.extractfile(member)
    return file.read(limit) if file else b""
