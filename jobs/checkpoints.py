"""The folders in which tiled runs keep their finished tiles, and when those are removed.

Each input has a folder, with a note that says which file it is for. So a later run can tell tiles
that may yet be resumed from those of a file that has changed or is gone.
"""

import contextlib
import json
import shutil
from pathlib import Path

from ..files.output_directory import STATE, OutputDirectory
from .inputs import Item, Source, is_as_recorded
from .keys import stamp_of

_TILES, _NOTE = f"{STATE}/tiles", "input.json"


def _home(job: str, name: str) -> str:
    return f"{_TILES}/{stamp_of(job, name)}"


def open_checkpoints(
    directory: OutputDirectory, job: str, item: Item, source: Source, *settings: str
) -> str:
    """The folder for an input's tiles under these settings. Its other tiles are removed."""
    home = _home(job, item.name)
    # The times count too: a file that was replaced and then restored has tiles of both versions.
    folder = Path(directory.path(home), stamp_of(str(source.stat), *settings))
    for other in folder.parent.glob("*"):
        if other.is_dir() and other != folder:
            shutil.rmtree(other, ignore_errors=True)
    note = json.dumps({"input": item.path, "stat": source.stat})
    directory.put(f"{home}/{_NOTE}", [note.encode()], lambda _: True)
    return str(folder)


def remove_checkpoints(directory: OutputDirectory, job: str, name: str) -> None:
    """Remove an input's tiles, if it has any."""
    shutil.rmtree(directory.path(_home(job, name)), ignore_errors=True)


def _can_be_resumed(home: Path) -> bool:
    try:
        note = json.loads((home / _NOTE).read_bytes())
    except (OSError, ValueError):  # damaged, or from a version that wrote none
        return False
    return is_as_recorded(note["input"], note["stat"])


def prune_checkpoints(directory: OutputDirectory) -> bool:
    """Remove the tiles of inputs that have changed or are gone, and return whether any are left."""
    tiles = Path(directory.path(_TILES))
    for home in tiles.glob("*"):
        if not _can_be_resumed(home):
            shutil.rmtree(home, ignore_errors=True)
    with contextlib.suppress(OSError):  # absent, or not empty
        tiles.rmdir()
    return tiles.exists()
