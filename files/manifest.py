"""The manifest of an output folder: one line of JSON for each input of each job.

Lines are appended during a run, and a later one overrules an earlier. A run that ends sorts them.
"""

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from .atomic import check_not_foreign, written_by_smalti
from .output_directory import OutputDirectory

NAME = "manifest.jsonl"
_KEY, _VERSION = "smalti_manifest", 1
_LINE_START = f'{{"{_KEY}"'.encode()
_USUAL_LINE = 1024  # bytes
# The saved keys, in the order of `Entry`'s fields. They stay if a field is renamed.
_ENTRY_KEYS = "job", "name", "input", "outputs", "error", "sizes", "sha256", "stat", "stamp"
_OPTIONAL_KEYS = "table_stamp", "image_type", "start_label", "side_files"  # only if they are set


class Entry(NamedTuple):
    """One line of the manifest: the results of one input, or its error."""

    job: str
    name: str
    input: str | None  # None for an array
    outputs: list[str]
    error: str | None = None
    sizes: list[int] | None = None  # of the outputs
    sha256: str | None = None  # of the input
    stat: list[int] | None = None  # the input's size, and its times of modification and change
    stamp: str | None = None
    table_stamp: str | None = None  # a copy of the CSV's detached stamp
    image_type: str | None = None  # what the input was taken for, if it was labeled
    start_label: int | None = None  # of the labels, if it is not 0
    side_files: dict[str, Any] | None = None  # by their roles: each one's path, hash and `stat`


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return True


def _is_manifest(path: Path, is_new_folder: bool) -> bool:
    """Whether the file is smalti's manifest, or what damage has left of it."""
    is_blank, has_json = True, False
    with path.open("rb") as lines:
        for line in lines:
            if _LINE_START in line:
                return True
            is_blank = is_blank and _LINE_START.startswith(line.strip(b"\0 \r\n"))
            has_json = has_json or _is_json(line)
    if is_blank and not is_new_folder:
        return True
    return not has_json and any(map(written_by_smalti, path.parent.rglob("*")))


def _is_obsolete_failure(name: str, failed_input: str = "") -> bool:
    """Whether a failure is void: its input is gone, or a folder of inputs can now be listed."""
    if not failed_input:
        return False
    try:
        os.lstat(failed_input)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    with contextlib.suppress(OSError), os.scandir(failed_input):
        return name == failed_input  # a Zarr store has a name of its own
    return False


def _key(job: str, name: str, failed_input: str | None = None) -> str:
    """The index key of an entry.

    A failure has a key of its own: the name's results may belong to another input.
    """
    return f"{job}\0{name}" if failed_input is None else f"{job}\0{name}\0{failed_input}"


def _entry(fields: dict[str, Any]) -> Entry:
    return Entry._make([*(fields[key] for key in _ENTRY_KEYS), *map(fields.get, _OPTIONAL_KEYS)])


def _record(entry: Entry) -> dict[str, object]:
    pairs = zip(_ENTRY_KEYS + _OPTIONAL_KEYS, entry, strict=True)
    return {key: value for key, value in pairs if value or key in _ENTRY_KEYS}


def _success(fields: dict[str, Any]) -> Entry | None:
    """A line's own entry; or for a failure, the last success of the same input."""
    if fields["error"] is None:
        return _entry(fields)
    return _entry(fields["previous"]) if "previous" in fields else None


def listed_entries(folder: str) -> Iterator[Entry]:
    """The successes that the folder's manifest lists, if it has one."""
    if not os.path.isfile(path := os.path.join(folder, NAME)):
        return
    with contextlib.suppress(OSError), open(path, "rb") as lines:
        for line in lines if lines.peek().startswith(_LINE_START) else ():
            with contextlib.suppress(ValueError, KeyError, TypeError):
                if entry := _success(json.loads(line)):
                    yield entry


def listed_results(folder: str) -> set[str]:
    """The paths of the results of those successes."""
    paths: set[str] = set()
    for entry in listed_entries(folder):
        with contextlib.suppress(TypeError):  # a damaged line
            paths.update(os.path.normpath(os.path.join(folder, name)) for name in entry.outputs)
    return paths


