"""The output directory of a run: its lock, and atomic writes into it from any worker."""

import contextlib
import os
import shutil
import sqlite3
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from .atomic import atomic_write, written_by_smalti

STATE = ".smalti"  # the lock, the temporary files, the detached stamps and the cache
_TEMP_PREFIX = "drafts-"  # as in every version, so that what an earlier one left is removed
_SECONDS_BETWEEN_TRIES = 0.1


class OutputDirectory(NamedTuple):
    """A locked output directory, which can be pickled for workers.

    Files are written in `temp_dir`, which is the run's own, and then renamed. The next run
    removes that folder, so a worker that outlives a killed run can write no more.
    """

    folder: str
    temp_dir: str
    is_new: bool = False  # no run has held the folder before

    def check_reach(self) -> None:
        """Raise `FileNotFoundError` unless this process sees the run's temporary folder."""
        if not os.path.isdir(self.temp_dir):
            raise FileNotFoundError(
                f"a worker cannot see the output folder {self.folder}; every worker must have "
                "the inputs and the output at the same paths"
            )

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def _stamp_path(self, name: str) -> Path:
        return Path(self.folder, STATE, "stamps", name + ".stamp")

    def read_detached_stamp(self, name: str) -> str | None:
        """The stamp that is kept for the file `name`, if there is one."""
        try:
            return self._stamp_path(name).read_text("ascii", "replace")
        except (FileNotFoundError, NotADirectoryError):
            return None

    def put_detached_stamp(self, name: str, stamp: str) -> None:
        """Keep a stamp for the file `name`, which cannot hold its own."""
        with atomic_write(self._stamp_path(name), lambda _: True, self.temp_dir) as stream:
            stream.write(stamp.encode())

    def remove_detached_stamp(self, name: str) -> None:
        self._stamp_path(name).unlink(missing_ok=True)

    def put(
        self,
        name: str,
        pieces: Iterable[bytes],
        is_ours: Callable[[Path], bool] = written_by_smalti,
    ) -> int:
        """Write the file `name` atomically, and return its size."""
        with atomic_write(self.path(name), is_ours, self.temp_dir) as stream:
            return sum(map(stream.write, pieces))


@contextlib.contextmanager
def _file_lock(path: Path, on_wait: Callable[[], object]) -> Iterator[None]:
    """Hold an exclusive lock on a file, calling `on_wait` once if another process has it.

    SQLite's lock is portable, ends with its process, and is not inherited by forked workers.
    """
    try:
        with contextlib.closing(
            sqlite3.connect(path, timeout=0, isolation_level=None)
        ) as connection:
            has_waited = False
            while not _try_lock(connection, path):
                if not has_waited:
                    on_wait()
                has_waited = True
                time.sleep(_SECONDS_BETWEEN_TRIES)
            yield
    except sqlite3.Error as error:
        raise OSError(
            f"cannot lock {path} ({error}); the disk must have room, and support file locks"
        ) from error


def _try_lock(connection: sqlite3.Connection, path: Path) -> bool:
    """Take the lock without waiting, and return whether that succeeded."""
    try:
        connection.execute("PRAGMA journal_mode = OFF")
        connection.execute("BEGIN EXCLUSIVE")
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB and path.stat().st_size:
            os.truncate(path, 0)  # damaged: the file never holds anything
            return _try_lock(connection, path)
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        return False
    return True


@contextlib.contextmanager
def lock(
    folder: str | os.PathLike[str], on_wait: Callable[[], object]
) -> Iterator[OutputDirectory]:
    """Create and lock an output directory. If another run holds it, call `on_wait` and wait."""
    root = Path(folder).absolute()
    if root.exists() and not root.is_dir():
        raise ValueError(f"{folder} is a file; the output (--output) must be a folder")
    is_new = not (root / STATE).exists()
    (root / STATE).mkdir(parents=True, exist_ok=True)
    with _file_lock(root / STATE / "lock", on_wait):
        for stale in (root / STATE).glob(f"{_TEMP_PREFIX}*"):
            _remove_temp_dir(stale)
        temp_dir = root / STATE / f"{_TEMP_PREFIX}{uuid.uuid4().hex}"
        temp_dir.mkdir()
        try:
            yield OutputDirectory(str(root), str(temp_dir), is_new)
        finally:
            _remove_temp_dir(temp_dir)


def _remove_temp_dir(folder: Path) -> None:
    with contextlib.suppress(OSError):  # renamed first, or a late worker could keep it alive
        folder = folder.rename(folder.with_name(_TEMP_PREFIX + uuid.uuid4().hex))
    shutil.rmtree(folder, ignore_errors=True)
