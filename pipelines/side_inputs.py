"""Finds each input's mask, superpixels or image, and checks that it lies on the input."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np

from ..core.checks import check_axes
from ..files.discovery import find_images
from ..files.picture import Pages, Picture, upright_sizes
from ..files.read.images import open_image
from ..files.read.labels import open_labels, read_description, stored_start_label
from ..files.stores import is_store
from ..graphseg.inputs.labels import check_integers, without_background
from ..jobs.inputs import Inputs, Item
from ..jobs.side_files import LABELS, SideFile
from .job_kinds import IMAGE, JOB_KINDS, MASK

_STEMS = "|".join(kind.stem[1:] for kind in JOB_KINDS.values())
_RESULT_ENDING = re.compile(rf"\.(({_STEMS})\.(tif|zarr)|mask\.png)$")
_SUFFIX = re.compile(r"(\.ome)?\.\w+$")
_MAX_SHIFT = 0.1  # pixels, between the corners of two rasters that lie on one another


def _likenesses(name: str) -> tuple[str, ...]:
    """The name; that of the input, if it is a result's; and that without its suffix."""
    of_input = _RESULT_ENDING.sub("", name)
    return name, of_input, _SUFFIX.sub("", of_input)


class _Folder:
    """The files of a folder, by the likenesses of their names."""

    def __init__(self, role: str, folder: str) -> None:
        self._paths: dict[tuple[int, str], list[str]] = defaultdict(list)
        found = find_images([folder], with_labels=role != IMAGE)
        if found.errors:
            raise found.errors[0]
        for name, path in found.images.items():
            for key in enumerate(_likenesses(name)):
                self._paths[key].append(path)

    def find(self, item: Item) -> list[str]:
        """The files whose names are most like the item's."""
        for key in enumerate(_likenesses(item.name)):
            if paths := [path for path in self._paths.get(key, ()) if path != item.path]:
                return paths
        return []


def with_side_paths(inputs: Inputs, given: Mapping[str, str | PathLike[str]]) -> Inputs:
    """The inputs, each with the candidates for its side files as its `extra`, by their roles."""
    files: dict[str, list[str]] = {}
    folders: dict[str, _Folder] = {}
    for role, place in given.items():
        if not isinstance(place, str | PathLike):
            raise TypeError(f"{role} must be the path of a file or a folder; save the array first")
        if not os.path.exists(path := os.path.abspath(place)):
            raise FileNotFoundError(f"{place} does not exist")
        if os.path.isdir(path) and not is_store(path):
            folders[role] = _Folder(role, path)
        elif inputs.total == 1:
            files[role] = [path]
        else:
            raise ValueError(
                f"{place} is the {role} of one input; for several, give a folder with a "
                "like-named file for each"
            )

    def items() -> Iterator[Item]:
        for item in inputs.items:
            found = {role: folder.find(item) for role, folder in folders.items()}
            yield item._replace(extra=files | found)

    return inputs._replace(items=items()) if given else inputs


def _label_pages(pages: Pages | None) -> Pages | None:
    """Labels have no bands, so the other meanings are the image's alone."""
    return pages if pages == "slices" else None


def open_side_files(item: Item, pages: Pages | None) -> dict[str, SideFile]:
    """The side files that `with_side_paths` found. A mask is read as labels that are -1 outside."""
    files = {}
    for role, paths in sorted((item.extra or {}).items()):
        if not paths:
            raise ValueError(f"the folder given as {role} has no file named like {item.name}")
        if paths[1:]:
            raise ValueError(f"its {role} could be {' or '.join(paths)}; keep one of them there")
        (path,) = paths
        if role == IMAGE:
            files[role] = SideFile(item, role, path, open_image, pages)
            continue
        # A command's labels say what is outside, and 0 may be one of their regions.
        has_background = role == MASK and "smalti_stamp" not in read_description(path)
        opener = partial(open_labels, background=0 if has_background else None)
        files[role] = SideFile(item, role, path, opener, _label_pages(pages))
    return files


def open_corrected(item: Item, path: str, pages: Pages | None) -> SideFile:
    """Edited labels. If the editor dropped smalti's tags, they count as they did before."""
    start_label = stored_start_label(path)
    if start_label is None and item.previous:
        start_label = item.previous.start_label
    opener = partial(open_labels, background=0 if start_label else None)
    return SideFile(item, LABELS, path, opener, _label_pages(pages))


def _is_elsewhere(one: Picture, other: Picture, shape: tuple[int, ...]) -> bool:
    """Whether two rasters of this shape both have a transform, and do not lie on one another."""
    transforms = [each.geotags and each.geotags.transform for each in (one, other)]
    if not all(transforms):
        return False
    first, second = np.reshape(np.array(transforms), (2, 2, 3))
    corners = np.array([[1, 0, 0], [1, shape[-1], 0], [1, 0, shape[-2]]]).T
    pixel = np.sqrt(abs(np.linalg.det(first[:, 1:])))
    return bool(np.abs((first - second) @ corners).max() > _MAX_SHIFT * pixel)


def check_alignment(
    role: str, side: SideFile, header: Picture, shape: tuple[int, ...]
) -> tuple[int, ...]:
    """The shape of a side file, along the axes of the input with this header and shape.

    Raises `ValueError` unless it lies on the input. The time points may share one mask.
    """
    with side.open() as image:
        own, own_header = upright_sizes(image.shape, image.orientation), image.header
    allowed = [shape, shape[1:]] if role == MASK and header.is_time_series else [shape]
    matching = [each for each in allowed if _long_axes(each) == _long_axes(own)]
    if not matching:
        raise ValueError(f"its shape is {shape}, but that of {side.path} is {own}")
    if _is_elsewhere(header, own_header, shape):
        raise ValueError(f"{side.path} lies on another map grid; resample it onto the input's")
    return matching[0]


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size > 1]


def under_labels(labels: Picture, image: Picture | None) -> Picture:
    """The picture that given labels are measured on. Without an image, it has no channels.

    The labels' place and voxel size stand in for those that the image lacks.
    """
    if image is None:
        return replace(labels, pixels=labels.pixels[..., :0], mask=None)
    picture = replace(image, geotags=image.geotags or labels.geotags)
    if image.spacing is None and image.is_time_series == labels.is_time_series:
        return replace(picture, spacing=labels.spacing, unit=labels.unit)
    return picture


def labels_of_array(given: Any, background: int | None) -> Picture:
    """A caller's labels as `open_labels` gives a file's."""
    if isinstance(given, Picture):
        if given.pixels.shape[-1] != 1:
            raise TypeError("the inputs of the job measure are labels: files or integer arrays")
        plane = given.pixels[..., 0]
        if given.mask is not None:
            plane = np.ma.MaskedArray(plane, ~given.mask)
        labels = check_integers(without_background(plane, background), "labels")
        return replace(given, pixels=labels[..., None], mask=None)
    labels = check_integers(without_background(given, background), "labels")
    check_axes(labels.shape, "labels")
    return Picture(labels[..., None])
