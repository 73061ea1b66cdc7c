"""One run over a collection: its folder, workers and manifest, and what it tells its caller."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ..files.manifest import Entry, Manifest
from ..files.output_directory import OutputDirectory
from .checkpoints import prune_checkpoints, remove_checkpoints
from .inputs import Item
from .results import Oversized, Writer, Written
from .scheduler import Failure, Task, failure_of, run
from .worker_pool import WorkerPool


class JobProgress(NamedTuple):
    """What a collection's `progress` callback receives."""

    stage: str
    done: int = 0
    total: int | None = None
    error: str | None = None  # an input has just failed


@dataclass
class Report:
    """What `process_collection` did.

    Attributes
    ----------
    manifest : Path
    written : int
        The inputs whose results were computed.
    reused : int
        The inputs whose results were there already.
    errors : dict
        The message of each input that failed, by its name.
    edited : set
        The names in `errors` whose results were edited, and so were kept. An edited contact sheet
        or `agreement.json` is listed under its own name.
    skipped : list
        The paths of the files in the folders that are of other types, or are smalti's results.
    """

    manifest: Path
    written: int = 0
    reused: int = 0
    errors: dict[str, str] = field(default_factory=dict)
    edited: set[str] = field(default_factory=set)
    skipped: list[str] = field(default_factory=list)


@dataclass
class Session:
    """The state that the stages of one run share."""

    job: str
    directory: OutputDirectory
    manifest: Manifest
    pool: WorkerPool
    notify: Callable[[JobProgress], object]
    report: Report
    _done: int = 0  # in the present stage

    def with_history(self, items: Iterable[Item]) -> Iterator[Item]:
        """The items, each with its last successful entry in the manifest."""
        return (item._replace(previous=self.manifest.get(self.job, item.name)) for item in items)

    def record_failure(self, name: str, path: str | None, message: str) -> None:
        """Add a failed input to the manifest and the report."""
        self.manifest.add([Entry(self.job, name, path, [], message)])
        self.report.errors[name] = message

    def stage(
        self, name: str, task: Task, items: Iterable[Item], total: int | None
    ) -> Iterator[list[tuple[Item, Any]]]:
        """The results, a chunk at a time. Failures go to the manifest and the report."""
        self._done = 0
        self.notify(JobProgress(name, 0, total))
        with contextlib.closing(run(task, items, self.pool)) as chunks:
            for finished in chunks:
                self._done += len(finished)
                yield [pair for pair in finished if not isinstance(pair[1], Failure)]
                for item, outcome in finished:
                    if isinstance(outcome, Failure):
                        self.record_failure(item.name, item.path, outcome.message)
                        self.notify(JobProgress(name, self._done, total, outcome.message))
                self.notify(JobProgress(name, self._done, total))

    def write(
        self,
        name: str,
        task: Writer,
        items: Iterable[Item],
        total: int | None,
        in_tiles: Callable[..., Written] | None = None,
    ) -> None:
        """Run a stage that writes results, and record them in the manifest and the report.

        `in_tiles` writes those of the files that the task finds `Oversized`. It takes the item,
        its header, and the arguments of `WorkerPool.run_alone`.
        """
        oversized: list[tuple[Item, Oversized]] = []
        has_checkpoints = prune_checkpoints(self.directory)
        for finished in self.stage(name, task, self.with_history(items), total):
            oversized += [pair for pair in finished if isinstance(pair[1], Oversized)]
            done = [pair for pair in finished if isinstance(pair[1], Written)]
            self._record(name, done, total)
            if has_checkpoints:  # an interrupted run may have had less memory, and used tiles
                for item, _ in done:
                    remove_checkpoints(self.directory, self.job, item.name)
        for item, (header,) in oversized:
            assert in_tiles is not None
            try:
                written = self.pool.run_alone(partial(in_tiles, item, header), self.notify)
                self._record(name, [(item, written)], total)
                remove_checkpoints(self.directory, self.job, item.name)
            except Exception as error:
                message = failure_of(item, error).message
                self.record_failure(item.name, item.path, message)
                self.notify(JobProgress(name, self._done, total, message))
        prune_checkpoints(self.directory)

    def _record(self, name: str, finished: list[tuple[Item, Written]], total: int | None) -> None:
        self.manifest.add(
            [
                done.entry
                for item, done in finished
                if done.entry
                and (done.entry != item.previous or self.manifest.has_failed(done.entry))
            ]
        )
        for item, done in finished:
            if done.edited:
                self.report.edited.add(item.name)
            if message := "; ".join(filter(None, (done.refusal, done.edited))):
                self.record_failure(item.name, item.path, message)
                self.notify(JobProgress(name, self._done, total, message))
            elif done.is_new:
                self.report.written += 1
            else:
                self.report.reused += 1
