"""What every format shares: finding a frame's picture, and fitting its camera to it."""

import functools
import itertools
import unicodedata
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from smalti.files.reading import IMAGE_SUFFIXES
from smalti.files.views import read_shot
from smalti.kernels.blas import map_items
from smalti.nerf.cameras import Camera
from smalti.nerf.scene import Scene, View, hold_out


@dataclass(frozen=True, eq=False)
class Frame:
    name: str  # the picture's path, as the scene's file gives it
    size: tuple[float, float] | None  # the width and height that the camera is for
    camera: Callable[[int, int], Camera]  # from the picture's width and height
    depths: tuple[float, float] | None = None
    mask: Path | None = None
    trusts_picture: bool = False  # the focal length is in pixels, of a size that is not stated


def stated_frame(name: str, camera: Camera, depths: tuple[float, float] | None) -> Frame:
    return Frame(name, (camera.width, camera.height), camera.resized, depths)


def pictures_in(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in (folder.iterdir() if folder.is_dir() else ())
        if path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")
    )


def picture_folders(root: Path) -> list[Path]:
    """`images`, then its shrunk copies `images_2`, `images_4`, ... from the largest down."""
    copies = [path for path in root.glob("images_*") if path.name[7:].isdecimal()]
    return [root / "images", *sorted(copies, key=lambda path: int(path.name[7:]))]


def _composed(name: str) -> str:
    """macOS writes an accent apart from its letter."""
    return unicodedata.normalize("NFC", name)


class _Finder:
    """Finds a picture by a name that may have lost its suffix, or come from another machine."""

    def __init__(self, root: Path, images: Path | None) -> None:
        self.root, self.images = root, images
        self.folders = [images] if images else picture_folders(root)
        self.by_stem = functools.cache(self._by_stem)

    @staticmethod
    def _by_stem(folder: Path) -> dict[str, Path]:
        return {_composed(path.stem): path for path in reversed(pictures_in(folder))}

    def _at(self, path: Path) -> Path | None:
        if path.is_file():
            return path
        has_suffix = path.suffix.lower() in IMAGE_SUFFIXES
        return self.by_stem(path.parent).get(_composed(path.stem if has_suffix else path.name))

    def __call__(self, name: str) -> Path | None:
        given = PurePosixPath(name.replace("\\", "/"))
        parts = given.parts
        after = [at + 1 for at, part in enumerate(parts[:-1]) if part == "images"]
        is_absolute = given.is_absolute() or name[1:2] == ":"
        tails = [parts[after[-1] :]] if after else [] if is_absolute else [parts]
        # The longest ending first, so that equal names in two sub-folders stay apart.
        endings = [parts[at:] for at in range(1, len(parts))] if is_absolute else []
        places = [folder.joinpath(*tail) for tail in tails or endings for folder in self.folders]
        if not self.images:
            moved = (self.root.joinpath(*ending) for ending in endings)
            places = [self.root / given, *places, *moved]
        found = next(filter(None, map(self._at, places)), None)
        return found and found.resolve()


def _by_picture(frames: Sequence[Frame], paths: dict[Frame, Path | None]) -> dict[Path, Frame]:
    found: dict[Path, Frame] = {}
    for frame in frames:
        if (path := paths[frame]) and found.setdefault(path, frame).name != frame.name:
            raise ValueError(
                f"the frames {found[path].name} and {frame.name} both lead to {path}; "
                "lay the pictures out as the scene's file names them"
            )
    return found


def _warn_of_shrunk_copies(root: Path, paths: dict[Frame, Path | None]) -> None:
    """Pictures that were shrunk in place leave no such trace."""
    copies = [folder.resolve() for folder in picture_folders(root)[1:]]
    for (frame, path), folder in itertools.product(paths.items(), copies):
        is_copy = path and folder in path.parents and folder.name not in frame.name
        if is_copy and frame.trusts_picture:
            warnings.warn(
                f"{frame.name} was found in {folder.name}, and its focal length is taken to "
                "be in that copy's pixels; give the w and h that it is for",
                stacklevel=5,
            )
            return


@dataclass(frozen=True)
class Reader:
    images: Path | None
    max_size: int
    workers: int

    def _view(self, found: tuple[Path, Frame]) -> View:
        path, frame = found
        shot = read_shot(path, frame.size, self.max_size)
        height, width, _ = shot.pixels.shape
        camera = frame.camera(*shot.full_size).resized(width, height)
        mask = None
        if frame.mask:
            grey = Image.fromarray(
                read_shot(frame.mask, shot.full_size, self.max_size).pixels[..., 0]
            )
            mask = np.asarray(grey.resize((width, height))) > 127
        return View(camera, shot.pixels, frame.name, frame.depths, shot.turns, mask)

    def scene(self, root: Path, train: Sequence[Frame], test: Sequence[Frame] = ()) -> Scene:
        find = _Finder(root, self.images)
        paths = {frame: find(frame.name) for frame in (*train, *test)}
        missing = tuple(frame.name for frame, path in paths.items() if path is None)
        to_fit, to_test = _by_picture(train, paths), _by_picture(test, paths)
        if not to_fit:
            example = f", such as {missing[0]}" if missing else ""
            raise ValueError(
                f"found none of the scene's pictures{example} in {self.images or root}; "
                "give their folder as images= (--images)"
            )
        if missing:
            warnings.warn(
                f"{len(missing)} of {len(paths)} frames have no picture, and are left out: "
                f"{', '.join(missing[:20])}{', ...' if missing[20:] else ''}",
                stacklevel=4,
            )
        _warn_of_shrunk_copies(root, paths)
        only_to_fit = [found for found in to_fit.items() if found[0] not in to_test]
        if to_test and only_to_fit:
            return Scene(self._views(only_to_fit), self._views(list(to_test.items())), missing)
        split = hold_out(self._views(list(to_fit.items())))
        return Scene(split.train, split.test, missing)

    def _views(self, found: list[tuple[Path, Frame]]) -> list[View]:
        return map_items(self._view, found, self.workers)
