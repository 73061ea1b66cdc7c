"""The summaries of a co-segmentation's folder: `agreement.json`, the COCO file, contact sheets.

Like any other result, each has a stamp with a checksum, and one that was edited is kept.
"""

import contextlib
import json
import os
import re
from collections.abc import Callable
from pathlib import Path

from ...files import bundles
from ...files.atomic import check_not_foreign
from ...files.ledger.rules import Action, action_for
from ...files.ledger.states import State, inspect_file, is_intact
from ...files.output_directory import STATE, OutputDirectory
from ...files.stamps import Stamp, add_checksum, has_valid_checksum, is_damaged, read_stamp
from ...files.write.encoding import encode_json
from ...jobs.inputs import Item
from ...jobs.keys import stamp_of
from ...jobs.scheduler import Failure, run
from ...jobs.session import JobProgress, Session
from ..cache import RecordCache
from ..consensus.grouping import ABSENT
from . import contact_sheets
from .coco import encode_data_set
from .contact_sheets import SheetWriter, Thumbnail, sheet_name

AGREEMENT, SOLUTION = "agreement.json", f"{STATE}/beliefs"
INSTANCES = "instances.json"
_DATA_SET_START = b'{"info": {"smalti_format"'
_SHEET_NAME = re.compile(r"contact-sheet(-\d+)?\.png")


def _sheet_names(directory: OutputDirectory) -> list[str]:
    return sorted(filter(_SHEET_NAME.fullmatch, os.listdir(directory.folder)))


def _stamp(*parts: str) -> Stamp:
    """A summary has no one input, so both of its hashes are of what it shows."""
    key = stamp_of(*parts)
    return Stamp.of(key, key)


def _encode_agreement(content: dict[str, object]) -> bytes:
    stamp = _stamp(json.dumps(content))
    return add_checksum(encode_json("agreement", 1, {"smalti_stamp": stamp.text, **content}))


def _is_damaged_agreement(content: bytes) -> bool:
    """Whether a crash has cut the file short, or left zeros in it."""
    with contextlib.suppress(ValueError):
        json.loads(content)
        return False
    start = encode_json("agreement", 1, {}).removesuffix(b"\n}")
    is_cut = start.startswith(content[: len(start)]) and b"\n}" not in content
    return is_cut or bytes(8) in content


def _stamp_if_original(directory: OutputDirectory, content: bytes) -> None:
    """Stamp an `agreement.json` from a version that wrote no stamp, if it is still as written.

    It is so if its layout is smalti's, and it says only what the saved solution does.
    """
    with contextlib.suppress(ValueError, KeyError, TypeError):  # either file may be in any state
        saved = bundles.load(directory.path(SOLUTION))
        scores = saved["agreement"].round(4).tolist()
        solved = set(zip(scores, saved.get("groups", [0] * len(scores)), strict=True))
        given = json.loads(content)
        images = dict(given["images"])
        groups = dict(given.get("groups", dict.fromkeys(images, 0)))
        original: dict[str, object] = {"images": images}
        if "groups" in saved:
            present = {name: group != ABSENT for name, group in groups.items()}
            original |= {"present": present, "groups": groups}
        is_solved = all((images[name], groups[name]) in solved for name in images | groups)
        if is_solved and content == encode_json("agreement", 1, original):
            directory.put(AGREEMENT, [_encode_agreement(original)])


