"""A Dask scheduler and workers, each a process of its own on the loopback interface."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager

from tests.support.waiting import wait_for

# The worker also notes each operator that it builds and each batch that it begins.
_SERVER = """
import asyncio, json, pathlib, sys
from distributed import Scheduler, Worker
role, note = sys.argv[1], pathlib.Path(sys.argv[2])
local = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}

def noting(method):
    def noted(*arguments):
        with note.open("a") as file:
            print(method.__name__, file=file)
        return method(*arguments)
    return noted

async def serve():
    if role == "scheduler":
        server = await Scheduler(port=0, **local)
        note.write_text(json.dumps(server.address) + "\\n")
    else:
        import lfcore.reconstruction.pipeline
        from lfcore.batch.engine import LocalEngine as engine
        engine.__init__, engine.process = noting(engine.__init__), noting(engine.process)
        local.update(local_directory=note.parent, preload=["plenoscope.runtime"])
        server = await Worker(role, nthreads=1, memory_limit=0, **local)
        note.touch()
    await server.finished()

asyncio.run(serve())
"""


@contextmanager
def cluster(folder, count, threads):
    """Yields the address, the scheduler's process, and each worker's process and notes."""
    with ExitStack() as processes:

        def serve(role, note):
            process = subprocess.Popen(
                [sys.executable, "-c", _SERVER, role, note],
                stderr=subprocess.DEVNULL,
                env=os.environ | {"OMP_NUM_THREADS": str(threads)},
            )
            processes.enter_context(process)
            processes.callback(process.kill)
            return process

        scheduler = serve("scheduler", note := folder / "scheduler.txt")
        wait_for(lambda: note.exists() and note.read_text().endswith("\n"))
        address = json.loads(note.read_text())
        notes = [folder / f"worker {index}.txt" for index in range(count)]
        workers = [(serve(address, note), note) for note in notes]
        wait_for(lambda: all(note.exists() for note in notes))
        yield address, scheduler, workers
