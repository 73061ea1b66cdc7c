"""Reads a raster a window at a time, with the pixels and the mask that `read_image` gives."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from .alpha import looks_like_alpha, sampled_row_step, split_alpha
from .masking import Decoded, Masking
from .picture import Pages, Picture, Window, mask_nan, with_band_names
from .profiles import to_srgb
from .reading import TIFF_SUFFIXES
from .tiff import describe_tiff
from .virtual import VRT_SUFFIX
from .zarr_images import describe_store

_MAX_BLOCK_PIXELS = 4096**2


class Decoder(Protocol):
    """Opens a file, and decodes windows along the picture's own axes. It can be pickled."""

    def decode(self, windows: Iterable[Window]) -> Iterator[Decoded]: ...


class BandSurvey(NamedTuple):
    """What a window shows of the things that only the whole raster settles."""

    has_data: np.ndarray  # for each band: a value other than nodata
    has_number: np.ndarray  # likewise, other than NaN
    alpha_top: np.ndarray
    alpha_rows: np.ndarray  # its part of the rows that are sampled
    alpha_places: np.ndarray  # their numbers in the sample
    left: np.ndarray  # its first column


class WindowedRaster(NamedTuple):
    """A file's header. If it `may_mask`, `settled` must come before `read`.

    Its boxes lie along (z, y, x) in one time point, whatever axes the picture has.
    """

    decoder: Decoder
    shape: tuple[int, ...]  # the picture's, less its channels
    block: tuple[int, ...]  # what is decoded at once, along the last axes
    header: Picture  # with no pixels, but their axes, dtype and channels
    files: tuple[str, ...] = ()  # the others that it is read from
    profile: bytes | None = None
    masking: Masking = Masking()
    has_data: tuple[bool, ...] = ()
    has_number: tuple[bool, ...] = ()

    @property
    def times(self) -> int:
        return self.shape[0] if self.header.is_time_series else 1

    @property
    def space(self) -> tuple[int, ...]:
        """The sizes of the two or three spatial axes."""
        return self.shape[self.header.is_time_series :]

    @property
    def may_mask(self) -> bool:
        return self.header.pixels.dtype.kind == "f" or self.masking != Masking()

    def window(self, time: int, box: Window) -> Window:
        """The box along the picture's own axes."""
        return (slice(time, time + 1),) * self.header.is_time_series + box[-len(self.space) :]

    def survey(self, time: int, box: Window) -> BandSurvey:
        window, (alpha, nodata, _) = self.window(time, box), self.masking
        for pixels, read_mask in self.decoder.decode([window]):
            bands = np.moveaxis(pixels, -1, 0)
            has_data = [
                nodata is None or read_mask is None or read_mask(band).any()
                for band in range(len(bands))
            ]
        has_number = [band.dtype.kind != "f" or not np.isnan(band).all() for band in bands]
        rows = np.asarray(np.ravel_multi_index(tuple(np.mgrid[window[:-1]]), self.shape[:-1]))
        places, rests = np.divmod(rows, sampled_row_step(math.prod(self.shape[:-1])))
        band, is_sampled = bands[alpha or 0], (rests == 0) & (alpha is not None)
        found = has_data, has_number, [np.fmax.reduce(band, None)], band[is_sampled]
        return BandSurvey(*map(np.array, (*found, places[is_sampled], box[-1].start)))

    def settled(self, surveys: Sequence[BandSurvey]) -> "WindowedRaster":
        """With the alpha band confirmed or not, and the bands that hold nothing found."""
        has_data, has_number, tops, _, places, _ = zip(*surveys, strict=True)
        alpha, header = self.masking.alpha, self.header
        if alpha is not None:
            rows = np.empty((np.concatenate(places).max() + 1, self.shape[-1]), tops[0].dtype)
            for *_, own, numbers, left in surveys:
                rows[numbers, left : left + own.shape[1]] = own
            if not looks_like_alpha(rows, np.concatenate(tops), expected=not header.geotags):
                alpha = None
        kept = [band for band in range(header.pixels.shape[-1]) if band != alpha]
        names = [header.band_names[band] for band in kept] if header.band_names else []
        return self._replace(
            header=with_band_names(replace(header, pixels=header.pixels[..., kept]), names),
            masking=self.masking._replace(alpha=alpha),
            has_data=tuple(np.any(has_data, axis=0)[kept].tolist()),
            has_number=tuple(np.any(has_number, axis=0)[kept].tolist()),
        )

    def read(self, time: int, boxes: Iterable[Window]) -> Iterator[Picture]:
        """Each box's pixels and mask, along the picture's own axes."""
        for pixels, read_mask in self.decoder.decode(self.window(time, box) for box in boxes):
            picture = Picture(pixels)
            if self.masking.alpha is not None:
                picture = split_alpha(picture, self.masking.alpha)
            if read_mask:
                picture = self.masking.apply(picture, read_mask, self.has_data)
            if picture.pixels.shape[-1] < 4 and not self.header.geotags:
                picture = to_srgb(picture, self.profile)
            yield mask_nan(picture, self.has_number)


def _through_gdal(
    path: Path, driver: str, header: Picture, profile: bytes | None = None
) -> WindowedRaster | None:
    """What GDAL says of a file, and else what `header` does."""
    from . import rasters  # on use: they import rasterio
    from .gdal_access import check_raster

    with contextlib.ExitStack() as stack:
        try:
            raster = check_raster(path, driver)
            dataset = stack.enter_context(raster.open())
        except OSError:  # a codec that GDAL lacks
            return None
        if rasters.has_palette(dataset):
            return None
        geotags = rasters.georeference_of_dataset(dataset)
        header = replace(
            header,
            pixels=np.empty((0, 0, dataset.count), rasters.dtype_of(dataset)),
            geotags=geotags,
            is_measurement=bool(geotags) or header.is_measurement,
        )
        if any(names := rasters.band_names(dataset)):
            header = with_band_names(header, names)
        return WindowedRaster(
            rasters.GdalDecoder(raster),
            dataset.shape,
            dataset.block_shapes[0],
            header,
            raster.files,
            profile,
            rasters.masking_of(dataset),
        )


def _open(path: Path, pages: Pages | None) -> WindowedRaster | None:
    if path.is_dir():
        image = describe_store(path, pages)
        chunks = image.open().chunks
        block = tuple(chunks[at] for at in image.kept)
        header, files = image.header(), image.other_files()
        return WindowedRaster(image, image.shape, block, header, files, masking=image.masking)
    if path.suffix.lower() == VRT_SUFFIX:
        return _through_gdal(path, "VRT", Picture(np.empty(0)))
    if path.suffix.lower() not in TIFF_SUFFIXES or (facts := describe_tiff(path, pages)) is None:
        return None
    header, shape, planes, siblings, profile, alpha, suits_gdal = facts
    # GDAL can take a long strip a row at a time.
    if planes and not (suits_gdal and math.prod(planes.block) > _MAX_BLOCK_PIXELS):
        masking = planes.masking(alpha)
        return WindowedRaster(planes, shape, planes.block, header, siblings, profile, masking)
    return _through_gdal(path, "GTiff", header, profile) if suits_gdal else None


def open_windowed(path: Path, pages: Pages | None) -> WindowedRaster | None:
    """None if the file must be decoded whole, or in blocks that are too large."""
    raster = _open(path, pages)
    return raster if raster and math.prod(raster.block) <= _MAX_BLOCK_PIXELS else None
