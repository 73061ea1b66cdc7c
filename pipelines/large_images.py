"""Labels a file that does not fit in memory, tile by tile, with checkpoints to resume from."""

import math
import zlib
from collections.abc import Callable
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
from ..graphseg.backends.tiled.files import FilePixels, choose_tiling
from ..graphseg.backends.tiled.images import TiledSource
from ..graphseg.backends.tiled.running import TiledJob, checkpoint, one_by_one, running
from ..graphseg.backends.tiled.running import task as lazy
from ..graphseg.backends.tiled.side_inputs.loading import merge_inputs_of_file
from ..graphseg.inputs.images import check_images, make_raster
from ..graphseg.inputs.merging import asks_for_slic, reads_pixels
from ..graphseg.morphology.objects.driver import find_objects
from ..graphseg.morphology.objects.options import ObjectOptions
from ..graphseg.options import SegmentOptions, SlicOptions, image_type_of
from ..graphseg.raster import Labeling
from ..graphseg.segmentation import merge_and_cut
from ..graphseg.superpixels import find_superpixels
from ..jobs.checkpoints import open_checkpoints
from ..jobs.inputs import CHANGED, Item, Source
from ..jobs.results import Outputs, Written
from ..jobs.session import JobProgress
from ..jobs.side_files import LABELS
from ..kernels.image.spec import NO_MASK
from .budget import TiledCosts, side_bytes, tiled_costs
from .job_kinds import MASK, SUPERPIXELS, LabelingOptions, MeasureOptions
from .labeled import Frame
from .labeled_tiles import LabeledInTiles
from .labeling import Labeler
from .stills import options_of_picture
from .tiled_inputs import TiledInputs, open_tiled_inputs

_MAX_TILE_PIXELS = 4096**2
_MIN_SLICES = 8  # of a tile; in a thinner one, most pixels would lie near a seam
_FRAGMENT_BYTES = 64  # for each pixel of a tile of pure noise, which has the most fragments
_MIN_TILE_FRACTION = 0.25  # of the budget; smaller tiles would cost much time for little memory
_CHECKPOINT_LAYOUT = "3"


def _starts_from_basins(options: LabelingOptions | MeasureOptions) -> bool:
    """Whether a watershed takes the place of SLIC."""
    if not isinstance(options, SegmentOptions):
        return False
    return not reads_pixels(options) and not asks_for_slic(options)


def _tiling(
    task: Labeler, inputs: TiledInputs, costs: TiledCosts, is_store: bool, workers: int
) -> Tiling:
    """Tiles made of the labels' own. One for each worker fits beside the regions in the budget."""
    image = inputs.image
    room = task.budget - costs.held - sum(output.library_bytes for output in task.outputs)
    room = max(room, _MIN_TILE_FRACTION * task.budget)
    empty, size = image.header.pixels, math.prod(image.space)
    each = task.reader.working_bytes(Extent(size, empty.shape[-1], empty.itemsize)) / size
    each += each if _starts_from_basins(task.options) else max(each, _FRAGMENT_BYTES)
    each += sum(side_bytes(side.header) for side in inputs.sides.values())
    pixels = room / each / workers
    if image.times < workers:  # else whole time points keep them busy
        pixels = min(pixels, size / workers)
    unit = zarr_labels.CHUNKS[len(image.space)] if is_store else (_MIN_SLICES, TILE, TILE)
    return choose_tiling(image, unit, int(min(pixels, _MAX_TILE_PIXELS)))


def _label_tiles(
    options: LabelingOptions, inputs: TiledInputs, time: int, tiling: Tiling, workers: int
) -> Frame:
    backend, like = TiledBackend(workers), inputs.image.header.pixels
    pixels, mask = inputs.pixels_and_mask(time, tiling)
    raster = make_raster(inputs.image.space, mask, options.spacing)
    inside = raster.pixels_inside()
    if isinstance(options, SegmentOptions):
        given = inputs.labels(SUPERPIXELS, time, tiling)
        checked = merge_inputs_of_file(pixels, like, raster, options, given)
        regions, superpixels = merge_and_cut(backend, checked, options, keep_superpixels=True)
        return Frame(pixels, regions, superpixels, image_type_of(checked.is_photograph), inside)
    group = check_images(TiledSource(pixels, like.shape[-1], mask), raster, options).group()
    if isinstance(options, ObjectOptions):
        objects = find_objects(backend, group, options)
        return Frame(pixels, objects, objects, None, inside)
    regions = find_superpixels(backend, group, options)
    return Frame(pixels, regions, regions, image_type_of(group.is_photograph), inside)


