"""A Dask client as a `concurrent.futures` executor that survives the deaths of its workers."""

import asyncio
from collections.abc import Callable
from concurrent.futures import CancelledError, Executor, Future
from typing import Any

import distributed


class DaskExecutor(Executor):
    """Runs tasks with the client and the options of a `client.get_executor()`.

    Dask's own executor never completes a future if the result is lost while it is fetched, and
    then cannot be computed again.
    """

    def __init__(self, original: Any) -> None:
        self.client = original._client
        self._options = original._kwargs | {"pure": False}  # a retry must be a new task

    def submit(self, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        remote = self.client.submit(work, *args, **self._options, **kwargs)
        future: Future[Any] = Future()
        future.add_done_callback(lambda _: remote.release())
        self.client.loop.add_callback(self._forward, remote, future)
        return future

    async def _forward(self, remote: distributed.Future, future: Future[Any]) -> None:
        """Give `future` the outcome of `remote`, unless the caller has canceled it."""
        try:
            result = await self.client.gather(remote, asynchronous=True)
        except (CancelledError, asyncio.CancelledError):
            future.cancel()
            future.set_running_or_notify_cancel()  # this wakes `wait`
        except Exception as error:
            if future.set_running_or_notify_cancel():
                future.set_exception(error)
        else:
            if future.set_running_or_notify_cancel():
                future.set_result(result)

    def restore_local_workers(self) -> None:
        """Start a `LocalCluster`'s workers again if it has given them all up.

        It closes a worker for good if that is down 15 seconds after a death, and never replaces
        one that dies while it starts. Both happen by chance when a file kills workers several
        times, and the run would then wait forever.
        """
        cluster = self.client.cluster
        if not isinstance(cluster, distributed.LocalCluster):
            return
        for name, worker in cluster.workers.copy().items():
            if worker.status == distributed.Status.failed:
                cluster.workers.pop(name, None)
        if cluster.worker_spec and not cluster.workers:
            cluster.scale(len(cluster.worker_spec))
