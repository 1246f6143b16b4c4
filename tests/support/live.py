"""A source for the live session, and a reader of the traces that it exports."""

import csv
import time

from lfcore.acquisition.sources import CapturedFrame, FrameSource


class CountingSource(FrameSource):
    """This source gives the same frame, numbered 0, 1, 2…, at some 500 a second."""

    status = None

    def __init__(self, frame, scope, count):
        super().__init__("counter", scope)
        self.frame, self.count, self.number = frame, count, 0

    def snap(self):
        return CapturedFrame(self.frame, self.scope, self.number, None, self._series)

    def poll(self):
        if self.number + 1 >= self.count:
            return None
        time.sleep(0.002)  # Like any real source, it leaves the interpreter to the others.
        self.number += 1
        return self.snap()


def read_exported(path):
    """Return each column's numbers by its name, with None for an empty cell."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        columns = list(zip(*csv.reader(file), strict=True))
    table = {name: [float(cell) if cell else None for cell in cells] for name, *cells in columns}
    assert len(table) == len(columns)
    return table
