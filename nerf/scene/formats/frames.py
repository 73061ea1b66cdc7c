"""What every format shares: finding a frame's image and masks, and loading them as a view."""

import functools
import itertools
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import numpy as np

from ....files.read.images import IMAGE_SUFFIXES
from ....kernels.runtime.blas import map_items
from ...files.bit_depths import BitDepth, bit_depth
from ...files.views import LoadedImage, load_image, read_mask
from ..cameras import Camera
from ..views import Scene, View, train_test_split

_DYNAMIC_MASK = "dynamic_mask_"  # instant-ngp's prefix, for the pixels to leave out


@dataclass(frozen=True, eq=False)
class Frame:
    """An entry of a scene's file, before its image is read."""

    name: str  # the image's path, as the scene's file gives it
    size: tuple[float, float] | None  # the width and height that the camera is for
    camera: Callable[[int, int], Camera]  # from the image's width and height
    depths: tuple[float, float] | None = None
    mask: str | None = None  # its path, as the scene's file gives it
    assumes_image_size: bool = False  # the focal length is in pixels, of a size that is not stated


def stated_frame(name: str, camera: Camera, depths: tuple[float, float] | None) -> Frame:
    """The frame of a camera whose image size is known."""
    return Frame(name, (camera.width, camera.height), camera.resized, depths)


def images_in(folder: Path) -> list[Path]:
    """A folder's image files in order of name, without masks and hidden files."""
    return sorted(
        path
        for path in (folder.iterdir() if folder.is_dir() else ())
        if path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith((".", _DYNAMIC_MASK))
    )


def image_folders(root: Path, kind: str = "images") -> list[Path]:
    """`images`, then its shrunk copies `images_2`, `images_4`, ... from the largest down."""
    factors = {path: path.name[len(kind) + 1 :] for path in root.glob(f"{kind}_*")}
    copies = [path for path, factor in factors.items() if factor.isdecimal()]
    return [root / kind, *sorted(copies, key=lambda path: int(factors[path]))]


def relative_names(views: Sequence[View]) -> list[str]:
    """A distinct, visible, relative path for each view's files: its name, less shared folders."""
    paths = [
        [part.lstrip(".").replace(":", "") for part in view.name.replace("\\", "/").split("/")]
        for view in views
    ]
    paths = [list(filter(None, parts)) or ["view"] for parts in paths]
    levels = zip(*(parts[:-1] for parts in paths), strict=False)
    shared = [*(len(set(level)) == 1 for level in levels), False].index(False)
    names = ["/".join(parts[shared:]) for parts in paths]
    counts = Counter(name.casefold().removesuffix(".png") for name in names)
    return [
        name if counts[name.casefold().removesuffix(".png")] == 1 else f"{number}/{name}"
        for number, name in enumerate(names)
    ]


def _composed(name: str) -> str:
    """macOS writes an accent apart from its letter."""
    return unicodedata.normalize("NFC", name)


class _ImageFinder:
    """Finds an image by a name that may have lost its suffix, or come from another machine."""

    def __init__(self, root: Path, images: Path | None, kind: str = "images") -> None:
        self.root, self.images, self.kind = root, images, kind
        self.folders = [images] if images else image_folders(root, kind)
        self.by_stem = functools.cache(self._by_stem)

    @staticmethod
    def _by_stem(folder: Path) -> dict[str, Path]:
        return {_composed(path.stem): path for path in reversed(images_in(folder))}

    def _at(self, path: Path) -> Path | None:
        if path.is_file():
            return path
        has_suffix = path.suffix.lower() in IMAGE_SUFFIXES
        return self.by_stem(path.parent).get(_composed(path.stem if has_suffix else path.name))

    def __call__(self, name: str) -> Path | None:
        given = PurePosixPath(name.replace("\\", "/"))
        parts = given.parts
        after = [at + 1 for at, part in enumerate(parts[:-1]) if part == self.kind]
        is_absolute = given.is_absolute() or name[1:2] == ":"
        tails = [parts[after[-1] :]] if after else [] if is_absolute else [parts]
        # The longest ending first, so that equal names in two sub-folders stay apart.
        endings = [parts[at:] for at in range(1, len(parts))] if is_absolute else []
        places = [folder.joinpath(*tail) for tail in tails or endings for folder in self.folders]
        if not self.images:
            moved = (self.root.joinpath(*ending) for ending in endings)
            places = [self.root / given, *places, *moved]
        return next(filter(None, map(self._at, places)), None)


