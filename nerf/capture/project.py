"""Finds a capture's cameras, and keeps them in a folder as a COLMAP project."""

import hashlib
import json
import os
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np

from ...core.checks import check_int
from ...core.threads import check_workers
from ...files.atomic import check_not_foreign
from ...files.ledger.edits import STAMP, set_aside, write_stamped
from ...files.ledger.states import Record, is_intact
from ...files.output_directory import lock
from ...files.stamps import detach_stamp
from ...files.write.encoding import encode_json
from ..scene.cameras import MAX_SIDE
from ..scene.formats.colmap import is_text_model, read_model
from ..scene.formats.colmap_text import PosedImage, read_text_model
from .assessment import MIN_PICTURES
from .sources import (
    MaskFinder,
    Report,
    WorkingCopy,
    copy_frames,
    copy_photographs,
    digest_of,
    is_video,
    read_masks,
    source_files,
)

WORKING_SIDE = 1600
WAITING = "Waiting for another run"  # the one stage that a reused capture may report
_RECORD, _KIND = "capture.json", "capture"
MODEL = "sparse/0"
_IMAGES = "images"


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
    pattern = "*.txt" if is_text_model(folder / MODEL) else "*.bin"
    return digest_of({path.name: path for path in sorted((folder / MODEL).glob(pattern))})


def _key(files: dict[str, Path], max_size: int) -> str:
    return hashlib.sha256(f"{digest_of(files)} {max_size}".encode()).hexdigest()


def _kept(folder: Path, key: str) -> Capture | None:
    """The capture in the folder, with any edits, if it is usable and was made from this source."""
    record = _record(folder)
    if record.get("source") != key:
        return None
    files = _file_names(record["placed"])
    posed = set(files.values())
    if record.get("model") != model_digest(folder):
        try:
            posed = {image.name for image in read_model(folder / MODEL)}
        except (ValueError, FileNotFoundError):
            if is_text_model(folder / MODEL):  # a slip in an edit, which the message locates
                raise
            return None
    usable = {name for name in posed if (folder / _IMAGES / name).is_file()}
    if not usable:
        return None
    removed = {name: "removed from the project" for name in files if files[name] not in usable}
    placed = tuple(name for name in files if name not in removed)
    return Capture(folder, placed, record["unplaced"] | removed)


def _is_same_image(one: PosedImage, other: PosedImage) -> bool:
    """Whether two images have the same name, lens, pose and points, up to rounding."""
    if one.name != other.name or one.lens[:3] != other.lens[:3]:
        return False
    first, second = (
        np.concatenate([image.lens.parameters, image.world_from_camera, image.points], axis=None)
        for image in (one, other)
    )
    return first.shape == second.shape and np.allclose(first, second)


def _prefer_edited_text(folder: Path) -> None:
    """Set smalti's binary model aside if it hides a text model that differs from it."""
    model = folder / MODEL
    if not (model / "images.txt").exists() or is_text_model(model):
        return
    text = sorted(read_text_model(model), key=lambda image: image.name)
    binary = sorted(read_model(model), key=lambda image: image.name)
    if len(text) == len(binary) and all(map(_is_same_image, text, binary)):
        return
    if _record(folder).get("model") == model_digest(folder):
        aside = set_aside(folder, sorted(model.glob("*.bin")))
        message = f"the text model in {model} is used, and the binary one was moved to {aside}"
    else:
        message = f"the edited binary model in {model} is used, and not the text one beside it"
    warnings.warn(message, stacklevel=3)


def is_current(source: Path, folder: Path, max_size: int, exclude: Iterable[Path]) -> bool:
    """Whether `find_cameras` would return what the folder holds."""
    return bool(_kept(folder, _key(source_files(source, [folder, *exclude]), max_size)))


def _files_in(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.rglob("*")) if path.is_file() and path.name[0] != "."]


def _check_no_foreign_files(folder: Path) -> None:
    """Raise `FileExistsError` for pictures, or a whole project, that smalti did not put there."""
    check_not_foreign(folder / _RECORD)
    listed = {folder / name for name in _record(folder).get("files", ())}
    # What has been added to smalti's own model is an edit of it.
    for part in [_IMAGES] if listed else [_IMAGES, MODEL]:
        for path in _files_in(folder / part):
            check_not_foreign(path, listed.__contains__)


def _clear(folder: Path) -> None:
    """Remove the project; or set all of it aside, if any of its files may hold an edit."""
    _check_no_foreign_files(folder)
    if not (folder / _RECORD).exists():
        return
    stamps = _record(folder).get("stamps", {})
    files = [*_files_in(folder / _IMAGES), *_files_in(folder / MODEL)]

    def is_as_written(path: Path) -> bool:
        stamp = stamps.get(path.relative_to(folder).as_posix(), "")
        return is_intact(path, Record(detached_stamps=(stamp,)))

    if is_intact(folder / _RECORD) and all(map(is_as_written, files)):
        _write_record(folder, stamps)
        for path in files:
            path.unlink()
    else:
        aside = set_aside(folder, [*files, folder / _RECORD])
        warnings.warn(f"the earlier project may hold edits, so it is kept in {aside}", stacklevel=4)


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


