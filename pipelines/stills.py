"""Labels pictures that are in memory, or numbers the regions of labels that were given."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..core.devices import asnumpy
from ..files.picture import Picture, masked
from ..graphseg.backends import get_memory_backend
from ..graphseg.backends.base import Backend
from ..graphseg.batch import label_images
from ..graphseg.inputs.images import check_image
from ..graphseg.inputs.merging import check_merge_inputs, reads_pixels
from ..graphseg.inputs.pictures import options_for, time_points
from ..graphseg.morphology.objects.driver import find_objects
from ..graphseg.morphology.objects.options import ObjectOptions
from ..graphseg.options import LabelOptions, SegmentOptions, SideInputs, image_type_of
from ..graphseg.raster import Labeling
from ..graphseg.regions.relabeling import relabel
from ..graphseg.segmentation import merge_and_cut
from .job_kinds import MASK, SUPERPIXELS, LabelingOptions
from .labeled import Frame


class Still(NamedTuple):
    """One time point to label."""

    picture: Picture
    superpixels: np.ndarray | None = None


def stills_of(picture: Picture, sides: Mapping[str, np.ndarray]) -> list[Still]:
    """The time points of a picture, with the labels of its side files, by their roles."""
    if MASK in sides:
        inside = np.broadcast_to(sides[MASK] >= 0, picture.pixels.shape[:-1])
        picture = masked(picture, inside)
    points = time_points(picture)
    if SUPERPIXELS not in sides:
        return [Still(point) for point in points]
    superpixels = sides[SUPERPIXELS].reshape(-1, *points[0].pixels.shape[:-1])
    return [Still(*pair) for pair in zip(points, superpixels, strict=True)]


def options_of_picture(options: LabelingOptions, picture: Picture) -> LabelingOptions:
    """The options for a picture. The job's `channel_axis` is that of its bare arrays."""
    if options.channel_axis != "auto":
        options = replace(options, channel_axis="auto")
    return options_for(picture, options)


def _frame(picture: Picture, found: Sequence[np.ndarray], image_type: str | None) -> Frame:
    return Frame(picture.pixels, Labeling(found[0], None), Labeling(found[-1], None), image_type)


def _label_alone(
    backend: Backend, still: Still, options: SegmentOptions | ObjectOptions, keep_superpixels: bool
) -> Frame:
    picture = still.picture
    if isinstance(options, ObjectOptions):
        image = check_image(backend, picture.pixels, options, picture.mask)
        raster, image_type = image.raster, None
        found = [find_objects(backend, image, options)]
    else:
        side = SideInputs(mask=picture.mask, superpixels=still.superpixels)
        inputs = check_merge_inputs(backend, picture.pixels, side, options)
        raster, image_type = inputs.raster, image_type_of(inputs.is_photograph)
        found = merge_and_cut(backend, inputs, options, keep_superpixels)
    return _frame(picture, [asnumpy(backend.export(each, raster)) for each in found], image_type)


def _label_together(
    backend: Backend, pictures: list[Picture], options: LabelOptions, keep_superpixels: bool
) -> list[Frame]:
    stack = [picture.pixels for picture in pictures]
    images = np.stack(stack) if stack[1:] else stack[0][None]
    frames: list[Frame] = []
    for checked, results in label_images(
        backend, images, options, pictures[0].mask, keep_superpixels=keep_superpixels
    ):
        shape = -1, *checked.raster.image_shape
        on_host = [asnumpy(labels).reshape(shape) for labels in results]
        for at, is_photograph in enumerate(checked.statistics.is_photograph):
            found = [each[at] for each in on_host]
            frames.append(_frame(pictures[len(frames)], found, image_type_of(is_photograph)))
    return frames


def label_stills(
    stills: list[Still],
    options: LabelingOptions,
    keep_superpixels: bool,
    threads: int,
    device: str,
) -> list[Frame]:
    """Each one's labels. For a GPU, like pictures go together."""
    frames: dict[int, Frame] = {}
    groups: dict[object, tuple[LabelOptions, list[int]]] = {}
    with get_memory_backend(None, threads, device) as backend:
        for number, still in enumerate(stills):
            picture = still.picture
            own = options_of_picture(options, picture)
            if isinstance(own, ObjectOptions) or (
                isinstance(own, SegmentOptions)
                and (still.superpixels is not None or not reads_pixels(own))
            ):
                frames[number] = _label_alone(backend, still, own, keep_superpixels)
                continue
            is_plain = device != "cpu" and picture.mask is None and picture.spacing is None
            kind = picture.pixels.shape, picture.pixels.dtype, picture.is_measurement
            groups.setdefault(kind if is_plain else number, (own, []))[1].append(number)
        for shared, numbers in groups.values():
            pictures = [stills[number].picture for number in numbers]
            found = _label_together(backend, pictures, shared, keep_superpixels)
            frames.update(zip(numbers, found, strict=True))
    return [frames[number] for number in range(len(stills))]


def given_frames(picture: Picture, labels: np.ndarray, threads: int) -> list[Frame]:
    """The time points of a picture with labels that may have gaps. Negative ones are outside."""
    points, frames = time_points(picture), []
    for point, own in zip(points, labels.reshape(-1, *points[0].pixels.shape[:-1]), strict=True):
        rows, numbers = relabel(own, return_old=True, workers=threads)
        frame = Frame(
            pixels=point.pixels if point.pixels.shape[-1] else None,
            regions=Labeling(rows, None),
            superpixels=Labeling(rows, None),
            numbers=numbers.astype(np.int64),
            with_data=None if point.mask is None else np.where(point.mask, rows, -1),
        )
        frames.append(frame)
    return frames
