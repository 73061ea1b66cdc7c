"""Atomic writes: a file appears whole or not at all, and never over one that is not smalti's."""

import contextlib
import errno
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from os import PathLike
from pathlib import Path
from typing import BinaryIO

import numpy as np
import tifffile
from PIL import PngImagePlugin

from .marks import FORMAT_KEY, HEAD, SOFTWARE

TEMP_PATTERN = ".smalti-*.part"


def written_by_smalti(path: Path) -> bool:
    """Whether the file is a TIFF or PNG with smalti's Software tag, or has its format key."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as stream:
            head = stream.read(HEAD)
            stream.seek(0)
            if head.startswith(b"PK"):
                return FORMAT_KEY.encode() in head[:64] or FORMAT_KEY in np.load(stream).files
            if SOFTWARE.encode() not in head:
                return False
            if head.startswith(b"<PAMDataset"):
                return FORMAT_KEY.encode() in head
            if head.startswith(b"{"):
                return FORMAT_KEY in json.load(stream)
            if head.startswith(b"\x89PNG"):
                return PngImagePlugin.PngImageFile(stream).info.get("Software") == SOFTWARE
            with tifffile.TiffFile(stream) as file:
                return file.pages.first.software == SOFTWARE
    except Exception:  # whatever cannot be parsed is somebody else's
        return False


def foreign_file_error(path: str | PathLike[str]) -> FileExistsError:
    return FileExistsError(
        f"{path} exists, and smalti did not write it; move it, or write elsewhere"
    )


def check_not_foreign(
    path: str | PathLike[str], is_ours: Callable[[Path], bool] = written_by_smalti
) -> None:
    """Raise `FileExistsError` if something is at `path` that `is_ours` does not accept."""
    if os.path.lexists(path) and not is_ours(Path(path)):
        raise foreign_file_error(path)


@contextlib.contextmanager
def atomic_write(
    path: str | PathLike[str],
    is_ours: Callable[[Path], bool] = written_by_smalti,
    temp_dir: str | None = None,
) -> Iterator[BinaryIO]:
    """A stream to a temporary file, which is renamed to `path` if the block ends without error.

    A file at `path` is replaced only if it `is_ours`. The temporary file lies beside `path`, and
    that check comes first, to spare the caller's work. With a `temp_dir` it lies there, and the
    check comes last, so that an edit saved meanwhile is kept.
    """
    folder = temp_dir or os.path.dirname(path) or os.curdir
    if temp_dir is None:
        check_not_foreign(path, is_ours)
        os.makedirs(folder, exist_ok=True)
    temporary = _temporary_in(folder)
    try:
        with open(temporary, "xb") as stream:
            yield stream
        if temp_dir is None:
            os.replace(temporary, path)
        else:
            move_into_place(temporary, path, is_ours)
    except BaseException:
        _remove(temporary)
        raise


def _temporary_in(folder: str) -> str:
    return os.path.join(folder, TEMP_PATTERN.replace("*", uuid.uuid4().hex))


def _remove(path: str) -> None:
    """Remove a temporary file or folder, if it is there. A link is not followed."""
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path, ignore_errors=True)
    else:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)


def _set_aside(path: str | PathLike[str], temp_dir: str) -> str:
    """Rename a folder into `temp_dir`; or to a hidden name, if that is on another file system."""
    try:
        os.rename(path, aside := _temporary_in(temp_dir))
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        os.rename(path, aside := _temporary_in(os.path.dirname(path)))
    return aside


def remove_result(path: str | PathLike[str], temp_dir: str) -> None:
    """Remove a file, or a folder in one step, so that a kill leaves no half of it."""
    _remove(_set_aside(path, temp_dir) if os.path.isdir(path) else os.fspath(path))


def move_into_place(
    temporary: str, path: str | PathLike[str], is_ours: Callable[[Path], bool]
) -> None:
    """Rename a file or a folder into a folder that may be missing, or on another file system.

    What is at `path` is replaced only if it `is_ours`. No rename replaces a folder, so a kill may
    leave neither the old one nor the new.
    """
    check_not_foreign(path, is_ours)
    if os.path.isdir(temporary) and os.path.lexists(path):
        remove_result(path, os.path.dirname(temporary))
    try:
        try:
            os.replace(temporary, path)
        except FileNotFoundError:
            os.stat(temporary)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.replace(temporary, path)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        beside = _temporary_in(os.path.dirname(path))
        try:
            (shutil.copytree if os.path.isdir(temporary) else shutil.copyfile)(temporary, beside)
            check_not_foreign(path, is_ours)
            os.replace(beside, path)
        finally:
            _remove(beside)
        _remove(temporary)
