"""The task of the jobs that give labels or measure them: the labels, and the results of those."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core.devices import check_device
from ..files.picture import Picture, TooManyPixels
from ..files.read.windows import WindowedImage, open_windowed
from ..files.stores import STORE_SUFFIX
from ..graphseg.inputs.images import channels_last
from ..graphseg.options import SegmentOptions
from ..jobs.found_files import Suffixes
from ..jobs.inputs import Item, OverBudget
from ..jobs.keys import key_of
from ..jobs.results import Outputs, Oversized, Writer, Written
from ..jobs.scheduler import Pending
from ..jobs.side_files import LABELS, SideFile
from .budget import side_bytes
from .job_kinds import IMAGE, JOB_KINDS, LabelingOptions, MeasureOptions
from .labeled import Frame, Labeled, LabeledInMemory, Unavailable
from .output_options import OutputOptions
from .outputs import OUTPUTS, Output
from .side_inputs import (
    check_alignment,
    labels_of_array,
    open_corrected,
    open_side_files,
    under_labels,
)
from .stills import Still, given_frames, label_stills, stills_of

_GPU_BATCH = 64


def suffixes_of(job: str, names: Sequence[str]) -> dict[str, Output]:
    """The suffixes of these outputs' files, in the order that they are written."""
    stem = JOB_KINDS[job].stem
    return {stem + end: OUTPUTS[name] for name in names for end in OUTPUTS[name].endings}