class _MaskLoader:
    """Finds a frame's masks as its image is found, and reads them."""

    def __init__(self, root: Path, images: Path | None, pictures: _ImageFinder) -> None:
        self.pictures = pictures
        roots = [root, images.absolute().parent] if images else [root]
        self.finders = [_ImageFinder(place, None, "masks") for place in roots]

    def _named(self, name: str) -> Path:
        """Find the mask that a frame's `mask_path` names."""
        # nerfstudio's shrunk copies keep only a mask's own name, whatever its folder was.
        own = PurePosixPath(name.replace("\\", "/")).name
        tries = (find(form) for form in (name, f"masks/{own}") for find in self.finders)
        if found := next(filter(None, tries), None) or self.pictures(name):
            return found
        raise ValueError(
            f"cannot find the mask {name} in {self.finders[0].root}, or in masks, masks_2 and so "
            "on there; restore it, or remove its mask_path"
        )

    def read(
        self, frame: Frame, picture: Path, loaded: LoadedImage, max_size: int
    ) -> np.ndarray | None:
        """True where the image is to be fitted."""
        mask = read_mask(self._named(frame.mask), loaded, max_size) if frame.mask else None
        own = f"{_DYNAMIC_MASK}{picture.stem}.png"
        as_named = PurePosixPath(frame.name.replace("\\", "/")).with_name(own)
        beside = picture.with_name(own)
        if dynamic := beside if beside.is_file() else self.pictures(str(as_named)):
            is_still = ~read_mask(dynamic, loaded, max_size)
            return is_still if mask is None else mask & is_still
        return mask


def _by_image(frames: Sequence[Frame], paths: dict[Frame, Path | None]) -> dict[Path, Frame]:
    """The first frame that names each image."""
    found: dict[Path, Frame] = {}
    repeats = []
    for frame in frames:
        path = paths[frame]
        if not path or (first := found.setdefault(path.resolve(), frame)) is frame:
            continue
        if first.name != frame.name:
            raise ValueError(
                f"the frames {first.name} and {frame.name} both lead to {path}; "
                "lay the pictures out as the scene's file names them"
            )
        repeats.append(frame.name)
    if repeats:
        name, count = Counter(repeats).most_common(1)[0]
        cause = f"{count + 1} frames name the same picture, {name}"
        if len(repeats) > len(found):
            raise ValueError(f"{cause}; give each frame the path of its own picture")
        warnings.warn(
            f"{cause}; {len(repeats)} of {len(frames)} frames repeat an earlier frame's picture, "
            "and are left out",
            stacklevel=6,
        )
    return found


def _warn_of_shrunk_copies(root: Path, paths: dict[Frame, Path | None]) -> None:
    """Warn if a focal length of no stated size is applied to a copy such as `images_4`."""
    copies = [folder.resolve() for folder in image_folders(root)[1:]]
    for (frame, path), folder in itertools.product(paths.items(), copies):
        is_copy = path and folder in path.resolve().parents and folder.name not in frame.name
        if is_copy and frame.assumes_image_size:
            warnings.warn(
                f"{frame.name} was found in {folder.name}, and its focal length is taken to "
                "be in that copy's pixels; give the w and h that it is for",
                stacklevel=6,
            )
            return


@dataclass(frozen=True)
class ViewLoader:
    """Loads frames as views, with the options of `load_scene`."""

    images: Path | None
    max_size: int
    workers: int
    orientations: dict[str, int] = field(default_factory=dict)  # of the views so far, by name

    def _decode(self, paths: list[Path], frames: list[Frame]) -> list[LoadedImage]:
        """Decode the images. All 16-bit ones share a bit depth, so that a dark one stays dark."""

        def read(at: int, depth: BitDepth | None = None) -> LoadedImage:
            return load_image(paths[at], frames[at].size, self.max_size, depth)

        decoded = map_items(read, range(len(paths)), self.workers)
        peaks = {at: loaded.peaks for at, loaded in enumerate(decoded) if loaded.peaks}
        if (depth := bit_depth(peaks.values())).color < 16:
            again = map_items(lambda at: read(at, depth), list(peaks), self.workers)
            for at, loaded in zip(peaks, again, strict=True):
                decoded[at] = loaded
        return decoded

    def _views(
        self, frames: list[Frame], paths: dict[Frame, Path | None], masks: _MaskLoader
    ) -> list[View]:
        """Load each frame's image and masks, and rescale its camera to them."""
        pictures = [path for frame in frames if (path := paths[frame])]
        decoded = self._decode(pictures, frames)

        def view(at: int) -> View:
            frame, loaded = frames[at], decoded[at]
            height, width, _ = loaded.pixels.shape
            camera = frame.camera(*loaded.full_size).resized(width, height)
            mask = masks.read(frame, pictures[at], loaded, self.max_size)
            self.orientations[frame.name] = loaded.orientation
            return View(
                camera,
                loaded.pixels,
                frame.name,
                frame.depths,
                loaded.turns,
                mask,
                loaded.converted,
            )

        return map_items(view, range(len(frames)), self.workers)

    def scene(self, root: Path, train: Sequence[Frame], test: Sequence[Frame] = ()) -> Scene:
        """Load the frames that have images, holding some out if there is no test split."""
        find = _ImageFinder(root, self.images)
        paths = {frame: find(frame.name) for frame in (*train, *test)}
        missing = tuple(frame.name for frame, path in paths.items() if path is None)
        to_fit, to_test = _by_image(train, paths), _by_image(test, paths)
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
                stacklevel=5,
            )
        _warn_of_shrunk_copies(root, paths)
        masks = _MaskLoader(root, self.images, find)
        only_to_fit = [frame for path, frame in to_fit.items() if path not in to_test]
        if to_test and only_to_fit:
            views = self._views([*only_to_fit, *to_test.values()], paths, masks)
            return Scene(views[: len(only_to_fit)], views[len(only_to_fit) :], missing)
        split = train_test_split(self._views(list(to_fit.values()), paths, masks))
        return Scene(split.train, split.test, missing)
