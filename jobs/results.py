"""Tasks that write files for each input, and only those that are missing or out of date."""

import contextlib
import os
import uuid
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ..files.atomic import check_not_foreign, foreign_file_error, move_into_place, remove_result
from ..files.geopackage import check_not_open
from ..files.ledger.rules import Plan, plan_measurements, plan_results
from ..files.ledger.states import is_intact, read_image_type
from ..files.manifest import Entry
from ..files.marks import SIDECAR_SUFFIX
from ..files.output_directory import OutputDirectory
from ..files.picture import Picture
from ..files.stamps import Stamp, add_checksum, add_checksum_in_place, detach_stamp
from ..files.stores import measure_store
from ..files.write.tables import TABLE_SUFFIX
from ..files.write.zarr_labels import add_store_checksum
from .found_files import FoundFiles, Suffixes
from .inputs import CHANGED, Item, Reader, Source
from .keys import stamp_of
from .scheduler import Pending, Task
from .side_files import LABELS, SideFile

_SHARED_DIGITS = 24  # of a stamp's key; the others stand for the options of one kind of file


class Written(NamedTuple):
    """The outcome of writing one input's results."""

    entry: Entry | None  # None if the manifest's last one stands
    is_new: bool  # False if every file was there already
    edited: str | None = None  # the message, if an edited file was kept
    refusal: str | None = None  # the message, if the input can have only some of the results


class Oversized(NamedTuple):
    """The outcome of a file that is to be worked on in tiles, once the others are done."""

    header: Any


