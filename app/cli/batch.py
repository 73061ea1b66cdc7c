"""Runs one labelling job over files and folders."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

import smalti
from smalti.cli.console import complain, counted, progress_bars, say
from smalti.files.discovery import Found, find_images
from smalti.files.picture import Picture

FILE_ERRORS = OSError, ValueError, TypeError, MemoryError

# From a picture to its superpixels and its final labels.
Job = Callable[[Picture], tuple[np.ndarray, np.ndarray]]
Reader = Callable[[Path], Picture]


def four_pictures(
    pixels: np.ndarray, superpixels: np.ndarray, labels: np.ndarray
) -> dict[str, np.ndarray]:
    """The stages of a segmentation. A volume is shown by its middle slice."""
    if labels.ndim == 3:
        middle = len(labels) // 2
        pixels = pixels[middle]
        superpixels, labels = smalti.relabel(superpixels[middle]), smalti.relabel(labels[middle])
    return {
        "mosaic": smalti.draw_mosaic(pixels, superpixels),
        "boundaries": smalti.draw_boundaries(pixels, superpixels),
        "graph": smalti.draw_graph(pixels, superpixels),
        "segmentation": smalti.draw_segmentation(pixels, labels),
    }


def _process(job: Job, path: Path, stem: str, draw: bool, read: Reader) -> None:
    picture = read(path)
    superpixels, labels = job(picture)
    smalti.write_labels(f"{stem}.tif", labels, geotags=picture.geotags)
    if draw:
        for name, drawing in four_pictures(picture.pixels, superpixels, labels).items():
            smalti.write_picture(f"{stem}.{name}.png", drawing)


def complain_about(path: Path, error: BaseException) -> None:
    complain(error if str(path) in str(error) else f"{path}: {error}")


def list_inputs(inputs: Sequence[Path], folder: Path) -> Found:
    """Find the images, say what is left out, and make the output folder."""
    found = find_images(inputs)
    for unlisted in found.errors:
        complain(unlisted)
    if found.others:
        suffixes = sorted({path.suffix.lower() or "no suffix" for path in found.others})
        say(f"Skipped {counted(len(found.others), 'file')} of other types ({', '.join(suffixes)}).")
    if found.results:
        say(f"Skipped {counted(len(found.results), 'file')} that smalti wrote.")
    if not found.images:
        raise ValueError(f"found no images in {', '.join(map(str, inputs))}")
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file; --output must be a folder")
    folder.mkdir(parents=True, exist_ok=True)
    return found


def summarise(kind: str, images: int, failures: int, folder: Path, started: float) -> None:
    done, seconds = counted(images - failures, "image"), time.perf_counter() - started
    ending = f"; {failures:,} failed." if failures else "."
    say(f"Wrote the {kind} of {done} to {folder} in {seconds:.1f} s{ending}")


def run(
    job: Job, kind: str, inputs: Sequence[Path], folder: Path, draw: bool, read: Reader
) -> bool:
    """Write `folder/NAME.kind.tif` for each image. False if any could not be done."""
    found, started, failures = list_inputs(inputs, folder), time.perf_counter(), 0
    with progress_bars() as progress:
        for name, path in progress.track(found.images.items(), description=kind.capitalize()):
            try:
                _process(job, path, f"{folder / name}.{kind}", draw, read)
            except FILE_ERRORS as error:
                failures += 1
                complain_about(path, error)
    summarise(kind, len(found.images), failures, folder, started)
    return not failures and not found.errors
