"""Tasks that write files for each input, and only those that are missing or out of date."""

import contextlib
import hashlib
import importlib.metadata
import json
import os
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ..files.atomic import check_not_foreign, move_into_place, remove_result
from ..files.encoding import SIDECAR_SUFFIX
from ..files.geopackage import POLYGONS_SUFFIX, check_not_open
from ..files.manifest import Entry
from ..files.output_directory import OutputDirectory
from ..files.picture import Picture
from ..files.stamps import (
    Stamp,
    add_checksum,
    add_checksum_in_place,
    detach_stamp,
    has_valid_checksum,
)
from ..files.stores import measure_store
from ..files.tables import TABLE_SUFFIX
from ..files.zarr_labels import add_store_checksum, read_store_stamp
from .existing import State, inspect_result
from .inputs import CHANGED, Item, Reader, Source, first_version_sha256
from .scheduler import Pending, Task


def stamp_of(*parts: str) -> str:
    """A 128-bit hash of the strings, in hexadecimal."""
    return hashlib.sha256("\0".join(parts).encode(errors="surrogatepass")).hexdigest()[:32]


def key_of(**settings: object) -> str:
    """A hash of smalti's version and of the settings that a result depends on.

    The keywords are hashed too, so renaming one makes every saved result out of date. A value
    that cannot be serialized, such as a function, gives a new hash each time.
    """

    def plain(value: object) -> object:
        return value.tolist() if hasattr(value, "tolist") else uuid.uuid4().hex

    text = json.dumps(settings, sort_keys=True, default=plain)
    return stamp_of(importlib.metadata.version("smalti"), text)


class Written(NamedTuple):
    """The outcome of writing one input's results."""

    entry: Entry | None  # None if the manifest's last one stands
    is_new: bool  # False if every file was there already
    edited: str | None = None  # the message, if an edited file was kept
    refusal: str | None = None  # the message, if the input can have only some of the results


class Oversized(NamedTuple):
    """The outcome of a file that is to be worked on in tiles, once the others are done."""

    header: Any


