"""Replaces outputs that every run makes anew, such as renders, without losing an edit of one."""

import itertools
import os
import warnings
from collections.abc import Iterable
from pathlib import Path

from ..atomic import atomic_write, foreign_file_error, written_by_smalti
from ..stamps import Stamp, add_checksum
from .rules import Action, action_for
from .states import HasMark, inspect_file

# Such an output is never reused, so its stamp names no input, and only the checksum counts.
STAMP = Stamp.of("0" * 32, "0" * 64).text


def find_action(
    path: Path, has_mark: HasMark = written_by_smalti, on_edit: Action = Action.KEEP
) -> Action:
    """What writing to `path` would do to the file that is there."""
    existing = inspect_file(path, has_mark=has_mark)
    # Earlier versions and `write_picture` wrote no checksum, so an edit is only possible.
    is_unstamped = existing is not None and existing.stamp is None
    return action_for(existing, Action.SET_ASIDE if is_unstamped else on_edit)


def _check_action(path: Path, has_mark: HasMark, on_edit: Action) -> Action:
    """The same, unless that is to keep the file, which raises `FileExistsError`."""
    action = find_action(path, has_mark, on_edit)
    if action == Action.KEEP:
        raise FileExistsError(f"{path} was edited, and is kept; move it, or write elsewhere")
    if action == Action.REFUSE:
        raise foreign_file_error(path)
    return action


def check_replaceable(path: Path, has_mark: HasMark = written_by_smalti) -> None:
    """Raise `FileExistsError` if what is at `path` was edited, or is not smalti's."""
    _check_action(path, has_mark, Action.KEEP)


def set_aside(folder: Path, paths: Iterable[Path]) -> Path:
    """Move files or folders from below `folder` into a new `earlier-N` there, and return that."""
    names = (folder / f"earlier-{number}" for number in itertools.count(1))
    aside = next(name for name in names if not os.path.lexists(name))
    for path in paths:
        target = aside / path.relative_to(folder)
        target.parent.mkdir(parents=True, exist_ok=True)
        path.rename(target)
    return aside


def make_room(
    folder: Path,
    paths: list[Path],
    has_mark: HasMark = written_by_smalti,
    on_edit: Action = Action.KEEP,
) -> None:
    """Check that these paths below `folder` may be written, and set aside what may hold an edit."""
    moved = [path for path in paths if _check_action(path, has_mark, on_edit) == Action.SET_ASIDE]
    if moved:
        aside = set_aside(folder, moved)
        others = f" and {len(moved) - 1} more" if moved[1:] else ""
        warnings.warn(
            f"moved {moved[0]}{others} to {aside}, since no checksum rules out an edit",
            stacklevel=3,
        )


def write_stamped(
    path: Path, content: bytes, has_mark: HasMark = written_by_smalti, on_edit: Action = Action.KEEP
) -> None:
    """Write content that holds `STAMP`, with its checksum, after `make_room` for it."""
    content = add_checksum(content)
    make_room(path.parent, [path], has_mark, on_edit)
    with atomic_write(path, lambda _: True) as stream:
        stream.write(content)
