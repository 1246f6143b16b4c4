"""The entry point of both programs of the standalone app, which tells them apart by name."""

import multiprocessing
import os
import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    # A Windows program without a console has no streams, and libraries write to them anyway.
    sys.stdout = sys.stdout or Path(os.devnull).open("w")  # noqa: SIM115
    sys.stderr = sys.stderr or sys.stdout
    multiprocessing.freeze_support()  # In the process of a fine-tuning, this does not return.
    if sys.argv[1:2] == ["--script"] and sys.argv[2:]:
        del sys.argv[:2]
        runpy.run_path(sys.argv[0], run_name="__main__")
    elif Path(sys.executable).stem.lower() == "plenoscope-window":
        from plenoscope.gui import start

        sys.exit(start.main())
    else:
        from plenoscope import cli

        sys.exit(cli.main())
