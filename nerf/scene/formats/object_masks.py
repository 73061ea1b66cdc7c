"""Cuts an object out of a scene's views, with a folder of masks such as `cosegment` writes."""

import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ....files.read.images import IMAGE_SUFFIXES
from ....kernels.runtime.blas import map_items
from ...files.views import read_object_mask
from ..silhouettes import check_masks
from ..views import Scene, View

COSEGMENT_SUFFIX = ".mask.png"
_ORIENTATION_OF_TURNS = 1, 8, 3, 6


def _parts(name: str) -> list[str]:
    return unicodedata.normalize("NFC", name).replace("\\", "/").split("/")


def _stems(name: str) -> list[str]:
    """The file's name, then that name less each of its image suffixes in turn."""
    stem, _, suffix = name.rpartition(".")
    return [name, *_stems(stem)] if stem and f".{suffix.lower()}" in IMAGE_SUFFIXES else [name]


def _mask_files(folder: Path) -> dict[Path, list[str]]:
    """Each mask, with the path of the picture that it is named after."""
    if not folder.is_dir():
        raise FileNotFoundError(f"the masks' folder {folder} does not exist")
    names = {
        path: name
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in IMAGE_SUFFIXES
        and "/." not in f"/{(name := path.relative_to(folder).as_posix())}"
    }
    # Beside cosegment's masks lie its cutouts and contact sheets, and perhaps the pictures.
    own = {path: name for path, name in names.items() if name.endswith(COSEGMENT_SUFFIX)}
    return {p: _parts(name.removesuffix(COSEGMENT_SUFFIX)) for p, name in (own or names).items()}


def _likeness(picture: list[str], mask: list[str]) -> tuple[int, int]:
    """How many of the two paths' last folders agree, and how many forms of their names."""
    pairs = zip(picture[-2::-1], mask[-2::-1], strict=False)
    folders = [*(a == b for a, b in pairs), False].index(False)
    return folders, len({*_stems(picture[-1])} & {*_stems(mask[-1])})


def match_masks(names: Sequence[str], folder: Path) -> dict[int, Path]:
    """The masks of pictures, by their index. Those of one stem are paired, the most alike first."""
    masks, by_stem = _mask_files(folder), defaultdict(list)
    for path, parts in masks.items():
        by_stem[_stems(parts[-1])[-1]].append(path)
    ranks = defaultdict(list)
    for picture, name in enumerate(names):
        parts = _parts(name)
        for path in by_stem[_stems(parts[-1])[-1]]:
            ranks[_likeness(parts, masks[path])].append((picture, path))
    found: dict[int, Path] = {}
    for rank in sorted(ranks, reverse=True):
        taken = set(found.values())
        free = [(at, path) for at, path in ranks[rank] if at not in found and path not in taken]
        for picture, path in free:
            if picture in found or path in taken:
                raise ValueError(
                    f"cannot tell whether {path} is the mask of {names[picture]}; lay the masks "
                    "out in the same sub-folders as the pictures, with one for each"
                )
            found[picture] = path
            taken.add(path)
    return found


def _warn(views: Sequence[View], total: int, what: str, fate: str = "are left out") -> None:
    if names := [view.name for view in views]:
        warnings.warn(
            f"{len(names)} of {total} pictures have {what}, and {fate}: "
            f"{', '.join(names[:20])}{', ...' if names[20:] else ''}",
            stacklevel=4,
        )


def cut_out(scene: Scene, folder: Path, orientations: Mapping[str, int], workers: int) -> Scene:
    """The scene with its masks as alpha, less the views whose mask is missing or wrong.

    `orientations` are the EXIF values of the views' pixels, by name; by default from their `turns`.
    """
    views = [*scene.train, *scene.test]
    masks = {views[at]: path for at, path in match_masks([v.name for v in views], folder).items()}
    if not masks:
        example = _parts(views[0].name)[-1]
        raise ValueError(
            f"{folder} holds no mask of the scene's pictures, such as {example}{COSEGMENT_SUFFIX} "
            f"or {_stems(example)[-1]}.png; make them with smalti cosegment"
        )

    def with_alpha(view: View) -> View | None:
        size = view.camera.width, view.camera.height
        orientation = orientations.get(view.name, _ORIENTATION_OF_TURNS[view.turns % 4])
        covered = read_object_mask(masks[view], size, orientation)
        rgba = view.rgba().reshape(*covered.shape, 4)
        rgba[..., 3] = np.minimum(rgba[..., 3], covered)
        return replace(view, pixels=rgba) if covered.any() else None

    cut = dict(zip(masks, map_items(with_alpha, list(masks), workers), strict=True))
    train, test = ([new for v in part if (new := cut.get(v))] for part in (scene.train, scene.test))
    if not train:
        raise ValueError(f"the masks in {folder} show no object in any picture to train on")
    _warn([view for view in views if view not in cut], len(views), "no mask")
    # An empty mask may be a miss, and as a clear picture it would carve the object away.
    _warn([view for view in views if view in cut and not cut[view]], len(views), "an empty mask")
    wrong = check_masks(train, test, workers)
    fate = "are left out wherever it may be wrong"
    _warn(list(wrong), len(views), "a mask that the other views contradict", fate)
    train, test = ([new for v in part if (new := wrong.get(v, v))] for part in (train, test))
    return replace(scene, train=train, test=test)
