"""Settings files as people type them: YAML with one `key: value` a line."""

import difflib
import json
import math
import re
from collections.abc import Collection, Mapping
from pathlib import Path

import yaml

from lfcore.common.errors import InputError

MAX_BYTES = 2**20


def read_small_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from error
    if len(content) > MAX_BYTES:
        raise InputError("is too large for a settings file; the limit is 1 MB")
    return content


def parse_settings(content: bytes, lists: Collection[str] = ()) -> dict[str, str]:
    """Keys in lower case, and values as the text that was typed.

    The keys in `lists` may have several values, which come on a line each.
    """
    try:
        # YAML forbids the tabs and no-break spaces that pasted text brings.
        text = re.sub("[\t\xa0]", " ", content.decode(json.detect_encoding(content), "replace"))
        # In a quoted Windows path, a backslash is no escape.
        text = re.sub(r'"[^"\n]*"', lambda quoted: _literal(quoted[0]), text)
        root = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"is not valid YAML{line}: {error.problem}") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError("is not YAML text") from error
    if not isinstance(root, yaml.MappingNode):
        raise InputError("must hold one `key: value` on each line, with a space after the colon")
    settings: dict[str, str] = {}
    for key, value in root.value:
        line = f"line {key.start_mark.line + 1}"
        values = value.value if isinstance(value, yaml.SequenceNode) else [value]
        name = key.value.strip().lower() if isinstance(key, yaml.ScalarNode) else ""
        several = len(values) != 1 and name not in lists
        if several or not all(isinstance(node, yaml.ScalarNode) for node in (key, *values)):
            raise InputError(f"{line}: each key takes a single value")
        if name in settings:
            raise InputError(f"{line}: {name} is given twice")
        settings[name] = "\n".join(node.value.strip() for node in values)
        if "\N{REPLACEMENT CHARACTER}" in settings[name]:  # In a comment, it does no harm.
            raise InputError(f"{line}: {name} has a letter in another encoding; save it as UTF-8")
    return settings


def _literal(quoted: str) -> str:
    escaped = "\\" not in quoted.replace("\\\\", "")
    return quoted if escaped else quoted.replace("\\", "\\\\")


def check_keys(given: Collection[str], required: Collection[str], known: Collection[str]) -> None:
    for key in given:
        if key not in known:
            close = difflib.get_close_matches(key, known, 1)
            hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(known)}"
            raise InputError(f"unknown key {key!r}; {hint}")
    if missing := [key for key in required if key not in given]:
        raise InputError(f"missing {', '.join(missing)}")


def get_bool(settings: Mapping[str, object], key: str) -> bool:
    value = yaml.SafeLoader.bool_values.get(str(settings[key]).lower())
    if value is None:
        raise InputError(f"{key} is {settings[key]!r}, but must be true or false")
    return bool(value)


def get_number(settings: Mapping[str, object], key: str) -> float:
    if key not in settings:
        raise InputError(f"missing {key}")
    text = str(settings[key]).replace("−", "-")
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if math.isfinite(value):
        return value
    if re.fullmatch(r"[-+\d.]+,\d+", text):
        raise InputError(f"{key} is {text!r}: write decimals with a point, and use no commas")
    raise InputError(f"{key} is {text!r}, but must be a plain number, without a unit")
