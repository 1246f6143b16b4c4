"""Telling a damaged file from a bug in Plenoscope, or from a lack of memory."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from lfcore.common.errors import InputError, prefix_errors

# The packages that decode users' files. Each has a dozen ways of meeting a damaged one.
_DECODERS = frozenset(
    ("PIL", "h5py", "imagecodecs", "numcodecs", "safetensors", "scipy.io", "tifffile", "zarr")
) | {"configparser", "json", "numpy.lib", "struct", "tarfile", "xml", "zlib"}
# These say nothing about the file, wherever they are raised.
_MACHINE_ERRORS = MemoryError, ImportError

_is_reading = ContextVar("is_reading", default=False)


@contextmanager
def reading(path: object) -> Iterator[None]:
    """Turn the errors of reading a bad file into an InputError that begins with its `path`.

    That covers errors of the operating system and of the libraries that decode files. Any other
    error passes as it is. Within the block, tifffile logs nothing for this thread.
    """
    logging.getLogger("tifffile").addFilter(_is_outside_reading)
    token = _is_reading.set(True)
    try:
        with prefix_errors(path):
            try:
                yield
            except OSError as error:
                if error.strerror:
                    raise InputError(f"cannot be read: {error.strerror}") from error
                raise _damaged(error) from error
            except Exception as error:
                if is_from_a_decoder(error):
                    raise _damaged(error) from error
                raise
    finally:
        _is_reading.reset(token)


@contextmanager
def header_values() -> Iterator[None]:
    """Mark a block, or decorate a function, that takes values from a file's header.

    There, an error such as a KeyError or a ValueError means that a value is missing or of the wrong
    kind. So it becomes an InputError that calls the file damaged.
    """
    try:
        yield
    except InputError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"is damaged: its header cannot be used ({error!r})") from error


def is_from_a_decoder(error: Exception) -> bool:
    """Return whether a library that decodes files raised the error over a file's content."""
    if isinstance(error, (InputError, *_MACHINE_ERRORS)):
        return False
    frames = traceback.walk_tb(error.__traceback__)
    modules = {type(error).__module__, *(f.f_globals.get("__name__", "") for f, _ in frames)}
    return any(f"{module}.".startswith(f"{name}.") for module in modules for name in _DECODERS)


def _damaged(error: Exception) -> InputError:
    return InputError(f"is damaged or cut short ({error})")


def _is_outside_reading(record: logging.LogRecord) -> bool:
    """Filter tifffile's log: keep a record unless this thread is inside a `reading` block."""
    return not _is_reading.get()
