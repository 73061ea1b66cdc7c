"""How tasks are run: on the caller's scheduler, or in a job that shows progress and can resume."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
import numpy as np
from dask.callbacks import Callback
from dask.delayed import Delayed

from ....core.limits import usable_memory
from ....files import bundles
from ....files.atomic import atomic_write

_KEPT_SHARE = 1 / 16  # of the memory, for each call of `keep`


@dataclass
class TiledJob:
    """The work on one file. Its checkpoints are numbered in order, which a rerun repeats."""

    folder: str  # for the checkpoints
    temp_dir: str
    workers: int
    client: Any  # Dask's, or None for threads
    notify: Callable[[int, int, int], object]  # of the pass, its finished tasks, and their total
    passes: int = 0
    checkpoints: int = 0


_job: ContextVar[TiledJob | None] = ContextVar("job", default=None)


@contextlib.contextmanager
def running(job: TiledJob) -> Iterator[None]:
    token = _job.set(job)
    try:
        yield
    finally:
        _job.reset(token)


def task(function: Callable[..., Any], *constants: Any) -> Callable[..., Delayed]:
    """A lazy `function`, whose first arguments Dask neither searches nor hashes."""
    return dask.delayed(partial(function, *constants), pure=False)


def compute(*tasks: Delayed) -> tuple[Any, ...]:
    if (job := _job.get()) is None or not tasks:
        return dask.compute(*tasks, optimize_graph=False)
    job.passes += 1
    waiting = {each.key for each in tasks}

    def count(key: object, *_: object) -> None:
        waiting.discard(key)
        job.notify(job.passes, len(tasks) - len(waiting), len(tasks))

    count(None)
    if job.client is None:
        # Not Dask's own pool, whose threads a forked worker would wait for in vain.
        with ThreadPoolExecutor(job.workers) as pool, Callback(posttask=count):
            return dask.compute(*tasks, optimize_graph=False, scheduler="threads", pool=pool)
    from distributed import as_completed

    futures = job.client.compute(list(tasks), optimize_graph=False)
    for future in as_completed(futures, loop=job.client.loop):
        if future.status != "finished":
            future.result()
        count(future.key)
    return tuple(job.client.gather(futures))


# These two are not closures: one that calls itself keeps its arrays until a garbage collection.
def _outline(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """The nesting of a result, with names in place of its arrays, which are added to `arrays`."""
    if not isinstance(value, np.ndarray):
        return [type(value).__name__, *(_outline(item, arrays) for item in value)]
    arrays[name := str(len(arrays))] = value
    return name


def _build(outline: Any, arrays: dict[str, np.ndarray], kinds: dict[str, Any]) -> Any:
    if isinstance(outline, str):
        return arrays[outline].copy()  # kernels are compiled for writable ones
    items = [_build(item, arrays, kinds) for item in outline[1:]]
    return kinds[outline[0]]._make(items) if outline[0] in kinds else items


def _save(path: str, temp_dir: str, result: Any) -> None:
    arrays: dict[str, np.ndarray] = {}
    arrays["outline"] = np.frombuffer(json.dumps(_outline(result, arrays)).encode(), np.uint8)
    with atomic_write(path, lambda _: True, temp_dir) as stream:
        stream.write(bundles.pack(arrays))


def _load(path: str, kinds: dict[str, Any]) -> Any:
    arrays = bundles.load(path)
    return _build(json.loads(arrays["outline"].tobytes()), arrays, kinds)


def checkpoint(tasks: Sequence[Delayed], *kinds: type, name: str = "") -> list[Delayed]:
    """In a job, run the tasks whose results are not yet on disk, and give tasks that load them.

    A result is arrays, in lists or in named tuples of these `kinds`. Outside a job nothing is run.
    A checkpoint that a rerun may skip needs a `name`.
    """
    if (job := _job.get()) is None:
        return list(tasks)
    job.checkpoints += not name
    name = name or str(job.checkpoints)
    paths = [os.path.join(job.folder, f"{name}-{at}.tile") for at in range(len(tasks))]
    missing = (pair for pair in zip(paths, tasks, strict=True) if not bundles.is_whole(pair[0]))
    compute(*(task(_save, path, job.temp_dir)(each) for path, each in missing))
    return [task(_load, path, {kind.__name__: kind for kind in kinds})() for path in paths]


def persist(tasks: Sequence[Delayed]) -> list[Delayed]:
    """Run tasks that give arrays, and keep the results: in a job on disk, and else in memory."""
    if _job.get() is not None:
        return checkpoint(tasks)
    return [task(_identity, result)() for result in compute(*tasks)]


def keep(tasks: Sequence[Delayed], expected_bytes: float, *kinds: type) -> list[Delayed]:
    """`checkpoint`, for results that several later passes need.

    Outside a job they are held in memory, if they should fit in a small share of it. Each that is
    over its part of that share is computed again when it is needed.
    """
    budget = _KEPT_SHARE * usable_memory()
    if _job.get() is not None or expected_bytes > budget:
        return checkpoint(tasks, *kinds)
    results = compute(*(task(_if_smaller, budget / len(tasks))(each) for each in tasks))
    return [
        each if result is None else task(_identity, result)()
        for each, result in zip(tasks, results, strict=True)
    ]


def _if_smaller(most_bytes: float, result: Any) -> Any:
    arrays: dict[str, np.ndarray] = {}
    _outline(result, arrays)
    return result if sum(array.nbytes for array in arrays.values()) <= most_bytes else None


def _identity(result: Any) -> Any:
    return result


def one_by_one(tasks: Sequence[Delayed]) -> Iterator[Any]:
    """The results of a `checkpoint`, loaded here as they are needed."""
    return (each.compute(scheduler="synchronous", optimize_graph=False) for each in tasks)
