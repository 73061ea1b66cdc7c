"""What an output folder already holds under the names of one input's results."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..files.ledger.states import Existing, Record, State, inspect_file
from ..files.marks import SIDECAR_SUFFIX
from ..files.output_directory import OutputDirectory
from ..files.write.tables import TABLE_SUFFIX
from .inputs import Item, first_version_sha256


class Suffixes(NamedTuple):
    """The names of one input's files, after its own."""

    wanted: Sequence[str]  # first any primary result, labels or a mask; then those derived from it
    others: Sequence[str]  # those that the job writes under other options
    shared: Sequence[str] = ()  # of a kind that users make too
    has_primary: bool = True
    settings: Mapping[str, str] = {}  # a hash of the options that bear on one file alone
    start_label: int = 0  # of the primary result


def _is_same_file(one: str | None, other: str | None) -> bool:
    with contextlib.suppress(OSError):
        return bool(one and other and (one == other or os.path.samefile(one, other)))
    return False


class FoundFiles:
    """The state of each of an input's files, by its suffix, from before anything is written."""

    def __init__(
        self, directory: OutputDirectory, item: Item, sha256: str, suffixes: Suffixes
    ) -> None:
        self._directory = directory
        self.item = item
        self.sha256 = sha256
        self._suffixes = suffixes
        self._primary = suffixes.wanted[0] if suffixes.has_primary else ""
        self._found = self._inspect()

    def _path(self, suffix: str) -> str:
        return self._directory.path(self.item.name + suffix)

    def _record(self, suffix: str) -> Record:
        """What the manifest and the folder's detached stamps say of a file."""
        name, previous = self.item.name + suffix, self.item.previous
        stamps = None
        if suffix.endswith(TABLE_SUFFIX):
            copies = (
                self._directory.read_detached_stamp(name),
                previous and previous.table_stamp,
            )
            stamps = tuple(filter(None, copies))
        if previous is None:
            return Record(detached_stamps=stamps)
        size = dict(zip(previous.outputs, previous.sizes or (), strict=False)).get(name)
        return Record(name in previous.outputs, size, previous.stamp, stamps)

    def _inspect(self) -> dict[str, Existing]:
        """The files that are there, less the user's own that are in nobody's way."""
        found, suffixes = {}, self._suffixes
        sidecars = [self._primary + SIDECAR_SUFFIX] if self._primary else []
        shared = {*suffixes.shared, *sidecars}  # a GIS keeps its statistics in the sidecar
        for suffix in dict.fromkeys([*suffixes.wanted, *suffixes.others, *sidecars]):
            if not os.path.lexists(path := self._path(suffix)):
                continue
            existing = inspect_file(path, self._record(suffix))
            is_unwanted = suffix in shared and suffix not in suffixes.wanted
            if existing and not (existing.state == State.FOREIGN and is_unwanted):
                found[suffix] = existing
        return found

    def _check_input(self) -> None:
        """Raise `FileExistsError` if the existing results belong to another input.

        Two inputs can have one name: `a/1.jpg` in one run, and `b/1.jpg` in the next. A file is
        known by its content or its path, and an array by its content alone.
        """
        previous, path = self.item.previous, self.item.path
        source = previous.input if previous else None
        recorded = (previous and previous.sha256) or ""
        for suffix, (state, stamp, *_) in self._found.items():
            if state not in (State.INTACT, State.EDITED):
                continue
            digest = (stamp and stamp.input) or recorded
            is_recorded = recorded.startswith(digest)
            if self.sha256.startswith(digest) or (is_recorded and _is_same_file(source, path)):
                continue
            if path is None and first_version_sha256(self.item) == digest:
                continue
            other = source if is_recorded and source else "another input"
            raise FileExistsError(
                f"{self._path(suffix)} is the result of {other}; "
                "write elsewhere, or pass replace=True (--replace)"
            )

    def _has_correction(self) -> bool:
        """Whether the primary result was edited, and is of the input as it is now."""
        existing, previous = self._found.get(self._primary), self.item.previous
        if existing is None or existing.state != State.EDITED:
            return False
        digest = (existing.stamp and existing.stamp.input) or (previous and previous.sha256)
        return self.sha256.startswith(digest or "")
