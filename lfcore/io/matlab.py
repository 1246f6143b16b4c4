"""Reading arrays from MATLAB's .mat files, of any version."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

import h5py
import scipy.io

from lfcore.common.errors import InputError

from .damage import is_from_a_decoder

# Before version 7.3 a variable cannot be read in parts, and MATLAB keeps it under 2 GB.
_MAX_VALUES_AT_ONCE = 2**29


@contextmanager
def matlab_arrays(path: Path, names: Collection[str] | None) -> Iterator[dict[str, Any]]:
    """Yield the file's arrays that have one of the `names`, with MATLAB's axes reversed.

    With None for the names, they are all that have three axes or more.

    In version 7.3, which is HDF5, they are datasets that are read as they are indexed. A missing or
    damaged file raises `InputError`, also while the block reads from it.
    """
    try:
        if h5py.is_hdf5(path):
            with h5py.File(path, "r") as file:
                if names is None:
                    names = [name for name in file if getattr(file[name], "ndim", 0) > 2]
                yield {name: file[name] for name in names if name in file}
            return
        with path.open("rb") as stream:
            listed = scipy.io.whosmat(stream)
            if names is None:
                names = [name for name, shape, _ in listed if len(shape) > 2]
            for name, shape, _ in listed:
                if name in names and prod(shape) > _MAX_VALUES_AT_ONCE:
                    raise InputError(f"claims {prod(shape):,} values in {name}; save it with -v7.3")
            stream.seek(0)
            stored = scipy.io.loadmat(stream, variable_names=list(names))
        yield {name: stored[name].T for name in names if name in stored}
    except FileNotFoundError as error:
        raise InputError("no such file") from error
    except Exception as error:
        if not isinstance(error, OSError) and not is_from_a_decoder(error):
            raise
        raise InputError(
            f"is not a MATLAB file of plain arrays, or is damaged ({error})"
        ) from error
