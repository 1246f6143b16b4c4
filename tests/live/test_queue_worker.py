"""The thread that keeps the fine-tune queue for the live view."""

import threading
from types import SimpleNamespace

from lfcore.live.queue_worker import QueueWorker


def test_flagged_frames_that_outrun_the_disk_leave_no_backlog(monkeypatch):
    added, looks, writing, written = [], [], threading.Event(), threading.Event()

    def add(_, result, **__):
        added.append(result.number)
        writing.set()
        written.wait(60)

    monkeypatch.setattr(QueueWorker, "_add", add)
    monkeypatch.setattr(QueueWorker, "_read_state", lambda worker: looks.append(worker))
    worker, verdict = QueueWorker(print), SimpleNamespace(calls_for_fine_tuning=True)
    for number in range(100):
        worker.collect(SimpleNamespace(verdict=verdict, number=number))
        assert writing.wait(60)
    written.set()
    worker.close()
    worker.thread.join(60)
    assert added == [0, 99] and len(looks) == 2
