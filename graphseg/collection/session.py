"""One run over a collection: its folder, workers and manifest, and what it tells its caller."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from smalti.files.manifest import Entry, Manifest
from smalti.files.outlet import Outlet
from smalti.graphseg.collection.crew import Crew
from smalti.graphseg.collection.items import Item
from smalti.graphseg.collection.results import Writer
from smalti.graphseg.collection.runner import Failure, Task, run


class Progress(NamedTuple):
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
    """

    manifest: Path
    written: int = 0
    reused: int = 0
    errors: dict[str, str] = field(default_factory=dict)


@dataclass
class Session:
    job: str
    outlet: Outlet
    manifest: Manifest
    crew: Crew
    tell: Callable[[Progress], object]
    report: Report

    def with_history(self, items: Iterable[Item]) -> Iterator[Item]:
        return (item._replace(earlier=self.manifest.get(self.job, item.name)) for item in items)

    def stage(
        self, name: str, task: Task, items: Iterable[Item], total: int | None
    ) -> Iterator[list[tuple[Item, Any]]]:
        """The results, a chunk at a time. Failures go to the manifest and the report."""
        done = 0
        self.tell(Progress(name, done, total))
        with contextlib.closing(run(task, items, self.crew)) as chunks:
            for finished in chunks:
                done += len(finished)
                yield [pair for pair in finished if not isinstance(pair[1], Failure)]
                for item, outcome in finished:
                    if isinstance(outcome, Failure):
                        self.manifest.add(
                            [Entry(self.job, item.name, item.path, [], outcome.message)]
                        )
                        self.report.errors[item.name] = outcome.message
                        self.tell(Progress(name, done, total, outcome.message))
                self.tell(Progress(name, done, total))

    def write(self, name: str, task: Writer, items: Iterable[Item], total: int | None) -> None:
        for finished in self.stage(name, task, self.with_history(items), total):
            self.manifest.add([done.entry for item, done in finished if done.entry != item.earlier])
            fresh = sum(done.is_new for _, done in finished)
            self.report.written += fresh
            self.report.reused += len(finished) - fresh
