"""The folders that tests read from."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
STORED = ROOT / "tests" / "stored"
# Real captures are other people's data, so they lie beside the checkout and not in it.
SHARED_DATA = ROOT.parent / "shared" / "data"
