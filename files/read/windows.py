"""Reads an image a window at a time, with the pixels and the mask that a whole read gives."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..picture import Pages, Picture, Window, stored_window, upright, upright_sizes
from .alpha import looks_like_alpha, sampled_row_step
from .display import Decoded, Display
from .image_file import MAX_BLOCK_PIXELS, Decoder, Opener, empty_pixels
from .images import open_image, reading


class BandStatistics(NamedTuple):
    """What a window shows of the things that only the whole image decides."""

    has_data: np.ndarray  # for each band: a value other than nodata
    has_number: np.ndarray  # likewise, other than NaN
    alpha_top: np.ndarray
    alpha_rows: np.ndarray  # its part of the stored rows that are sampled
    alpha_places: np.ndarray  # their numbers in the sample
    left: np.ndarray  # its first stored column


class WindowedImage(NamedTuple):
    """An image file that any process can read windows of, once it is `resolved`.

    Its boxes lie along (z, y, x) in one time point of the upright picture, whatever axes that has.
    """

    decoder: Decoder
    stored_shape: tuple[int, ...]
    header: Picture  # upright, and with no pixels
    display: Display
    orientation: int
    files: tuple[str, ...]  # the others that it is read from

    @property
    def shape(self) -> tuple[int, ...]:
        """The picture's, less its channels."""
        return upright_sizes(self.stored_shape, self.orientation)

    @property
    def block(self) -> tuple[int, ...]:
        """What is decoded at once, along the last axes."""
        return upright_sizes(self.decoder.block, self.orientation)

    @property
    def times(self) -> int:
        return self.shape[0] if self.header.is_time_series else 1

    @property
    def space(self) -> tuple[int, ...]:
        """The sizes of the two or three spatial axes."""
        return self.shape[1:] if self.header.is_time_series else self.shape

    @property
    def may_mask(self) -> bool:
        return self.display.may_mask(self.header.pixels.dtype)

    def window(self, time: int, box: Window) -> Window:
        """The box along the picture's own axes."""
        spatial = box[-len(self.space) :]
        return (slice(time, time + 1), *spatial) if self.header.is_time_series else spatial

    def _stored_window(self, time: int, box: Window) -> Window:
        return stored_window(self.window(time, box), self.shape, self.orientation)

    def band_statistics(self, time: int, box: Window) -> BandStatistics:
        window, alpha = self._stored_window(time, box), self.display.alpha
        for pixels, read_mask in self.decoder.decode([window]):
            bands = np.moveaxis(pixels, -1, 0)
            has_data = [
                self.display.nodata is None or read_mask is None or read_mask(band).any()
                for band in range(len(bands))
            ]
        has_number = [band.dtype.kind != "f" or not np.isnan(band).all() for band in bands]
        rows = np.ravel_multi_index(tuple(np.mgrid[window[:-1]]), self.stored_shape[:-1])
        places, rests = np.divmod(rows, sampled_row_step(math.prod(self.stored_shape[:-1])))
        is_sampled = np.zeros(rests.shape, bool) if alpha is None else rests == 0
        band = bands[alpha or 0]
        return BandStatistics(
            has_data=np.array(has_data),
            has_number=np.array(has_number),
            alpha_top=np.array([np.fmax.reduce(band, None)]),
            alpha_rows=band[is_sampled],
            alpha_places=places[is_sampled],
            left=np.array(window[-1].start),
        )

    def _has_alpha(self, parts: Sequence[BandStatistics]) -> bool:
        if self.display.alpha is None:
            return False
        if self.display.alpha_evidence == "certain" or self.display.is_associated:
            return True
        count = max(part.alpha_places.max(initial=0) for part in parts) + 1
        tops = np.concatenate([part.alpha_top for part in parts])
        rows = np.empty((count, self.stored_shape[-1]), tops.dtype)
        for part in parts:
            columns = slice(part.left, part.left + part.alpha_rows.shape[1])
            rows[part.alpha_places, columns] = part.alpha_rows
        return looks_like_alpha(rows, tops, expected=self.display.alpha_evidence == "expected")

    def resolved(self, parts: Sequence[BandStatistics]) -> "WindowedImage":
        """With the shown channels in its header. Without `may_mask`, it needs no statistics."""
        display, stored = self.display, self.header.pixels
        if parts:
            alpha = display.alpha if self._has_alpha(parts) else None
            kept = [band for band in range(stored.shape[-1]) if band != alpha]
            has_number = np.any([part.has_number for part in parts], axis=0)[kept]
            display = display._replace(
                alpha=alpha,
                alpha_evidence="certain",
                has_data=tuple(np.any([part.has_data for part in parts], axis=0)[kept].tolist()),
                has_number=tuple(has_number.tolist()),
            )
        one_pixel = np.ones((1,) * len(self.shape) + stored.shape[-1:], stored.dtype)
        shown = display.show(self.header, Decoded(one_pixel))
        empty = empty_pixels(len(self.shape), shown.pixels.shape[-1], shown.pixels.dtype)
        header = replace(self.header, pixels=empty, band_names=shown.band_names)
        return self._replace(header=header, display=display)

    def read(self, time: int, boxes: Iterable[Window]) -> Iterator[Picture]:
        """Each box's pixels and mask, along the picture's own axes."""
        for decoded in self.decoder.decode(self._stored_window(time, box) for box in boxes):
            yield upright(self.display.show(Picture(decoded.pixels), decoded), self.orientation)


def open_windowed(
    path: Path, max_pixels: int, pages: Pages | None, opener: Opener = open_image
) -> WindowedImage | None:
    """None if the file must be decoded whole, or in blocks that are too large."""
    with opener(path, max_pixels, pages) as image, reading(path):
        decoder = image.find_decoder()
    if decoder is None or math.prod(decoder.block) > MAX_BLOCK_PIXELS:
        return None
    header = upright(image.header, image.orientation)
    return WindowedImage(
        decoder, image.shape, header, image.display, image.orientation, image.files
    )
