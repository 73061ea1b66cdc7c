"""Labels a file that does not fit in memory, tile by tile, with checkpoints to resume from."""

import math
import zlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import imagecodecs
import numpy as np

from ..files.picture import Extent
from ..files.read.images import ALL_MASKED
from ..files.read.windows import WindowedImage
from ..files.write import zarr_labels
from ..files.write.tiled_labels import TILE
from ..graphseg.backends.tiled.arrays import Box, TiledArray, Tiling
from ..graphseg.backends.tiled.backend import TiledBackend
from ..graphseg.backends.tiled.files import FilePixels, choose_tiling, resolve_masks, tiles_of_file
from ..graphseg.backends.tiled.images import TiledSource
from ..graphseg.backends.tiled.running import TiledJob, checkpoint, one_by_one, running
from ..graphseg.backends.tiled.running import task as lazy
from ..graphseg.inputs.images import check_images, make_raster
from ..graphseg.inputs.pictures import time_points
from ..graphseg.options import LabelOptions, image_type_of
from ..graphseg.raster import Labeling
from ..graphseg.segmentation import label_group
from ..jobs.checkpoints import open_checkpoints
from ..jobs.inputs import CHANGED, Item, Source
from ..jobs.results import Outputs, Written
from ..jobs.session import JobProgress
from ..kernels.image.spec import NO_MASK
from .budget import TiledCosts, tiled_costs
from .labeled_tiles import LabeledInTiles, TiledFrame
from .labeling import Labeler

_MAX_TILE_PIXELS = 4096**2
_MIN_SLICES = 8  # of a tile; in a thinner one, most pixels would lie near a seam
_FRAGMENT_BYTES = 64  # for each pixel of a tile of pure noise, which has the most fragments
_MIN_TILE_FRACTION = 0.25  # of the budget; smaller tiles would cost much time for little memory
_CHECKPOINT_LAYOUT = "2"


def _tiling(
    task: Labeler, image: WindowedImage, costs: TiledCosts, is_store: bool, workers: int
) -> Tiling:
    """Tiles made of the labels' own. One for each worker fits beside the regions in the budget."""
    room = task.budget - costs.held - sum(output.library_bytes for output in task.outputs)
    room = max(room, _MIN_TILE_FRACTION * task.budget)
    empty, size = image.header.pixels, math.prod(image.space)
    each = task.reader.working_bytes(Extent(size, empty.shape[-1], empty.itemsize)) / size
    each += max(each, _FRAGMENT_BYTES)
    pixels = room / each / workers
    if image.times < workers:  # else whole time points keep them busy
        pixels = min(pixels, size / workers)
    unit = zarr_labels.CHUNKS[len(image.space)] if is_store else (_MIN_SLICES, TILE, TILE)
    return choose_tiling(image, unit, int(min(pixels, _MAX_TILE_PIXELS)))


def _label_tiles(
    options: LabelOptions, image: WindowedImage, time: int, tiling: Tiling, workers: int
) -> TiledFrame:
    pixels, mask = tiles_of_file(image, time, tiling)
    raster = make_raster(image.space, mask, options.spacing)
    source = TiledSource(pixels, image.header.pixels.shape[-1], mask)
    group = check_images(source, raster, options).group()
    regions, superpixels = label_group(TiledBackend(workers), group, options, keep_superpixels=True)
    image_type = image_type_of(group.is_photograph)
    return TiledFrame(pixels, raster.pixels_inside(), regions, superpixels, image_type)


def _label_whole(task: Labeler, image: WindowedImage, time: int, box: Box) -> list[np.ndarray]:
    """A time point's counts and type, then its regions and its superpixels, deflated."""
    (read,) = image.read(time, [box])
    picture = replace(image.header, pixels=read.pixels, mask=read.mask)
    ((found, image_type),) = task.label(time_points(picture), 1)
    both = found[0], found[-1]
    counts = [np.count_nonzero(found[0] >= 0), *(labels.max() + 1 for labels in both)]
    deflated = (imagecodecs.zlibng_encode(labels.tobytes(), level=2) for labels in both)
    arrays = (np.frombuffer(each, np.uint8) for each in (*deflated, image_type.encode()))
    return [np.array(counts), *arrays]


def _inflate(shape: tuple[int, ...], place: int, saved: list[np.ndarray]) -> np.ndarray:
    return np.frombuffer(zlib.decompress(saved[place].data), np.int32).reshape(shape)


def _label_time_points(task: Labeler, image: WindowedImage, tiling: Tiling) -> list[TiledFrame]:
    """For time points of one tile each: they are labeled in memory, several at once."""
    (box,) = tiling.boxes
    saved = checkpoint(
        [lazy(_label_whole, task, image, time, box)() for time in range(image.times)]
    )
    frames = []
    for time, (own, (counts, _, _, image_type)) in enumerate(
        zip(saved, one_by_one(saved), strict=True)
    ):
        inside, *totals = counts.tolist()
        regions, superpixels = (
            Labeling(TiledArray(tiling, [lazy(_inflate, tiling.shape, place)(own)]), [total])
            for place, total in enumerate(totals, 1)
        )
        pixels = FilePixels(image, time, tiling)
        frames.append(
            TiledFrame(pixels, inside, regions, superpixels, image_type.tobytes().decode())
        )
    return frames


def label_large_image(
    task: Labeler,
    max_bytes: int | None,
    item: Item,
    earlier: WindowedImage,
    threads: int,
    client: Any,
    notify: Callable[[JobProgress], object],
) -> Written:
    """Write the results of one file. Its tiles go to local threads, or to Dask's `client`.

    `max_bytes` is the budget if the caller set one. Regions that would exceed it are refused.
    """
    source = Source(item, task.reader.pages)
    image = task.open_windowed(item)  # again, since it has waited its turn
    if image is None or image.shape != earlier.shape:
        raise ValueError(CHANGED)
    options = task.options_for(image.header)
    raster = make_raster(image.space, NO_MASK, options.spacing)
    costs = tiled_costs(options, task.outputs, raster, image.times, image.header.pixels.shape[-1])
    workers = max(sum(client.nthreads().values()), 1) if client else threads
    tiling = _tiling(task, image, costs, source.is_store, workers)
    outputs = Outputs(task, item, source.identify(image.files))
    outputs.watch(source)
    task.refuse_outputs(outputs, image.header)
    if not outputs.missing:
        return outputs.written()
    if max_bytes is not None:
        costs.check(max_bytes)

    def count(number: int, done: int, total: int) -> None:
        notify(JobProgress(f"{item.name}, pass {number}", done, total))

    settings = outputs.stamp, str(tiling.edges), str(task.output_names), _CHECKPOINT_LAYOUT
    folder = open_checkpoints(task.directory, task.job, item, source, *settings)
    with running(TiledJob(folder, task.directory.temp_dir, threads, client, count)):
        image = resolve_masks(image, tiling)
        if image.times > 1 and len(tiling.boxes) == 1:
            frames = _label_time_points(task, image, tiling)
        else:
            frames = [_label_tiles(options, image, t, tiling, threads) for t in range(image.times)]
        if not any(frame.inside for frame in frames):
            raise ValueError(ALL_MASKED)
        outputs.image_type = frames[0].image_type
        measured = image._replace(header=task.as_measured(image.header))
        task.write(LabeledInTiles(measured, frames), outputs)
    return outputs.written()
