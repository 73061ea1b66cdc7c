"""Tasks that write files for each input, and only those that are missing or out of date."""

import hashlib
import importlib.metadata
import json
import os
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from smalti.files.manifest import Entry
from smalti.files.outlet import Outlet
from smalti.files.picture import Picture
from smalti.files.writing import written_by_smalti
from smalti.graphseg.collection.items import Item, Reader
from smalti.graphseg.collection.runner import Pending, Task


def stamp_of(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="surrogatepass")).hexdigest()[:32]


def key_of(**settings: Any) -> str:
    """Changes with anything that could change a result. A function is taken to have changed."""

    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else uuid.uuid4().hex

    text = json.dumps(settings, sort_keys=True, default=plain)
    return stamp_of(importlib.metadata.version("smalti"), text)


class Written(NamedTuple):
    entry: Entry
    is_new: bool  # False if every file was there already


class Outputs:
    """The files of one input, by their suffixes."""

    picture: Picture
    stat: list[int] | None

    def __init__(self, task: "Writer", item: Item, sha256: str) -> None:
        self._task, self.item, self.sha256 = task, item, sha256
        self.stamp = stamp_of(task.key, sha256)
        self._sizes: dict[str, int] = {}
        earlier, recorded = item.earlier, {}
        if earlier and earlier.stamp == self.stamp:
            recorded = dict(zip(earlier.outputs, earlier.sizes or (), strict=False))
        for name in {item.name + suffix for suffix in task.suffixes} | recorded.keys():
            size = task.outlet.size_if_stamped(name, self.stamp)
            if size and size == recorded.get(name, size):
                self._sizes[name] = size
        self.missing = [suffix for suffix in task.suffixes if item.name + suffix not in self._sizes]

    def refuse_another_s(self) -> None:
        """Two inputs can have one name: `a/1.jpg` in one run, and `b/1.jpg` in the next."""
        earlier, outlet = self.item.earlier, self._task.outlet
        if (
            earlier
            and earlier.input not in (None, self.item.path)
            and earlier.sha256 != self.sha256
            and os.path.exists(str(earlier.input))
            and any(os.path.exists(outlet.path(name)) for name in earlier.outputs)
            and not (self.item.path and os.path.samefile(str(earlier.input), self.item.path))
        ):
            raise FileExistsError(
                f"{outlet.path(earlier.outputs[0])} is the result of {earlier.input}; "
                "write elsewhere, or pass replace=True (--replace)"
            )

    def put(self, suffix: str, content: bytes) -> None:
        name, earlier = self.item.name + suffix, self.item.earlier

        def is_ours(path: Path) -> bool:
            is_listed = earlier is not None and name in earlier.outputs
            # A power cut can leave a renamed file empty.
            return written_by_smalti(path) or (is_listed and path.lstat().st_size == 0)

        self._sizes[name] = self._task.outlet.put(name, [content], is_ours)

    def written(self) -> Written:
        names, item = sorted(self._sizes, key=lambda name: (len(name), name)), self.item
        found = [self._sizes[name] for name in names], self.sha256, self.stat, self.stamp
        entry = Entry(self._task.job, item.name, item.path, names, None, *found)
        return Written(entry, bool(self.missing))


@dataclass
class Writer(Task):
    """`finish` gets each input's `Outputs`, puts those that are missing, and returns `written`."""

    job: str
    key: str
    suffixes: Sequence[str]
    outlet: Outlet
    reader: Reader
    replace: bool

    def start(self) -> None:
        self.outlet.check_reach()

    def load(self, item: Item, allowance: float) -> Any:
        found: list[Outputs] = []

        def is_wanted(sha256: str) -> bool:
            if not found:
                found.append(Outputs(self, item, sha256))
            return bool(found[0].missing)

        opened = self.reader.open(item, allowance, is_wanted)
        outputs = found[0]
        outputs.stat = opened.stat
        if opened.picture is None:
            return outputs.written()
        if not self.replace:
            outputs.refuse_another_s()
        outputs.picture = opened.picture
        return Pending(opened.need, outputs)