class Outputs:
    """The files of one input, by their suffixes.

    The first suffix is the primary result, labels or a mask, and the others are derived from it.
    Derived files that a change would contradict are removed first, so that a kill at any moment
    leaves files that agree. A sidecar is written with the primary result, and stays with it.
    """

    picture: Picture
    stat: list[int] | None

    def __init__(self, task: "Writer", item: Item, sha256: str) -> None:
        self._task, self.item, self.sha256 = task, item, sha256
        self._suffixes, all_suffixes = task.suffixes_for(item)
        self._stamp = Stamp.of(stamp_of(task.key, sha256), sha256)
        self.stamp = self._stamp.text
        self._primary = self._suffixes[0]
        self._sidecar = self._primary + SIDECAR_SUFFIX
        self._found = {
            suffix: existing
            for suffix in dict.fromkeys([*self._suffixes, *all_suffixes, self._sidecar])
            if (existing := inspect_result(task.directory, item.name + suffix, item.previous))
        }
        for suffix in self._in_state(State.FOREIGN):
            # A GIS keeps its statistics in the sidecar, and users make tables and polygons too.
            is_shared = suffix.endswith((SIDECAR_SUFFIX, TABLE_SUFFIX, POLYGONS_SUFFIX))
            if is_shared and suffix not in self._suffixes:
                del self._found[suffix]
        self._detached = {s: e.detached_stamp for s, e in self._found.items() if e.detached_stamp}
        if item.previous and item.previous.table_stamp and not self._detached:
            for suffix in all_suffixes:  # the table was deleted; a later file is not its edit
                task.directory.remove_detached_stamp(item.name + suffix)
        self._refusal: str | None = None
        self._watched: Source | None = None
        self._sizes: dict[str, int] = {}  # of the files that stay
        self._obsolete: list[str] = []
        self._kept: list[str] = []  # edited files that are to be named
        self.missing: list[str] = []
        if not task.replace:
            self._check_input()
        self._plan()

    def _path(self, suffix: str) -> str:
        return self._task.directory.path(self.item.name + suffix)

    def _in_state(self, *states: State) -> list[str]:
        return [suffix for suffix, existing in self._found.items() if existing.state in states]

    def _check_input(self) -> None:
        """Raise `FileExistsError` if the existing results belong to another input.

        Two inputs can have one name: `a/1.jpg` in one run, and `b/1.jpg` in the next. A file is
        known by its content or its path, and an array by its content alone.
        """
        previous, path = self.item.previous, self.item.path
        source = previous.input if previous else None
        for suffix in self._in_state(State.INTACT, State.EDITED):
            stamp, recorded = self._found[suffix].stamp, (previous and previous.sha256) or ""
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

    def watch(self, source: Source) -> None:
        """Write only while `source` is unchanged. For an input that is read again and again."""
        self._watched = source
        self.stat = source.stat
        self._check_watched()

    def _check_watched(self) -> None:
        """If the input has changed, take back what was written of it, and raise `ValueError`."""
        if self._watched and self._watched.has_changed():
            self._obsolete = [suffix for suffix in self._sizes if suffix in self.missing]
            self._remove_obsolete()
            raise ValueError(CHANGED)

    def _plan(self) -> None:
        """Sort the files into those that stay, go, and are to be written."""
        task, previous, primary = self._task, self.item.previous, self._primary
        own, edited = self._in_state(State.INTACT, State.DAMAGED), self._in_state(State.EDITED)
        foreign = [s for s in self._in_state(State.FOREIGN) if s in self._suffixes]
        current = [s for s in self._in_state(State.INTACT) if self._found[s].stamp == self._stamp]
        if primary in foreign or (primary in edited and not task.replace):
            self._obsolete = [s for s in own if s != self._sidecar]  # they show the original
        if foreign:
            self._remove_obsolete()
            raise FileExistsError(
                f"{self._path(foreign[0])} exists, and smalti did not write it; "
                "move it, or write elsewhere"
            )
        # An edited file is taken to agree with the primary result that it lay beside.
        is_primary_unchanged = primary in current or (
            primary not in self._in_state(State.INTACT, State.EDITED)
            and previous is not None
            and previous.stamp == self._stamp.key
        )
        had_sidecar = previous and self.item.name + self._sidecar in previous.outputs
        if had_sidecar and primary in current and self._sidecar not in current + edited:
            current.remove(primary)
        if not (task.replace or is_primary_unchanged):
            # With the manifest lost, an edit that dropped the stamp looks foreign.
            self._kept = edited + self._in_state(State.FOREIGN) * (primary in own)
            if self._kept:
                return
        staying = current
        if is_primary_unchanged:
            asked = [suffix for suffix in edited if suffix in self._suffixes]
            self._kept = [] if task.replace else asked
            staying = current + [s for s in edited if s not in asked] + self._kept
        self._sizes = {suffix: self._found[suffix].size for suffix in staying}
        self._obsolete = [s for s in own + edited if s not in staying and s != primary]
        self.missing = [suffix for suffix in self._suffixes if suffix not in staying]

    def _is_replaceable(self, suffix: str, path: Path) -> bool:
        """Whether no edit was saved while the result was being computed."""
        check_not_open(path)
        existing = self._found.get(suffix)
        if existing and existing.is_unchanged(path):
            return True
        detached = self._task.directory.read_detached_stamp(self.item.name + suffix)
        if _is_intact(path, detached):  # a cluster may run a task twice
            return True
        cause = "changed during the run" if existing else "exists, and smalti did not write it"
        raise FileExistsError(f"{path} {cause}; it is kept")

    def _remove_obsolete(self) -> None:
        while self._obsolete:
            self._task.directory.check_reach()  # a worker that outlives its run removes nothing
            path = Path(self._path(suffix := self._obsolete.pop()))
            with contextlib.suppress(FileNotFoundError):
                if self._is_replaceable(suffix, path):
                    remove_result(path, self._task.directory.temp_dir)
            if self._detached.pop(suffix, None):
                self._task.directory.remove_detached_stamp(self.item.name + suffix)

    def put(self, suffix: str, content: bytes) -> None:
        """Write a file that was encoded with `stamp`."""
        self._check_watched()
        self._remove_obsolete()
        if suffix in self._sizes:  # a sidecar that stays
            return
        directory, name = self._task.directory, self.item.name + suffix
        is_replaceable = partial(self._is_replaceable, suffix)
        check_not_open(self._path(suffix))
        if suffix.endswith(TABLE_SUFFIX):
            # The stamp comes first, so that a kill leaves no table that looks foreign.
            check_not_foreign(self._path(suffix), is_replaceable)
            self._detached[suffix] = detach_stamp(content, self.stamp)
            directory.put_detached_stamp(name, self._detached[suffix])
        else:
            content = add_checksum(content)
        self._sizes[suffix] = directory.put(name, [content], is_replaceable)

    def draft(self, suffix: str) -> str:
        """A new path in the temporary folder, for `put_draft`."""
        return os.path.join(self._task.directory.temp_dir, uuid.uuid4().hex + suffix)

    def put_draft(self, suffix: str, draft: str) -> None:
        """`put` for a TIFF, a GeoPackage or a Zarr store that lies at `draft`, which is moved."""
        self._check_watched()
        self._remove_obsolete()
        check_not_open(self._path(suffix))
        is_store = os.path.isdir(draft)
        (add_store_checksum if is_store else add_checksum_in_place)(draft)
        size = measure_store(draft)[0] if is_store else os.path.getsize(draft)
        move_into_place(draft, self._path(suffix), partial(self._is_replaceable, suffix))
        self._sizes[suffix] = size

    def refuse(self, suffix: str, reason: str) -> None:
        """Give up a missing file that this input cannot have. The others are still written."""
        self.missing.remove(suffix)
        self._refusal = f"{self.item.label}: {reason}"

    def written(self) -> Written:
        """Remove the obsolete files, and return the outcome with its manifest entry."""
        item, message = self.item, None
        if self._kept:
            names = " and ".join(map(self._path, self._kept))
            message = f"kept the edited {names}"
            if self._obsolete and self._primary in self._kept:
                message += ", and removed the files derived from the original"
            elif not self._sizes and self._primary not in self._kept:
                message += ", and computed no new result that could contradict it"
            message += "; pass replace=True (--replace) to overwrite edits"
        self._remove_obsolete()
        if not self._sizes:
            return Written(None, False, message, self._refusal)
        suffixes = sorted(self._sizes, key=lambda suffix: (len(suffix), suffix))
        found = [self._sizes[s] for s in suffixes], self.sha256, self.stat, self._stamp.key
        outputs = [item.name + suffix for suffix in suffixes]
        table_stamp = next((self._detached[s] for s in suffixes if s in self._detached), None)
        entry = Entry(self._task.job, item.name, item.path, outputs, None, *found, table_stamp)
        return Written(entry, bool(self.missing), message, self._refusal)


