"""Light-field optics, calibration and reconstruction, with no user interface."""

import os
import sys

if sys.platform == "linux":
    # Every large tensor is fresh memory, and faulting it in by 4 kB pages can take longer than
    # the arithmetic. This asks torch for huge pages, if it has not allocated yet.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