@dataclass
class Labeler(Writer):
    """Labels each input. The inputs of "measure" are labels, and their images are side files."""

    options: LabelingOptions | MeasureOptions
    output_names: Sequence[str]  # keys of `OUTPUTS`
    output_options: OutputOptions
    start_label: int | None  # None for each format's own
    device: str
    budget: float  # in bytes; a file that needs more goes in tiles, if it can
    max_tiled_pixels: int

    def __post_init__(self) -> None:
        self.batch = 1 if self.device == "cpu" else _GPU_BATCH
        self._settings = {}
        for suffix, output in suffixes_of(self.job, self.output_names).items():
            if output.options:
                values = {name: getattr(self.output_options, name) for name in output.options}
                self._settings[suffix] = key_of(**values)

    @property
    def outputs(self) -> list[Output]:
        return [OUTPUTS[name] for name in self.output_names]

    @property
    def only_measures(self) -> bool:
        return isinstance(self.options, MeasureOptions)

    def start(self) -> None:
        super().start()
        check_device(self.device)
        for output in self.outputs:  # a worker may have another install
            output.check_install()

    def suffixes_for(self, item: Item) -> Suffixes:
        """The labels of a Zarr store are one too, whose readers take 0 for the background."""
        every = suffixes_of(self.job, list(OUTPUTS))
        suffixes = Suffixes(
            wanted=list(suffixes_of(self.job, self.output_names)),
            others=list(every),
            shared=[suffix for suffix, output in every.items() if output.is_shared],
            has_primary=not self.only_measures,
            settings=self._settings,
        )
        if self.only_measures:
            return suffixes
        is_store = item.path and os.path.isdir(item.path)
        ending, usual_start = (STORE_SUFFIX, 1) if is_store else (".tif", 0)
        return suffixes._replace(
            wanted=[JOB_KINDS[self.job].stem + ending, *suffixes.wanted],
            start_label=usual_start if self.start_label is None else self.start_label,
        )

    def side_files(self, item: Item) -> dict[str, SideFile]:
        return open_side_files(item, self.reader.pages)

    def open_corrected(self, item: Item, path: str) -> SideFile:
        return open_corrected(item, path, self.reader.pages)

    def load(self, item: Item, allowance: float) -> Any:
        """As `Writer.load`, but it may find a file `Oversized`, or refuse an output at once."""
        outputs = None
        try:
            loaded = super().load(item, allowance)
            if not isinstance(loaded, Pending):
                return loaded
            outputs = loaded.state
            working_bytes = loaded.working_bytes + self._side_bytes(outputs.side_files)
            if outputs.side_files and working_bytes > allowance:
                raise OverBudget(working_bytes)
        except (OverBudget, ValueError) as error:
            is_over = isinstance(error, OverBudget) and error.args[0] > self.budget
            if is_over or isinstance(error.__cause__, TooManyPixels):
                sides = outputs.side_files if outputs else self.side_files(item)
                windowed = self.open_windowed(item)
                if windowed and all(s.open_windowed(self.max_tiled_pixels) for s in sides.values()):
                    return Oversized(windowed)
            raise
        self.refuse_outputs(outputs, self._header(outputs))
        return Pending(working_bytes, outputs) if outputs.missing else outputs.written()

    def _header(self, outputs: Outputs) -> Picture:
        """A picture with the axes and the bands of the one that is measured."""
        if side := outputs.side_files.get(IMAGE):
            with side.open() as image:
                return image.header
        return self._with_channels_last(outputs)

    def _side_bytes(self, sides: Mapping[str, SideFile]) -> int:
        total = 0
        for side in sides.values():
            with side.open(self.reader.max_pixels) as image:
                total += math.prod(image.shape) * side_bytes(image.header)
        return total

    def open_windowed(self, item: Item) -> WindowedImage | None:
        """The header of a file that can be labeled in tiles under these options."""
        if item.path is None or self.device != "cpu":
            return None
        if isinstance(self.options, SegmentOptions) and self.options.features:
            return None  # the network sees the whole picture at once
        reader = self.reader
        return open_windowed(Path(item.path), self.max_tiled_pixels, reader.pages, reader.opener)

    def refuse_outputs(self, outputs: Outputs, picture: Picture) -> None:
        """Give up the missing files that such a picture cannot have."""
        for suffix, output in suffixes_of(self.job, self.output_names).items():
            if suffix in outputs.missing and (reason := output.refusal(picture)):
                outputs.refuse(suffix, reason)

    def write(self, labeled: Labeled, outputs: Outputs) -> None:
        """Put the files that are missing."""
        derived = suffixes_of(self.job, self.output_names)
        labeled.options = self.output_options
        labeled.has_background = JOB_KINDS[self.job].has_background
        for suffix in list(outputs.missing):
            outputs.begin(suffix)
            if suffix not in derived:
                labeled.put_labels(outputs, suffix, self.reader.pages)
                continue
            try:
                derived[suffix].write(labeled, outputs, suffix)
            except Unavailable as reason:
                outputs.refuse(suffix, str(reason))

    def finish(self, states: list[Outputs], threads: int) -> list[Written]:
        read = [self._read(outputs) for outputs in states]
        stills = [[] if LABELS in sides else stills_of(picture, sides) for picture, sides in read]
        found = iter(self.label([still for own in stills for still in own], threads))
        for outputs, (picture, sides), own in zip(states, read, stills, strict=True):
            if own:
                frames = [next(found) for _ in own]
                outputs.image_type = frames[0].image_type
            else:
                frames = given_frames(picture, sides[LABELS], threads)
            measured = self.as_measured(picture)
            self.write(LabeledInMemory(measured, frames, outputs.start_label, threads), outputs)
        return [outputs.written() for outputs in states]

    def _read(self, outputs: Outputs) -> tuple[Picture, dict[str, np.ndarray]]:
        """The picture, and the labels that lie on it by their roles."""
        picture = self._with_channels_last(outputs)
        if not self.only_measures:
            sides = {}
            for role, side in outputs.side_files.items():
                shape = check_alignment(role, side, picture, picture.pixels.shape[:-1])
                sides[role] = side.read().pixels.reshape(shape)
            return picture, sides
        image = None
        if side_file := outputs.side_files.get(IMAGE):
            check_alignment(IMAGE, side_file, picture, picture.pixels.shape[:-1])
            image = side_file.read()
        return under_labels(picture, image), {LABELS: picture.pixels}

    def _with_channels_last(self, outputs: Outputs) -> Picture:
        item, picture = outputs.item, outputs.picture
        if isinstance(self.options, MeasureOptions):
            return picture if item.path else labels_of_array(item.array, self.options.background)
        if item.path or isinstance(item.array, Picture):
            return picture
        pixels = channels_last(picture.pixels, self.options.channel_axis)
        if np.ma.is_masked(pixels):
            return Picture(np.asarray(pixels), np.asarray(~np.ma.getmaskarray(pixels).any(axis=-1)))
        return Picture(np.asarray(pixels))

    def as_measured(self, picture: Picture) -> Picture:
        """The picture with the spacing that was given, if any, in place of its voxel size."""
        spacing = self.options.spacing
        return picture if spacing is None else replace(picture, spacing=tuple(spacing), unit=None)

    def label(self, stills: list[Still], threads: int) -> list[Frame]:
        if isinstance(self.options, MeasureOptions) or not stills:
            return []
        keep_superpixels = any(output.needs_superpixels for output in self.outputs)
        return label_stills(stills, self.options, keep_superpixels, threads, self.device)
