"""An array of many small images, to packed labels and graphs."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from ...core.arrays import check_array, namespace, on_gpu, shape_of
from ...core.checks import check_choice, check_int
from ...core.devices import asarray_like, asnumpy
from ...core.threads import check_workers
from ...core.typing import Array, ArrayLike
from ..backends import get_backend
from ..backends.protocol import Backend
from ..ghs.cuts import Cut
from ..ghs.defaults import DEFAULT_SEGMENTS
from ..ghs.ward import DEFAULT_REGION_SIZE
from ..inputs.images import CheckedImages, check_images
from ..options import GhsOptions, ImageOptions, SlicOptions, check_ghs_options
from ..types import PackedGraphs, RegionGraph, Segmentations, concatenate_graphs
from .batch_result import Batch, with_gradients
from .options import checked_options


class LabelJob(NamedTuple):
    """What to do to each image of a batch: `slic`, or `segment` if there is a cut."""

    reading: ImageOptions
    options: GhsOptions
    cut: Cut | None

    @classmethod
    def of(cls, job: str, given: Mapping[str, Any]) -> "LabelJob":
        """From every option of the job, "superpixels" or "segment", and `mask`."""
        if job == "segment":
            reading, options = check_ghs_options(given, given["n_regions"])
            return cls(reading, options, Cut(given["n_regions"], given["scale"]))
        reading = ImageOptions(
            given["mask"], given["spacing"], given["convert2lab"], given["value_range"]
        )
        return cls(
            reading, GhsOptions(SlicOptions(*map(given.__getitem__, SlicOptions._fields))), None
        )

    def _superpixels(self, pixels: int) -> int:
        """About how many an image gets, at most."""
        slic = self.options.slic
        if slic.n_segments is not None:
            return slic.n_segments
        if slic.region_size is None and self.reading.for_ward is False:
            return DEFAULT_SEGMENTS
        return max(int(pixels / (slic.region_size or DEFAULT_REGION_SIZE) ** 2), DEFAULT_SEGMENTS)

    def run(
        self, backend: Backend, images: Array, numbered: bool, keep_superpixels: bool = False
    ) -> Iterator[tuple[CheckedImages, Segmentations]]:
        """Label (images, ..., channels) pixels, as many at a time as the backend has room for."""
        step = backend.batch_size(images, self._superpixels(math.prod(images.shape[1:-1])))
        for start in range(0, len(images), step):
            piece = backend.asarray(images[start : start + step], "images")
            checked = check_images(backend, piece, self.reading, first=start if numbered else None)
            if self.cut is None:
                labels = backend.slic(checked, self.options.slic)
                yield checked, Segmentations(labels, labels)
            else:
                yield checked, backend.segment(checked, self.options, self.cut, keep_superpixels)


def _label_batch(
    backend: Backend, images: Array, job: LabelJob, graphs: bool, kind: ArrayLike
) -> Batch:
    """Host images go to a GPU a piece at a time, and their results come back."""
    home = (lambda array: array) if on_gpu(images) else asnumpy
    labels, packed = [], []
    for checked, found in job.run(backend, images, numbered=True):
        labels.append(home(found.labels[:, 0]))
        if graphs:
            graph, *counts = backend.batch_graphs(found.labels, checked)
            packed.append(PackedGraphs(RegionGraph(*map(home, vars(graph).values())), *counts))
    whole = asarray_like(
        namespace(labels[0]).concatenate(labels) if labels[1:] else labels[0], kind
    )
    if not graphs:
        return Batch(whole)
    pieces, *counts = zip(*packed, strict=True)
    rows = (asarray_like(rows, kind) for rows in vars(concatenate_graphs(pieces)).values())
    offsets = (asarray_like(np.concatenate([[0], *each]).cumsum(), kind) for each in counts)
    return Batch(whole, RegionGraph(*rows), *offsets)


def process_batch(
    images: ArrayLike,
    method: Literal["slic", "segment"] = "slic",
    *,
    graphs: bool = True,
    channel_axis: int = -1,
    mask: ArrayLike | None = None,
    device: str | None = None,
    workers: int | None = None,
    **options: Any,
) -> Batch:
    """`slic` or `segment`, and `region_graph`, of each of N pictures of one size.

    On a CPU the labels are those of the single calls. `slic` of pictures up to 256×256, with up to
    16 channels and 1,024 regions, runs with no Python between the pictures, unless it is given
    `mask`, `spacing`, `distance`, `every_pixel` or `min_size`.

    Parameters
    ----------
    images : array
        (N, height, width), or with channels as a fourth axis.
    method : {"slic", "segment"}
    graphs : bool
        Whether to build the graphs.
    channel_axis : int
        Of a 4-D array: -1, or 1 for torch's (N, channels, height, width).
    mask : (height, width) array, optional
        One for all the images.
    device : str, optional
        "cpu", "cuda" or "cuda:N". By default where `images` is.
    workers : int, optional
        Threads to use. The results do not depend on it.
    **options
        The others of `slic` or `segment`, such as `n_segments`.

    Returns
    -------
    Batch

    Examples
    --------
    >>> import skimage.data, smalti
    >>> tiles = skimage.data.astronaut()[:, :32].reshape(16, 32, 32, 3)
    >>> batch = smalti.process_batch(tiles, n_segments=16)
    >>> batch.labels.shape, batch.graph_of(0).mean.shape
    ((16, 32, 32), (16, 3))
    """
    check_choice(method, "method", ("slic", "segment"))
    job = "superpixels" if method == "slic" else "segment"
    options, workers = checked_options(job, options), check_workers(workers)
    del options["channel_axis"]
    if np.ma.is_masked(images):
        raise TypeError("images is a masked array; pass its data, and one mask= for all of them")
    if isinstance(images, list | tuple) and len(shapes := set(map(shape_of, images))) > 1:
        raise ValueError(
            f"images has {len(shapes)} different shapes, and a batch has one; resize them, "
            "or use process_collection, which takes any sizes"
        )
    array: Any = images if on_gpu(images) else check_array(images, "images")
    if array.ndim not in (3, 4) or 0 in array.shape:
        raise ValueError(
            "images must be (N, height, width), with or without channels, and not empty; "
            f"its shape is {tuple(array.shape)}"
        )
    axis = check_int(channel_axis, "channel_axis", -3, 3) % 4
    if axis == 0 or (array.ndim == 3 and axis != 3):
        raise ValueError(f"images of shape {tuple(array.shape)} cannot have channel_axis={axis}")
    if channel_axis == -1 and array.ndim == 4 and array.shape[1] <= 4 < min(array.shape[2:]):
        raise ValueError(
            f"images of shape {tuple(array.shape)} seem to have their channels first; "
            "pass channel_axis=1 if so, and channel_axis=3 if not"
        )
    for place in range(axis, 3):
        array = array.swapaxes(place, place + 1)
    array, options["mask"] = array if array.ndim == 4 else array[..., None], mask
    with get_backend(images, workers, device) as backend:
        array = backend.asarray(array, "images") if on_gpu(array) else array
        batch = _label_batch(backend, array, LabelJob.of(job, options), graphs, images)
    return with_gradients(batch, images, axis)
