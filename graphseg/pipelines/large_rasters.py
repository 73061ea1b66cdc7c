"""Labels a file that does not fit in memory, tile by tile, with checkpoints to resume from."""

import math
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import imagecodecs
import numpy as np

from ...core.checks import check_spacing
from ...files import zarr_labels
from ...files.geopackage import POLYGONS_SUFFIX
from ...files.picture import Extent
from ...files.reading import ALL_MASKED
from ...files.tiled_labels import TILE
from ...files.windows import WindowedRaster, open_windowed
from ...jobs.checkpoints import open_checkpoints
from ...jobs.inputs import CHANGED, Item, Source
from ...jobs.results import Outputs, Written
from ...jobs.session import JobProgress
from ...kernels.image.spec import NO_MASK
from ..inputs.images import Raster
from ..tiled.arrays import Box, TiledArray, Tiling
from ..tiled.files import FilePixels, choose_tiling, settle, tiles_of_file
from ..tiled.images import survey_tiles
from ..tiled.running import TiledJob, checkpoint, one_by_one, running
from ..tiled.running import task as lazy
from ..tiled.segmentation import renumbered, tiled_hierarchy, tiled_slic
from .batch import LabelJob
from .budget import TiledCosts, tiled_costs
from .labeling import Labeler
from .large_outputs import Frame, LabeledInTiles, Regions
from .measurements import polygons_refusal
from .time_series import time_points

_MAX_TILE_PIXELS = 4096**2
_MIN_SLICES = 8  # of a tile; in a thinner one, most pixels would lie near a seam
_FRAGMENT_BYTES = 64  # for each pixel of a tile of pure noise, which has the most fragments
_POLYGON_LIBRARY_BYTES = 100 << 20
_MIN_TILE_FRACTION = 0.25  # of the budget; smaller tiles would cost much time for little memory
_CHECKPOINT_LAYOUT = "2"


def _costs(task: Labeler, job: LabelJob, raster: WindowedRaster) -> TiledCosts:
    spacing = check_spacing(job.reading.spacing, len(raster.space))
    whole = Raster((1, *raster.space)[-3:], NO_MASK, spacing, False)
    return tiled_costs(job, task.suffixes, whole, raster.times, raster.header.pixels.shape[-1])


def _tiling(
    task: Labeler, raster: WindowedRaster, costs: TiledCosts, is_store: bool, workers: int
) -> Tiling:
    """Tiles made of the labels' own. One for each worker fits beside the regions in the budget."""
    room = task.budget - costs.held - (_POLYGON_LIBRARY_BYTES if costs.has_polygons else 0)
    room = max(room, _MIN_TILE_FRACTION * task.budget)
    empty, size = raster.header.pixels, math.prod(raster.space)
    each = task.reader.working_bytes(Extent(size, empty.shape[-1], empty.itemsize)) / size
    each += max(each, _FRAGMENT_BYTES)
    pixels = room / each / workers
    if raster.times < workers:  # else whole time points keep them busy
        pixels = min(pixels, size / workers)
    unit = zarr_labels.CHUNKS[len(raster.space)] if is_store else (_MIN_SLICES, TILE, TILE)
    return choose_tiling(raster, unit, int(min(pixels, _MAX_TILE_PIXELS)))


def _label(job: LabelJob, raster: WindowedRaster, time: int, tiling: Tiling, workers: int) -> Frame:
    pixels, mask = tiles_of_file(raster, time, tiling)
    image = survey_tiles(pixels, mask, raster.space, raster.header.pixels.shape[-1], job.reading)
    if job.cut is None:
        superpixels = regions = Regions(*tiled_slic(image, job.options.slic, workers))
    else:
        tree = tiled_hierarchy(image, job.options, workers)
        superpixels = regions = Regions(cast(TiledArray, tree.superpixels), tree.n_superpixels)
        if tree.n_superpixels:
            groups = job.cut.groups(tree)
            regions = Regions(renumbered(superpixels.labels, groups), int(groups.max()) + 1)
    return Frame(pixels, image.raster.pixels_inside(), superpixels, regions)


