"""Local worker processes. One that crashes fails its own task, and is replaced.

The caller's thread does all the talking, inside `wait`. So no thread of this module can hold a
lock at the moment of a fork.
"""

import contextlib
import multiprocessing
import multiprocessing.connection
import os
import pickle
import signal
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Collection
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any

# A forked worker starts in milliseconds, and shares the modules' memory. Elsewhere it is unsafe.
CAN_FORK = sys.platform == "linux"
MAX_WINDOWS_PROCESSES = 61  # it waits on at most 63 handles
_DONE, _FAILED, _NOTE = range(3)


class WorkerCrashed(Exception):
    """The process that ran a task died. The argument says how."""


class _Line:
    """A worker's end of its pipe, which all its threads may use."""

    def __init__(self, connection: Any) -> None:
        self.connection, self._lock = connection, threading.Lock()

    def send(self, kind: int, content: object = None) -> None:
        message = pickle.dumps((kind, content), pickle.HIGHEST_PROTOCOL)
        with self._lock:
            self.connection.send_bytes(message)


def _portable(error: Exception) -> Exception:
    """The error with its traceback as a note; or its text, if it cannot be pickled."""
    error.add_note("".join(traceback.format_tb(error.__traceback__)))
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(repr(error))


def end_with_parent() -> None:
    """Have this worker process exit when the one that started it dies."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _serve(connection: Any, initializer: Callable[[], object]) -> None:
    """A worker's life: run each task that comes, and send back what became of it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the caller sees Ctrl-C, and ends its workers
    end_with_parent()
    initializer()
    line = _Line(connection)
    with contextlib.suppress(EOFError, ConnectionError):  # the caller is gone
        while True:
            work, wants_notes = connection.recv()
            try:
                line.send(_DONE, work(partial(line.send, _NOTE)) if wants_notes else work())
            except Exception as error:
                line.send(_FAILED, _portable(error))


def _cause_of_death(exit_code: int | None) -> str:
    if exit_code is not None and exit_code < 0:
        return signal.strsignal(-exit_code) or f"signal {-exit_code}"
    return f"exit status {exit_code}"


@dataclass(eq=False)
class _Call:
    future: Future[Any]
    work: Callable[..., Any]
    notify: Callable[[Any], object] | None = None


@dataclass(eq=False)
class _Worker:
    process: Any
    connection: Any
    call: _Call | None = None

    def end(self) -> None:
        self.process.kill()  # every result is written atomically
        self.process.join()
        self.connection.close()


class WorkerProcesses:
    """Up to `limit` processes, started as they are needed.

    Each runs `initializer` first, and takes `bytes_each` before it has an image.
    """

    def __init__(self, limit: int, bytes_each: int, initializer: Callable[[], object]) -> None:
        self.limit = min(limit, MAX_WINDOWS_PROCESSES) if sys.platform == "win32" else limit
        self.bytes_each, self._initializer = bytes_each, initializer
        self._workers: list[_Worker] = []
        self._queue: deque[_Call] = deque()

    def submit(self, work: Callable[[], Any]) -> Future[Any]:
        """A future that only `wait` completes."""
        self._queue.append(call := _Call(Future(), work))
        self._dispatch()
        return call.future

    def wait(self, futures: Collection[Future[Any]]) -> list[Future[Any]]:
        """The futures that are done, as soon as one is."""
        while not (done := [future for future in futures if future.done()]):
            busy = {worker.connection: worker for worker in self._workers if worker.call}
            for connection in multiprocessing.connection.wait(busy):
                self._receive(busy[connection])
            self._dispatch()
        return done

    def run_alone(self, work: Callable[[Callable[[Any], object]], Any], notify: Any) -> Any:
        """`work(notify)` in a new process, once the others have given up their memory."""
        self.close()
        self._queue.append(call := _Call(Future(), work, notify))
        self._dispatch()
        return self.wait([call.future])[0].result()

    def close(self) -> None:
        """End the workers, and drop their tasks. A later task starts new ones."""
        for worker in self._workers:
            worker.process.kill()
        while self._workers:
            self._workers.pop().end()
        self._queue.clear()

    def _start(self) -> _Worker:
        context: Any = multiprocessing.get_context("fork" if CAN_FORK else "spawn")
        ours, theirs = context.Pipe()
        with theirs:
            process = context.Process(target=_serve, args=(theirs, self._initializer))
            process.start()
        self._workers.append(worker := _Worker(process, ours))
        return worker

    def _dispatch(self) -> None:
        """Give the first tasks to idle workers. A busy one gets none, so a crash costs one task."""
        while self._queue:
            worker = next((each for each in self._workers if each.call is None), None)
            if worker is None and len(self._workers) >= self.limit:
                return
            if (call := self._queue.popleft()).future.set_running_or_notify_cancel():
                worker = worker or self._start()
                worker.call = call
                with contextlib.suppress(ConnectionError):  # `wait` finds that it has died
                    worker.connection.send((call.work, call.notify is not None))

    def _receive(self, worker: _Worker) -> None:
        call = worker.call
        assert call is not None
        try:
            kind, content = worker.connection.recv()
        except (EOFError, OSError):
            worker.process.join(1)  # its own status, and not that of the kill
            worker.end()
            self._workers.remove(worker)
            kind, content = _FAILED, WorkerCrashed(_cause_of_death(worker.process.exitcode))
        if kind in (_DONE, _FAILED):
            worker.call = None
            (call.future.set_result if kind == _DONE else call.future.set_exception)(content)
        elif call.notify:
            call.notify(content)
