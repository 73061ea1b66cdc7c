"""Co-segments files and folders."""

import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

import smalti
from smalti.cli.batch import FILE_ERRORS, complain_about, list_inputs, summarise
from smalti.cli.console import printable, progress_bars, say
from smalti.files.writing import write_json
from smalti.graphseg.coseg.deep import DEFAULT_MODEL, load_model
from smalti.graphseg.coseg.sources import Source
from smalti.kernels.blas import map_items

_TILE, _CAPTION = (240, 180), 16
_TILES_PER_SHEET = 400


def overlay(rgb: np.ndarray, mask: np.ndarray, caption: str) -> Image.Image:
    """A captioned thumbnail, with the object outlined and the rest dimmed."""
    picture = Image.fromarray(rgb)
    picture.thumbnail(_TILE)
    inside = np.asarray(Image.fromarray(mask).resize(picture.size)).view(np.uint8) != 0
    dimmed = np.where(inside[..., None], np.asarray(picture), np.asarray(picture) // 4)
    tile = Image.new("RGB", (_TILE[0], _TILE[1] + _CAPTION), "white")
    tile.paste(
        Image.fromarray(smalti.draw_boundaries(dimmed, smalti.relabel(inside))), (0, _CAPTION)
    )
    ImageDraw.Draw(tile).text((2, 2), printable(caption), fill="black")
    return tile


def contact_sheet(tiles: Sequence[Image.Image]) -> np.ndarray:
    columns, (width, height) = math.ceil(math.sqrt(len(tiles))), np.add(tiles[0].size, 4).tolist()
    sheet = Image.new("RGB", (columns * width, math.ceil(len(tiles) / columns) * height), "white")
    for number, tile in enumerate(tiles):
        sheet.paste(tile, (number % columns * width + 2, number // columns * height + 2))
    return np.asarray(sheet)


def run(
    inputs: Sequence[Path], folder: Path, cutout: bool, max_pixels: int, options: dict[str, Any]
) -> bool:
    """Write each image's mask, the contact sheet and the agreements. False if any image failed."""
    if options["features"] == "dinov2":  # before any long work, in case it is missing
        load_model(options["model"] or DEFAULT_MODEL)
    elif options["model"]:
        raise ValueError("--model is for --features dinov2")
    found, started = list_inputs(inputs, folder), time.perf_counter()
    sources = {name: Source(path, str(path), max_pixels) for name, path in found.images.items()}
    with progress_bars() as bars:

        def is_readable(name: Path) -> bool:
            try:
                return sources[name].small.size > 0
            except FILE_ERRORS as error:
                complain_about(found.images[name], error)
                return False
            finally:
                bars.advance(reading)

        def write(number: int) -> Image.Image | None:
            name = names[number]
            try:
                rgba = result.cutouts[number]
                smalti.write_picture(f"{folder / name}.mask.png", rgba[..., 3])
                if cutout:
                    smalti.write_picture(f"{folder / name}.cutout.png", rgba)
            except FILE_ERRORS as error:
                complain_about(found.images[name], error)
                return None
            finally:
                bars.advance(writing)
            return overlay(
                sources[name].small, rgba[..., 3] > 0, f"{result.agreement[number]:.2f}  {name}"
            )

        reading = bars.add_task("Reading", total=len(sources))
        readable = map_items(is_readable, list(sources), options["workers"])
        if not (
            names := [name for name, is_good in zip(sources, readable, strict=True) if is_good]
        ):
            raise ValueError("none of the images could be read")
        describing = bars.add_task("Describing", total=len(names))
        result = smalti.cosegment(
            [sources[name] for name in names],
            progress=lambda done: bars.update(describing, completed=done),
            **options,
        )
        writing = bars.add_task("Writing", total=len(names))
        tiles = [tile for tile in map_items(write, range(len(names)), options["workers"]) if tile]

    for page, first in enumerate(range(0, len(tiles), _TILES_PER_SHEET), 1):
        sheet = contact_sheet(tiles[first : first + _TILES_PER_SHEET])
        smalti.write_picture(folder / f"contact-sheet{f'-{page}' if page > 1 else ''}.png", sheet)
    scores = sorted(zip(result.agreement.round(4).tolist(), names, strict=True))
    write_json(
        folder / "agreement.json",
        "agreement",
        1,
        images={name.as_posix(): score for score, name in scores},
    )
    failures = len(sources) - len(tiles)
    summarise("masks", len(sources), failures, folder, started)
    if tiles:
        say(f"See them all in {folder / 'contact-sheet.png'}")
    return not failures and not found.errors
