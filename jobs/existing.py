"""Classifies the file that a run finds under a result's name."""

import enum
import os
import stat
from pathlib import Path
from typing import NamedTuple

from ..files.atomic import written_by_smalti
from ..files.geopackage import find_journals
from ..files.manifest import Entry
from ..files.output_directory import OutputDirectory
from ..files.stamps import (
    Stamp,
    detach_stamp,
    has_original_layout,
    has_valid_checksum,
    is_damaged,
    read_intact_stamp,
    read_stamp,
)
from ..files.stores import STORE_SUFFIX, measure_store
from ..files.tables import TABLE_SUFFIX
from ..files.zarr_labels import is_store_damaged, read_store_stamp

_MAX_BYTES_AT_ONCE = 32 << 20


class State(enum.Enum):
    """What has become of a file that lies under a result's name."""

    INTACT = enum.auto()  # as smalti wrote it, though perhaps with other options
    EDITED = enum.auto()  # a result that has changed, and is still readable
    DAMAGED = enum.auto()  # a result that is cut short or corrupt
    FOREIGN = enum.auto()  # not known ever to have been a result


class Existing(NamedTuple):
    """A file under a result's name, as it was when it was inspected."""

    state: State
    stamp: Stamp | None
    size: int
    mtime_ns: int
    detached_stamp: str | None = None  # a table's, with the checksum that it was written with

    def is_unchanged(self, path: Path) -> bool:
        """Whether the file's size and modification time are still the same."""
        if path.is_dir():
            return measure_store(str(path)) == (self.size, self.mtime_ns)
        status = path.stat()
        return (status.st_size, status.st_mtime_ns) == (self.size, self.mtime_ns)


def _state(
    path: str, content: bytes, stamp: Stamp | None, name: str, previous: Entry | None
) -> State:
    """Classify a file by its checksum, its stamp and the manifest's entry."""
    if has_valid_checksum(content):
        return State.EDITED if any(map(os.path.getsize, find_journals(path))) else State.INTACT
    sizes = dict(zip(previous.outputs, previous.sizes or (), strict=False)) if previous else {}
    if not (stamp or name in sizes or written_by_smalti(Path(path))):
        return State.FOREIGN
    if is_damaged(content):
        return State.DAMAGED
    if stamp is None or stamp.input is not None:
        return State.EDITED
    # Version 0.1.0 wrote no checksum. The size in its manifest and the layout are all that tell.
    is_resized = (
        previous and previous.stamp == stamp.key and sizes.get(name) not in (None, len(content))
    )
    return State.INTACT if not is_resized and has_original_layout(content) else State.EDITED


def _table_state(
    directory: OutputDirectory, name: str, content: bytes, previous: Entry | None
) -> tuple[State, str | None]:
    """Classify a CSV by either copy of its detached stamp, and return that stamp too."""
    copies = directory.read_detached_stamp(name), previous.table_stamp if previous else None
    stamps = [text for text in copies if text and read_stamp(text.encode())]
    for text in stamps:
        if detach_stamp(content, text) == text:
            return State.INTACT, text
    if not stamps:
        return State.FOREIGN, None
    # One that is cut short is kept: it cannot be told from one whose last rows were deleted.
    return State.DAMAGED if is_damaged(content) else State.EDITED, stamps[0]


def _inspect_store(path: str, name: str, previous: Entry | None) -> Existing:
    """Classify Zarr labels by the checksum of all their files, and by the manifest's entry."""
    size, mtime_ns = measure_store(path)
    stamp, is_intact = read_store_stamp(path)
    if is_intact:
        state = State.INTACT
    elif not (stamp or (previous and name in previous.outputs)):
        state = State.FOREIGN
    else:
        state = State.DAMAGED if is_store_damaged(path) else State.EDITED
    return Existing(state, stamp, size, mtime_ns)


def inspect_result(
    directory: OutputDirectory, name: str, previous: Entry | None
) -> Existing | None:
    """The state of the file `name`, or None if there is none.

    `previous` is the manifest's entry for the result's input.
    """
    try:
        status = os.stat(path := directory.path(name))
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISDIR(status.st_mode) and name.endswith(STORE_SUFFIX):
        return _inspect_store(path, name, previous)
    if not stat.S_ISREG(status.st_mode):
        return Existing(State.FOREIGN, None, 0, 0)
    is_large = status.st_size > _MAX_BYTES_AT_ONCE and not find_journals(path)
    if is_large and (stamp := read_intact_stamp(path)):
        return Existing(State.INTACT, stamp, status.st_size, status.st_mtime_ns)
    with open(path, "rb", buffering=0) as file:
        content = file.readall()
    if name.endswith(TABLE_SUFFIX):
        state, detached = _table_state(directory, name, content, previous)
        stamp = read_stamp(detached.encode()) if detached else None
        return Existing(state, stamp, status.st_size, status.st_mtime_ns, detached)
    stamp = read_stamp(content)
    state = _state(path, content, stamp, name, previous)
    return Existing(state, stamp, status.st_size, status.st_mtime_ns)
