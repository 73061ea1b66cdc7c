"""Classifies the file that a run finds under a result's name."""

import enum
import os
import re
import stat
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from ..atomic import written_by_smalti
from ..geopackage import find_journals
from ..marks import HEAD, IMAGE_TYPE_KEY
from ..stamps import (
    Stamp,
    detach_stamp,
    has_original_layout,
    has_valid_checksum,
    is_damaged,
    read_intact_stamp,
    read_stamp,
)
from ..stores import STORE_SUFFIX, measure_store, read_node
from ..write.zarr_labels import is_store_damaged, read_store_stamp

_MAX_BYTES_AT_ONCE = 32 << 20

HasMark = Callable[[Path], bool]  # whether a file names smalti as its writer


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


class Record(NamedTuple):
    """What is known of a result from outside it, such as from a manifest."""

    is_listed: bool = False
    size: int | None = None
    key: str | None = None  # of its stamp
    detached_stamps: tuple[str, ...] | None = None  # for a format that cannot hold a stamp


def _state(
    path: Path, content: bytes, stamp: Stamp | None, record: Record, has_mark: HasMark
) -> State:
    """Classify a file by its checksum, its stamp and the record."""
    if has_valid_checksum(content):
        return State.EDITED if any(map(os.path.getsize, find_journals(path))) else State.INTACT
    if not (stamp or record.is_listed or has_mark(path)):
        return State.FOREIGN
    if is_damaged(content):
        return State.DAMAGED
    if stamp is None or stamp.input is not None:
        return State.EDITED
    # Version 0.1.0 wrote no checksum. The size in its manifest and the layout are all that tell.
    is_resized = record.key == stamp.key and record.size not in (None, len(content))
    return State.INTACT if not is_resized and has_original_layout(content) else State.EDITED


def _detached_state(content: bytes, copies: tuple[str, ...]) -> tuple[State, str | None]:
    """Classify a file by any copy of its detached stamp, and return that stamp too."""
    stamps = [text for text in copies if read_stamp(text.encode())]
    for text in stamps:
        if detach_stamp(content, text) == text:
            return State.INTACT, text
    if not stamps:
        return State.FOREIGN, None
    # One that is cut short is kept: it cannot be told from one whose last rows were deleted.
    return State.DAMAGED if is_damaged(content) else State.EDITED, stamps[0]


def _inspect_store(path: str, record: Record) -> Existing:
    """Classify Zarr labels by the checksum of all their files."""
    size, mtime_ns = measure_store(path)
    stamp, is_intact = read_store_stamp(path)
    if is_intact:
        state = State.INTACT
    elif not (stamp or record.is_listed):
        state = State.FOREIGN
    else:
        state = State.DAMAGED if is_store_damaged(path) else State.EDITED
    return Existing(state, stamp, size, mtime_ns)


def inspect_file(
    given: str | PathLike[str], record: Record | None = None, has_mark: HasMark = written_by_smalti
) -> Existing | None:
    """The state of the file or the Zarr store at a path, or None if there is none."""
    path = os.fspath(given)
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    record = record or Record()
    if stat.S_ISDIR(status.st_mode) and path.endswith(STORE_SUFFIX):
        return _inspect_store(path, record)
    if not stat.S_ISREG(status.st_mode):
        return Existing(State.FOREIGN, None, 0, 0)
    is_large = status.st_size > _MAX_BYTES_AT_ONCE and not find_journals(path)
    if is_large and (stamp := read_intact_stamp(path)):
        return Existing(State.INTACT, stamp, status.st_size, status.st_mtime_ns)
    with open(path, "rb", buffering=0) as file:
        content = file.readall()
    if record.detached_stamps is not None:
        state, detached = _detached_state(content, record.detached_stamps)
        stamp = read_stamp(detached.encode()) if detached else None
        return Existing(state, stamp, status.st_size, status.st_mtime_ns, detached)
    stamp = read_stamp(content)
    state = _state(Path(path), content, stamp, record, has_mark)
    return Existing(state, stamp, status.st_size, status.st_mtime_ns)


def is_intact(path: str | PathLike[str], record: Record | None = None) -> bool:
    """Whether a file or a store is as smalti wrote it."""
    existing = inspect_file(path, record)
    return existing is not None and existing.state == State.INTACT


def read_image_type(path: str) -> str | None:
    """The type of image that a label file or store was computed from, if it says."""
    if os.path.isdir(path):
        node = read_node(path)
        return node.attributes.get(IMAGE_TYPE_KEY) if node else None
    with open(path, "rb") as file:
        found = re.search(rf'"{IMAGE_TYPE_KEY}": "(\w+)"'.encode(), file.read(HEAD))
    return found[1].decode() if found else None
