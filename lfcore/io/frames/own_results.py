import json
import re
from pathlib import Path
from typing import Any

from ..damage import header_values


def is_result_xml(description: str) -> bool:
    return bool(re.search('<OME.*<Description>{("|&quot;)z_min_um', description[:2000]))


@header_values()
def zarr_result_metadata(path: Path) -> dict[str, Any] | None:
    """None for any other store."""
    if not (path / "zarr.json").is_file():
        return None
    facts = json.loads((path / "zarr.json").read_bytes()).get("attributes", {}).get("plenoscope")
    return facts if isinstance(facts, dict) else None
