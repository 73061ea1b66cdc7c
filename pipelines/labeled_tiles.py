"""An image with its labels, which are never whole in memory."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ..core.checks import check_spacing
from ..core.typing import Labels
from ..files.picture import Window
from ..files.read.windows import WindowedImage
from ..files.write.tiled_labels import compress_tiles, write_tiled_labels
from ..graphseg.backends.tiled.arrays import Box
from ..graphseg.backends.tiled.graphs import build_tiled_graph
from ..graphseg.backends.tiled.running import checkpoint, compute, one_by_one, task
from ..graphseg.backends.tiled.tables import TiledMeasures
from ..graphseg.graph import RegionGraph
from ..graphseg.regions.picture_columns import Columns
from ..graphseg.regions.relabeling import relabel
from ..graphseg.regions.table import region_table, table_of
from ..jobs.results import Outputs
from .labeled import Frame, Labeled, WindowWork

_DRAWN_SIDE = 2048
_MIN_DRAWN_REGION = 12  # pixels across; narrower regions would be all outline


def _numbered_on(work: WindowWork, window: Window, first: int, block: Labels) -> Any:
    return work(window, np.where(block < 0, block, block + first) if first else block)


def _compress(start_label: int, _: Window, block: Labels) -> list[np.ndarray]:
    return compress_tiles(block + start_label if start_label else block)


def _view(shape: tuple[int, ...], region_side: float) -> Box:
    """The middle slice, reduced; or its middle, if regions of that side would be too narrow."""
    depth, *plane = shape
    step = max(int(min(math.ceil(max(plane) / _DRAWN_SIDE), region_side / _MIN_DRAWN_REGION)), 1)
    starts = (max(size - _DRAWN_SIDE * step, 0) // 2 for size in plane)
    middle = slice(depth // 2, depth // 2 + 1)
    return (middle, *(slice(start, start + _DRAWN_SIDE * step, step) for start in starts))


class LabeledInTiles(Labeled):
    """The tiles must be made of whole tiles of a label file, or chunks of a label store."""

    def __init__(self, image: WindowedImage, frames: list[Frame], start_label: int) -> None:
        super().__init__(image.header, frames, start_label)
        self._image = image
        self._axes = len(image.space)
        given = image.header.spacing
        self._spacing = None if given is None else check_spacing(given, self._axes)
        self._shown_key: object = None  # drawings that follow one another may show the same part

    def _windows(self) -> Iterator[Window]:
        for time, frame in enumerate(self._frames):
            yield from (self._image.window(time, box) for box in frame.regions.labels.tiling.boxes)

    def map_windows(self, work: WindowWork, checkpoint_name: str = "") -> Iterable[Any]:
        tasks = []
        windows = self._windows()
        first = 0
        for labels, (count,) in (frame.regions for frame in self._frames):
            tasks += [task(_numbered_on, work, next(windows), first)(b) for b in labels.blocks]
            first += count
        if checkpoint_name:
            return one_by_one(checkpoint(tasks, name=checkpoint_name))
        return compute(*tasks)

    def run(self, tasks: Iterable[Callable[[], None]]) -> None:
        compute(*(task(each)() for each in tasks))

    def put_tiff(self, outputs: Outputs, suffix: str) -> None:
        start = self._start_label
        compressed = self.map_windows(partial(_compress, start), checkpoint_name="labels")
        blocks = zip(self._windows(), compressed, strict=True)
        path = outputs.temporary(suffix)
        write_tiled_labels(
            path, self._image.shape, blocks, self.picture, outputs.stamp, outputs.image_type, start
        )
        outputs.put_temporary(suffix, path)

    def _region_graph(self, labels: Any, pixels: Any) -> RegionGraph:
        return build_tiled_graph(labels, pixels, self._axes, 1, self._spacing)

    def _region_table(self, labels: Any, pixels: Any) -> Columns:
        if pixels is None:
            lazy = labels.to_labels(self._axes)
            return region_table(lazy, spacing=self.picture.spacing, batched=False)
        spacing = (self._spacing or (1.0,) * 3)[-self._axes :]
        is_gray = self.picture.pixels.shape[-1] == 1
        return table_of(TiledMeasures(labels, pixels), spacing, is_gray)

    def shown(self, is_final: bool, has_outlines: bool) -> tuple[np.ndarray, Labels]:
        frame = self._frames[len(self._frames) // 2]
        labels, (count,) = frame.shown(is_final)
        side = (frame.inside / max(count, 1)) ** (1 / self._axes) if has_outlines else math.inf
        view = _view(frame.pixels.shape, side)
        if (labels, view) != self._shown_key:
            self._shown_key = labels, view
            self._shown = frame.pixels[view][0], relabel(labels[view][0])
        return self._shown