def _label_whole(task: Labeler, inputs: TiledInputs, time: int, box: Box) -> list[np.ndarray]:
    """A time point's counts and type, then its regions and its superpixels, deflated."""
    still = inputs.read_still(time, box)
    (frame,) = task.label([still], 1)
    both, mask = (frame.regions.labels, frame.superpixels.labels), still.picture.mask
    inside = both[0].size if mask is None else np.count_nonzero(mask)
    image_type = frame.image_type or ""
    counts = [inside, *(labels.max() + 1 for labels in both)]
    deflated = (imagecodecs.zlibng_encode(labels.tobytes(), level=2) for labels in both)
    arrays = (np.frombuffer(each, np.uint8) for each in (*deflated, image_type.encode()))
    return [np.array(counts), *arrays]


def _inflate(shape: tuple[int, ...], place: int, saved: list[np.ndarray]) -> np.ndarray:
    return np.frombuffer(zlib.decompress(saved[place].data), np.int32).reshape(shape)


def _label_time_points(task: Labeler, inputs: TiledInputs, tiling: Tiling) -> list[Frame]:
    """For time points of one tile each: they are labeled in memory, several at once."""
    image, (box,) = inputs.image, tiling.boxes
    saved = checkpoint(
        [lazy(_label_whole, task, inputs, time, box)() for time in range(image.times)]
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
            Frame(pixels, regions, superpixels, image_type.tobytes().decode() or None, inside)
        )
    return frames


def _costs(task: Labeler, inputs: TiledInputs) -> TiledCosts:
    """What the superpixels hold, as far as their number is known beforehand."""
    image = inputs.image
    if isinstance(task.options, MeasureOptions) or inputs.sides.keys() & {LABELS, SUPERPIXELS}:
        return TiledCosts(0, 0)
    options = options_of_picture(task.options, image.header)
    if not isinstance(options, SlicOptions | SegmentOptions):
        return TiledCosts(0, 0)
    raster = make_raster(image.space, NO_MASK, options.spacing)
    return tiled_costs(options, task.outputs, raster, image.times, image.header.pixels.shape[-1])


def _frames(task: Labeler, inputs: TiledInputs, tiling: Tiling, threads: int) -> list[Frame]:
    times = range(inputs.image.times)
    if isinstance(task.options, MeasureOptions) or LABELS in inputs.sides:
        return [inputs.given_frame(time, tiling) for time in times]
    if len(times) > 1 and len(tiling.boxes) == 1:
        return _label_time_points(task, inputs, tiling)
    options = options_of_picture(task.options, inputs.image.header)
    return [_label_tiles(options, inputs, time, tiling, threads) for time in times]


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
    main = task.open_windowed(item)  # again, since it has waited its turn
    if main is None or main.shape != earlier.shape:
        raise ValueError(CHANGED)
    outputs = Outputs(task, item, source.identify(main.files))
    outputs.watch(source)
    if not outputs.missing:
        return outputs.written()
    inputs = open_tiled_inputs(main, outputs.side_files, task.only_measures, task.max_tiled_pixels)
    task.refuse_outputs(outputs, inputs.image.header)
    if not outputs.missing:
        return outputs.written()
    costs = _costs(task, inputs)
    if max_bytes is not None and not _starts_from_basins(task.options):  # whose count is a guess
        costs.check(max_bytes)
    workers = max(sum(client.nthreads().values()), 1) if client else threads
    tiling = _tiling(task, inputs, costs, source.is_store, workers)

    def count(number: int, done: int, total: int) -> None:
        notify(JobProgress(f"{item.name}, pass {number}", done, total))

    side_stats = [side.source.stat for side in outputs.side_files.values()]
    wanted = task.output_names, task.output_options
    settings = outputs.stamp, str((tiling.edges, wanted, side_stats)), _CHECKPOINT_LAYOUT
    folder = open_checkpoints(task.directory, task.job, item, source, *settings)
    with running(TiledJob(folder, task.directory.temp_dir, threads, client, count)):
        inputs = inputs.resolved(tiling)
        frames = _frames(task, inputs, tiling, threads)
        if MASK not in inputs.sides and not any(frame.inside for frame in frames):
            raise ValueError(ALL_MASKED)
        outputs.image_type = frames[0].image_type
        measured = inputs.image._replace(header=task.as_measured(inputs.image.header))
        task.write(LabeledInTiles(measured, frames, outputs.start_label), outputs)
    return outputs.written()