def prepare_summaries(directory: OutputDirectory, n_images: int) -> set[str]:
    """Check the summaries before any work, and return the paths of the sheets that are there.

    Where a co-segmentation has been written, damaged ones are deleted. Elsewhere, files of these
    names are somebody else's, and `FileExistsError` is raised if one is in the way.
    """
    if not os.path.exists(directory.path(SOLUTION)):
        pages = range(1, 2 + (n_images - 1) // contact_sheets.TILES_PER_SHEET)
        for name in (AGREEMENT, *map(sheet_name, pages)):
            check_not_foreign(directory.path(name))
        return set()
    sheets = [Path(directory.path(name)) for name in _sheet_names(directory)]
    for sheet in sheets:
        if is_damaged(sheet.read_bytes()):
            sheet.unlink()
    if (path := Path(directory.path(AGREEMENT))).exists():
        if _is_damaged_agreement(content := path.read_bytes()):
            path.unlink()
        elif read_stamp(content) is None:
            _stamp_if_original(directory, content)
    return set(map(os.path.realpath, sheets))


def _report_edit(session: Session, name: str) -> None:
    message = (
        f"kept the edited {session.directory.path(name)}, which may be out of date; "
        "move it, or pass replace=True (--replace) to overwrite edits"
    )
    session.report.errors[name] = message
    session.report.edited.add(name)
    session.notify(JobProgress("Summaries", error=message))


def write_agreement(session: Session, content: dict[str, object], replace: bool) -> None:
    """Write `agreement.json`, unless it was edited."""

    def is_replaceable(path: Path) -> bool:
        return replace or is_intact(path)

    try:
        session.directory.put(AGREEMENT, [_encode_agreement(content)], is_replaceable)
    except FileExistsError:
        _report_edit(session, AGREEMENT)


def _is_own_data_set(path: Path) -> bool:
    """Whether a COCO file is as smalti wrote it, or as a crash left it."""
    content = path.read_bytes()
    is_cut = content.startswith(_DATA_SET_START) and not content.rstrip().endswith(b"}")
    return has_valid_checksum(content) or is_cut or not content or bytes(8) in content


def write_data_set(
    session: Session, masks: dict[str, str], groups: dict[str, int], is_wanted: bool, replace: bool
) -> None:
    """Write the COCO file of these mask files. One from an earlier run is kept up to date."""
    if not is_wanted and not is_intact(session.directory.path(INSTANCES)):
        return
    members = encode_data_set(masks, groups, session.pool.workers)
    info = {"smalti_format": "coco", "version": 1, "smalti_stamp": _stamp(members).text}
    content = add_checksum(f'{{"info": {json.dumps(info)},\n{members}}}\n'.encode())
    try:
        session.directory.put(INSTANCES, [content], lambda path: replace or _is_own_data_set(path))
    except FileExistsError:
        _report_edit(session, INSTANCES)


def check_data_set(directory: OutputDirectory) -> None:
    """Raise `FileExistsError` if somebody else's file has the COCO file's name."""
    check_not_foreign(
        directory.path(INSTANCES),
        lambda path: _is_own_data_set(path) or read_stamp(path.read_bytes()) is not None,
    )


def _sheets_to_draw(
    session: Session, pages: list[list[Thumbnail]], key: str, replace: bool
) -> list[Item]:
    """The work items of the sheets that are out of date. Those beyond the last are deleted."""
    items, directory = [], session.directory
    by_name = {sheet_name(page): shown for page, shown in enumerate(pages, 1)}
    for name in dict.fromkeys([*by_name, *_sheet_names(directory)]):
        existing, shown = inspect_file(directory.path(name)), by_name.get(name)
        action = action_for(existing, Action.KEEP)
        if action == Action.REFUSE and not shown:
            continue
        if action != Action.REPLACE and not replace:
            _report_edit(session, name)
        elif not shown:
            os.unlink(directory.path(name))
        else:
            stamp = _stamp(key, json.dumps(shown))
            if not existing or (existing.state, existing.stamp) != (State.INTACT, stamp):
                working_bytes = len(shown) * contact_sheets.BYTES_PER_TILE
                extra = contact_sheets.Sheet(shown, stamp.text, existing)
                items.append(Item(name, working_bytes=working_bytes, extra=extra))
    return items


def write_sheets(
    session: Session,
    cache: RecordCache,
    thumbnails: list[Thumbnail],
    key: str,
    replace: bool,
    read_colors: Callable[[set[str]], object],
) -> None:
    """Write the contact sheets that are out of date, unless they were edited.

    `read_colors` is first given the hashes of the images that are to be drawn.
    """
    size = contact_sheets.TILES_PER_SHEET
    pages = [thumbnails[first : first + size] for first in range(0, len(thumbnails), size)]
    items = _sheets_to_draw(session, pages, key, replace)
    read_colors({one.sha256 for item in items for one in item.extra.thumbnails})
    done = len(pages) - len(items)
    session.notify(JobProgress("Contact sheets", done, len(pages)))
    for finished in run(SheetWriter(cache), items, session.pool):
        for item, outcome in finished:
            if isinstance(outcome, Failure) and outcome.kind is FileExistsError:
                _report_edit(session, item.name)
            elif isinstance(outcome, Failure):
                raise outcome.kind(outcome.message)
        done += len(finished)
        session.notify(JobProgress("Contact sheets", done, len(pages)))
