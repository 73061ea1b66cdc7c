"""Tasks that write files for each input, and only those that are missing or out of date."""

import contextlib
import os
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ..files.atomic import check_not_foreign, foreign_file_error, move_into_place, remove_result
from ..files.geopackage import check_not_open
from ..files.ledger.rules import plan_results
from ..files.ledger.states import Existing, Record, State, inspect_file, is_intact, read_image_type
from ..files.manifest import Entry
from ..files.marks import SIDECAR_SUFFIX
from ..files.output_directory import OutputDirectory
from ..files.picture import Picture
from ..files.stamps import Stamp, add_checksum, add_checksum_in_place, detach_stamp
from ..files.stores import measure_store
from ..files.write.tables import TABLE_SUFFIX
from ..files.write.zarr_labels import add_store_checksum
from .inputs import CHANGED, Item, Reader, Source, first_version_sha256
from .keys import stamp_of
from .scheduler import Pending, Task


class Written(NamedTuple):
    """The outcome of writing one input's results."""

    entry: Entry | None  # None if the manifest's last one stands
    is_new: bool  # False if every file was there already
    edited: str | None = None  # the message, if an edited file was kept
    refusal: str | None = None  # the message, if the input can have only some of the results


class Oversized(NamedTuple):
    """The outcome of a file that is to be worked on in tiles, once the others are done."""

    header: Any


class Suffixes(NamedTuple):
    """The names of one input's files, after its own."""

    wanted: Sequence[str]  # first the primary result, labels or a mask; then those derived from it
    others: Sequence[str]  # those that the job writes under other options
    shared: Sequence[str] = ()  # of a kind that users make too


class Outputs:
    """The files of one input, by their suffixes. It carries out the ledger's `Plan` for them."""

    picture: Picture
    stat: list[int] | None

    def __init__(self, task: "Writer", item: Item, sha256: str) -> None:
        self._task = task
        self.item = item
        self.sha256 = sha256
        self._stamp = Stamp.of(stamp_of(task.key, sha256), sha256)
        self.stamp = self._stamp.text
        self._refusal: str | None = None
        self._watched: Source | None = None

        suffixes, previous = task.suffixes_for(item), item.previous
        self._primary = suffixes.wanted[0]
        sidecar = self._primary + SIDECAR_SUFFIX
        self._found = self._inspect(suffixes, sidecar)
        self._detached = {s: e.detached_stamp for s, e in self._found.items() if e.detached_stamp}
        if previous and previous.table_stamp and not self._detached:
            for suffix in suffixes.others:  # the table was deleted; a later file is not its edit
                task.directory.remove_detached_stamp(item.name + suffix)
        if not task.replace:
            self._check_input()

        was_current = previous is not None and previous.stamp == self._stamp.key
        plan = plan_results(
            self._found,
            suffixes.wanted,
            self._stamp,
            sidecar=sidecar,
            needs_sidecar=previous is not None and item.name + sidecar in previous.outputs,
            was_current=was_current,
            replace=task.replace,
        )
        self.missing = list(plan.write)
        self._sizes = {suffix: self._found[suffix].size for suffix in plan.stay}
        self._obsolete = list(plan.remove)
        self._kept = plan.edits
        if plan.refuse is not None:
            self._remove_obsolete()
            raise foreign_file_error(self._path(plan.refuse))
        self.image_type = previous.image_type if previous and was_current else None
        if self.image_type is None and self._primary in plan.stay:  # its entry was lost
            self.image_type = read_image_type(self._path(self._primary))

    def _path(self, suffix: str) -> str:
        return self._task.directory.path(self.item.name + suffix)

    def _record(self, suffix: str) -> Record:
        """What the manifest and the folder's detached stamps say of a file."""
        name, previous = self.item.name + suffix, self.item.previous
        stamps = None
        if suffix.endswith(TABLE_SUFFIX):
            copies = (
                self._task.directory.read_detached_stamp(name),
                previous and previous.table_stamp,
            )
            stamps = tuple(filter(None, copies))
        if previous is None:
            return Record(detached_stamps=stamps)
        size = dict(zip(previous.outputs, previous.sizes or (), strict=False)).get(name)
        return Record(name in previous.outputs, size, previous.stamp, stamps)

    def _inspect(self, suffixes: Suffixes, sidecar: str) -> dict[str, Existing]:
        """The files that are there, less the user's own that are in nobody's way."""
        found = {}
        shared = {*suffixes.shared, sidecar}  # a GIS keeps its statistics in the sidecar
        for suffix in dict.fromkeys([*suffixes.wanted, *suffixes.others, sidecar]):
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

    def _is_replaceable(self, suffix: str, path: Path) -> bool:
        """Whether no edit was saved while the result was being computed."""
        check_not_open(path)
        existing = self._found.get(suffix)
        if existing and existing.is_unchanged(path):
            return True
        if is_intact(path, self._record(suffix)):  # a cluster may run a task twice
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

    def temporary(self, suffix: str) -> str:
        """A new path in the temporary folder, for `put_temporary`."""
        return os.path.join(self._task.directory.temp_dir, uuid.uuid4().hex + suffix)

    def put_temporary(self, suffix: str, path: str) -> None:
        """`put` for a TIFF, a GeoPackage or a Zarr store that lies at `path`, which is moved."""
        self._check_watched()
        self._remove_obsolete()
        check_not_open(self._path(suffix))
        is_store = os.path.isdir(path)
        (add_store_checksum if is_store else add_checksum_in_place)(path)
        size = measure_store(path)[0] if is_store else os.path.getsize(path)
        move_into_place(path, self._path(suffix), partial(self._is_replaceable, suffix))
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
        entry = Entry(
            job=self._task.job,
            name=item.name,
            input=item.path,
            outputs=[item.name + suffix for suffix in suffixes],
            sizes=[self._sizes[suffix] for suffix in suffixes],
            sha256=self.sha256,
            stat=self.stat,
            stamp=self._stamp.key,
            table_stamp=next((self._detached[s] for s in suffixes if s in self._detached), None),
            image_type=self.image_type,
        )
        return Written(entry, bool(self.missing), message, self._refusal)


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
    directory: OutputDirectory
    reader: Reader
    replace: bool

    def start(self) -> None:
        self.directory.check_reach()

    def suffixes_for(self, item: Item) -> Suffixes:
        raise NotImplementedError

    def load(self, item: Item, allowance: float) -> Written | Pending:
        """Decode the input if any result is missing; otherwise return its outcome at once."""
        found: list[Outputs] = []

        def is_wanted(sha256: str) -> bool:
            if not found:
                found.append(Outputs(self, item, sha256))
            return bool(found[0].missing)

        opened = self.reader.open(item, allowance, is_wanted)
        (outputs,) = found
        outputs.stat = opened.stat
        if opened.picture is None:
            return outputs.written()
        outputs.picture = opened.picture
        return Pending(opened.working_bytes, outputs)