class Outputs(FoundFiles):
    """The files of one input, by their suffixes. It carries out the ledger's `Plan` for them."""

    picture: Picture
    stat: list[int] | None

    def __init__(self, task: "Writer", item: Item, sha256: str) -> None:
        suffixes, previous = task.suffixes_for(item), item.previous
        super().__init__(task.directory, item, sha256, suffixes)
        self._task = task
        self._refusal: str | None = None
        self._watched: list[Source] = []
        self.start_label = suffixes.start_label
        self.side_files = task.side_files(item)
        self._detached = {s: e.detached_stamp for s, e in self._found.items() if e.detached_stamp}
        if previous and previous.table_stamp and not self._detached:
            for suffix in suffixes.others:  # the table was deleted; a later file is not its edit
                task.directory.remove_detached_stamp(item.name + suffix)
        if not task.replace:
            self._check_input()
            if self._has_correction():
                self._use_correction()

        hashes = [f"{role} {side.sha256}" for role, side in self.side_files.items()]
        numbering = [f"from {self.start_label}"] if self.start_label else []
        self._stamp = Stamp.of(stamp_of(task.key, sha256, *hashes, *numbering), sha256)
        self.stamp = self._stamp.text
        was_current = previous is not None and previous.stamp == self._stamp.key
        plan = self._plan(was_current)
        self.missing = list(plan.write)
        self._sizes = {suffix: self._found[suffix].size for suffix in plan.stay}
        self._obsolete = list(plan.remove)
        self._kept = plan.edits
        if plan.refuse is not None or self._is_corrected:
            self._remove_obsolete()
        if plan.refuse is not None:
            raise foreign_file_error(self._path(plan.refuse))
        self.image_type = previous.image_type if previous and was_current else None
        if self.image_type is None and self._primary in plan.stay and not self._is_corrected:
            self.image_type = read_image_type(self._path(self._primary))  # its entry was lost

    @property
    def _is_corrected(self) -> bool:
        return LABELS in self.side_files

    def _use_correction(self) -> None:
        """Derive the other results from the edited one, if the task can read it."""
        try:
            corrected = self._task.open_corrected(self.item, self._path(self._primary))
            if corrected and corrected.sha256:
                self.side_files = {LABELS: corrected}
        except ValueError as error:
            self._refusal = str(error)

    def _stamp_for(self, suffix: str) -> Stamp:
        own, key = self._suffixes.settings.get(suffix), self._stamp.key
        return self._stamp._replace(key=key[:_SHARED_DIGITS] + (own or key)[_SHARED_DIGITS:])

    def begin(self, suffix: str) -> None:
        """Make `stamp` that of this file, which may have options of its own."""
        self.stamp = self._stamp_for(suffix).text

    def _is_current(self, suffix: str, stamp: Stamp | None) -> bool:
        """A file that is not asked for is current with any options of its own."""
        if stamp is None or suffix in self._suffixes.wanted:
            return stamp == self._stamp_for(suffix)
        return stamp.key[:_SHARED_DIGITS] == self._stamp.key[:_SHARED_DIGITS]

    def _plan(self, was_current: bool) -> Plan:
        wanted, previous, replace = self._suffixes.wanted, self.item.previous, self._task.replace
        sidecar = self._primary + SIDECAR_SUFFIX
        found = {
            suffix: own._replace(stamp=self._stamp if self._is_current(suffix, own.stamp) else None)
            for suffix, own in self._found.items()
        }
        if not self._primary:
            return plan_measurements(found, wanted, self._stamp, replace=replace)
        if self._is_corrected:
            kept = [suffix for suffix in (self._primary, sidecar) if found.pop(suffix, None)]
            plan = plan_measurements(found, wanted[1:], self._stamp, replace=False)
            return plan._replace(stay=[*kept, *plan.stay], edits=[self._primary, *plan.edits])
        return plan_results(
            found,
            wanted,
            self._stamp,
            sidecar=sidecar,
            needs_sidecar=previous is not None and self.item.name + sidecar in previous.outputs,
            was_current=was_current,
            replace=replace,
        )

    def watch(self, source: Source) -> None:
        """Write only while `source` and the side files, which are read often, are unchanged."""
        self._watched = [source, *(side.source for side in self.side_files.values())]
        self.stat = source.stat
        self._check_watched()

    def _check_watched(self) -> None:
        """If the input has changed, take back what was written of it, and raise `ValueError`."""
        if any(source.has_changed() for source in self._watched):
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
            self._directory.check_reach()  # a worker that outlives its run removes nothing
            path = Path(self._path(suffix := self._obsolete.pop()))
            with contextlib.suppress(FileNotFoundError):
                if self._is_replaceable(suffix, path):
                    remove_result(path, self._directory.temp_dir)
            if self._detached.pop(suffix, None):
                self._directory.remove_detached_stamp(self.item.name + suffix)

    def put(self, suffix: str, content: bytes) -> None:
        """Write a file that was encoded with `stamp`."""
        self._check_watched()
        self._remove_obsolete()
        if suffix in self._sizes:  # a sidecar that stays
            return
        directory, name = self._directory, self.item.name + suffix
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
        return os.path.join(self._directory.temp_dir, uuid.uuid4().hex + suffix)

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
            if self._is_corrected and self._sizes.keys() - self._kept:
                message += ", and the other files now describe those labels"
            elif self._obsolete and self._primary in self._kept:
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
            start_label=self.start_label or None,
            side_files={role: side.record() for role, side in self.side_files.items()} or None,
        )
        if self._is_corrected:
            entry = self._with_original(entry, suffixes.index(self._primary))
        return Written(entry, bool(self.missing), message, self._refusal)

    def _with_original(self, entry: Entry, place: int) -> Entry:
        """The entry with what is known of the primary result as it was written, before its edit."""
        previous = self.item.previous or Entry(entry.job, entry.name, entry.input, [])
        sizes = list(entry.sizes or ())
        sizes[place] = self._record(self._primary).size or sizes[place]
        return entry._replace(
            sizes=sizes,
            stamp=previous.stamp,
            image_type=previous.image_type,
            start_label=previous.start_label,
        )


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

    def side_files(self, item: Item) -> dict[str, SideFile]:
        """The other files that the item's results depend on, by their roles."""
        return {}

    def open_corrected(self, item: Item, path: str) -> SideFile | None:
        """The edited primary result, if the task can derive the other results from it."""
        return None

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
