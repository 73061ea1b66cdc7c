"""Writes an input's labels and the results that are derived from them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from ...core.typing import Labels
from ...files.encoding import (
    SIDECAR_SUFFIX,
    encode_arrays,
    encode_labels,
    encode_picture,
    encode_sidecar,
)
from ...files.geopackage import POLYGONS_SUFFIX
from ...files.picture import Picture
from ...files.stores import STORE_SUFFIX
from ...files.tables import TABLE_SUFFIX, encode_csv
from ...files.zarr_images import ZarrImage, describe_store
from ...files.zarr_labels import write_label_store
from ...jobs.inputs import Reader
from ...jobs.results import Outputs
from ..drawing import draw_boundaries, draw_graph, draw_mosaic, draw_segmentation
from ..graph import region_graph
from ..regions import relabel
from ..table import region_table
from ..types import RegionGraph
from .graph_files import GRAPH_FORMAT
from .measurements import Columns, annotate, georeference_of
from .time_series import join_graphs, join_tables, stack_labels, time_points

DRAWINGS = {
    "mosaic": draw_mosaic,
    "boundaries": draw_boundaries,
    "graph": draw_graph,
    "segmentation": draw_segmentation,  # of the final labels; the others show the superpixels
}


class Labeled(ABC):
    """A picture with its labels, in memory or in tiles. `picture` may have no pixels."""

    picture: Picture

    @abstractmethod
    def put_tiff(self, outputs: Outputs, suffix: str) -> None: ...

    @abstractmethod
    def write_store(self, folder: str, image: ZarrImage, stamp: str) -> None: ...

    @abstractmethod
    def put_polygons(self, outputs: Outputs, suffix: str) -> None: ...

    @abstractmethod
    def graphs(self) -> Iterable[RegionGraph]:
        """The region graph of each time point."""

    @abstractmethod
    def tables(self) -> Iterable[Columns]:
        """The `region_table` of each time point."""

    @abstractmethod
    def shown(self, drawing: str) -> tuple[np.ndarray, Labels]:
        """The pixels and regions of a drawing. A stack shows its middle time point and slice."""

    @cached_property
    def columns(self) -> Columns:
        """A row for each region, in the order of the labels."""
        tables = list(self.tables())
        whole = join_tables(tables) if self.picture.is_time_series else tables[0]
        return annotate(whole, self.picture)

    def write(self, outputs: Outputs, reader: Reader) -> None:
        """Put the files that are missing."""
        stamp = outputs.stamp
        for suffix in outputs.missing:
            if suffix.endswith(".tif"):
                if sidecar := encode_sidecar(self.picture.geotags, stamp):
                    outputs.put(suffix + SIDECAR_SUFFIX, sidecar)
                self.put_tiff(outputs, suffix)
            elif suffix.endswith(STORE_SUFFIX):
                image = describe_store(str(outputs.item.path), reader.pages)
                self.write_store(draft := outputs.draft(suffix), image, stamp)
                outputs.put_draft(suffix, draft)
            elif suffix.endswith(".npz"):
                graphs = iter(self.graphs())
                graph = join_graphs(graphs) if self.picture.is_time_series else next(graphs)
                outputs.put(suffix, encode_arrays(*GRAPH_FORMAT, vars(graph), stamp))
            elif suffix.endswith(TABLE_SUFFIX):
                outputs.put(suffix, encode_csv(self.columns))
            elif suffix.endswith(POLYGONS_SUFFIX):
                self.put_polygons(outputs, suffix)
            else:
                name = suffix.split(".")[2]
                outputs.put(suffix, encode_picture(DRAWINGS[name](*self.shown(name)), stamp))


class LabeledInMemory(Labeled):
    """`found` has each time point's superpixels and final labels."""

    def __init__(self, picture: Picture, found: list[tuple[Labels, Labels]], threads: int) -> None:
        self.picture, self._found, self._threads = picture, found, threads

    def _labels(self) -> Labels:
        frames = [labels for _, labels in self._found]
        return stack_labels(frames) if self.picture.is_time_series else frames[0]

    def _frames(self) -> Iterable[tuple[Labels, np.ndarray]]:
        pairs = zip(self._found, time_points(self.picture), strict=True)
        return ((labels, frame.pixels) for (_, labels), frame in pairs)

    def put_tiff(self, outputs: Outputs, suffix: str) -> None:
        picture = self.picture
        content = encode_labels(
            self._labels(),
            picture.geotags,
            outputs.stamp,
            spacing=picture.spacing,
            unit=picture.unit,
            is_time_series=picture.is_time_series,
        )
        outputs.put(suffix, content)

    def write_store(self, folder: str, image: ZarrImage, stamp: str) -> None:
        write_label_store(folder, image, self._labels(), stamp)

    def put_polygons(self, outputs: Outputs, suffix: str) -> None:
        from ...files.polygons import encode_geopackage

        place = georeference_of(self.picture)
        outputs.put(suffix, encode_geopackage(self._labels(), self.columns, place, outputs.stamp))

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

    def shown(self, drawing: str) -> tuple[np.ndarray, Labels]:
        time = len(self._found) // 2
        pixels = time_points(self.picture)[time].pixels
        regions = self._found[time][drawing == "segmentation"]
        if regions.ndim == 3:
            pixels, regions = pixels[len(pixels) // 2], regions[len(regions) // 2]
        return pixels, regions if self.picture.pixels.ndim == 3 else relabel(regions)
