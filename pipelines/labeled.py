"""An image with its labels, as the writers of the outputs see it: a sequence of windows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..core.typing import Labels
from ..files.marks import SIDECAR_SUFFIX
from ..files.picture import Pages, Picture, Window
from ..files.read.image_file import whole_window
from ..files.read.zarr.images import ZarrImage, describe_store
from ..files.stores import STORE_SUFFIX
from ..files.write.encoding import encode_labels, encode_sidecar
from ..files.write.zarr_labels import (
    create_label_store,
    reduce_window,
    reduced_windows,
    write_window,
)
from ..graphseg.graph import RegionGraph
from ..graphseg.inputs.labels import check_label_range
from ..graphseg.raster import Labeling
from ..graphseg.regions.adjacency import region_graph
from ..graphseg.regions.picture_columns import Columns, annotate
from ..graphseg.regions.relabeling import relabel
from ..graphseg.regions.table import region_table
from ..graphseg.regions.time_series import join_graphs, join_tables, stack_labels
from ..jobs.results import Outputs
from .output_options import OutputOptions

_MAX_ROWS_PER_REGION = 16

WindowWork = Callable[
    [Window, Labels], Any
]  # from a window of the picture and its (z, y, x) labels


class Frame(NamedTuple):
    """One time point. Its arrays are in memory or in tiles, and its labels have no gaps."""

    pixels: Any  # None if labels are measured without an image
    regions: Labeling  # with their count, if they are in tiles
    superpixels: Labeling
    image_type: str | None = None
    inside: int = 0  # in tiles, the pixels that are not masked
    # Of labels that were given:
    numbers: np.ndarray | None = None  # each region's label in their file
    with_data: Any = None  # the labels where the image has data, if it lacks any

    def shown(self, is_final: bool) -> Labeling:
        labeling = self.regions if is_final else self.superpixels
        return labeling if self.with_data is None else labeling._replace(labels=self.with_data)


class Unavailable(ValueError):
    """Raised by an output's writer if these labels cannot have it. The others are still written."""


def _spread(rows: np.ndarray, places: np.ndarray, count: int, fill: float) -> np.ndarray:
    """`count` rows, with these in their places, and `fill` in the others."""
    spread = np.full((count, *rows.shape[1:]), fill, np.result_type(rows, fill))
    spread[places] = rows
    return spread


def _with_row_for_each(graph: RegionGraph, numbers: np.ndarray) -> RegionGraph:
    """The graph whose row k is label k, from that of the regions with these labels."""
    if np.array_equal(numbers, np.arange(len(numbers))):
        return graph
    if len(np.unique(numbers)) < len(numbers):
        raise Unavailable("a label occurs at several time points, so it has no graph; omit graphs")
    try:
        check_label_range(0, int(numbers.max()), _MAX_ROWS_PER_REGION * len(numbers))
    except ValueError as error:
        raise Unavailable(f"it has no graph, since {error}") from error
    count = int(numbers.max()) + 1
    edges = numbers[graph.edges].astype(np.int32)
    order = np.lexsort(edges.T[::-1])
    return RegionGraph(
        edges[order],
        graph.boundary_length[order],
        _spread(graph.area, numbers, count, 0),
        _spread(graph.centroid, numbers, count, np.nan),
        _spread(graph.mean, numbers, count, np.nan),
    )


def _write_window(store: ZarrImage, start_label: int, window: Window, labels: Labels) -> None:
    write_window(store, window, labels + start_label if start_label else labels)


