"""Telling a damaged file from a fault of our own, or from a lack of memory."""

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
_OF_THE_MACHINE = MemoryError, ImportError

_is_reading = ContextVar("is_reading", default=False)


@contextmanager
def reading(path: object) -> Iterator[None]:
    """Turn whatever a library makes of a bad file into one message that names the file.

    Any other error from the block passes as it is.
    """
    logging.getLogger("tifffile").addFilter(_is_from_elsewhere)
    outer = _is_reading.set(True)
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
        _is_reading.reset(outer)


@contextmanager
def header_values() -> Iterator[None]:
    """Mark a block that takes values from a file's header, where a value that is missing or of
    the wrong kind means that the file is damaged. It also serves as a decorator."""
    try:
        yield
    except InputError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"is damaged: its header cannot be used ({error!r})") from error


def is_from_a_decoder(error: Exception) -> bool:
    """Whether a library that decodes files raised this error over what it found in one."""
    if isinstance(error, (InputError, *_OF_THE_MACHINE)):
        return False
    frames = traceback.walk_tb(error.__traceback__)
    modules = {type(error).__module__, *(f.f_globals.get("__name__", "") for f, _ in frames)}
    return any(f"{module}.".startswith(f"{name}.") for module in modules for name in _DECODERS)


def _damaged(error: Exception) -> InputError:
    return InputError(f"is damaged or cut short ({error})")


def _is_from_elsewhere(record: logging.LogRecord) -> bool:
    """tifffile logs the flaws that it meets. While this thread reads, we report them ourselves."""
    return not _is_reading.get()
