"""The workers that the commands can use in place of local threads."""

import contextlib
import logging
import multiprocessing
import os
import signal
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import TYPE_CHECKING

from PIL import Image

from ..core.optional import import_optional
from ..jobs.processes import CAN_FORK, MAX_WINDOWS_PROCESSES, WorkerProcesses, end_with_parent
from .console import reopen_standard_streams, say

if TYPE_CHECKING:
    from distributed import Client

_SECONDS_TO_CONNECT = 10
# What a worker does not share with the command. One that is spawned imports everything again.
_BYTES_PER_PROCESS, _BYTES_WITH_MODEL = (n << 20 for n in ((100, 200) if CAN_FORK else (200, 600)))


def _start_worker() -> None:
    """Set up a worker process as `main` sets up the command's own."""
    Image.MAX_IMAGE_PIXELS = None
    logging.disable()
    reopen_standard_streams()
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # or each would start torch's for every core


def _start_process() -> None:
    _start_worker()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it, with no traceback
    end_with_parent()


def collection_processes(limit: int, loads_model: bool) -> contextlib.closing[WorkerProcesses]:
    """A context with the worker processes of a collection, which are ended on exit."""
    each = _BYTES_WITH_MODEL if loads_model else _BYTES_PER_PROCESS
    return contextlib.closing(WorkerProcesses(limit, each, _start_worker))


@contextlib.contextmanager
def local_processes(workers: int) -> Iterator[ProcessPoolExecutor]:
    """A pool of spawned processes, which is shut down on exit."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # or each would start torch's for every core
    if sys.platform == "win32":
        workers = min(workers, MAX_WINDOWS_PROCESSES)
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_process)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


@contextlib.contextmanager
def dask_cluster(scheduler: str) -> Iterator["Client"]:
    """A client of the Dask scheduler at this address, which is closed on exit."""
    distributed = import_optional("distributed", "dask", "--scheduler")
    try:
        client = distributed.Client(scheduler, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConnectionError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from error
    with contextlib.closing(client):
        if not client.nthreads():
            say("The cluster has no workers yet. Waiting for one.")
        yield client
