"""Runs one job over files and folders, and reports on the terminal."""

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.markup import escape
from rich.progress import TaskID

from ..core.text import counted
from ..core.threads import check_workers
from ..files.discovery import Found, find_images
from ..jobs.processes import CAN_FORK
from ..jobs.session import JobProgress, Report
from ..pipelines.collection import process_collection
from .console import complain, printable, progress_bars, reserve_standard_streams, say
from .executors import collection_processes, dask_cluster

_RESULTS = {
    "superpixels": "superpixels",
    "segment": "segments",
    "objects": "objects",
    "measure": "measurements",
    "cosegment": "masks",
}
_MIN_IMAGES_TO_SPAWN = 8  # a process that is not forked takes about a second to start


def _list_inputs(inputs: Sequence[Path], with_labels: bool) -> Found:
    """Find the images, and say what is left out."""
    for path in inputs:
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist")
    found = find_images(inputs, with_labels)
    for unlisted in found.errors:
        complain(unlisted)
    if found.others:
        suffixes = sorted({suffix or "no suffix" for suffix in found.others})
        say(f"Skipped {counted(len(found.others), 'file')} of other types ({', '.join(suffixes)}).")
    if found.results:
        say(f"Skipped {counted(found.results, 'file')} that smalti wrote.")
    if not found.images:
        raise ValueError(f"found no images in {', '.join(map(str, inputs))}")
    return found


def _executor(
    scheduler: str | None,
    processes: bool | None,
    options: dict[str, Any],
    count: int,
) -> contextlib.AbstractContextManager[Any]:
    """A context that gives the executor for so many images, or None for threads."""
    if scheduler is not None and processes:
        raise ValueError("give --scheduler or --processes, not both")
    if scheduler is not None:
        return dask_cluster(scheduler)
    if processes is None:  # a GPU is best fed by one process
        on_cpu = options.get("device", "cpu") == "cpu"
        processes = on_cpu and (CAN_FORK or count >= _MIN_IMAGES_TO_SPAWN)
    if not processes:
        return contextlib.nullcontext()
    limit = min(check_workers(options.get("workers")), count)
    return collection_processes(limit, options.get("features") == "dinov2")


def _summarize(job: str, report: Report, folder: Path, seconds: float) -> None:
    """Print the counts of written, reused, edited and failed images."""
    done = counted(report.written + report.reused, "image")
    text = f"Wrote the {_RESULTS[job]} of {done} to {folder} in {seconds:.1f} s"
    if report.reused:
        text += f"; {report.reused:,} already there"
    if report.edited:
        text += f"; {len(report.edited):,} edited and kept"
    if failed := len(report.errors) - len(report.edited):
        text += f"; {failed:,} failed, as listed in {folder / report.manifest.name}"
    say(f"{text}.")
    if job == "cosegment" and report.written + report.reused:
        say(f"See them all in {folder / 'contact-sheet.png'}")


def run(
    job: Any,
    inputs: Sequence[Path],
    folder: Path,
    *,
    scheduler: str | None = None,
    processes: bool | None = None,
    **options: Any,
) -> bool:
    """`process_collection` with progress bars. False if any image could not be done."""
    reserve_standard_streams()
    found, started = _list_inputs(inputs, job == "measure"), time.perf_counter()
    bars, stack = progress_bars(), contextlib.ExitStack()
    bars_of: dict[str, TaskID] = {}

    def show(progress: JobProgress) -> None:
        if progress.error:
            complain(progress.error)
        elif progress.total is None:
            say(f"{progress.stage}.")
        else:
            if not bars_of:  # not before, so that a wrong option gets its one line alone
                stack.enter_context(bars)
            key = progress.stage.partition(", pass ")[0]  # a large file's passes share a bar
            if key not in bars_of:
                bars_of[key] = bars.add_task("")
            title = escape(printable(progress.stage))
            bars.update(
                bars_of[key], description=title, completed=progress.done, total=progress.total
            )

    with _executor(scheduler, processes, options, len(found.images)) as executor, stack:
        report = process_collection(
            found, folder, job=job, executor=executor, progress=show, **options
        )
    _summarize(job, report, folder, time.perf_counter() - started)
    return not report.errors
