"""An image with its labels, as the writers of the outputs see it: a sequence of windows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..core.typing import Labels
from ..files.marks import SIDECAR_SUFFIX
from ..files.picture import Pages, Picture, Window
from ..files.read.image_file import whole_window
from ..files.read.zarr.images import describe_store
from ..files.stores import STORE_SUFFIX
from ..files.write.encoding import encode_labels, encode_sidecar
from ..files.write.zarr_labels import (
    create_label_store,
    reduce_window,
    reduced_windows,
    write_window,
)
from ..graphseg.graph import RegionGraph
from ..graphseg.inputs.pictures import time_points
from ..graphseg.regions.adjacency import region_graph
from ..graphseg.regions.picture_columns import Columns, annotate
from ..graphseg.regions.relabeling import relabel
from ..graphseg.regions.table import region_table
from ..graphseg.regions.time_series import join_graphs, join_tables, stack_labels
from ..jobs.results import Outputs

WindowWork = Callable[
    [Window, Labels], Any
]  # from a window of the picture and its (z, y, x) labels


class Labeled(ABC):
    """A picture with its labels, in memory or in tiles. `picture` may have no pixels."""

    picture: Picture
    _columns: Columns | None = None

    @abstractmethod
    def map_windows(self, work: WindowWork, checkpoint_name: str = "") -> Iterable[Any]:
        """`work` on each window, with labels that are numbered on through the time points."""

    @abstractmethod
    def run(self, tasks: Iterable[Callable[[], None]]) -> None:
        """Call each of these, in any order and on any worker."""

    @abstractmethod
    def put_tiff(self, outputs: Outputs, suffix: str) -> None: ...

    @abstractmethod
    def graphs(self) -> Iterable[RegionGraph]:
        """The region graph of each time point."""

    @abstractmethod
    def tables(self) -> Iterable[Columns]:
        """The `region_table` of each time point, whose labels count from 0."""

    @abstractmethod
    def shown(self, is_final: bool, has_outlines: bool) -> tuple[np.ndarray, Labels]:
        """The pixels to draw, and their regions or superpixels. A stack shows its middle."""

    def graph(self) -> RegionGraph:
        graphs = iter(self.graphs())
        return join_graphs(graphs) if self.picture.is_time_series else next(graphs)

    def columns(self) -> Columns:
        """A row for each region, in the order of the labels."""
        if self._columns is None:
            tables = list(self.tables())
            whole = join_tables(tables) if self.picture.is_time_series else tables[0]
            whole["label"] = np.arange(len(whole["label"]))
            self._columns = annotate(whole, self.picture)
        return self._columns

    def put_labels(self, outputs: Outputs, suffix: str, pages: Pages | None) -> None:
        """Write the labels as a TIFF, or those of a Zarr store as a store."""
        if not suffix.endswith(STORE_SUFFIX):
            if sidecar := encode_sidecar(self.picture.geotags, outputs.stamp):
                outputs.put(suffix + SIDECAR_SUFFIX, sidecar)
            self.put_tiff(outputs, suffix)
            return
        folder = outputs.temporary(suffix)
        image = describe_store(str(outputs.item.path), pages)
        store = create_label_store(folder, image, outputs.stamp, outputs.image_type, 0)
        list(self.map_windows(partial(write_window, store)))
        for level in range(1, len(store.levels)):
            windows = reduced_windows(store, level)
            self.run(partial(reduce_window, store, level, window) for window in windows)
        outputs.put_temporary(suffix, folder)


class LabeledInMemory(Labeled):
    """Each time point is one window. `found` has its final labels, and any superpixels last."""

    def __init__(self, picture: Picture, found: list[Sequence[Labels]], threads: int) -> None:
        self.picture = picture
        self._found = found
        self._threads = threads

    def _labels(self) -> Labels:
        frames = [own[0] for own in self._found]
        return stack_labels(frames) if self.picture.is_time_series else frames[0]

    def _frames(self) -> Iterator[tuple[Labels, np.ndarray]]:
        for own, still in zip(self._found, time_points(self.picture), strict=True):
            yield own[0], still.pixels

    def map_windows(self, work: WindowWork, checkpoint_name: str = "") -> Iterator[Any]:
        labels = self._labels()
        whole = whole_window(labels.shape)
        if not self.picture.is_time_series:
            yield work(whole, labels.reshape(-1, *labels.shape[-2:]))
            return
        for time, own in enumerate(labels):
            yield work((slice(time, time + 1), *whole[1:]), own.reshape(-1, *own.shape[-2:]))

    def run(self, tasks: Iterable[Callable[[], None]]) -> None:
        for task in tasks:
            task()

    def put_tiff(self, outputs: Outputs, suffix: str) -> None:
        picture = self.picture
        content = encode_labels(
            self._labels(),
            picture.geotags,
            outputs.stamp,
            spacing=picture.spacing,
            unit=picture.unit,
            is_time_series=picture.is_time_series,
            image_type=outputs.image_type,
        )
        outputs.put(suffix, content)

    def graphs(self) -> Iterable[RegionGraph]:
        for labels, pixels in self._frames():
            yield region_graph(
                labels, pixels, spacing=self.picture.spacing, batched=False, workers=self._threads
            )

    def tables(self) -> Iterable[Columns]:
        for labels, pixels in self._frames():
            values = pixels[..., 0] if pixels.shape[-1] == 1 else pixels
            yield region_table(
                labels, values, spacing=self.picture.spacing, batched=False, workers=self._threads
            )

    def shown(self, is_final: bool, has_outlines: bool) -> tuple[np.ndarray, Labels]:
        time = len(self._found) // 2
        pixels = time_points(self.picture)[time].pixels
        regions = self._found[time][0 if is_final else -1]
        if regions.ndim == 3:
            pixels, regions = pixels[len(pixels) // 2], regions[len(regions) // 2]
        return pixels, regions if self.picture.pixels.ndim == 3 else relabel(regions)
