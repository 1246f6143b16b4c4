"""The tab for light-field cameras. Importing this package loads neither Qt nor torch."""

import re
from pathlib import Path

from lfcore.plenoptic.io import file_names as names


def claims(path: Path) -> bool:
    """Whether a drop belongs to this tab. No file is opened: a folder goes by the names in it."""
    if not path.is_dir():
        return _claims_file(path)
    views = names.view_files(path)
    # A microscope's folder may well hold its PSF or other arrays.
    inside = (file for file in path.glob("[!.]*") if file.suffix.lower() not in (".mat", ".npy"))
    return _is_grid(views) or any(map(_claims_file, inside))


def _is_grid(views: list[Path]) -> bool:
    """Pictures that are numbered by row and column. A time series has one number, or is TIFF."""
    if not views or views[0].suffix.lower() in (".tif", ".tiff"):
        return False
    return names.grid_positions(views) is not None


def _claims_file(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix in (".h5", ".hdf5"):  # Microscopes record to these too.
        return bool(re.search(r"(?<![a-z])(lf|eslf|lytro|hci)(?![a-z])", path.stem.lower()))
    known = suffix in (*names.CAPTURE_SUFFIXES, *names.ARRAY_SUFFIXES)
    return known or names.is_eslf(path) or names.is_hci_view(path) or names.is_calibration(path)
