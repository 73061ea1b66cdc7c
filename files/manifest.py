"""The manifest of an output folder: one line of JSON for each input of each job.

Lines are appended during a run, and a later one overrules an earlier. A run that ends sorts them.
"""

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from smalti.files.outlet import Outlet
from smalti.files.writing import refuse_foreign

NAME = "manifest.jsonl"
_KEY, _VERSION = "smalti_manifest", 1
_USUAL_LINE = 1024  # bytes


class Entry(NamedTuple):
    job: str
    name: str
    input: str | None  # None for an array
    outputs: list[str]
    error: str | None = None
    sizes: list[int] | None = None  # of the outputs
    sha256: str | None = None  # of the input
    stat: list[int] | None = None  # the input's size, and its times of modification and change
    stamp: str | None = None


def _is_manifest(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(len(_KEY) + 3) == f'{{"{_KEY}"'.encode()


def _key(job: str, name: str, failed_input: str | None = None) -> str:
    """A failure has a key of its own: the name's results may belong to another input."""
    return f"{job}\0{name}" if failed_input is None else f"{job}\0{name}\0{failed_input}"


def _entry(fields: dict[str, Any]) -> Entry:
    return Entry(*(fields[name] for name in Entry._fields))


class Manifest:
    """The lines stay on disk. Only their places are held in memory."""

    def __init__(self, outlet: Outlet) -> None:
        self._outlet, self.path = outlet, Path(outlet.path(NAME))
        self._places: dict[str, int] = {}
        self._file: BinaryIO | None = None
        self._end = 0
        refuse_foreign(self.path, _is_manifest)
        if self.path.exists():
            self._file = self.path.open("r+b", buffering=0)
            self._load()

    def _load(self) -> None:
        with self.path.open("rb") as lines:
            for line in lines:
                if not line.endswith(b"\n"):  # torn by a kill or a full disk; `add` writes over it
                    break
                # A damaged line is dropped, and its input is looked at again.
                with contextlib.suppress(ValueError, KeyError, TypeError):
                    fields = json.loads(line)
                    if fields[_KEY] != _VERSION:
                        raise OSError(f"{self.path} has format {fields[_KEY]}; upgrade smalti")
                    self._note(_entry(fields), self._end)
                self._end += len(line)
        if self._end:
            os.truncate(self.path, self._end)

    def _note(self, entry: Entry, place: int) -> None:
        done, failed = _key(entry.job, entry.name), _key(entry.job, entry.name, entry.input or "")
        if entry.error is None:
            self._places.pop(failed, None)
            self._places[done] = place
            return
        self._places[failed] = place
        if (earlier := self.get(entry.job, entry.name)) and earlier.input == entry.input:
            del self._places[done]

    def _line(self, place: int) -> bytes:
        assert self._file is not None
        self._file.seek(place)
        text = b""
        while b"\n" not in text and (more := self._file.read(_USUAL_LINE)):
            text += more
        return text[: text.index(b"\n") + 1]

    def get(self, job: str, name: str) -> Entry | None:
        """The last success under this name."""
        place = self._places.get(_key(job, name))
        return None if place is None else _entry(json.loads(self._line(place)))

    def add(self, entries: Sequence[Entry]) -> None:
        lines = [json.dumps({_KEY: _VERSION, **e._asdict()}).encode() + b"\n" for e in entries]
        left = b"".join(lines)
        if self._file is None and left:  # never empty, so that it is always known to be ours
            self._outlet.put(NAME, [left], _is_manifest)
            self._file = self.path.open("r+b", buffering=0)
        elif self._file is not None:
            self._file.seek(self._end)
            while left:
                left = left[self._file.write(left) :]
        for entry, line in zip(entries, lines, strict=True):
            self._note(entry, self._end)
            self._end += len(line)

    def tidy(self) -> None:
        """Keep one line for each input, in order, and drop the failures of files that are gone."""
        failed_inputs = ((key, key.split("\0", 2)[2:]) for key in self._places)
        kept = sorted(key for key, path in failed_inputs if not any(path) or os.path.lexists(*path))

        def lines() -> Iterator[bytes]:
            yield from (self._line(self._places[key]) for key in kept)
            self.close()  # Windows does not replace an open file

        if kept:
            self._outlet.put(NAME, lines(), _is_manifest)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
