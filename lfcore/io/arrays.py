"""Named arrays and settings in one safetensors file, as scopes and models are stored."""

import hashlib
import json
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
from .images import array_checksum

NamedArrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class ArrayFormat:
    """A file format that holds named arrays, JSON settings and a checksum.

    `kind`, such as "scope", is stored in the file and named in messages. Files up to `version` can
    be opened, and opening one runs no code from it.
    """

    kind: str
    version: int

    def encode(self, arrays: NamedArrays, settings: Mapping[str, Any]) -> bytes:
        """Return the bytes of a file with these arrays and settings."""
        arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        header = {"kind": self.kind, "version": self.version, "crc32": _checksum(arrays)}
        metadata = {"plenoscope": json.dumps(header | {"settings": settings})}
        return safetensors.numpy.save(arrays, metadata)

    def write(self, path: Path, arrays: NamedArrays, settings: Mapping[str, Any]) -> None:
        """Write a file atomically, replacing any that is there."""
        with atomic_write(path) as partial:
            partial.write_bytes(self.encode(arrays, settings))

    @contextmanager
    def open(
        self, path: Path, only: Collection[str] | None = None
    ) -> Iterator[tuple[NamedArrays, dict[str, Any]]]:
        """Yield a file's arrays and settings, or raise `InputError` with its path and the cause.

        Looking up an array or a setting that the file lacks raises an `InputError` that calls the
        file damaged. Any `InputError` from the `with` block gets the path too, and other errors
        pass unchanged. Reading `only` some of the arrays is quick, but leaves the checksum
        unchecked.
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
        """Return the arrays, the settings and the stored checksum, if kind and version fit."""
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {}).get("plenoscope", ""), object_hook=_Stored)
            if header["kind"] != self.kind:
                raise InputError(f"is a {header['kind']} file, not a {self.kind}")
            check_version(header["version"], self.version)
            names = file.keys() if only is None else only
            arrays = _Stored({name: file.get_tensor(name) for name in names})
        return arrays, _Stored(header["settings"]), header["crc32"]


class _Stored(dict[str, Any]):
    """A dictionary of a file's contents, in which a missing name means that the file is damaged."""

    def __missing__(self, name: str) -> NoReturn:
        raise InputError(f"is damaged: it lacks its {name!r}")


def file_checksum(path: Path) -> str:
    """Return the SHA-256 of a file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _checksum(arrays: NamedArrays) -> int:
    return array_checksum(arrays[name] for name in sorted(arrays))
