"""Zarr stores as folders: what each holds, and its files. Only their JSON is read here."""

import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

STORE_SUFFIX = ".zarr"
METADATA_FILES = ("zarr.json", ".zarray", ".zgroup", ".zattrs")
_OME_ROOTS = {"multiscales", "plate", "well", "bioformats2raw.layout"}
_MAX_DEPTH = 8  # of groups in groups; it ends a loop of links
_LITTER = ("Thumbs.db", "desktop.ini")


class Node(NamedTuple):
    """A Zarr group or array."""

    zarr_format: int
    attributes: dict[str, Any]
    array: dict[str, Any] | None  # its metadata, if it is one

    @property
    def ome(self) -> dict[str, Any]:
        """OME's attributes, which have a key of their own since NGFF 0.5."""
        own = self.attributes.get("ome")
        return own if isinstance(own, dict) else self.attributes


def _read_json(folder: str, name: str) -> dict[str, Any] | None:
    try:
        with open(path := os.path.join(folder, name), "rb") as file:
            content = json.load(file)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, dict) or not isinstance(content.get("attributes", {}), dict):
        raise ValueError(f"{path} is damaged")
    return content


def read_node(folder: str) -> Node | None:
    """None if the folder is no group or array. Raises `ValueError` if its metadata is damaged."""
    if (own := _read_json(folder, "zarr.json")) is not None:
        return Node(3, own.get("attributes", {}), own if "shape" in own else None)
    array, group = _read_json(folder, ".zarray"), _read_json(folder, ".zgroup")
    if array is None and group is None:
        return None
    return Node(2, _read_json(folder, ".zattrs") or {}, array)


def is_store(folder: str) -> bool:
    """Whether the folder is a Zarr store. One of pictures may hold a stray group's metadata."""
    if not any(os.path.isfile(os.path.join(folder, name)) for name in METADATA_FILES):
        return False
    with contextlib.suppress(OSError, ValueError):
        node = read_node(folder)
        if node and (node.array or _OME_ROOTS & node.ome.keys()):
            return True
    return folder.lower().endswith(STORE_SUFFIX)


def _auxiliary_names(folder: str, names: list[str]) -> set[str]:
    """The arrays of a group that CF's attributes name as coordinates, or as their cells' bounds."""
    found: set[str] = set()
    for name in [".", *names]:
        with contextlib.suppress(OSError, ValueError):  # it is named when it is read
            if node := read_node(os.path.join(folder, name)):
                for key in ("coordinates", "bounds"):
                    found.update(str(node.attributes.get(key, "")).split())
    return found


def _leaves(folder: str, depth: int) -> Iterator[tuple[str, bool]]:
    """The images that are no results, and the arrays outside them; and which are the former."""
    try:
        if (node := read_node(folder)) is None or (depth and "smalti_labels" in node.attributes):
            return
        is_group = not node.array and "multiscales" not in node.ome and depth < _MAX_DEPTH
        names = sorted(os.listdir(folder)) if is_group else []
    except (OSError, ValueError):  # it is named when it is read
        yield folder, True
        return
    if "multiscales" in node.ome:
        yield folder, True
    elif node.array and isinstance(shape := node.array.get("shape"), list) and len(shape) > 1:
        yield folder, False
    auxiliary = _auxiliary_names(folder, names)
    for name in names:
        if name not in auxiliary:
            yield from _leaves(os.path.join(folder, name), depth + 1)


def find_store_images(store: str) -> list[str]:
    """The OME images of a store, such as a plate's fields; or else its arrays of several axes."""
    leaves = list(_leaves(store, 0))
    return [path for path, is_ome in leaves if is_ome] or [path for path, _ in leaves]


def store_files(folder: str) -> list[str]:
    """The names of the files below a folder, sorted, less those that a file manager leaves."""

    def fail(error: OSError) -> None:
        raise error

    found, visited = list[str](), set[str]()
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders.sort()
        above = os.path.join(parent, "")[len(os.path.join(folder, "")) :].replace(os.sep, "/")
        found += (
            above + name
            for name in names
            if name in METADATA_FILES or not (name[0] == "." or name in _LITTER)
        )
    return sorted(found)


def measure_store(folder: str) -> tuple[int, int]:
    """The bytes of a store's files, and the time of the last change to one."""
    found = [os.stat(os.path.join(folder, name)) for name in store_files(folder)]
    return sum(each.st_size for each in found), max((e.st_mtime_ns for e in found), default=0)
