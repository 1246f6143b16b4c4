"""Calibration files of other light-field tools."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import InputError
from lfcore.io.images import MAX_PIXELS

HDF5_SIGNATURE = b"\x89HDF"


def parse_lfdisplay(content: bytes) -> NDArray[np.float64] | None:
    """The rows (centre, right, down), each (x, y) in pixels, or None for another kind of file."""
    text = re.sub(r"#.*", "", content.decode("utf-8-sig", "replace")).strip()
    if not re.fullmatch(r"\(?[-+\d.,\seE]+\)?", text):
        return None
    try:
        return np.array(text.strip("()").split(","), dtype=np.float64).reshape(3, 2)
    except ValueError as error:
        raise InputError(
            "an LFDisplay grid has six numbers: "
            "(x-offset,y-offset,right-dx,right-dy,down-dx,down-dy)"
        ) from error


def parse_napari_metadata(content: bytes) -> dict[str, Any] | None:
    """The `calibrate` section of napari-LF's metadata.txt, or None for another kind of file."""
    if b'"calibrate"' not in content:
        return None
    try:
        return dict(json.loads(content)["calibrate"])
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"is not valid napari-LF metadata: {error}") from error


@dataclass(frozen=True)
class NapariCalibration:
    """A napari-LF calibration.

    `settings` has the keys of its metadata.txt. `warp` is its (2, 10) cubic from lenslets to
    pixels, and `white` is rectified at `pixels` per lenslet.
    """

    settings: dict[str, Any]
    warp: NDArray[np.float64]
    dark: NDArray[np.float32] | None
    white: NDArray[np.float32] | None
    pixels: int


def read_lfc(path: Path) -> NapariCalibration | None:
    """None for another kind of file. The stored PSF is a pickle, and is never read."""
    try:
        with path.open("rb") as file:
            if file.read(4) != HDF5_SIGNATURE:
                return None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from error
    import h5py  # A tenth of a second that other files need not wait for.

    def array(name: str) -> NDArray[np.float32] | None:
        if name not in lfc:
            return None
        if lfc[name].ndim != 2 or lfc[name].size > MAX_PIXELS:
            raise ValueError(f"{name} has the shape {lfc[name].shape}")
        return np.asarray(lfc[name], np.float32)

    try:
        with h5py.File(path, "r") as lfc:
            depths = lfc["rayspread"].attrs
            settings = dict(lfc["optics"].attrs) | {
                "num_slices": depths["num_z_slices"],
                "um_per_slice": depths["um_per_z_slice"],
                "z_center": depths["z_center"],
            }
            # An affine warp has the cubic's first three terms.
            terms = np.asarray(array("geometry/reverseCoefficients"), np.float64).reshape(2, -1)
            warp = np.pad(terms, ((0, 0), (0, 10 - terms.shape[1])))
            dark, white = array("radiometry/dark_frame"), array("radiometry/rectified_radiometry")
            return NapariCalibration(settings, warp, dark, white, int(lfc["geometry"].attrs["nu"]))
    except (KeyError, OSError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"is not a napari-LF calibration, or is damaged ({error})") from error