def _label_whole(task: Labeler, raster: WindowedRaster, time: int, box: Box) -> list[np.ndarray]:
    """The counts of a time point's pixels, superpixels and regions, and both labels, deflated."""
    (read,) = raster.read(time, [box])
    (found,) = task.label(
        time_points(replace(raster.header, pixels=read.pixels, mask=read.mask)), 1
    )
    counts = [np.count_nonzero(found[1] >= 0), *(labels.max() + 1 for labels in found)]
    deflated = (imagecodecs.zlibng_encode(labels.tobytes(), level=2) for labels in found)
    return [np.array(counts), *(np.frombuffer(each, np.uint8) for each in deflated)]


def _inflate(shape: tuple[int, ...], place: int, saved: list[np.ndarray]) -> np.ndarray:
    return np.frombuffer(zlib.decompress(saved[place].data), np.int32).reshape(shape)


def _label_time_points(task: Labeler, raster: WindowedRaster, tiling: Tiling) -> list[Frame]:
    """For time points of one tile each: they are labeled in memory, several at once."""
    work = (lazy(_label_whole, task, raster, t, *tiling.boxes)() for t in range(raster.times))
    saved, frames = checkpoint(list(work)), []
    for time, (own, (counts, *_)) in enumerate(zip(saved, one_by_one(saved), strict=True)):
        inside, *totals = counts.tolist()
        blocks = (lazy(_inflate, tiling.shape, place)(own) for place in (1, 2))
        found = map(Regions, (TiledArray(tiling, [block]) for block in blocks), totals)
        frames.append(Frame(FilePixels(raster, time, tiling), inside, *found))
    return frames


def label_large_raster(
    task: Labeler,
    item: Item,
    raster: WindowedRaster,
    threads: int,
    client: Any,
    notify: Callable[[JobProgress], object],
    max_bytes: int | None = None,
) -> Written:
    """Write the results of one file. Its tiles go to local threads, or to Dask's `client`.

    `max_bytes` is the budget if the caller set one. Regions that would exceed it are refused.
    """
    source, directory = Source(item, task.reader.pages), task.directory
    current = open_windowed(Path(str(item.path)), task.reader.pages)  # it has waited its turn
    if current is None or current.shape != raster.shape:
        raise ValueError(CHANGED)
    raster = current
    job = LabelJob.of(task.job, task.options_for(raster.header) | {"mask": None})
    costs = _costs(task, job, raster)
    workers = max(sum(client.nthreads().values()), 1) if client else threads
    tiling = _tiling(task, raster, costs, source.is_store, workers)
    outputs = Outputs(task, item, source.identify(raster.files))
    outputs.watch(source)
    for suffix in [each for each in outputs.missing if each.endswith(POLYGONS_SUFFIX)]:
        if reason := polygons_refusal(raster.header):
            outputs.refuse(suffix, reason)

    def count(number: int, done: int, total: int) -> None:
        notify(JobProgress(f"{item.name}, pass {number}", done, total))

    if outputs.missing:
        if max_bytes is not None:
            costs.check(max_bytes)
        settings = outputs.stamp, str(tiling.edges), _CHECKPOINT_LAYOUT
        folder = open_checkpoints(directory, task.job, item, source, *settings)
        with running(TiledJob(folder, directory.temp_dir, threads, client, count)):
            raster = settle(raster, tiling)
            if raster.times > 1 and len(tiling.boxes) == 1:
                frames = _label_time_points(task, raster, tiling)
            else:
                frames = [_label(job, raster, t, tiling, threads) for t in range(raster.times)]
            if not any(frame.inside for frame in frames):
                raise ValueError(ALL_MASKED)
            raster = raster._replace(header=task.as_measured(raster.header))
            LabeledInTiles(raster, frames).write(outputs, task.reader)
    return outputs.written()
