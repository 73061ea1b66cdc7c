"""The workers of a collection: local threads or processes, a Dask cluster, or any executor."""

import contextlib
import math
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from functools import partial
from typing import TYPE_CHECKING, Any

from ..core.checks import check_int
from ..core.limits import usable_memory
from ..core.threads import check_workers
from .processes import WorkerProcesses

if TYPE_CHECKING:
    from .dask_executor import DaskExecutor

_BYTES_PER_WORKER = 1 << 30
_SECONDS_BETWEEN_COUNTS = 5


def _as_dask_executor(executor: Any) -> "DaskExecutor | None":
    """The executor for a Dask client, or for its `get_executor()`. None for anything else."""
    if hasattr(executor, "get_executor"):
        executor = executor.get_executor()
    executor_type = getattr(sys.modules.get("distributed.cfexecutor"), "ClientExecutor", ())
    if not isinstance(executor, executor_type):
        return None
    from .dask_executor import DaskExecutor

    return DaskExecutor(executor)


class WorkerPool:
    """An executor, with its number of workers and its memory budget.

    `stop` is the event that cancels running kernels. It is None unless the workers are smalti's
    own threads. `is_local` if they are those, or its own processes, which share `workers` threads.
    """

    def __init__(self, executor: Any, workers: int | None, max_bytes: int | None) -> None:
        self.workers = check_workers(workers)
        if max_bytes is not None:
            max_bytes = check_int(max_bytes, "max_bytes", 1)
        self.stop = threading.Event() if executor is None else None
        self._dask = _as_dask_executor(executor)
        if executor is None:
            executor = ThreadPoolExecutor(self.workers, thread_name_prefix="smalti-collection")
        elif self._dask:
            executor = self._dask
        elif not hasattr(executor, "submit"):
            raise TypeError(
                f"executor must be a concurrent.futures executor or a Dask client, not {executor!r}"
            )
        self.executor: Executor = executor
        self.client = self._dask.client if self._dask else None
        self._counted_at = -math.inf
        self._size = workers or getattr(executor, "_max_workers", self.workers)
        self._max_bytes = max_bytes
        self._ceiling = math.inf if self.client else usable_memory() / 2
        self._processes = executor if isinstance(executor, WorkerProcesses) else None
        self.is_local = bool(self.stop or self._processes)
        if own := self._processes:  # those after the first may take half of the budget
            whole = self.budget
            own.limit = self._size = min(own.limit, int(whole / 2 / own.bytes_each) + 1)
            self._max_bytes = int(whole) - (own.limit - 1) * own.bytes_each

    @property
    def size(self) -> int:
        """How many tasks can run at once. A cluster may grow or shrink during a run."""
        if self.client and time.monotonic() > self._counted_at + _SECONDS_BETWEEN_COUNTS:
            self._size = max(sum(self.client.nthreads().values()), 1)
            self._counted_at = time.monotonic()
        return self._size

    @property
    def budget(self) -> float:
        """The bytes that may be in flight."""
        return self._max_bytes or min(self.size * _BYTES_PER_WORKER, self._ceiling)

    def first_done(self, futures: Collection[Future[Any]]) -> Collection[Future[Any]]:
        """The futures that are done, as soon as one is."""
        if self._processes:
            return self._processes.wait(futures)
        if not self._dask:
            return wait(futures, None, FIRST_COMPLETED).done
        while not (done := wait(futures, _SECONDS_BETWEEN_COUNTS, FIRST_COMPLETED).done):
            self._dask.restore_local_workers()
        return done

    def run_alone(self, work: Callable[[int, Any, Any], Any], notify: Any) -> Any:
        """`work(threads, client, notify)` with all the local threads, or with Dask's client.

        With local processes it runs in one, so that a crash raises `WorkerCrashed`.
        """
        bound = partial(work, self.workers, self.client)
        return self._processes.run_alone(bound, notify) if self._processes else bound(notify)


@contextlib.contextmanager
def open_pool(executor: Any, workers: int | None, max_bytes: int | None) -> Iterator[WorkerPool]:
    """A `WorkerPool` that is shut down on exit. A caller's executor is left running."""
    pool = WorkerPool(executor, workers, max_bytes)
    try:
        yield pool
    finally:
        if pool.stop is not None:
            pool.stop.set()
            pool.executor.shutdown(wait=False, cancel_futures=True)
