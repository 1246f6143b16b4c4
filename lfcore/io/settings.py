"""Reading settings as people type them: YAML with one `key: value` on each line.

PyYAML parses the structure, and every value stays text until its field asks for a number or a truth
value. YAML's own types would read `012` as ten, and `1e-3` as a word.

No validation library is used, because scopes and training files must open on compute nodes that
have neither pydantic nor msgspec. Also, pydantic is slow to load for `calibrate`, and msgspec
refuses numbers such as `.8` and `+10`.
"""

import difflib
import json
import math
import re
from collections.abc import Collection, Mapping
from pathlib import Path

import yaml

from lfcore.common.errors import InputError

_MAX_BYTES = 2**20


def read_small_file(path: Path) -> bytes:
    """Return a settings file's bytes, or raise `InputError` if it is unreadable or too large."""
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from error
    if len(content) > _MAX_BYTES:
        raise InputError("is too large for a settings file; the limit is 1 MB")
    return content


def decode_text(content: bytes) -> str:
    """Return the text of a file in UTF-8, UTF-16 or UTF-32, with or without a byte-order mark.

    A byte that cannot be decoded becomes U+FFFD. So a settings file that Notepad saved as ANSI
    still opens, if its accents and its "µm" are only in comments.
    """
    return content.decode(json.detect_encoding(content), "replace")


def parse_settings(content: bytes, lists: Collection[str] = ()) -> dict[str, str]:
    """Return a YAML file's keys in lower case, each with its value as the text that was typed.

    Only the keys in `lists` may have several values, which are joined by newlines.
    """
    settings: dict[str, str] = {}
    for key, value in _parse_mapping(decode_text(content)).value:
        line = f"line {key.start_mark.line + 1}"
        values = value.value if isinstance(value, yaml.SequenceNode) else [value]
        name = key.value.strip().lower() if isinstance(key, yaml.ScalarNode) else ""
        several = len(values) != 1 and name not in lists
        if several or not all(isinstance(node, yaml.ScalarNode) for node in (key, *values)):
            raise InputError(f"{line}: each key takes a single value")
        if name in settings:
            raise InputError(f"{line}: {name} is given twice")
        settings[name] = "\n".join(node.value.strip() for node in values)
        if "\N{REPLACEMENT CHARACTER}" in settings[name]:
            raise InputError(f"{line}: {name} has a letter in another encoding; save it as UTF-8")
    return settings


def _parse_mapping(text: str) -> yaml.MappingNode:
    """Parse YAML into nodes, which keep their line numbers and any key that is repeated."""
    # YAML forbids the tabs and no-break spaces that pasted text brings.
    text = re.sub("[\t\xa0]", " ", text)
    try:
        root = yaml.compose(re.sub(r'"[^"\n]*"', _escape_backslashes, text), yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"is not valid YAML{line}: {error.problem}") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError("is not YAML text") from error
    if not isinstance(root, yaml.MappingNode):
        raise InputError("must hold one `key: value` on each line, with a space after the colon")
    return root


def _escape_backslashes(quoted: re.Match[str]) -> str:
    r"""Double the backslashes of a value in double quotes, unless they are all doubled already.

    Windows' "Copy as path" gives "D:\new\table.tif", in which YAML would silently read a newline
    and a tab.
    """
    text = quoted[0]
    is_escaped = "\\" not in text.replace("\\\\", "")
    return text if is_escaped else text.replace("\\", "\\\\")


def check_keys(given: Collection[str], required: Collection[str], known: Collection[str]) -> None:
    """Refuse an unknown key, suggesting the nearest known one, and then any that is missing."""
    for key in given:
        if key not in known:
            close = difflib.get_close_matches(key, known, 1)
            hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(known)}"
            raise InputError(f"unknown key {key!r}; {hint}")
    if missing := [key for key in required if key not in given]:
        raise InputError(f"missing {', '.join(missing)}")


def get_bool(settings: Mapping[str, object], key: str) -> bool:
    """Return a setting as a bool. It may be true, yes or on, or their opposites, in any case."""
    value = yaml.SafeLoader.bool_values.get(str(settings[key]).lower())
    if value is None:
        raise InputError(f"{key} is {settings[key]!r}, but must be true or false")
    return bool(value)


def get_number(settings: Mapping[str, object], key: str) -> float:
    """Return a setting, given as text or a number, as a finite float, or say why it is not one."""
    if key not in settings:
        raise InputError(f"missing {key}")
    text = str(settings[key]).replace("\N{MINUS SIGN}", "-")
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if math.isfinite(value):
        return value
    if re.fullmatch(r"[-+\d.]+,\d+", text):
        raise InputError(f"{key} is {text!r}: write decimals with a point, and use no commas")
    raise InputError(f"{key} is {text!r}, but must be a plain number, without a unit")
