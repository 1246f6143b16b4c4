"""Lytro's container: sections named by their SHA-1, and a JSON table that refers to them."""

import hashlib
import json
import struct
from pathlib import Path
from typing import Any

from lfcore.common.errors import InputError

MAX_JSON_BYTES = 2**24
_MAX_SECTIONS = 10_000
_FILE_MAGIC = b"\x89LFP\r\n\x1a\n"
_TABLE_MAGIC = b"\x89LFM\r\n\x1a\n"
_SECTION = struct.Struct(">8sQ45s35x")


class LfpContainer:
    """Reads only the headers at first. A section's checksum is verified when it is read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._sections: dict[str, tuple[int, int]] = {}
        table, size = None, path.stat().st_size
        with path.open("rb") as file:
            if not _FILE_MAGIC.startswith(file.read(8)) or not size:
                raise InputError("is not a Lytro file: it does not begin as an LFP container does")
            position = 16
            for _ in range(_MAX_SECTIONS):
                file.seek(position)
                header = file.read(_SECTION.size)
                if not header.strip(b"\0"):
                    break
                if not b"\x89LF".startswith(header[:3]):
                    raise InputError(f"is damaged: no section begins at byte {position:,}")
                magic, length, name = _SECTION.unpack(header.ljust(_SECTION.size, b"\0"))
                start = position + _SECTION.size
                if start + length > size:
                    raise InputError(
                        f"is cut short: it ends at byte {size:,}, within a section that runs to "
                        f"byte {start + length:,}; copy it again"
                    )
                reference = name.decode("latin-1").lower()
                self._sections[reference] = start, length
                table = table or (reference if magic == _TABLE_MAGIC else None)
                position = start + length + -length % 16
            else:
                raise InputError(f"has more than {_MAX_SECTIONS:,} sections")
        if table is None:
            raise InputError("is cut short or damaged: it has no table of contents")
        self.table = self.json(table, "table of contents")

    def __contains__(self, reference: object) -> bool:
        return isinstance(reference, str) and reference.lower() in self._sections

    def read(self, reference: Any, what: str, limit: int = 2**28) -> bytes:
        if reference not in self:
            raise InputError(f"is cut short or damaged: its {what} is missing")
        start, length = self._sections[reference.lower()]
        if length > limit:
            raise InputError(f"is damaged: its {what} claims {length:,} bytes")
        with self.path.open("rb") as file:
            file.seek(start)
            content = file.read(length)
        if f"sha1-{hashlib.sha1(content, usedforsecurity=False).hexdigest()}" != reference.lower():
            raise InputError(f"is damaged: the checksum of its {what} does not match")
        return content

    def json(self, reference: Any, what: str) -> Any:
        return parse_json(self.read(reference, what, MAX_JSON_BYTES), what)


def parse_json(content: bytes, what: str) -> Any:
    """Cameras leave junk after the last brace, and editors a byte-order mark before the first."""
    try:
        text = content.decode(json.detect_encoding(content), "replace")
        return json.JSONDecoder().raw_decode(text.lstrip())[0]
    except (ValueError, RecursionError) as error:
        raise InputError(f"its {what} is not valid JSON") from error


def json_value(tree: Any, *path: str | int) -> Any:
    """The value at this path in parsed JSON, or None."""
    for step in path:
        if isinstance(tree, dict):
            tree = tree.get(step)
        elif isinstance(tree, list) and isinstance(step, int) and step < len(tree):
            tree = tree[step]
        else:
            return None
    return tree


def json_list(tree: Any, *path: str | int) -> list[Any]:
    found = json_value(tree, *path)
    return found if isinstance(found, list) else []


def json_number(tree: Any, *path: str | int, default: float | None = None) -> float:
    found = json_value(tree, *path)
    if found is None and default is not None:
        return default
    if not isinstance(found, int | float) or not abs(found) < 1e12:
        raise InputError(f"its metadata has no usable {'.'.join(map(str, path))}")
    return float(found)
