"""The errors that users see, and the checks of arguments that raise them."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from numbers import Integral


class InputError(ValueError):
    """Something that the user gave cannot be used. The message names it and says why."""


class NewerVersionError(InputError):
    """A file is of a later format than this Plenoscope knows, and must be left as it is."""


def error_message(error: BaseException) -> str:
    """Return the text that tells the user of an error.

    Any error but an InputError is unexpected, so its traceback is also written to the log.
    """
    if isinstance(error, InputError):
        return str(error)
    logging.getLogger(__name__).error("Unexpected error", exc_info=error)
    return f"{type(error).__name__}: {error}"


@contextmanager
def prefix_errors(name: object) -> Iterator[None]:
    """Put `name`, usually that of the file at fault, before the message of any InputError."""
    try:
        yield
    except InputError as error:
        kind = NewerVersionError if isinstance(error, NewerVersionError) else InputError
        raise kind(f"{name}: {error}") from error


def check_version(found: int, known: int) -> None:
    """Raise NewerVersionError if a file's format version is above the highest `known` one."""
    if found > known:
        raise NewerVersionError("was made by a newer Plenoscope; upgrade to open it")


def check_choice(name: str, value: str, choices: Collection[str]) -> None:
    """Raise InputError, listing the choices, unless the option `name` has one of them."""
    if value not in choices:
        raise InputError(f"no {name} is called {value!r}; choose from {', '.join(choices)}")


def check_count(name: str, value: int, low: int, high: int) -> None:
    """Raise InputError unless the option `name` is a whole number from `low` to `high`."""
    if not isinstance(value, Integral):
        raise InputError(f"{name} is {value!r}, but must be a whole number")
    check_range(name, value, low, high)


def check_range(name: str, value: float, low: float, high: float, hint: str = "") -> None:
    """Raise InputError unless `low` ≤ `value` ≤ `high`. `hint` is appended to the message."""
    if not low <= value <= high:
        raise InputError(f"{name} is {value:g}, but must be from {low:g} to {high:g}{hint}")
