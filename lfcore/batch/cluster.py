"""Spreading batches over the workers of a Dask scheduler.

The client reads and writes every file. So workers need no shared disk, and one that is given up
for lost cannot write into the output later. The scheduler hands its batches to another.
"""

import logging
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from lfcore.calibration.scope import Scope
from lfcore.common.errors import InputError
from lfcore.io.damage import reading
from lfcore.io.images import Frame
from lfcore.io.volumes.volume import VolumeInfo

from .engine import ChannelVolumes, LocalEngine
from .job import Job

try:
    import dask.config
    import distributed
except ImportError as error:
    raise InputError(
        '--scheduler needs Dask: run `pip install ".[cluster]"` in Plenoscope\'s folder'
    ) from error

_COUNT_EVERY_S = 2.0
# How often a job that waits looks at the workers, and how often in a row all may be paused.
_STALLED_S, _MOST_PAUSES = 5.0, 6
_CONFIG = {
    # A batch carries its frames, so that the scheduler can have it done again.
    "distributed.admin.large-graph-warning-threshold": "1 TB",
    "distributed.comm.timeouts.connect": "10s",
}

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _SetUp:
    """All that a worker needs to build its engine. `model` is the content of the model's file."""

    key: str
    version: str
    scopes: list[Scope]
    frame_shape: tuple[int, int]
    settings: dict[str, Any]
    model: bytes | None


class ClusterEngine:
    def __init__(self, client: Any, job: Job) -> None:
        self._client, self._workers, self._counted = client, 0, -_COUNT_EVERY_S
        model, self._pauses = None, 0
        if path := job.settings.get("model"):
            with reading(path):
                model = Path(path).read_bytes()
        key, settings = f"plenoscope-{uuid.uuid4().hex}", job.settings | {"progress": False}
        set_up = _SetUp(key, version("plenoscope"), job.scopes, job.frame_shape, settings, model)
        self._set_up = client.submit(_Parcel(set_up), key=key)
        if not client.nthreads():
            _log.warning("Waiting for a worker to join %s", client.scheduler.address)
        self.info, self.batch_size = self._waiter(client.submit(_describe, self._set_up))()

    @property
    def depth(self) -> int:
        """Workers come and go. Each has a batch at work, and one that waits."""
        if (now := time.monotonic()) > self._counted + _COUNT_EVERY_S:
            self._workers, self._counted = len(self._client.nthreads()), now
        return 2 * max(self._workers, 1)

    def submit(
        self, channel: int, frames: list[Frame], first: bool
    ) -> Callable[[], ChannelVolumes]:
        task = self._client.submit(_process, self._set_up, channel, frames, first, pure=False)
        return self._waiter(task)

    def _waiter(self, future: Any) -> Callable[[], Any]:
        def wait() -> Any:
            try:
                while not future.done():
                    with suppress(TimeoutError):
                        return future.result(_STALLED_S)
                    self._check_workers()
                return future.result()
            except (ImportError, RuntimeError) as error:
                if isinstance(error, ImportError) or "deserialization" in str(error):
                    raise InputError(
                        "the scheduler and every worker need this same Plenoscope, and Python "
                        f"{sys.version_info.major}.{sys.version_info.minor}"
                    ) from error
                raise
            except distributed.KilledWorker as error:
                raise InputError(
                    "several workers died on the same frames; give them more memory"
                ) from error

        return wait

    def _check_workers(self) -> None:
        """By default a worker of one thread gets one core's share of the memory. It pauses at 80%
        of that, for ever, since the operator stays."""
        workers = self._client.scheduler_info(-1)["workers"].values()
        self._pauses = (self._pauses + 1) * ({one["status"] for one in workers} == {"paused"})
        if self._pauses > _MOST_PAUSES:
            raise InputError(
                "every worker has paused at Dask's limit on its memory; start them with "
                "--memory-limit 0, or with more"
            )


@contextmanager
def connected(address: str, job: Job) -> Iterator[ClusterEngine]:
    with dask.config.set(_CONFIG):
        try:
            client = distributed.Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
        except (OSError, ValueError) as error:
            raise InputError(f"{address}: no Dask scheduler answers there ({error})") from error
        with client:
            try:
                yield ClusterEngine(client, job)
            except (
                distributed.client.FutureCancelledError,
                distributed.client.ClosedClientError,
                distributed.comm.core.CommClosedError,
            ) as error:
                raise InputError(f"{address}: the scheduler was lost") from error


@dataclass(frozen=True)
class _Parcel:
    """A task that gives the set-up. As an argument, Dask would take a dataclass apart."""

    set_up: _SetUp

    def __call__(self) -> _SetUp:
        return self.set_up


# In a worker: the engine of its latest job, which does one batch at a time.
_engines: dict[str, LocalEngine] = {}
_busy = threading.Lock()


def _engine(set_up: _SetUp) -> LocalEngine:
    if set_up.key not in _engines:
        if (own := version("plenoscope")) != set_up.version:
            raise InputError(f"a worker has Plenoscope {own}, and not {set_up.version}")
        _engines.clear()
        settings = dict(set_up.settings)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            if set_up.model is not None:
                settings["model"] = Path(folder, Path(settings["model"]).name)
                settings["model"].write_bytes(set_up.model)
            _engines[set_up.key] = LocalEngine(set_up.scopes, set_up.frame_shape, settings)
    return _engines[set_up.key]


def _describe(set_up: _SetUp) -> tuple[VolumeInfo, int]:
    with _busy:
        return (engine := _engine(set_up)).info, engine.batch_size


def _process(set_up: _SetUp, channel: int, frames: list[Frame], first: bool) -> ChannelVolumes:
    with _busy:
        return _engine(set_up).process(channel, frames, first)
