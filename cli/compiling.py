"""`smalti compile`: compiles the common kernels that the package and the cache lack."""

import time

from ..core.text import counted
from ..core.threads import check_workers
from ..kernels.runtime.building import MAX_PROCESSES, common_entries, compile_entries
from ..kernels.runtime.cache import cache_folder
from .console import progress_bars, say
from .executors import local_processes


def run() -> None:
    started = time.perf_counter()
    if not (missing := [entry for entry in common_entries() if not entry.files()]):
        return say("The common kernels are compiled already.")
    with local_processes(min(check_workers(None), MAX_PROCESSES)) as pool, progress_bars() as bars:
        bar = bars.add_task("Compiling", total=len(missing))
        for count in compile_entries(missing, pool):
            bars.advance(bar, count)
    if not all(entry.files() for entry in missing):
        raise OSError(f"cannot write to {cache_folder()}: set NUMBA_CACHE_DIR to a writable folder")
    seconds = time.perf_counter() - started
    say(f"Compiled and cached {counted(len(missing), 'kernel')} in {seconds:.0f} s.")
