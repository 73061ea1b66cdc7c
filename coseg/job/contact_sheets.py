"""Contact sheets: a captioned thumbnail of each mask."""

import functools
import io
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from ...core.threads import check_stop
from ...files.ledger.states import Existing, is_intact
from ...files.stamps import add_checksum
from ...files.write.encoding import encode_picture
from ...jobs.inputs import Item
from ...jobs.scheduler import Task
from ..cache import RecordCache
from ..records import PREVIEW_SIZE, shrunk

TILES_PER_SHEET = 400
BYTES_PER_TILE = 600_000
_TILE, _CAPTION, _GAP = PREVIEW_SIZE, 16, 4
_OUTLINE = 255, 235, 60
_font = functools.cache(ImageFont.load_default)


def _tile(picture: Image.Image, mask: Image.Image, caption: str) -> Image.Image:
    """A captioned thumbnail, with the object outlined and the rest dimmed."""
    mask = mask.resize(picture.size, Image.Resampling.NEAREST)
    inside = np.asarray(mask).view(np.uint8) != 0
    edge = np.zeros_like(inside)
    edge[:, :-1] = inside[:, 1:] != inside[:, :-1]
    edge[:-1] |= inside[1:] != inside[:-1]
    tile = Image.new("RGB", (_TILE[0], _TILE[1] + _CAPTION), "white")
    tile.paste(Image.fromarray(np.asarray(picture) >> 2), (0, _CAPTION))
    tile.paste(picture, (0, _CAPTION), mask)
    tile.paste(_OUTLINE, (0, _CAPTION), Image.fromarray(edge))
    shown = "".join(letter if letter.isprintable() else "?" for letter in caption)
    ImageDraw.Draw(tile).text((2, 2), shown, fill="black", font=_font())
    return tile


def overlay(rgb: np.ndarray, mask: np.ndarray, caption: str) -> Image.Image:
    """The tile of a full-size image and its mask."""
    return _tile(shrunk(rgb), Image.fromarray(mask), caption)


def _sheet(tiles: Iterable[Image.Image], count: int) -> np.ndarray:
    """Paste `count` tiles, one at a time, into a nearly square grid."""
    columns = math.ceil(math.sqrt(count))
    width, height = _TILE[0] + _GAP, _TILE[1] + _CAPTION + _GAP
    sheet = Image.new("RGB", (columns * width, math.ceil(count / columns) * height), "white")
    for number, tile in enumerate(tiles):
        row, column = divmod(number, columns)
        sheet.paste(tile, (column * width + _GAP // 2, row * height + _GAP // 2))
    return np.asarray(sheet)


def contact_sheet(tiles: Sequence[Image.Image]) -> np.ndarray:
    """The RGB pixels of a grid of tiles."""
    return _sheet(tiles, len(tiles))


def sheet_name(page: int) -> str:
    """The file name of a sheet. Pages count from 1."""
    return f"contact-sheet{f'-{page}' if page > 1 else ''}.png"


class Thumbnail(NamedTuple):
    """One tile of a sheet: its image's hash, its mask's name in the output folder, and a text."""

    sha256: str
    mask: str
    caption: str


class Sheet(NamedTuple):
    """A sheet that is to be drawn, and the file that it may replace."""

    thumbnails: list[Thumbnail]
    stamp: str
    replaces: Existing | None


@dataclass
class SheetWriter(Task):
    """Writes contact sheets. An item's `extra` is a `Sheet`."""

    cache: RecordCache

    def start(self) -> None:
        self.cache.directory.check_reach()

    def _draw(self, thumbnail: Thumbnail) -> Image.Image:
        check_stop()
        preview = io.BytesIO(self.cache.colors(thumbnail.sha256)["preview"].data)
        # Not Image.open, which has a pixel limit of its own.
        with PngImagePlugin.PngImageFile(self.cache.directory.path(thumbnail.mask)) as mask:
            return _tile(Image.open(preview, formats=["JPEG"]), mask, thumbnail.caption)

    def load(self, item: Item, allowance: float) -> None:
        """Draw and write a sheet. Raises `FileExistsError` if an edit was saved meanwhile."""
        thumbnails, stamp, replaces = item.extra

        def is_replaceable(path: Path) -> bool:
            if replaces and replaces.is_unchanged(path):
                return True
            return is_intact(path)  # a cluster may run a task twice

        pixels = _sheet(map(self._draw, thumbnails), len(thumbnails))
        content = add_checksum(encode_picture(pixels, stamp))
        self.cache.directory.put(item.name, [content], is_replaceable)
