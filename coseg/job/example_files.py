"""The examples of a co-segmentation job: files in a folder, or a mapping from images' names."""

import json
import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from ...files.read.images import IMAGE_SUFFIXES
from ...jobs.inputs import Item, Reader
from ...jobs.scheduler import Failure, Task, run
from ...jobs.worker_pool import WorkerPool
from ..cache import RecordCache
from ..clicks import grow_marks
from ..examples import Example, Marking, Marks, check_example
from ..records import tokens_of
from ..sources import source_of

Examples: TypeAlias = str | os.PathLike[str] | Mapping[str, Example]

_ROLES = ".mask", ".for", ".against"


def check_examples(examples: Examples | None) -> Examples:
    """Check what can be checked before the images are listed."""
    if isinstance(examples, str | os.PathLike):
        if not os.path.isdir(examples):
            raise ValueError(f"examples (--examples) must be a folder, and {examples} is not")
    elif not isinstance(examples, Mapping | None):
        raise TypeError("examples must be a folder, or a dict from images' names to their examples")
    return {} if examples is None else examples


def _clicks(path: Path) -> Example:
    try:
        clicks = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not JSON: {error}") from None
    sides = clicks if isinstance(clicks, dict) else {"for": clicks}
    if not all(isinstance(points, list) for points in sides.values()):
        raise ValueError(f'{path} must be like {{"for": [[row, column]], "against": []}}')
    return sides


def _files_by_image(folder: Path, items: list[Item], output: Path) -> dict[str, dict[str, Path]]:
    """For each image that has example files, their paths by role. No result is an example."""
    if folder.samefile(output):
        raise ValueError("examples (--examples) is the output folder; copy the masks elsewhere")
    root, output = folder.resolve(), output.resolve()
    paths = {item.name: item.path for item in items}
    by_stem: dict[str, list[str]] = defaultdict(list)
    for name in paths:
        by_stem[os.path.splitext(name)[0]].append(name)
    found: dict[str, dict[str, Path]] = defaultdict(dict)
    for path in sorted(folder.rglob("*")):
        relative, suffix = path.relative_to(folder), path.suffix.lower()
        is_result = output.is_relative_to(root) and (root / relative).is_relative_to(output)
        if is_result or any(part[0] == "." for part in relative.parts):
            continue
        if not path.is_file() or suffix not in (*IMAGE_SUFFIXES, ".json"):
            continue
        stem = relative.with_suffix("").as_posix()
        role = ".clicks" if suffix == ".json" else next(filter(stem.endswith, _ROLES), ".mask")
        stem = stem.removesuffix(role)
        names = [stem] if stem in paths else by_stem.get(stem, [])
        if any((own := paths[name]) and path.samefile(own) for name in names):
            continue  # the examples lie among the images, and this is an image
        if len(names) != 1:
            problem = f"fits {' and '.join(names)}" if names else "fits none of the images"
            raise ValueError(f"the example {path} {problem}; for a.jpg, name it a.jpg.mask.png")
        if (other := found[names[0]].setdefault(role, path)) != path:
            raise ValueError(f"{other} and {path} are examples for one image; keep one of them")
    if not found:
        raise ValueError(f"found no examples in {folder}; for a.jpg, add a mask a.jpg.mask.png")
    return found


def _example_of(files: dict[str, Path]) -> Example:
    """The example that one image's files make."""
    if len(files) > 1 and not files.keys() <= {".for", ".against"}:
        names = " and ".join(map(str, files.values()))
        raise ValueError(f"{names} are examples for one image; keep a mask, strokes or clicks")
    if ".clicks" in files:
        return _clicks(files[".clicks"])
    strokes: dict[str, Marking] = {role[1:]: path for role, path in files.items()}
    return files.get(".mask", strokes)


def _with_absolute_paths(example: Example) -> Example:
    """The example as a worker with another working directory needs it."""
    if isinstance(example, Mapping):
        return {side: _absolute(marking) for side, marking in example.items()}
    return _absolute(example)


def _absolute(marking: Marking) -> Marking:
    return Path(marking).absolute() if isinstance(marking, str | os.PathLike) else marking


@dataclass
class _ExampleReader(Task):
    """Checks an example against its image. It is a task, since a decoder may crash on either.

    An item's `extra` is its example, and what a message calls that.
    """

    reader: Reader

    def load(self, item: Item, allowance: float) -> Marks:
        example, label = item.extra
        picture = self.reader.open(item, allowance, None).picture
        assert picture is not None
        shape = source_of(item, picture).read()[0].shape[:2]
        return check_example(example, shape, label)


@dataclass
class _ClickGrower(Task):
    """An item's `extra` is its marks with its image's hash, and what a message calls them."""

    reader: Reader
    cache: RecordCache

    def load(self, item: Item, allowance: float) -> Marks:
        (marks, sha256), _ = item.extra
        picture = self.reader.open(item, allowance, None).picture
        assert picture is not None
        return grow_marks(marks, source_of(item, picture), tokens_of(self.cache.features(sha256)))


def read_examples(
    examples: Examples, items: list[Item], reader: Reader, output: Path, pool: WorkerPool
) -> tuple[dict[str, Marks], list[Item]]:
    """Each example by its image's name, and the items that are not example files themselves."""
    if isinstance(examples, Mapping):
        given = {name: (one, f"examples[{name!r}]") for name, one in examples.items()}
    else:
        files = _files_by_image(Path(examples), items, output)
        given = {
            name: (_example_of(own), " and ".join(map(str, own.values())))
            for name, own in files.items()
        }
        used = {os.path.realpath(path) for own in files.values() for path in own.values()}
        items = [item for item in items if not item.path or os.path.realpath(item.path) not in used]
    by_name = {item.name: item for item in items}
    marked = []
    for name, (example, label) in given.items():
        if name not in by_name:
            hint = f"; use names like {items[0].name!r}" if items else ""
            raise ValueError(f"{label} fits none of the images{hint}")
        marked.append(by_name[name]._replace(extra=(_with_absolute_paths(example), label)))
    return _marks_by_name(_ExampleReader(reader), marked, pool), items


def grow_examples(
    examples: dict[str, Marks],
    described: list[Item],
    reader: Reader,
    cache: RecordCache,
    pool: WorkerPool,
) -> dict[str, Marks]:
    """The examples with their clicks grown. An item's `extra` is its hash."""
    clicked = [
        item._replace(extra=((examples[item.name], item.extra), f"the marks on {item.name}"))
        for item in described
        if item.name in examples and not examples[item.name].is_complete
    ]
    return examples | _marks_by_name(_ClickGrower(reader, cache), clicked, pool)


def _marks_by_name(task: Task, items: list[Item], pool: WorkerPool) -> dict[str, Marks]:
    marks = {}
    for finished in run(task, items, pool):
        for item, outcome in finished:
            if isinstance(outcome, Failure):
                raise outcome.kind(f"cannot use {item.extra[1]} as an example: {outcome.message}")
            marks[item.name] = outcome
    return marks
