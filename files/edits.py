"""Replaces outputs that every run makes anew, such as renders, without losing an edit of one."""

import itertools
import os
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

from .atomic import atomic_write, check_not_foreign, written_by_smalti
from .stamps import Stamp, add_checksum, has_valid_checksum, is_damaged, read_stamp

# Such an output is never reused, so its stamp names no input, and only the checksum counts.
STAMP = Stamp.of("0" * 32, "0" * 64).text

HasMark = Callable[[Path], bool]  # whether a file names smalti as its writer


def is_intact(path: Path) -> bool:
    """Whether the file is byte for byte as smalti wrote it."""
    return path.is_file() and has_valid_checksum(path.read_bytes())


def is_edited(path: Path) -> bool:
    """Whether the file has a stamp and has changed since, other than by being damaged."""
    content = path.read_bytes() if path.is_file() else b""
    return bool(read_stamp(content)) and not has_valid_checksum(content) and not is_damaged(content)


def _has_stamp(path: Path) -> bool:
    return path.is_file() and read_stamp(path.read_bytes()) is not None


def check_replaceable(path: Path, has_mark: HasMark = written_by_smalti) -> None:
    """Raise `FileExistsError` if what is at `path` was edited, or is not smalti's."""
    if is_edited(path):
        raise FileExistsError(f"{path} was edited, and is kept; move it, or write elsewhere")
    check_not_foreign(path, lambda found: has_mark(found) or _has_stamp(found))


def set_aside(folder: Path, paths: Iterable[Path]) -> Path:
    """Move files or folders from below `folder` into a new `earlier-N` there, and return that."""
    names = (folder / f"earlier-{number}" for number in itertools.count(1))
    aside = next(name for name in names if not os.path.lexists(name))
    for path in paths:
        target = aside / path.relative_to(folder)
        target.parent.mkdir(parents=True, exist_ok=True)
        path.rename(target)
    return aside


def make_room(folder: Path, paths: list[Path], has_mark: HasMark = written_by_smalti) -> None:
    """Check that these paths below `folder` may be written, and set aside files with no checksum.

    Earlier versions wrote such files, and so does `write_picture`. Any of them may hold an edit.
    """
    for path in paths:
        check_replaceable(path, has_mark)
    if unverified := [path for path in paths if path.is_file() and not _has_stamp(path)]:
        aside = set_aside(folder, unverified)
        others = f" and {len(unverified) - 1} more" if unverified[1:] else ""
        warnings.warn(
            f"moved {unverified[0]}{others} to {aside}, since no checksum rules out an edit",
            stacklevel=3,
        )


def write_stamped(path: Path, content: bytes, has_mark: HasMark = written_by_smalti) -> None:
    """Write content that holds `STAMP`, with its checksum, after `make_room` for it."""
    content = add_checksum(content)
    make_room(path.parent, [path], has_mark)
    with atomic_write(path, _has_stamp) as stream:
        stream.write(content)
