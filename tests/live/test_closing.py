"""No call waits for a live session that has been closed."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from lfcore.acquisition.sources import CapturedFrame, FrameSource
from lfcore.common.errors import InputError
from lfcore.common.progress import Cancelled, Progress
from lfcore.live.detail import Detail
from lfcore.live.reconstructors import PreviewResult, PreviewSettings, ReconstructorCache
from tests.support.waiting import wait_for

PATIENCE_S = 30
COARSE = PreviewResult(None, CapturedFrame(None, None, 0, None, None), None, None, Detail(2))


class WaitsForATrigger(FrameSource):
    recordable, status = True, None

    def snap(self):
        return None

    poll = snap


@pytest.fixture
def ask_for_full_detail(session):
    """Asks from a thread of its own, and gives the future of the answer."""
    pool = ThreadPoolExecutor()
    yield lambda progress: pool.submit(
        session.preview.full_detail, COARSE, PreviewSettings(), progress
    )
    pool.shutdown(wait=False)


def test_full_detail_is_refused_once_the_preview_is_closed(session, ask_for_full_detail):
    assert session.close(PATIENCE_S)
    assert isinstance(ask_for_full_detail(Progress()).exception(PATIENCE_S), Cancelled)


@pytest.mark.parametrize("ending", ["close", "cancel"])
def test_those_who_wait_for_full_detail_are_let_go(
    session, ask_for_full_detail, monkeypatch, ending
):
    begun, released = threading.Event(), threading.Event()
    monkeypatch.setattr(
        ReconstructorCache,
        "at_full_detail",
        lambda *_: (begun.set(), released.wait(2 * PATIENCE_S)),
    )
    answers = [
        ask_for_full_detail(progress := Progress()),
        *(ask_for_full_detail(progress) for _ in range(2)),
    ]
    assert begun.wait(PATIENCE_S)
    session.preview.close() if ending == "close" else progress.cancel()
    assert all(isinstance(answer.exception(PATIENCE_S), Cancelled) for answer in answers)
    released.set()


def test_an_average_ends_with_the_feed(session):
    session.feed.open(lambda _: WaitsForATrigger("camera", None))
    under_way = session.feed.average(4)
    wait_for(lambda: session.feed.state.playing)
    session.feed.close()
    too_late = session.feed.average(4)
    assert session.close(PATIENCE_S)
    for average in (under_way, too_late, session.feed.average(4)):
        with pytest.raises(InputError, match="closed"):
            average.result(PATIENCE_S)
