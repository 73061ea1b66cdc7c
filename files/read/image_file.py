"""An open image file: what each format's module returns, and the reads that all of them share."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..picture import Extent, Picture, Window, upright
from .display import Decoded, Display

MAX_BLOCK_PIXELS = 4096**2  # a file with larger strips, tiles or chunks is not read in windows

Box = tuple[float, float, float, float]  # left, top, right and bottom, as Pillow takes them


class Decoder(Protocol):
    """Opens a file, and decodes windows along its stored axes. It can be pickled."""

    @property
    def block(self) -> tuple[int, ...]:
        """What is decoded at once, along the last axes."""

    def decode(self, windows: Iterable[Window]) -> Iterator[Decoded]: ...


class ImageFile(NamedTuple):
    """A file's header, with the ways to its pixels. Those work only while the file is open."""

    format: str
    header: Picture  # with no pixels, but their axes, and about their dtype and stored channels
    shape: tuple[int, ...]  # as stored, less the channels
    display: Display
    decode: Callable[[], Decoded]  # the window that is the whole image, through the open file
    find_decoder: Callable[[], Decoder | None] = lambda: None  # for smaller windows
    # Decodes at a size that is reduced, but to no less than the given width and height.
    decode_reduced: Callable[[tuple[int, int]], tuple[np.ndarray, Box] | None] = lambda _: None
    # The one stored channel, if `decode` may give a palette's colors or add transparency.
    decode_indices: Callable[[], Decoded] | None = None
    orientation: int = 1  # EXIF's
    files: tuple[str, ...] = ()  # the others that it is read from

    @property
    def extent(self) -> Extent:
        empty = self.header.pixels
        return Extent(math.prod(self.shape), empty.shape[-1], empty.itemsize, self.files)

    def read(self) -> Picture:
        """The whole image, as a viewer shows it."""
        return upright(self.display.show(self.header, self.decode()), self.orientation)


Opener = Callable[..., AbstractContextManager[ImageFile]]  # with the arguments of `open_image`


def empty_pixels(axes: int, channels: int, dtype: np.dtype) -> np.ndarray:
    """The pixels of a header."""
    return np.empty((0,) * axes + (channels,), dtype.newbyteorder("="))


def whole_window(shape: tuple[int, ...]) -> Window:
    return tuple(slice(0, size) for size in shape)


FindMask = Callable[[np.ndarray, Window, int], np.ndarray]  # from pixels, their window and a band


class _MaskedDecoder(NamedTuple):
    decoder: Decoder
    find_mask: FindMask

    @property
    def block(self) -> tuple[int, ...]:
        return self.decoder.block

    def decode(self, windows: Iterable[Window]) -> Iterator[Decoded]:
        listed = list(windows)
        for window, (pixels, _) in zip(listed, self.decoder.decode(listed), strict=True):
            yield Decoded(pixels, partial(self.find_mask, pixels, window))


def with_masks(image: ImageFile, find_mask: FindMask, **display: Any) -> ImageFile:
    """The file with masks that its own decoder does not give, and those fields of its `Display`."""

    def decode() -> Decoded:
        pixels = image.decode().pixels
        return Decoded(pixels, partial(find_mask, pixels, whole_window(image.shape)))

    def find_decoder() -> Decoder | None:
        decoder = image.find_decoder()
        return None if decoder is None else _MaskedDecoder(decoder, find_mask)

    changed = image.display._replace(**display)
    return image._replace(decode=decode, find_decoder=find_decoder, display=changed)
