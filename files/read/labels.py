"""Opens a label image of any tool: its stored numbers, whatever colors a viewer gives them."""

import contextlib
import json
import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import tifffile

from ..marks import LABELS_KEY, LABELS_VERSIONS
from ..picture import Pages, Window
from ..stores import read_node
from .display import Decoded, Display
from .image_file import Decoder, ImageFile, empty_pixels
from .images import open_image, reading

_LOSSY_FORMATS = "JPEG", "MPO"
_MAX_EXACT_FLOAT = 2.0**53


def read_description(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A store's attributes, or the JSON in which smalti and tifffile describe a TIFF's array."""
    with contextlib.suppress(Exception):  # if it is damaged, the reader names what is wrong
        if os.path.isdir(path):
            node = read_node(os.fspath(path))
            return node.attributes if node else {}
        with tifffile.TiffFile(path) as file:
            return dict(json.loads(file.pages.first.shaped_description or "{}"))
    return {}


def stored_start_label(path: str | os.PathLike[str]) -> int | None:
    """What smalti's labels count from, 0 or 1. None for any other file."""
    version = read_description(path).get(LABELS_KEY)
    if version is None:
        return None
    if version not in LABELS_VERSIONS:
        raise ValueError(f"{path} has label format {version}; upgrade smalti to read it")
    return LABELS_VERSIONS.index(version)


def _has_three_unnamed_axes(path: Path, description: dict[str, Any]) -> bool:
    if not path.is_dir():
        return "axes" not in description and len(description.get("shape", ())) == 3
    node = read_node(os.fspath(path))
    array = (node and node.array) or {}
    names = array.get("dimension_names") or description.get("_ARRAY_DIMENSIONS")
    return not names and len(array.get("shape", ())) == 3


def _label_type(stored: np.dtype) -> np.dtype:
    return np.dtype(np.int32 if np.can_cast(stored, np.int32) else np.int64)


class _Numbering(NamedTuple):
    """Turns stored values into signed labels, with -1 outside."""

    has_mask: bool
    backgrounds: list[int]
    keeps_zero: bool  # even if it is the nodata value

    def apply(self, decoded: Decoded) -> Decoded:
        stored = decoded.pixels
        is_ours = stored.flags.owndata and stored.flags.writeable
        if stored.dtype.kind == "i" and not self.has_mask and not self.backgrounds:
            return Decoded(stored.astype(_label_type(stored.dtype), copy=not is_ours))
        outside = np.isnan(stored) if stored.dtype.kind == "f" else np.zeros(stored.shape, bool)
        if self.has_mask and decoded.read_mask is not None:
            outside |= ~decoded.read_mask(0)[..., None]
        if self.keeps_zero:
            outside &= stored != 0
        for background in self.backgrounds:
            outside |= stored == background
        if stored.dtype.kind == "f":
            stored = np.where(outside, 0, stored)
            if not (np.abs(stored) <= _MAX_EXACT_FLOAT).all() or (stored % 1).any():
                raise ValueError("its values are not whole numbers, as labels are")
        elif stored.dtype == np.uint64 and stored.max(where=~outside, initial=0) >= 2**63:
            raise ValueError("it has labels of 2⁶³ or more; renumber them with smalti.relabel")
        if stored.dtype == bool:  # Pillow's hold 255 for True
            stored = stored.view(np.uint8) != 0
        labels = stored.astype(_label_type(stored.dtype), copy=not is_ours)
        labels[outside] = -1
        return Decoded(labels)


class _LabelDecoder(NamedTuple):
    decoder: Decoder
    numbering: _Numbering

    @property
    def block(self) -> tuple[int, ...]:
        return self.decoder.block

    def decode(self, windows: Iterable[Window]) -> Iterator[Decoded]:
        return map(self.numbering.apply, self.decoder.decode(windows))


def _with_bands_as_planes(image: ImageFile, description: dict[str, Any]) -> ImageFile:
    """The array that a TIFF describes, if its planes were saved as the bands of one page.

    tifffile saves three or four slices so, and GDAL any number.
    """
    shape, bands = tuple(description.get("shape", ())), image.extent.channels
    if bands == 1 or shape[-2:] != image.shape or math.prod(shape[:-2]) != bands:
        return image
    if "C" in (axes := description.get("axes", "")) or "S" in axes:
        return image

    def decode() -> Decoded:
        return Decoded(np.moveaxis(image.decode().pixels, -1, 0).reshape(*shape, 1))

    empty = empty_pixels(len(shape), 1, image.header.pixels.dtype)
    header = replace(image.header, pixels=empty, spacing=None, is_time_series="T" in axes)
    return image._replace(header=header, shape=shape, decode=decode, find_decoder=lambda: None)


def _as_labels(image: ImageFile, backgrounds: list[int], keeps_zero: bool) -> ImageFile:
    if image.format in _LOSSY_FORMATS:
        raise ValueError("it is a JPEG, whose compression alters labels; save them as PNG or TIFF")
    if image.decode_indices is None and image.extent.channels != 1:
        raise ValueError(
            f"it has {image.extent.channels} channels, and labels have one number for each pixel; "
            "save one channel, or a palette's indices"
        )
    nodata = image.display.nodata
    # The usual values need no mask, for which GDAL would go over the pixels again.
    is_usual = image.format == "GTiff" and nodata in (0, -1)
    has_mask = (nodata is not None and not is_usual) or bool(image.display.mask_bands)
    if is_usual and nodata == 0 and not keeps_zero:
        backgrounds = [*backgrounds, 0]
    numbering = _Numbering(has_mask, backgrounds, keeps_zero)
    decode = image.decode_indices or image.decode

    def find_decoder() -> Decoder | None:
        decoder = image.find_decoder()
        return None if decoder is None else _LabelDecoder(decoder, numbering)

    empty = empty_pixels(len(image.shape), 1, _label_type(image.header.pixels.dtype))
    return image._replace(
        header=replace(image.header, pixels=empty, band_names=()),
        display=Display(),
        decode=lambda: numbering.apply(decode()),
        find_decoder=find_decoder,
    )


@contextlib.contextmanager
def open_labels(
    path: Path,
    max_pixels: int,
    pages: Pages | None = None,
    stream: BinaryIO | None = None,
    *,
    background: int | None = None,
    keeps_zero: bool = False,
) -> Iterator[ImageFile]:
    """`open_image` for labels. Their one channel is int32, or int64 if the stored type is wider.

    It is -1 for `background`, for NaN, and wherever the file says that a pixel has no label. With
    `keeps_zero`, a file that says so by a 0 keeps those.
    """
    backgrounds = [] if background is None else [background]
    if stored_start_label(path) == 1 and not keeps_zero:
        backgrounds.append(0)
    description = read_description(path)
    is_stack = _has_three_unnamed_axes(path, description)
    pages = "slices" if is_stack or pages == "slices" else None
    with open_image(path, max_pixels, pages, stream) as image:
        with reading(path):
            labels = _as_labels(_with_bands_as_planes(image, description), backgrounds, keeps_zero)
        yield labels