class Manifest:
    """An append-only log of entries, with an index of their byte offsets in memory."""

    def __init__(self, directory: OutputDirectory) -> None:
        self._directory, self.path = directory, Path(directory.path(NAME))
        self._offsets: dict[str, int] = {}
        self._superseded: dict[str, int] = {}  # the failures that hold a name's last success
        self._file: BinaryIO | None = None
        self._end = 0
        check_not_foreign(self.path, lambda path: _is_manifest(path, directory.is_new))
        if self.path.exists():
            self._file = self.path.open("r+b", buffering=0)
            self._load()

    def _load(self) -> None:
        """Index the existing lines, and cut off an incomplete last one."""
        with self.path.open("rb") as lines:
            for line in lines:
                if not line.endswith(b"\n"):  # torn by a kill or a full disk; `add` writes over it
                    break
                # A damaged line is dropped, and its input is looked at again.
                with contextlib.suppress(ValueError, KeyError, TypeError):
                    fields = json.loads(line)
                    if fields[_KEY] != _VERSION:
                        raise OSError(f"{self.path} has format {fields[_KEY]}; upgrade smalti")
                    self._index(fields, self._end)
                self._end += len(line)
        os.truncate(self.path, self._end)

    def _index(self, fields: dict[str, Any], offset: int) -> None:
        """Record a line's offset, and drop the lines that it overrules from the index."""
        entry, success = _entry(fields), _success(fields)
        done, failed = _key(entry.job, entry.name), _key(entry.job, entry.name, entry.input or "")
        if entry.error is None:
            self._offsets.pop(failed, None)
            self._superseded.pop(done, None)
            self._offsets[done] = offset
            return
        self._offsets[failed] = offset
        if success:
            self._superseded[done] = offset
        if (earlier := self.get(entry.job, entry.name)) and earlier.input == entry.input:
            self._offsets.pop(done, None)

    def _line(self, offset: int) -> bytes:
        assert self._file is not None
        self._file.seek(offset)
        text = b""
        while b"\n" not in text and (more := self._file.read(_USUAL_LINE)):
            text += more
        return text[: text.index(b"\n") + 1]

    def get(self, job: str, name: str) -> Entry | None:
        """The last success under this name."""
        offset = self._offsets.get(key := _key(job, name), self._superseded.get(key))
        return None if offset is None else _success(json.loads(self._line(offset)))

    def has_failed(self, entry: Entry) -> bool:
        """Whether the last line of this entry's input is a failure."""
        return _key(entry.job, entry.name, entry.input or "") in self._offsets

    def _fields(self, entry: Entry) -> dict[str, Any]:
        """The JSON object of an entry.

        A failure takes over its input's last success, whose files may still be there.
        """
        fields = {_KEY: _VERSION, **_record(entry)}
        earlier = None if entry.error is None else self.get(entry.job, entry.name)
        if earlier and earlier.input == entry.input:
            fields["previous"] = _record(earlier)
        return fields

    def add(self, entries: Sequence[Entry]) -> None:
        """Append the entries, creating the file with the first."""
        records = [self._fields(entry) for entry in entries]
        lines = [json.dumps(fields).encode() + b"\n" for fields in records]
        unwritten = b"".join(lines)
        if self._file is None and unwritten:  # never empty, so that it is always known to be ours
            self._directory.put(NAME, [unwritten], lambda _: False)
            self._file = self.path.open("r+b", buffering=0)
        elif self._file is not None:
            self._file.seek(self._end)
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
        for fields, line in zip(records, lines, strict=True):
            self._index(fields, self._end)
            self._end += len(line)

    def compact(self) -> None:
        """Rewrite the file with one line for each input, sorted, less obsolete failures."""
        kept = sorted(k for k in self._offsets if not _is_obsolete_failure(*k.split("\0", 2)[1:]))

        def lines() -> Iterator[bytes]:
            yield from (self._line(self._offsets[key]) for key in kept)
            self.close()  # Windows does not replace an open file

        if kept:
            self._directory.put(NAME, lines(), lambda _: True)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
