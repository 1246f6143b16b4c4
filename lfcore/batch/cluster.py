"""Spreading batches over the workers of a Dask scheduler.

The client reads and writes every file. So workers need no shared disk, and a worker that was given
up for lost cannot write into the output later. The scheduler hands a lost worker's batches to
another worker.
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
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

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

# How often the workers are counted, which is a round trip to the scheduler.
_COUNT_EVERY_S = 2.0
# How often a job that waits looks at the workers, and how often in a row all may be paused.
_STALLED_S, _MAX_PAUSES = 5.0, 6
_DASK_CONFIG = {
    # A batch carries its frames, so that the scheduler can have it done again.
    "distributed.admin.large-graph-warning-threshold": "1 TB",
    "distributed.comm.timeouts.connect": "10s",
}

_T = TypeVar("_T")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _EngineSetup:
    """All that a worker needs to build its engine. `model` is the content of the model's file."""

    key: str
    version: str
    scopes: list[Scope]
    frame_shape: tuple[int, int]
    settings: dict[str, Any]
    model: bytes | None


class ClusterEngine:
    """The cluster engine sends each batch to a Dask worker, where a `LocalEngine` does it."""

    def __init__(self, client: Any, job: Job) -> None:
        self._client, self._workers, self._counted_s = client, 0, -_COUNT_EVERY_S
        model, self._waiter = None, _Waiter(client)
        if path := job.settings.get("model"):
            with reading(path):
                model = Path(path).read_bytes()
        key, settings = f"plenoscope-{uuid.uuid4().hex}", job.settings | {"progress": False}
        setup = _EngineSetup(
            key, version("plenoscope"), job.scopes, job.frame_shape, settings, model
        )
        self._setup = client.submit(_SetupTask(setup), key=key)
        self.info, self.batch_size = self._waiter.result(client.submit(_describe, self._setup))

    @property
    def queue_depth(self) -> int:
        """The batches to keep under way: for each worker, one at work and one that waits."""
        if (now := time.monotonic()) > self._counted_s + _COUNT_EVERY_S:
            self._workers, self._counted_s = len(self._client.nthreads()), now
        return 2 * max(self._workers, 1)

    def submit(
        self, channel: int, frames: list[Frame], first: bool
    ) -> Callable[[], ChannelVolumes]:
        """Send one channel's YX frames off, and return a function that waits for their volumes."""
        task = self._client.submit(_process, self._setup, channel, frames, first, pure=False)
        return partial(self._waiter.result, task)


class _Waiter:
    """A waiter waits for the results of a client's tasks, and watches the workers meanwhile."""

    def __init__(self, client: Any) -> None:
        self._client, self._pauses = client, 0

    def result(self, future: Any) -> Any:
        """Wait for a task's result, and return it. A cluster's fault is an InputError."""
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

    def _check_workers(self) -> None:
        """Raise InputError once all the workers have stayed paused for too long.

        By default a worker of one thread gets one core's share of the memory. It pauses at 80% of
        that, and for ever, since its operator stays in memory.
        """
        workers = self._client.scheduler_info(-1)["workers"].values()
        self._pauses = (self._pauses + 1) * ({one["status"] for one in workers} == {"paused"})
        if self._pauses > _MAX_PAUSES:
            raise InputError(
                "every worker has paused at Dask's limit on its memory; start them with "
                "--memory-limit 0, or with more"
            )


@contextmanager
def connect(address: str, job: Job) -> Iterator[ClusterEngine]:
    """Yield an engine for a job on the Dask scheduler at `address`. Losing it is an InputError."""
    with _client(address) as client:
        yield ClusterEngine(client, job)


def run_on_a_worker(address: str, work: Callable[[], _T]) -> _T:
    """Return what `work()` gives on one of the workers of the Dask scheduler at `address`."""
    with _client(address) as client:
        result: _T = _Waiter(client).result(client.submit(work, pure=False))
    return result


@contextmanager
def _client(address: str) -> Iterator[Any]:
    with dask.config.set(_DASK_CONFIG):
        try:
            client = distributed.Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
        except (OSError, ValueError) as error:
            raise InputError(f"{address}: no Dask scheduler answers there ({error})") from error
        with client:
            try:
                if not client.nthreads():  # type: ignore[no-untyped-call]
                    _log.warning("Waiting for a worker to join %s", address)
                yield client
            except (
                distributed.client.FutureCancelledError,
                distributed.client.ClosedClientError,
                distributed.comm.core.CommClosedError,
            ) as error:
                raise InputError(f"{address}: the scheduler was lost") from error


@dataclass(frozen=True)
class _SetupTask:
    """A Dask task that returns `setup`. As a task's argument, Dask would take `setup` apart."""

    setup: _EngineSetup

    def __call__(self) -> _EngineSetup:
        return self.setup


# In a worker: the engine of its latest job, which does one batch at a time.
_engines: dict[str, LocalEngine] = {}
_busy = threading.Lock()


def _worker_engine(setup: _EngineSetup) -> LocalEngine:
    """Return this worker's engine for a job, and build it if the job is new."""
    if setup.key not in _engines:
        if (own := version("plenoscope")) != setup.version:
            raise InputError(f"a worker has Plenoscope {own}, and not {setup.version}")
        _engines.clear()
        settings = dict(setup.settings)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            if setup.model is not None:
                settings["model"] = Path(folder, Path(settings["model"]).name)
                settings["model"].write_bytes(setup.model)
            _engines[setup.key] = LocalEngine(setup.scopes, setup.frame_shape, settings)
    return _engines[setup.key]


def _describe(setup: _EngineSetup) -> tuple[VolumeInfo, int]:
    with _busy:
        return (engine := _worker_engine(setup)).info, engine.batch_size


def _process(setup: _EngineSetup, channel: int, frames: list[Frame], first: bool) -> ChannelVolumes:
    with _busy:
        return _worker_engine(setup).process(channel, frames, first)