def _write_record(folder: Path, stamps: dict[str, str], **result: object) -> None:
    """Record the project's files. Without a `result`, the project counts as unfinished."""
    unfinished = {"source": "", "placed": [], "unplaced": {}}
    content = {"smalti_stamp": STAMP, "files": list(stamps), "stamps": stamps} | unfinished | result
    write_stamped(folder / _RECORD, encode_json(_KIND, 1, content))


def _install(folder: Path, files: dict[str, Path], **result: object) -> None:
    """Move new files in, in place of the old. At every step the record lists all that are there."""
    _clear(folder)
    stamps = {name: detach_stamp(path.read_bytes(), STAMP) for name, path in files.items()}
    _write_record(folder, stamps)
    for name, path in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        os.replace(path, folder / name)
    _write_record(folder, stamps, model=model_digest(folder), **result)


def _copies(
    files: dict[str, Path], folder: Path, side: int, workers: int, report: Report
) -> tuple[list[WorkingCopy], dict[str, str]]:
    """The working copies, and why each other file has none."""
    folder.mkdir()
    if is_video(first := next(iter(files.values()))):
        return copy_frames(first, folder, side, report), {}
    results = list(copy_photographs(files, folder, side, workers, report))
    unread = dict(result for result in results if isinstance(result, tuple))
    return [result for result in results if isinstance(result, WorkingCopy)], unread


def find_cameras(
    source: str | PathLike[str],
    output: str | PathLike[str],
    *,
    max_size: int = WORKING_SIDE,
    masks: str | PathLike[str] | None = None,
    exclude: Iterable[str | PathLike[str]] = (),
    workers: int | None = None,
    progress: Callable[[str, int, int], object] | None = None,
) -> Capture:
    """Find the cameras of photographs, or of a video's sharp frames, by structure from motion.

    Needs the `capture` extra.

    Parameters
    ----------
    source : path
        A folder of photographs, or a video. It is only read.
    output : path
        A folder for upright copies of the pictures and their COLMAP model. If `source` has not
        changed, what it holds is returned at once, with any edits. Otherwise it is replaced, or
        moved into a sub-folder `earlier-N` if it may hold edits.
    max_size : int
        The copies' longest side.
    masks : path, optional
        A folder of masks of the object, as for `load_scene`. If the background cannot place the
        cameras, as behind a turntable, the features inside the masks do.
    exclude : iterable of paths
        Other folders within `source` that hold no photographs.
    workers : int, optional
    progress : callable, optional
        Called with a stage's name, its steps done, and their total.

    Returns
    -------
    Capture
        Give its `folder` to `load_scene`.

    Raises
    ------
    ValueError
        If no picture can be placed. The message gives the likely cause.
    ModuleNotFoundError
        If the `capture` extra is not installed.

    See Also
    --------
    fit_project : Find the cameras and fit a field, in one call.
    """
    skipped, find_masks = list(map(Path, exclude)), None
    if masks is not None:
        if not Path(masks).is_dir():
            raise FileNotFoundError(f"the masks' folder {masks} does not exist")
        skipped, find_masks = [*skipped, Path(masks)], partial(read_masks, Path(masks))
    report = progress or (lambda *_: None)
    return make_capture(Path(source), Path(output), max_size, skipped, find_masks, workers, report)


def make_capture(
    source: Path,
    folder: Path,
    max_size: int,
    exclude: Iterable[Path],
    find_masks: MaskFinder | None,
    workers: int | None,
    report: Report,
) -> Capture:
    """`find_cameras`, with masks that are made only if they are needed."""
    max_size, workers = check_int(max_size, "max_size", 1, MAX_SIDE), check_workers(workers)
    files = source_files(source, [folder, *exclude])
    from .reconstruction import reconstruct  # a wrong path is named before a missing extra

    key = _key(files, max_size)
    if not _record(folder):
        _check_no_foreign_files(folder)  # no lock is left in somebody else's project
    with lock(folder, lambda: report(WAITING, 0, 1)) as directory:
        if _record(folder).get("source") == key:
            _prefer_edited_text(folder)
        if capture := _kept(folder, key):
            return capture
        _check_no_foreign_files(folder)  # before the work, and not only after it
        work = Path(directory.temp_dir)
        copies, unread = _copies(files, work / "images", max_size, workers, report)
        if len(copies) < MIN_PICTURES:
            cause = "".join(f" ({name} {why})" for name, why in list(unread.items())[:1])
            kind = "distinct frames" if is_video(source) else "readable pictures"
            raise ValueError(
                f"finding the cameras takes at least {MIN_PICTURES} {kind}, and {source} has "
                f"{len(copies)}{cause}; take 20 or more views, walking around the subject"
            )
        model, unplaced = reconstruct(copies, work, find_masks, workers, report)
        placed = {copy.path.name: copy for copy in copies if copy.name not in unplaced}
        names = _file_names(copy.name for copy in placed.values())
        for image in map(model.image, model.reg_image_ids()):
            image.name = names[placed[image.name].name]
        (work / "model").mkdir()
        model.write(work / "model")
        made = {f"{_IMAGES}/{names[copy.name]}": copy.path for copy in placed.values()}
        made |= {f"{MODEL}/{path.name}": path for path in (work / "model").iterdir()}
        unplaced = dict(sorted((unread | unplaced).items()))
        _install(folder, made, source=key, placed=list(names), unplaced=unplaced)
    return Capture(folder, tuple(names), unplaced)
