"""Finds the images among files and folders, and gives each a name of its own.

Paths are strings here: for 100,000 files, `Path` objects cost seconds and tens of megabytes.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .atomic import written_by_smalti
from .manifest import listed_results
from .marks import HEAD, LABELS_KEY
from .read.images import is_image_file
from .read.labels import read_description
from .stamps import read_stamp
from .stores import METADATA_FILES, find_store_images, is_store


@dataclass
class Found:
    """The images that a search found, and what it left out."""

    images: dict[str, str] = field(default_factory=dict)  # path, by its name under the output
    others: list[str] = field(default_factory=list)  # the suffixes of files that are not images
    skipped: list[str] = field(default_factory=list)  # the paths of those, and of smalti's results
    errors: list[OSError] = field(default_factory=list)  # folders that could not be listed

    @property
    def results(self) -> int:
        """How many of the skipped files are smalti's results."""
        return len(self.skipped) - len(self.others)


def _self_and_parents(path: str) -> set[str]:
    """The path and the folders above it."""
    parent = os.path.dirname(path)
    return {path} if parent == path else {path} | _self_and_parents(parent)


def _visible_files(
    folder: str, visited: set[str], results: set[str], errors: list[OSError]
) -> Iterator[tuple[str, bool]]:
    """The files and Zarr stores below a folder that are not hidden, sorted, and which are stores.

    Follows links, except those that lead up. Adds the manifests' listings to `results`.
    """
    above = {folder: set(map(os.path.realpath, _self_and_parents(folder) - {folder}))}
    for outer in _self_and_parents(folder) - {folder}:
        results |= listed_results(outer)
    for parent, folders, names in os.walk(folder, onerror=errors.append, followlinks=True):
        real, ancestors = os.path.realpath(parent), above.pop(parent)
        if real in visited or (real in ancestors and parent != folder):
            folders.clear()
            continue
        visited.add(real)
        if any(name in names for name in METADATA_FILES) and is_store(parent):
            folders.clear()
            yield parent, True
            continue
        results |= listed_results(parent)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        ancestors = ancestors | _self_and_parents(real)
        above.update((os.path.join(parent, name), ancestors) for name in folders)
        yield from ((os.path.join(parent, name), False) for name in sorted(names) if name[0] != ".")


def _common_folder(folders: set[str]) -> str:
    """The deepest folder that holds all, with its last separator; empty across drives."""
    try:
        return os.path.join(os.path.commonpath(list(folders)), "")
    except ValueError:
        return ""


def _name(path: str, root: str) -> str:
    """An image's name in the output: its path below `root`, with forward slashes."""
    if not root:  # D:\photos\a.jpg is D/photos/a.jpg
        drive, rest = os.path.splitdrive(path)
        return (drive.replace(":", "") + rest).replace(os.sep, "/").lstrip("/?.")
    return path[len(root) :].replace(os.sep, "/")


def _is_result(path: str, suffix: str, in_store: bool, listed: set[str]) -> bool:
    """Whether the file holds labels, or is a picture that a collection made of an input."""
    if path in listed:
        return True
    if in_store:
        return LABELS_KEY in read_description(path)
    if suffix not in (".tif", ".png") or not written_by_smalti(Path(path)):
        return False
    if suffix == ".tif":
        return True
    with open(path, "rb") as file:  # a picture from `write_picture` has no stamp
        return read_stamp(file.read(HEAD)) is not None


def find_images(inputs: Sequence[str | os.PathLike[str]], with_labels: bool = False) -> Found:
    """The images among files and folders, by name.

    Files are taken as they are. Folders are searched, leaving out hidden files and results;
    `with_labels` keeps the results that are labels or masks. A Zarr store is one image, unless it
    holds several, as a plate does.

    An image's name is its path from the deepest folder that holds all the inputs. Its path is
    absolute, so that it means the same to every worker.
    """
    given = {path: os.path.isdir(path) for path in map(_absolute, inputs)}
    stores = {path for path, is_folder in given.items() if is_folder and is_store(path)}
    given |= dict.fromkeys(stores, False)
    folders = {path if is_folder else os.path.dirname(path) for path, is_folder in given.items()}
    root, found = _common_folder(folders), Found()
    visited: set[str] = set()
    listed: set[str] = set()  # an edited or damaged result may have lost smalti's marks
    for start, is_folder in given.items():
        paths = _visible_files(start, visited, listed, found.errors)
        for path, in_store in paths if is_folder else [(start, start in stores)]:
            suffix = os.path.splitext(path)[1].lower()
            is_kept = with_labels and (suffix != ".png" or path.endswith(".mask.png"))
            if is_folder and not in_store and not is_image_file(path):
                found.others.append(suffix)
                found.skipped.append(path)
            elif is_folder and not is_kept and _is_result(path, suffix, in_store, listed):
                found.skipped.append(path)
            else:
                images = find_store_images(path) if in_store else []
                found.images |= {_name(p, root): p for p in (images if images[1:] else [path])}
    return found


def _absolute(path: str | os.PathLike[str]) -> str:
    """The absolute path. Unlike `abspath`, it resolves the link in `link/..`."""
    text = os.fspath(path)
    if ".." not in text.split(os.sep):
        return os.path.abspath(text)
    before, _, after = f"{text}{os.sep}".rpartition(f"..{os.sep}")
    return os.path.normpath(os.path.join(os.path.realpath(f"{before}.."), after))
