"""Labels and graphs for many pictures of one size: one photograph cannot fill a GPU."""

import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from smalti.graphseg.arguments import MOST_PIXELS, Array, as_numpy, on_gpu
from smalti.graphseg.ghs.rounds import check_schedule
from smalti.graphseg.ghs.segmentation import hierarchy, segments_for
from smalti.graphseg.ghs.tree import check_cut
from smalti.graphseg.ghs.weights import check_weight
from smalti.graphseg.gpu.devices import choose_device, deliver, upload, working_on
from smalti.graphseg.gpu.graphs import build_graphs
from smalti.graphseg.gpu.hierarchies import grow_hierarchies
from smalti.graphseg.gpu.pictures import Pictures, check_pictures, superpixels_of
from smalti.graphseg.graph import RegionGraph
from smalti.graphseg.images import Reading
from smalti.graphseg.superpixels import Settings, slic
from smalti.kernels.cuda.arrays import MOST_MATRICES, DeviceArray, fetch
from smalti.kernels.options import one_of, worker_count

_SHARE_OF_MEMORY = 1 / 8  # for one piece of a batch; the rest is left to the caller
_BYTES_PER_PIXEL, _BYTES_PER_SUPERPIXEL, _BYTES_PER_CHANNEL = 28, 2500, 12


class Packed(NamedTuple):
    """The images' graphs one after another. Edges keep their own image's numbers."""

    labels: Array
    graph: RegionGraph | None = None
    node_offsets: Array | None = None
    edge_offsets: Array | None = None


class _Job(NamedTuple):
    reading: Reading
    n_segments: int
    label: Callable[[Pictures], DeviceArray]


def _plan(method: str, options: dict[str, Any]) -> _Job:
    """Takes the keywords, and the defaults, of the public function."""
    function: Any = slic
    if one_of(method, "method", ("slic", "segment")) == "segment":
        n_regions, scale = options.pop("n_regions", None), options.pop("scale", None)
        check_cut(n_regions, scale)
        options.setdefault("n_segments", segments_for(n_regions))
        function = hierarchy
    bound = inspect.signature(function).bind(None, channel_axis=-1, **options)
    bound.apply_defaults()
    chosen = bound.arguments
    worker_count(chosen["workers"])
    reading = Reading(*(chosen[name] for name in Reading._fields))
    settings = Settings(**{name: chosen[name] for name in Settings._fields if name in chosen})
    settings = settings.checked()
    if function is slic:
        return _Job(reading, settings.n_segments, lambda batch: superpixels_of(batch, settings))
    check_weight(chosen["weight"])
    rule = chosen["weight"], check_schedule(chosen["schedule"]), reading.spacing is not None
    return _Job(
        reading,
        settings.n_segments,
        lambda batch: grow_hierarchies(batch, settings, *rule).cut(n_regions, scale),
    )


def _images_at_once(shape: tuple[int, ...], n_segments: int, memory: int) -> int:
    pixels, channels = math.prod(shape[:2]), math.prod(shape[2:])
    regions = min(n_segments, pixels)
    size = pixels * _BYTES_PER_PIXEL + regions * _BYTES_PER_SUPERPIXEL
    size += (pixels + 10 * regions) * channels * _BYTES_PER_CHANNEL
    return max(min(int(memory * _SHARE_OF_MEMORY) // size, MOST_PIXELS // pixels, MOST_MATRICES), 1)


def _process(pixels: DeviceArray, job: _Job, graphs: bool) -> tuple[list[Any], list[np.ndarray]]:
    """The labels and the graph's arrays, and each image's numbers of nodes and of edges."""
    pictures = check_pictures(pixels if pixels.ndim == 4 else pixels[..., None], job.reading)
    labels = job.label(pictures)
    if not graphs:
        return [labels], []
    counts = fetch(labels.reshape(len(labels), -1).max(axis=1)) + 1
    spacing = None if job.reading.spacing is None else pictures.spacing
    built = build_graphs(labels, counts, pictures.pixels, 1, spacing)
    return [labels, *vars(built.packed()).values()], [counts, built.edges.counts]


def process_batch(
    images: Array, method: str, *, graphs: bool = False, device: Any = None, **options: Any
) -> Packed:
    """`slic` or `segment` of (N, height, width[, channels]) images, which share any `mask`.

    Host images go to `device` a piece at a time, and their results come back to the host.
    """
    job, device = _plan(method, options), choose_device(device, images)
    if device == "cpu":
        raise ValueError("images are on the host; name a GPU with device='cuda'")
    with working_on(images, device) as xp:
        array = upload(images, "images") if on_gpu(images) else as_numpy(images, "images")
        if array.ndim not in (3, 4) or array.size == 0:
            raise ValueError(
                "on a GPU, images must be pictures of shape (N, height, width) or "
                f"(N, height, width, channels), not {array.shape}"
            )
        array = images if isinstance(images, np.ma.MaskedArray) else array  # `upload` refuses it
        step = _images_at_once(array.shape[1:], job.n_segments, xp.cuda.Device().mem_info[1])
        join, pieces, sizes = (xp if on_gpu(images) else np).concatenate, [], []
        for start in range(0, len(array), step):
            arrays, counts = _process(upload(array[start : start + step], "images"), job, graphs)
            pieces.append(arrays if on_gpu(images) else [fetch(rows) for rows in arrays])
            sizes.append(counts)
        joined = [join(parts) if parts[1:] else parts[0] for parts in zip(*pieces, strict=True)]
        labels, *rows = (deliver(whole, images) for whole in joined)
        if not graphs:
            return Packed(labels)
        offsets = (np.concatenate([[0], *counts]).cumsum() for counts in zip(*sizes, strict=True))
        return Packed(labels, RegionGraph(*rows), *(deliver(ends, images) for ends in offsets))
