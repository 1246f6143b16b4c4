"""When the window gives its freed memory back to the system."""

from types import SimpleNamespace

from PySide6.QtCore import QObject

from plenoscope.gui import garbage
from tests.support.windows import needs_display

pytestmark = needs_display


def test_memory_goes_back_once_for_a_new_workload_and_once_for_a_long_pause(qtbot, monkeypatch):
    released, state = [], SimpleNamespace(workload="camera", cpu_s=0.0)
    monkeypatch.setattr(garbage, "release_freed_memory", lambda: released.append(state.workload))
    monkeypatch.setattr(garbage, "time", SimpleNamespace(process_time=lambda: state.cpu_s))
    monkeypatch.setattr(garbage, "_INTERVAL_MS", 10**7)
    collector = garbage.GarbageCollector(_owner := QObject(), lambda: state.workload)

    def go_on(intervals, cpu_s):
        for _ in range(intervals):
            state.cpu_s += cpu_s
            collector._release_memory()

    go_on(30, cpu_s=1)
    go_on(5, cpu_s=0)
    state.workload = "file"
    go_on(30, cpu_s=1)
    qtbot.waitUntil(lambda: released == ["file"])
    go_on(30, cpu_s=0)
    qtbot.waitUntil(lambda: released == ["file", "file"])