class Labeled(ABC):
    """A picture with its labels, in memory or in tiles. `picture` may have no pixels.

    Windows hold the regions' rows in `columns`. The files hold their labels: those of the file that
    they were read from, or else the rows counted from `start_label`.
    """

    options: OutputOptions
    has_background = False  # whether the drawings show the image outside the regions
    threads = 1  # that a writer may use

    def __init__(self, picture: Picture, frames: list[Frame], start_label: int) -> None:
        self.picture = picture
        self._frames = frames
        self._start_label = start_label
        self._columns: Columns | None = None

    @abstractmethod
    def map_windows(self, work: WindowWork, checkpoint_name: str = "") -> Iterable[Any]:
        """`work` on each window, with labels that are numbered on through the time points."""

    @abstractmethod
    def run(self, tasks: Iterable[Callable[[], None]]) -> None:
        """Call each of these, in any order and on any worker."""

    @abstractmethod
    def put_tiff(self, outputs: Outputs, suffix: str) -> None: ...

    @abstractmethod
    def _region_graph(self, labels: Any, pixels: Any) -> RegionGraph: ...

    @abstractmethod
    def _region_table(self, labels: Any, pixels: Any) -> Columns: ...

    @abstractmethod
    def shown(self, is_final: bool, has_outlines: bool) -> tuple[np.ndarray, Labels]:
        """The pixels to draw, and their regions or superpixels. A stack shows its middle."""

    def _numbers(self, count: int) -> np.ndarray:
        """The label of each of the `count` regions."""
        given = [frame.numbers for frame in self._frames if frame.numbers is not None]
        return np.concatenate(given) if given else np.arange(count) + self._start_label

    def _graph_of(self, frame: Frame) -> RegionGraph:
        if frame.with_data is None:
            return self._region_graph(frame.regions.labels, frame.pixels)
        graph = self._region_graph(frame.regions.labels, None)
        means = self._region_graph(frame.with_data, frame.pixels).mean
        return replace(graph, mean=_spread(means, np.arange(len(means)), graph.n_regions, np.nan))

    def _table_of(self, frame: Frame) -> Columns:
        if frame.with_data is None:
            return self._region_table(frame.regions.labels, frame.pixels)
        shapes = self._region_table(frame.regions.labels, None)
        values = self._region_table(frame.with_data, frame.pixels)
        rows, count = values["label"], len(shapes["label"])
        return {
            name: shapes[name] if name in shapes else _spread(column, rows, count, np.nan)
            for name, column in values.items()
        }

    def graph(self) -> RegionGraph:
        """The region graph, in which row k belongs to label k."""
        graphs = map(self._graph_of, self._frames)
        graph = join_graphs(graphs) if self.picture.is_time_series else next(graphs)
        return _with_row_for_each(graph, self._numbers(graph.n_regions))

    def columns(self) -> Columns:
        """A row for each region, in the order of the time points and then of the labels."""
        if self._columns is None:
            tables = list(map(self._table_of, self._frames))
            whole = join_tables(tables) if self.picture.is_time_series else tables[0]
            whole["label"] = self._numbers(len(whole["label"]))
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
        start = self._start_label
        store = create_label_store(folder, image, outputs.stamp, outputs.image_type, start)
        list(self.map_windows(partial(_write_window, store, start)))
        for level in range(1, len(store.levels)):
            windows = reduced_windows(store, level)
            self.run(partial(reduce_window, store, level, window) for window in windows)
        outputs.put_temporary(suffix, folder)


class LabeledInMemory(Labeled):
    """Each time point is one window."""

    def __init__(
        self, picture: Picture, frames: list[Frame], start_label: int, threads: int
    ) -> None:
        super().__init__(picture, frames, start_label)
        self.threads = threads

    def _labels(self) -> Labels:
        frames = [frame.regions.labels for frame in self._frames]
        return stack_labels(frames) if self.picture.is_time_series else frames[0]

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
        picture, labels = self.picture, self._labels()
        content = encode_labels(
            labels + self._start_label if self._start_label else labels,
            picture.geotags,
            outputs.stamp,
            spacing=picture.spacing,
            unit=picture.unit,
            is_time_series=picture.is_time_series,
            image_type=outputs.image_type,
            start_label=self._start_label,
        )
        outputs.put(suffix, content)

    def _region_graph(self, labels: Any, pixels: Any) -> RegionGraph:
        spacing = self.picture.spacing
        return region_graph(labels, pixels, spacing=spacing, batched=False, workers=self.threads)

    def _region_table(self, labels: Any, pixels: Any) -> Columns:
        values = pixels[..., 0] if pixels is not None and pixels.shape[-1] == 1 else pixels
        spacing = self.picture.spacing
        return region_table(labels, values, spacing=spacing, batched=False, workers=self.threads)

    def shown(self, is_final: bool, has_outlines: bool) -> tuple[np.ndarray, Labels]:
        frame = self._frames[len(self._frames) // 2]
        pixels, regions = frame.pixels, frame.shown(is_final).labels
        if regions.ndim == 3:
            pixels, regions = pixels[len(pixels) // 2], regions[len(regions) // 2]
        is_whole = self.picture.pixels.ndim == 3 and frame.with_data is None
        return pixels, regions if is_whole else relabel(regions)
