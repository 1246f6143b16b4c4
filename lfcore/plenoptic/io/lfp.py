"""Read Lytro's LFP container, and look values up in the JSON that it holds.

A container is a series of sections, each named by the SHA-1 of its content. One is a JSON table of
contents, which refers to the others by those names.
"""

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
# A section's header holds its magic, its length in bytes, and "sha1-" with its content's digest.
_SECTION_HEADER = struct.Struct(">8sQ45s35x")


class LfpContainer:
    """A container gives the sections of one LFP file. `table` is its parsed table of contents.

    Opening it reads only the headers and the table. `reference in container` tells whether a
    section is present.
    """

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
                header = file.read(_SECTION_HEADER.size)
                if not header.strip(b"\0"):
                    break
                if not b"\x89LF".startswith(header[:3]):
                    raise InputError(f"is damaged: no section begins at byte {position:,}")
                magic, length, name = _SECTION_HEADER.unpack(
                    header.ljust(_SECTION_HEADER.size, b"\0")
                )
                start = position + _SECTION_HEADER.size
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
        self.table = self.read_json(table, "table of contents")

    def __contains__(self, reference: object) -> bool:
        return isinstance(reference, str) and reference.lower() in self._sections

    def read(self, reference: Any, what: str, limit: int = 2**28) -> bytes:
        """Return the section that `reference` names, after verifying its checksum.

        `what` names the section in error messages. One of more than `limit` bytes counts as
        damaged.
        """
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

    def read_json(self, reference: Any, what: str) -> Any:
        """Return the parsed JSON of a section. `what` names it in error messages."""
        return parse_json(self.read(reference, what, MAX_JSON_BYTES), what)


def parse_json(content: bytes, what: str) -> Any:
    """Parse the first JSON value in `content`. `what` names it in error messages.

    Cameras leave junk after the last brace, and editors a byte-order mark before the first. Both
    are ignored.
    """
    try:
        text = content.decode(json.detect_encoding(content), "replace")
        return json.JSONDecoder().raw_decode(text.lstrip())[0]
    except (ValueError, RecursionError) as error:
        raise InputError(f"its {what} is not valid JSON") from error


def json_value(tree: Any, *path: str | int) -> Any:
    """Return the value at a path of keys and indices in parsed JSON, or None if there is none."""
    for step in path:
        if isinstance(tree, dict):
            tree = tree.get(step)
        elif isinstance(tree, list) and isinstance(step, int) and step < len(tree):
            tree = tree[step]
        else:
            return None
    return tree


def json_list(tree: Any, *path: str | int) -> list[Any]:
    """Return the list at a path in parsed JSON, or an empty list if there is none."""
    found = json_value(tree, *path)
    return found if isinstance(found, list) else []


def json_number(tree: Any, *path: str | int, default: float | None = None) -> float:
    """Return the number at a path in parsed JSON, or `default`, if given, where nothing is there.

    Otherwise raise InputError, as also for a magnitude of 10¹² or more.
    """
    found = json_value(tree, *path)
    if found is None and default is not None:
        return default
    if not isinstance(found, int | float) or not abs(found) < 1e12:
        raise InputError(f"its metadata has no usable {'.'.join(map(str, path))}")
    return float(found)
