"""Named arrays and settings in one safetensors file: the form of scopes and models."""

import hashlib
import json
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from lfcore.common.errors import InputError, check_version, prefix_errors

from .atomic import atomic_write

NamedArrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class ArrayFormat:
    """One kind of file. Opening it runs no code from it."""

    kind: str
    version: int

    def encode(self, arrays: NamedArrays, settings: Mapping[str, Any]) -> bytes:
        arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        header = {"kind": self.kind, "version": self.version, "crc32": _checksum(arrays)}
        metadata = {"plenoscope": json.dumps(header | {"settings": settings})}
        return safetensors.numpy.save(arrays, metadata)

    def write(self, path: Path, arrays: NamedArrays, settings: Mapping[str, Any]) -> None:
        with atomic_write(path) as partial:
            partial.write_bytes(self.encode(arrays, settings))

    @contextmanager
    def open(
        self, path: Path, only: Collection[str] | None = None
    ) -> Iterator[tuple[NamedArrays, dict[str, Any]]]:
        """Yield the arrays and settings. If the block asks for one that the file lacks, the file
        is damaged. Any error of the block's own passes as it is.

        Reading `only` some of the arrays is quick, and leaves the checksum unchecked.
        """
        with prefix_errors(path):
            if not path.is_file():
                raise InputError(f"no such {self.kind} file")
            try:
                arrays, settings, checksum = self._read(path, only)
            except InputError:
                raise
            except OSError as error:
                raise InputError(f"cannot be read: {error}") from error
            except (safetensors.SafetensorError, TypeError, ValueError) as error:
                raise InputError(f"is not a Plenoscope {self.kind}, or is damaged") from error
            if only is None and checksum != _checksum(arrays):
                raise InputError("is damaged: its checksum does not match")
            yield arrays, settings

    def _read(
        self, path: Path, only: Collection[str] | None
    ) -> tuple[NamedArrays, dict[str, Any], int]:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {}).get("plenoscope", ""), object_hook=_Stored)
            if header["kind"] != self.kind:
                raise InputError(f"is a {header['kind']} file, not a {self.kind}")
            check_version(header["version"], self.version)
            names = file.keys() if only is None else only
            arrays = _Stored({name: file.get_tensor(name) for name in names})
        return arrays, _Stored(header["settings"]), header["crc32"]


class _Stored(dict[str, Any]):
    """What a file holds, by name."""

    def __missing__(self, name: str) -> NoReturn:
        raise InputError(f"is damaged: it lacks its {name!r}")


def file_checksum(path: Path) -> str:
    """The SHA-256 that identifies a file, whatever its name."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _checksum(arrays: NamedArrays) -> int:
    total = 0
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].ravel().data, total)
    return total
