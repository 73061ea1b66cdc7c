"""The task behind `superpixels` and `segment`: labels, and the results derived from them."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..core.devices import asnumpy, check_device
from ..core.typing import Labels
from ..files.picture import Picture, TooManyPixels
from ..files.read.windows import WindowedImage, open_windowed
from ..files.stores import STORE_SUFFIX
from ..graphseg.backends import get_memory_backend
from ..graphseg.batch import label_images
from ..graphseg.inputs.images import channels_last
from ..graphseg.inputs.pictures import options_for, time_points
from ..graphseg.options import LabelOptions, image_type_of
from ..jobs.inputs import Item, OverBudget
from ..jobs.results import Outputs, Oversized, Suffixes, Writer, Written
from ..jobs.scheduler import Pending
from .labeled import Labeled, LabeledInMemory
from .outputs import OUTPUTS, Output

_STEMS = {"superpixels": ".superpixels", "segment": ".segments"}
_GPU_BATCH = 64


class LabeledFrame(NamedTuple):
    labels: Sequence[Labels]  # the final ones, and last the superpixels if they were kept
    image_type: str


def suffixes_of(job: str, names: Sequence[str]) -> dict[str, Output]:
    """The suffixes of these outputs' files, in the order that they are written."""
    return {_STEMS[job] + end: OUTPUTS[name] for name in names for end in OUTPUTS[name].endings}


@dataclass
class Labeler(Writer):
    options: LabelOptions
    output_names: Sequence[str]  # keys of `OUTPUTS`
    device: str
    budget: float  # in bytes; a file that needs more goes in tiles, if it can
    max_tiled_pixels: int

    def __post_init__(self) -> None:
        self.batch = 1 if self.device == "cpu" else _GPU_BATCH

    @property
    def outputs(self) -> list[Output]:
        return [OUTPUTS[name] for name in self.output_names]

    def start(self) -> None:
        super().start()
        check_device(self.device)
        for output in self.outputs:  # a worker may have another install
            output.check_install()

    def suffixes_for(self, item: Item) -> Suffixes:
        """The labels of a Zarr store are one too."""
        is_store = item.path and os.path.isdir(item.path)
        labels = _STEMS[self.job] + (STORE_SUFFIX if is_store else ".tif")
        every = suffixes_of(self.job, list(OUTPUTS))
        return Suffixes(
            wanted=[labels, *suffixes_of(self.job, self.output_names)],
            others=list(every),
            shared=[suffix for suffix, output in every.items() if output.is_shared],
        )

    def load(self, item: Item, allowance: float) -> Any:
        """As `Writer.load`, but it may find a file `Oversized`, or refuse an output at once."""
        try:
            loaded = super().load(item, allowance)
        except (OverBudget, ValueError) as error:
            is_over = isinstance(error, OverBudget) and error.args[0] > self.budget
            if is_over or isinstance(error.__cause__, TooManyPixels):
                windowed = self.open_windowed(item)
                if windowed is not None:
                    return Oversized(windowed)
            raise
        if not isinstance(loaded, Pending):
            return loaded
        self.refuse_outputs(loaded.state, self._with_channels_last(loaded.state))
        return loaded if loaded.state.missing else loaded.state.written()

    def open_windowed(self, item: Item) -> WindowedImage | None:
        """The header of a file that can be labeled in tiles under these options."""
        if item.path is None or self.device != "cpu":
            return None
        return open_windowed(Path(item.path), self.max_tiled_pixels, self.reader.pages)

    def refuse_outputs(self, outputs: Outputs, picture: Picture) -> None:
        """Give up the missing files that such a picture cannot have."""
        for suffix, output in suffixes_of(self.job, self.output_names).items():
            if suffix in outputs.missing and (reason := output.refusal(picture)):
                outputs.refuse(suffix, reason)

    def write(self, labeled: Labeled, outputs: Outputs) -> None:
        """Put the files that are missing."""
        derived = suffixes_of(self.job, self.output_names)
        for suffix in outputs.missing:
            if suffix in derived:
                derived[suffix].write(labeled, outputs, suffix)
            else:
                labeled.put_labels(outputs, suffix, self.reader.pages)

    def finish(self, states: list[Outputs], threads: int) -> list[Written]:
        pictures = [self._with_channels_last(outputs) for outputs in states]
        found = self.label([still for each in pictures for still in time_points(each)], threads)
        for outputs, picture in zip(states, pictures, strict=True):
            frames = [next(found) for _ in time_points(picture)]
            outputs.image_type = frames[0].image_type
            labels = [frame.labels for frame in frames]
            self.write(LabeledInMemory(self.as_measured(picture), labels, threads), outputs)
        return [outputs.written() for outputs in states]

    def _with_channels_last(self, outputs: Outputs) -> Picture:
        item, picture = outputs.item, outputs.picture
        if item.path or isinstance(item.array, Picture):
            return picture
        pixels = channels_last(picture.pixels, self.options.channel_axis)
        if np.ma.is_masked(pixels):
            return Picture(np.asarray(pixels), np.asarray(~np.ma.getmaskarray(pixels).any(axis=-1)))
        return Picture(np.asarray(pixels))

    def options_for(self, picture: Picture) -> LabelOptions:
        """The options for a picture. The job's `channel_axis` is that of its bare arrays."""
        options = self.options
        if options.channel_axis != "auto":
            options = replace(options, channel_axis="auto")
        return options_for(picture, options)

    def as_measured(self, picture: Picture) -> Picture:
        """The picture with the spacing that was given, if any, in place of its voxel size."""
        spacing = self.options.spacing
        return picture if spacing is None else replace(picture, spacing=tuple(spacing), unit=None)

    def label(self, pictures: list[Picture], threads: int) -> Iterator[LabeledFrame]:
        """Each picture's labels. For a GPU, like pictures go together."""
        groups: dict[object, list[int]] = defaultdict(list)
        for number, picture in enumerate(pictures):
            is_plain = self.batch > 1 and picture.mask is None and picture.spacing is None
            kind = picture.pixels.shape, picture.pixels.dtype, picture.is_measurement
            groups[kind if is_plain else number].append(number)
        keep = any(output.needs_superpixels for output in self.outputs)
        found: dict[int, LabeledFrame] = {}
        with get_memory_backend(None, threads, self.device) as backend:
            for numbers in groups.values():
                first = pictures[numbers[0]]
                stack = [pictures[number].pixels for number in numbers]
                images = np.stack(stack) if stack[1:] else stack[0][None]
                options = self.options_for(first)
                waiting = iter(numbers)
                for checked, results in label_images(
                    backend, images, options, first.mask, keep_superpixels=keep
                ):
                    shape = -1, *checked.raster.image_shape
                    on_host = [asnumpy(labels).reshape(shape) for labels in results]
                    for at, is_photograph in enumerate(checked.statistics.is_photograph):
                        labels = [each[at] for each in on_host]
                        found[next(waiting)] = LabeledFrame(labels, image_type_of(is_photograph))
        return (found[number] for number in range(len(pictures)))
