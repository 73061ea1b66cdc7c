"""The tasks behind `superpixels` and `segment`: labels, and the results derived from them."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...core.devices import asnumpy, check_device
from ...core.typing import Labels
from ...files.geopackage import POLYGONS_SUFFIX
from ...files.picture import Picture, TooManyPixels, check_size
from ...files.stores import STORE_SUFFIX
from ...files.tables import TABLE_SUFFIX
from ...files.windows import WindowedRaster, open_windowed
from ...jobs.inputs import Item, OverBudget
from ...jobs.results import Outputs, Oversized, Writer, Written
from ...jobs.scheduler import Pending
from ..backends import get_backend
from ..inputs.images import channels_last
from .batch import LabelJob
from .label_outputs import DRAWINGS, LabeledInMemory
from .measurements import check_geo_extra, polygons_refusal
from .time_series import time_points

_STEMS = {"superpixels": ".superpixels", "segment": ".segments"}
_GPU_BATCH = 64


class Derived(NamedTuple):
    """Which results are written besides the labels."""

    graphs: bool = True
    draw: bool = True
    table: bool = True
    polygons: bool = True


def suffixes_of(job: str, derived: Derived) -> list[str]:
    """The suffixes of an input's results, in the order that they are written."""
    endings = [
        ".tif",
        *[".graph.npz"] * derived.graphs,
        *[f".{name}.png" for name in DRAWINGS] * derived.draw,
        *[TABLE_SUFFIX] * derived.table,
        *[POLYGONS_SUFFIX] * derived.polygons,
    ]
    return [_STEMS[job] + ending for ending in endings]


def four_pictures(
    pixels: np.ndarray, superpixels: np.ndarray, labels: np.ndarray
) -> dict[str, np.ndarray]:
    """The stages of a picture's segmentation, as `--draw` shows them."""
    labeled = LabeledInMemory(Picture(pixels), [(superpixels, labels)], 1)
    return {name: draw(*labeled.shown(name)) for name, draw in DRAWINGS.items()}


@dataclass
class Labeler(Writer):
    options: dict[str, Any]
    channel_axis: Any  # of arrays; a file's channels are last
    device: str
    budget: float  # in bytes; a file that needs more goes in tiles, if it can
    max_tiled_pixels: int

    def __post_init__(self) -> None:
        self.batch = 1 if self.device == "cpu" else _GPU_BATCH

    def start(self) -> None:
        super().start()
        check_device(self.device)
        if _STEMS[self.job] + POLYGONS_SUFFIX in self.suffixes:  # a worker may have another install
            check_geo_extra()

    def suffixes_for(self, item: Item) -> tuple[Sequence[str], Sequence[str]]:
        """The labels of a Zarr store are one too."""
        if not (item.path and os.path.isdir(item.path)):
            return super().suffixes_for(item)
        labels = _STEMS[self.job] + STORE_SUFFIX
        return [labels, *self.suffixes[1:]], [labels, *self.all_suffixes[1:]]

    def load(self, item: Item, allowance: float) -> Any:
        """As `Writer.load`, but it may find a file `Oversized`, or refuse its polygons at once."""
        try:
            loaded, suffix = super().load(item, allowance), _STEMS[self.job] + POLYGONS_SUFFIX
        except (OverBudget, ValueError) as error:
            is_over = isinstance(error, OverBudget) and error.args[0] > self.budget
            if (is_over or isinstance(error.__cause__, TooManyPixels)) and (
                header := self._windowed(item)
            ):
                return Oversized(header)
            raise
        if not isinstance(loaded, Pending) or suffix not in (outputs := loaded.state).missing:
            return loaded
        if reason := polygons_refusal(self._with_channels_last(outputs)):
            outputs.refuse(suffix, reason)
        return loaded if outputs.missing else outputs.written()

    def _windowed(self, item: Item) -> WindowedRaster | None:
        """The header of a file that can be labelled in tiles under these options."""
        if item.path is None or self.device != "cpu":
            return None
        if raster := open_windowed(Path(item.path), self.reader.pages):
            check_size(raster.shape, self.max_tiled_pixels, raster.header.pixels.shape[-1])
        return raster

    def finish(self, states: list[Outputs], threads: int) -> list[Written]:
        pictures = [self._with_channels_last(outputs) for outputs in states]
        frames = [frame for picture in pictures for frame in time_points(picture)]
        found = self.label(frames, threads)
        for outputs, picture in zip(states, pictures, strict=True):
            pairs = [next(found) for _ in time_points(picture)]
            LabeledInMemory(self.as_measured(picture), pairs, threads).write(outputs, self.reader)
        return [outputs.written() for outputs in states]

    def _with_channels_last(self, outputs: Outputs) -> Picture:
        item, picture = outputs.item, outputs.picture
        if item.path or isinstance(item.array, Picture):
            return picture
        pixels = channels_last(picture.pixels, self.channel_axis)
        if np.ma.is_masked(pixels):
            return Picture(np.asarray(pixels), np.asarray(~np.ma.getmaskarray(pixels).any(axis=-1)))
        return Picture(np.asarray(pixels))

    def options_for(self, picture: Picture) -> dict[str, Any]:
        """The options, with what the file says of itself for those that were not given.

        Its voxel size is taken in units of its least side.
        """
        options, sides = self.options.copy(), picture.spacing
        if options["spacing"] is None and sides is not None and min(sides) < max(sides):
            options["spacing"] = tuple(side / min(sides) for side in sides)
        if picture.is_measurement and options["convert2lab"] is None:
            options["convert2lab"] = False
            if self.job == "segment" and options["weight"] is None:
                options["weight"] = "ward"
        return options

    def as_measured(self, picture: Picture) -> Picture:
        """The picture with the spacing that was given, if any, in place of its voxel size."""
        spacing = self.options["spacing"]
        return picture if spacing is None else replace(picture, spacing=spacing, unit=None)

    def label(self, pictures: list[Picture], threads: int) -> Iterator[tuple[Labels, Labels]]:
        """Each picture's superpixels and final labels. For a GPU, like pictures go together."""
        groups: dict[object, list[int]] = defaultdict(list)
        for number, picture in enumerate(pictures):
            is_plain = self.batch > 1 and picture.mask is None and picture.spacing is None
            kind = picture.pixels.shape, picture.pixels.dtype, picture.is_measurement
            groups[kind if is_plain else number].append(number)
        wants_drawings = any(".png" in suffix for suffix in self.suffixes)
        found: dict[int, tuple[Labels, Labels]] = {}
        with get_backend(None, threads, self.device) as backend:
            for numbers in groups.values():
                first, waiting = pictures[numbers[0]], iter(numbers)
                job = LabelJob.of(self.job, self.options_for(first) | {"mask": first.mask})
                stack = [pictures[number].pixels for number in numbers]
                images = np.stack(stack) if stack[1:] else stack[0][None]
                for checked, piece in job.run(backend, images, False, wants_drawings):
                    labels = asnumpy(piece.labels).reshape(-1, *checked.shape)
                    finest = labels if piece.superpixels is None else asnumpy(piece.superpixels)
                    for pair in zip(finest.reshape(labels.shape), labels, strict=True):
                        found[next(waiting)] = pair
        return (found[number] for number in range(len(pictures)))
