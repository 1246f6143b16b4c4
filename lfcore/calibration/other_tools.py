"""Reading the calibration files of LFDisplay and napari-LF."""

import json
import re
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import InputError
from lfcore.io.images import MAX_PIXELS
from lfcore.io.settings import decode_text
from lfcore.lenslets.grid import LensletGrid

_HDF5_SIGNATURE = b"\x89HDF"


def parse_lfdisplay(content: bytes) -> LensletGrid | None:
    """Return the grid in an LFDisplay file, or None for another kind of file."""
    text = re.sub(r"#.*", "", decode_text(content)).strip()
    if not re.fullmatch(r"\(?[-+\d.,\seE]+\)?", text):
        return None
    try:
        centre, right, down = np.array(text.strip("()").split(","), dtype=np.float64).reshape(3, 2)
    except ValueError as error:
        raise InputError(
            "an LFDisplay grid has six numbers: "
            "(x-offset,y-offset,right-dx,right-dy,down-dx,down-dy)"
        ) from error
    return LensletGrid.regular(centre, right, down)


def parse_napari_metadata(content: bytes) -> dict[str, Any] | None:
    """Return the `calibrate` section of napari-LF's metadata.txt, or None for another file."""
    text = decode_text(content)
    if '"calibrate"' not in text:
        return None
    try:
        return dict(json.loads(text)["calibrate"])
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"is not valid napari-LF metadata: {error}") from error


def napari_frame_path(metadata_path: Path, settings: dict[str, Any], key: str) -> Path | None:
    """Return the path of a frame that a metadata.txt names, which is taken to lie beside it."""
    if not settings.get(key):
        return None
    name = PureWindowsPath(str(settings[key])).name
    if "\N{REPLACEMENT CHARACTER}" in name:
        raise InputError(f"{key} has a letter in another encoding; save it as UTF-8")
    return metadata_path.parent / name


@dataclass(frozen=True)
class NapariCalibration:
    """The contents of a napari-LF .lfc file.

    `settings` has the keys of its metadata.txt. `warp` is its (2, 10) cubic from lenslets to
    pixels. `dark` is a frame of the sensor, and `white` is rectified to `pixels` per lenslet.
    """

    settings: dict[str, Any]
    warp: NDArray[np.float64]
    dark: NDArray[np.float32] | None
    white: NDArray[np.float32] | None
    pixels: int

    def grid(self) -> LensletGrid:
        """Return the lenslet grid that `warp` describes, with its distortion."""
        # napari-LF's terms are 1, x, y, x², xy, y², x³, x²y, xy², y³, and it puts the centres of
        # both lenslets and pixels at halves.
        coefficients = np.zeros((4, 4, 2))
        coefficients[[0, 1, 0, 2, 1, 0, 3, 2, 1, 0], [0, 0, 1, 0, 1, 2, 0, 1, 2, 3]] = self.warp.T
        coefficients[0, 0] -= 0.5
        half = np.polynomial.Polynomial([0.5, 1])
        shift = np.array([np.pad((half**n).coef, (0, 3 - n)) for n in range(4)])
        return LensletGrid(np.einsum("ijc,ik,jl->klc", coefficients, shift, shift))


def read_lfc(path: Path) -> NapariCalibration | None:
    """Read a napari-LF .lfc file, or return None for another kind of file.

    The PSF that it stores is a pickle, and is never read.
    """
    try:
        with path.open("rb") as file:
            if file.read(4) != _HDF5_SIGNATURE:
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
