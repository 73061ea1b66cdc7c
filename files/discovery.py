"""Finds the images among files and folders, and gives each a name of its own."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from smalti.files.reading import IMAGE_SUFFIXES
from smalti.files.writing import written_by_smalti


@dataclass
class Found:
    images: dict[Path, Path] = field(default_factory=dict)  # path, by its name under the output
    others: list[Path] = field(default_factory=list)  # files in the folders that are not images
    results: list[Path] = field(default_factory=list)  # files in the folders that smalti wrote
    errors: list[OSError] = field(default_factory=list)  # folders that could not be listed


def _visible_files(folder: Path, visited: set[Path], errors: list[OSError]) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder, onerror=errors.append, followlinks=True):
        real = Path(parent).resolve()
        if real in visited:  # a link back up, or a folder named twice
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


def find_images(inputs: Sequence[Path]) -> Found:
    """Files are taken as they are. Folders are searched, leaving out hidden files and results.

    An image's name is its path from the deepest folder that holds all the inputs.
    """
    for path in inputs:
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist")
    folders = (os.path.abspath(path if path.is_dir() else path.parent) for path in inputs)
    root, found = os.path.commonpath(list(folders)), Found()
    visited: set[Path] = set()
    for given in inputs:
        for path in _visible_files(given, visited, found.errors) if given.is_dir() else [given]:
            suffix = path.suffix.lower()
            if path != given and suffix not in IMAGE_SUFFIXES:
                found.others.append(path)
            elif path != given and suffix in (".tif", ".png") and written_by_smalti(path):
                found.results.append(path)
            else:
                found.images[Path(os.path.relpath(path, root))] = path
    return found
