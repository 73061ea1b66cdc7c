"""Finds the images among files and folders, and gives each a name of its own.

Paths are strings here: for 100,000 files, `Path` objects cost seconds and tens of megabytes.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from smalti.files.reading import IMAGE_SUFFIXES
from smalti.files.writing import written_by_smalti


@dataclass
class Found:
    images: dict[str, str] = field(default_factory=dict)  # path, by its name under the output
    others: list[str] = field(default_factory=list)  # the suffixes of files that are not images
    results: int = 0  # pictures in the folders that smalti wrote
    errors: list[OSError] = field(default_factory=list)  # folders that could not be listed


def _visible_files(folder: str, visited: set[str], errors: list[OSError]) -> Iterator[str]:
    for parent, folders, names in os.walk(folder, onerror=errors.append, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited:  # a link back up, or a folder named twice
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (os.path.join(parent, name) for name in sorted(names) if name[0] != ".")


def find_images(inputs: Sequence[str | os.PathLike[str]]) -> Found:
    """Files are taken as they are. Folders are searched, leaving out hidden files and results.

    An image's name is its path from the deepest folder that holds all the inputs. Its path is
    absolute, so that it means the same to every worker.
    """
    given = {path: os.path.isdir(path) for path in map(_absolute, inputs)}
    folders = {path if is_folder else os.path.dirname(path) for path, is_folder in given.items()}
    root, found = os.path.join(os.path.commonpath(list(folders)), ""), Found()
    visited: set[str] = set()
    for start, is_folder in given.items():
        for path in _visible_files(start, visited, found.errors) if is_folder else [start]:
            suffix = os.path.splitext(path)[1].lower()
            if is_folder and suffix not in IMAGE_SUFFIXES:
                found.others.append(suffix)
            elif is_folder and suffix in (".tif", ".png") and written_by_smalti(Path(path)):
                found.results += 1
            else:
                found.images[path[len(root) :].replace(os.sep, "/")] = path
    return found


def _absolute(path: str | os.PathLike[str]) -> str:
    """`link/..` is the folder above the link's target, which `abspath` would get wrong."""
    text = os.fspath(path)
    if ".." not in text.split(os.sep):
        return os.path.abspath(text)
    before, _, after = f"{text}{os.sep}".rpartition(f"..{os.sep}")
    return os.path.normpath(os.path.join(os.path.realpath(f"{before}.."), after))
