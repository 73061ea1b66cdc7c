"""Compiles the kernels that common jobs use, for the package or for the user's cache.

`python -m smalti.kernels.runtime.building` fills the package's folder for the processor that Numba
compiles for. It runs none of the code, so that need not be this machine's.
"""

import json
import logging
import multiprocessing
import shutil
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, as_completed
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from ...core.limits import usable_cores
from .cache import KERNELS, PACKAGED, cache_folder
from .signatures import decode_all

COMMON = Path(__file__).with_name("common.jsonl")  # written by `make kernel-list`
MAX_PROCESSES = 8  # each holds a compiler in memory


class Entry(NamedTuple):
    """A kernel, and the types of one call's arguments as `signatures.encode` writes them."""

    name: str
    argument_types: list[Any]

    @property
    def module(self) -> str:
        return self.name.rpartition(".")[0]

    def files(self) -> list[Path]:
        """The files that have its machine code. Its module must have been imported."""
        return KERNELS[self.name]._cache.find(decode_all(self.argument_types))


def _import_kernels() -> None:
    """Import every module of CPU kernels, since one may declare a kernel of another's function."""
    root = Path(__file__).parent.parent
    for path in sorted(root.rglob("[a-z]*.py")):
        parts = path.relative_to(root).with_suffix("").parts
        if "cuda" not in parts and parts[0] != "runtime":
            import_module(".".join(("smalti.kernels", *parts)))


def common_entries() -> list[Entry]:
    """What the common jobs call."""
    _import_kernels()
    return [Entry(*json.loads(line)) for line in COMMON.read_text("utf-8").splitlines()]


def _compile(entries: list[Entry]) -> int:
    _import_kernels()
    for entry in entries:
        KERNELS[entry.name].compile(decode_all(entry.argument_types))
    return len(entries)


def compile_entries(entries: list[Entry], pool: Executor) -> Iterator[int]:
    """Compile them into the cache, and yield how many each finished task had."""
    # A module's kernels share their helpers, which a process compiles once.
    by_module: dict[str, list[Entry]] = {}
    for entry in entries:
        by_module.setdefault(entry.module, []).append(entry)
    for future in as_completed([pool.submit(_compile, task) for task in by_module.values()]):
        yield future.result()


def fill_package() -> None:
    """Copy the code of the common kernels into the package, compiling what the cache lacks."""
    entries = common_entries()
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(min(usable_cores(), MAX_PROCESSES), context, logging.disable) as pool:
        count = sum(compile_entries([entry for entry in entries if not entry.files()], pool))
    (folder := PACKAGED / cache_folder().name).mkdir(parents=True)
    for entry in entries:
        shutil.copy(entry.files()[-1], folder)
    print(f"{len(entries)} kernels for {folder.name}, of which {count} were not in the cache")


if __name__ == "__main__":
    fill_package()
