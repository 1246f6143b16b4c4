"""The scope that a recording carries."""

import tempfile
from dataclasses import replace
from pathlib import Path

import tifffile

from ..errors import InputError
from ..io.damage import reading
from ..io.frames import is_tiff
from ..io.recordings import stored_scope
from .scope import Scope


def recorded_scope(path: Path) -> Scope | None:
    """None for any other file, and for a recording that was made before calibrating."""
    with reading(path):
        if not is_tiff(path):
            return None
        with tifffile.TiffFile(path) as tiff:
            content = stored_scope(tiff)
        if content is None:
            return None
        # safetensors gives a file's settings only from a file.
        with tempfile.TemporaryDirectory() as folder:
            (copy := Path(folder, "scope")).write_bytes(content)
            try:
                return replace(Scope.load(copy), name=path.name)
            except InputError as error:
                raise InputError(f"its scope {error.__cause__}") from error
