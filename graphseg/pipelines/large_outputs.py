"""The results of a raster that is never whole in memory."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import Delayed

from ...core.checks import check_spacing
from ...core.typing import Labels
from ...files.picture import Window
from ...files.tiled_labels import compress_tiles, write_tiled_labels
from ...files.windows import WindowedRaster
from ...files.zarr_images import ZarrImage
from ...files.zarr_labels import create_label_store, reduce_window, reduced_windows, write_window
from ...jobs.results import Outputs
from ..regions import relabel
from ..table import table_of
from ..tiled.arrays import Box, TiledArray
from ..tiled.graphs import build_tiled_graph
from ..tiled.running import checkpoint, compute, one_by_one, task
from ..tiled.tables import TiledMeasures
from ..types import RegionGraph
from .label_outputs import Labeled
from .measurements import Columns, georeference_of

_DRAWN_SIDE = 2048
_MIN_DRAWN_REGION = 12  # pixels across; narrower regions would be all outline


class Regions(NamedTuple):
    """Labels in tiles."""

    labels: TiledArray
    total: int


class Frame(NamedTuple):
    """One time point."""

    pixels: TiledArray
    inside: int  # the pixels that are not masked
    superpixels: Regions
    regions: Regions


def _numbered_on(function: Callable[..., Any], window: Window, first: int, block: Labels) -> Any:
    return function(window, np.where(block < 0, block, block + first) if first else block)


def _compress(_: Window, block: Labels) -> list[np.ndarray]:
    return compress_tiles(block)


def _trace(window: Window, block: Labels) -> list[np.ndarray]:
    from ...files.polygons import trace_window

    return trace_window(block[0], window[-2].start, window[-1].start)


def _view(shape: tuple[int, ...], region_side: float) -> Box:
    """The middle slice, reduced; or its middle, if regions of that side would be too narrow."""
    depth, *plane = shape
    step = max(int(min(math.ceil(max(plane) / _DRAWN_SIDE), region_side / _MIN_DRAWN_REGION)), 1)
    starts = (max(size - _DRAWN_SIDE * step, 0) // 2 for size in plane)
    middle = slice(depth // 2, depth // 2 + 1)
    return (middle, *(slice(start, start + _DRAWN_SIDE * step, step) for start in starts))


class LabeledInTiles(Labeled):
    """The tiles must be made of whole tiles of a label file, or chunks of a label store."""

    def __init__(self, raster: WindowedRaster, frames: list[Frame]) -> None:
        self.picture, self._raster, self._frames = raster.header, raster, frames
        self._axes, given = len(raster.space), raster.header.spacing
        self._spacing = None if given is None else check_spacing(given, self._axes)
        self._shown_key: object = None  # drawings that follow one another may show the same part

    def _windows(self) -> Iterator[Window]:
        for time, frame in enumerate(self._frames):
            yield from (self._raster.window(time, box) for box in frame.pixels.tiling.boxes)

    def _map(self, function: Callable[[Window, Labels], Any]) -> list[Delayed]:
        """`function` of each of `_windows` and its labels, numbered on through the time points."""
        tasks, windows, first = [], self._windows(), 0
        for labels, total in (frame.regions for frame in self._frames):
            tasks += [task(_numbered_on, function, next(windows), first)(b) for b in labels.blocks]
            first += total
        return tasks

    def put_tiff(self, outputs: Outputs, suffix: str) -> None:
        compressed = one_by_one(checkpoint(self._map(_compress), name="labels"))
        draft, blocks = outputs.draft(suffix), zip(self._windows(), compressed, strict=True)
        write_tiled_labels(draft, self._raster.shape, blocks, self.picture, outputs.stamp)
        outputs.put_draft(suffix, draft)

    def write_store(self, folder: str, image: ZarrImage, stamp: str) -> None:
        store = create_label_store(folder, image, stamp)
        compute(*self._map(partial(write_window, store)))
        for level in range(1, len(store.levels)):
            compute(
                *(task(reduce_window, store, level, w)() for w in reduced_windows(store, level))
            )

    def put_polygons(self, outputs: Outputs, suffix: str) -> None:
        from ...files.polygons import write_traced

        traced = one_by_one(checkpoint(self._map(_trace), name="polygons"))
        draft = outputs.draft(suffix)
        write_traced(draft, traced, self.columns, georeference_of(self.picture), outputs.stamp)
        outputs.put_draft(suffix, draft)

    def graphs(self) -> Iterable[RegionGraph]:
        for pixels, _, _, regions in self._frames:
            yield build_tiled_graph(regions.labels, pixels, self._axes, 1, self._spacing)

    def tables(self) -> Iterable[Columns]:
        spacing = (self._spacing or (1.0,) * 3)[-self._axes :]
        is_gray = self.picture.pixels.shape[-1] == 1
        for pixels, _, _, regions in self._frames:
            yield table_of(TiledMeasures(regions.labels, pixels), spacing, is_gray)

    def shown(self, drawing: str) -> tuple[np.ndarray, Labels]:
        pixels, inside, superpixels, regions = self._frames[len(self._frames) // 2]
        labels, total = regions if drawing == "segmentation" else superpixels
        side = math.inf if drawing == "mosaic" else (inside / max(total, 1)) ** (1 / self._axes)
        if (key := (labels, view := _view(pixels.shape, side))) != self._shown_key:
            self._shown_key, self._shown = key, (pixels[view][0], relabel(labels[view][0]))
        return self._shown
