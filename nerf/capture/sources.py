"""A capture's photographs or video: which files they are, and their upright working copies."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from ...files.atomic import written_by_smalti
from ...files.discovery import find_images
from ...files.picture import Picture, upright
from ...files.write.png import png_chunks
from ...kernels.runtime.blas import map_items
from ..files.video_frames import VIDEO_SUFFIXES, read_frames, sharp_frames
from ..files.views import Lens, load_image, read_lens, read_object_mask
from ..scene.formats.frames import images_in
from ..scene.formats.object_masks import match_masks
from .letterbox import picture_box

Report = Callable[[str, int, int], object]  # a stage's name, its steps done, and their total

MAX_PHOTOGRAPHS = 1000
_FILES_PER_REPORT = 4


@dataclass(frozen=True)
class WorkingCopy:
    """An upright sRGB copy of a photograph or frame, as a PNG that COLMAP can read."""

    name: str  # the photograph's
    path: Path
    size: tuple[int, int]
    lens: Lens


# For each picture, where it shows the object; None where that is not known.
MaskFinder = Callable[[Sequence[WorkingCopy]], Sequence[np.ndarray | None]]


def read_masks(folder: Path, copies: Sequence[WorkingCopy]) -> list[np.ndarray | None]:
    """A `MaskFinder` for a folder of masks."""
    paths = match_masks([copy.name for copy in copies], folder)
    return [
        read_object_mask(paths[at], copy.size, 1) > 127 if at in paths else None
        for at, copy in enumerate(copies)
    ]


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES and not path.is_dir()


def _output_folders(folder: Path) -> list[Path]:
    """The folders that earlier fits made below this one, whose pictures are no photographs."""
    captures = [path.parent for path in folder.rglob("capture.json") if written_by_smalti(path)]
    fits = [path.parent for path in folder.rglob("scene.json") if written_by_smalti(path)]
    return captures + [fit / name for fit in fits for name in ("eval", "masks", "render")]


def source_files(source: Path, exclude: Iterable[Path] = ()) -> dict[str, Path]:
    """The video, or the photographs below a folder, by name. `exclude` are folders within it."""
    if not source.exists():
        raise FileNotFoundError(f"{source} does not exist")
    if is_video(source):
        return {"": source}
    if not source.is_dir():
        raise ValueError(f"{source} is neither a folder of photographs nor a video")
    # Beside `images`, a project has shrunk copies and masks.
    folder = source / "images" if images_in(source / "images") and not images_in(source) else source
    found = find_images([folder])
    if found.errors:
        raise found.errors[0]
    skipped = [*exclude, *_output_folders(folder)]
    inner = {path.resolve() for path in skipped if folder.resolve() in path.resolve().parents}
    files = {
        os.fsencode(name).decode(errors="replace"): Path(path)
        for name, path in sorted(found.images.items())
        if inner.isdisjoint(Path(path).resolve().parents)
    }
    if not files:
        video = next(filter(is_video, sorted(source.iterdir())), None)
        hint = f"; for a video, name its file, such as {video}" if video else ""
        raise ValueError(f"{source} holds no photographs, and no scene with cameras{hint}")
    if len(files) > MAX_PHOTOGRAPHS:
        raise ValueError(
            f"{source} holds {len(files):,} pictures, and cameras are found for at most "
            f"{MAX_PHOTOGRAPHS:,}; give a folder with those of one subject"
        )
    return files


def digest_of(files: dict[str, Path]) -> str:
    """The SHA-256 of the files' names and contents."""
    digest = hashlib.sha256()
    for name, path in files.items():
        digest.update(name.encode() + b"\0")
        if os.access(path, os.R_OK):
            with path.open("rb") as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()


def copy_photographs(
    files: dict[str, Path], folder: Path, side: int, workers: int, report: Report
) -> Iterator[WorkingCopy | tuple[str, str]]:
    """Each photograph's working copy; or its name, and why it cannot be read."""

    def copy(item: tuple[int, str]) -> WorkingCopy | tuple[str, str]:
        number, name = item
        try:
            loaded, lens = load_image(files[name], None, side), read_lens(files[name])
        except ValueError as error:
            return name, f"cannot be read: {str(error).removeprefix(f'cannot use {files[name]}: ')}"
        pixels = upright(Picture(loaded.pixels), loaded.orientation).pixels
        with (path := folder / f"{number}.png").open("wb") as stream:
            stream.writelines(png_chunks(pixels))
        return WorkingCopy(name, path, (pixels.shape[1], pixels.shape[0]), lens)

    items, step = list(enumerate(files)), _FILES_PER_REPORT * workers
    for start in range(0, len(items), step):
        report("Reading pictures", start, len(items))
        yield from map_items(copy, items[start : start + step], workers)
    report("Reading pictures", len(items), len(items))


def _cropped(copy: WorkingCopy, box: tuple[int, int, int, int]) -> WorkingCopy:
    with Image.open(copy.path) as whole:
        image = whole.crop(box)
    image.save(copy.path, compress_level=1)
    return replace(copy, size=image.size)


def copy_frames(video: Path, folder: Path, side: int, report: Report) -> list[WorkingCopy]:
    """The working copies of a video's sharp frames, less any bars around them."""
    numbers = sharp_frames(video, lambda *counts: report("Picking sharp frames", *counts))
    frames = read_frames(video, numbers, side)
    copies: list[WorkingCopy] = []
    for number, pixels in zip(numbers, frames, strict=True):
        image = Image.fromarray(np.ascontiguousarray(pixels))
        image.save(path := folder / f"{number}.png", compress_level=1)
        gray = np.asarray(image.convert("L"))
        if not copies:
            darkest = brightest = gray
        elif gray.shape == darkest.shape:
            darkest, brightest = np.minimum(darkest, gray), np.maximum(brightest, gray)
        copies.append(WorkingCopy(f"frame_{number:06}.png", path, image.size, Lens()))
        report("Saving frames", len(copies), len(numbers))
    box, size = picture_box(darkest, brightest), copies[0].size
    if box == (0, 0, *size):
        return copies
    return [_cropped(copy, box) if copy.size == size else copy for copy in copies]
