"""Finds a capture's cameras, and keeps them in a folder as a COLMAP project."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from ...core.checks import check_int
from ...core.threads import check_workers
from ...files.atomic import check_not_foreign
from ...files.output_directory import lock
from ...files.writing import write_json
from ..scene.cameras import MAX_SIDE
from .assessment import MIN_PICTURES
from .sources import (
    Report,
    WorkingCopy,
    copy_frames,
    copy_photographs,
    digest_of,
    is_video,
    source_files,
)

WORKING_SIDE = 1600
_RECORD, _KIND = "capture.json", "capture"
_MODEL = "sparse/0"


@dataclass(frozen=True)
class Capture:
    """What `find_cameras` found.

    Attributes
    ----------
    folder : Path
        A COLMAP project, for `load_scene`.
    placed : tuple of str
        The names of the photographs or frames that have a camera.
    unplaced : dict of str to str
        Why each of the others has none, by name.
    """

    folder: Path
    placed: tuple[str, ...]
    unplaced: dict[str, str]


def _record(folder: Path) -> dict:
    """The folder's record; empty if it has none, or a damaged one."""
    try:
        record = json.loads((folder / _RECORD).read_bytes())
        return record if {"source", "files", "placed", "unplaced"} <= record.keys() else {}
    except (OSError, ValueError, AttributeError):
        return {}


def model_digest(folder: Path) -> str:
    """A hash of the project's cameras and points."""
    return digest_of({path.name: path for path in sorted((folder / _MODEL).glob("*.bin"))})


def _key(files: dict[str, Path], max_size: int) -> str:
    return hashlib.sha256(f"{digest_of(files)} {max_size}".encode()).hexdigest()


def _kept(folder: Path, key: str) -> Capture | None:
    """The capture in the folder, if it is whole and was made from this source."""
    record = _record(folder)
    if record.get("source") != key or record.get("model") != model_digest(folder):
        return None
    if not all((folder / name).is_file() for name in record["files"]):
        return None
    return Capture(folder, tuple(record["placed"]), record["unplaced"])


def is_current(source: Path, folder: Path, max_size: int, exclude: Iterable[Path]) -> bool:
    """Whether `find_cameras` would return what the folder holds."""
    return bool(_kept(folder, _key(source_files(source, [folder, *exclude]), max_size)))


def _own_files(folder: Path) -> set[Path]:
    """The project's files, which may be replaced. Anything else among them is an error."""
    check_not_foreign(folder / _RECORD)
    listed = {folder / name for name in _record(folder).get("files", ())}
    found = {p for part in ("images", _MODEL) for p in (folder / part).rglob("*") if p.is_file()}
    for path in sorted(found - listed):
        check_not_foreign(path, lambda other: other.name.startswith("."))
    return found & listed


def _file_names(names: Iterable[str]) -> dict[str, str]:
    """Each working copy's name: that of its photograph, ending in .png."""
    given: dict[str, str] = {}
    taken = set()
    for name in names:
        file = name if name.endswith(".png") else f"{name}.png"
        while file.casefold() in taken:
            file += ".png"
        given[name] = file
        taken.add(file.casefold())
    return given


def _install(folder: Path, files: dict[str, Path], **record: object) -> None:
    """Move new files in, in place of the old. At every step the record lists all that are there."""
    old = _own_files(folder)
    both = sorted({*files, *(path.relative_to(folder).as_posix() for path in old)})
    write_json(folder / _RECORD, _KIND, 1, source="", files=both, placed=[], unplaced={})
    for path in old:
        path.unlink()
    for name, path in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        os.replace(path, folder / name)
    write_json(folder / _RECORD, _KIND, 1, files=list(files), model=model_digest(folder), **record)


def _copies(
    files: dict[str, Path], folder: Path, side: int, workers: int, report: Report
) -> tuple[list[WorkingCopy], dict[str, str]]:
    """The working copies, and why each other file has none."""
    folder.mkdir()
    if is_video(first := next(iter(files.values()))):
        return list(copy_frames(first, folder, side, report)), {}
    results = list(copy_photographs(files, folder, side, workers, report))
    unread = dict(result for result in results if isinstance(result, tuple))
    return [result for result in results if isinstance(result, WorkingCopy)], unread


def find_cameras(
    source: str | PathLike[str],
    output: str | PathLike[str],
    *,
    max_size: int = WORKING_SIDE,
    exclude: Iterable[str | PathLike[str]] = (),
    workers: int | None = None,
    progress: Callable[[str, int, int], object] | None = None,
) -> Capture:
    """Find the cameras of photographs, or of a video's sharp frames, by structure from motion.

    Needs the `capture` extra. Raises `ValueError`, with the likely cause, if no picture can be
    placed.

    Parameters
    ----------
    source : path
        A folder of photographs, or a video. It is only read.
    output : path
        A folder for upright copies of the pictures and their COLMAP model. What it holds is
        returned at once if `source` has not changed, and else replaced.
    max_size : int
        The copies' longest side.
    exclude : iterable of paths
        Folders within `source` that hold no photographs, such as one of masks.
    workers : int, optional
    progress : callable, optional
        Called with a stage's name, its steps done, and their total.

    Returns
    -------
    Capture
        Give its `folder` to `load_scene`.
    """
    source, folder, report = Path(source), Path(output), progress or (lambda *_: None)
    max_size, workers = check_int(max_size, "max_size", 1, MAX_SIDE), check_workers(workers)
    files = source_files(source, [folder, *map(Path, exclude)])
    from .reconstruction import reconstruct  # a wrong path is named before a missing extra

    key = _key(files, max_size)
    if not _record(folder):
        _own_files(folder)  # no lock is left in somebody else's project
    with lock(folder, lambda: report("Waiting for another run", 0, 1)) as directory:
        if capture := _kept(folder, key):
            return capture
        _own_files(folder)  # before the work, and not only after it
        work = Path(directory.temp_dir)
        copies, unread = _copies(files, work / "images", max_size, workers, report)
        if len(copies) < MIN_PICTURES:
            cause = "".join(f" ({name} {why})" for name, why in list(unread.items())[:1])
            kind = "distinct frames" if is_video(source) else "readable pictures"
            raise ValueError(
                f"finding the cameras takes at least {MIN_PICTURES} {kind}, and {source} has "
                f"{len(copies)}{cause}; take 20 or more views, walking around the subject"
            )
        model, unplaced = reconstruct(copies, work, workers, report)
        placed = {copy.path.name: copy for copy in copies if copy.name not in unplaced}
        names = _file_names(copy.name for copy in placed.values())
        for image in map(model.image, model.reg_image_ids()):
            image.name = names[placed[image.name].name]
        (work / "model").mkdir()
        model.write(work / "model")
        made = {f"images/{names[copy.name]}": copy.path for copy in placed.values()}
        made |= {f"{_MODEL}/{path.name}": path for path in (work / "model").iterdir()}
        unplaced = dict(sorted((unread | unplaced).items()))
        _install(folder, made, source=key, placed=list(names), unplaced=unplaced)
    return Capture(folder, tuple(names), unplaced)
