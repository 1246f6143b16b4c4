"""Recognising Plenoscope's own volume files, which must not be taken for frames."""

import json
import re
from pathlib import Path
from typing import Any

from ..damage import header_values


def is_result_xml(description: str) -> bool:
    """Return whether a TIFF's first description is the OME-XML of Plenoscope's volumes."""
    return bool(re.search('<OME.*<Description>{("|&quot;)z_min_um', description[:2000]))


@header_values()
def zarr_result_metadata(path: Path) -> dict[str, Any] | None:
    """Return the metadata of a Zarr store of Plenoscope's volumes, or None for any other store."""
    if not (path / "zarr.json").is_file():
        return None
    metadata = json.loads((path / "zarr.json").read_bytes()).get("attributes", {}).get("plenoscope")
    return metadata if isinstance(metadata, dict) else None