def _is_intact(path: Path, detached_stamp: str | None) -> bool:
    """Whether a file or a store is as smalti wrote it."""
    if path.is_dir():
        return read_store_stamp(str(path))[1]
    if detached_stamp:
        return detach_stamp(path.read_bytes(), detached_stamp) == detached_stamp
    return has_valid_checksum(path.read_bytes())


def _is_same_file(one: str | None, other: str | None) -> bool:
    with contextlib.suppress(OSError):
        return bool(one and other and (one == other or os.path.samefile(one, other)))
    return False


@dataclass
class Writer(Task):
    """A task that writes result files, and skips inputs whose results are up to date.

    `finish` gets each input's `Outputs`, puts those that are missing, and returns `written()`.
    """

    job: str
    key: str
    suffixes: Sequence[str]
    directory: OutputDirectory
    reader: Reader
    replace: bool
    all_suffixes: Sequence[str] = field(default=(), kw_only=True)  # under any of the job's options

    def start(self) -> None:
        self.directory.check_reach()

    def suffixes_for(self, item: Item) -> tuple[Sequence[str], Sequence[str]]:
        """`suffixes` and `all_suffixes`, which a task may vary with the input."""
        return self.suffixes, self.all_suffixes

    def load(self, item: Item, allowance: float) -> Written | Pending:
        """Decode the input if any result is missing; otherwise return its outcome at once."""
        found: list[Outputs | OSError] = []

        def is_wanted(sha256: str) -> bool:
            if not found:
                try:
                    found.append(Outputs(self, item, sha256))
                except OSError as error:  # held back, or the reader would blame the input
                    found.append(error)
            return isinstance(found[0], Outputs) and bool(found[0].missing)

        opened = self.reader.open(item, allowance, is_wanted)
        if isinstance(outputs := found[0], OSError):
            raise outputs
        outputs.stat = opened.stat
        if opened.picture is None:
            return outputs.written()
        outputs.picture = opened.picture
        return Pending(opened.working_bytes, outputs)
