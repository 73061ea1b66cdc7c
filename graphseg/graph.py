"""The region adjacency graph of a label image."""

from collections.abc import Sequence
from dataclasses import replace

from ..core.arrays import check_no_gradient, expand_palette, is_dask, needs_gradient
from ..core.checks import check_int, check_spacing
from ..core.devices import asarray_like
from ..core.threads import check_workers
from ..core.typing import ArrayLike
from .backends import get_backend
from .inputs.batch_labels import check_not_batch
from .inputs.labels import aligned_with, as_labels, check_argument_order, check_means
from .inputs.merging import check_boundary
from .regions import differentiable_means
from .types import RegionGraph


def region_graph(
    labels: ArrayLike,
    image: ArrayLike | None = None,
    *,
    boundary: ArrayLike | None = None,
    affinities: ArrayLike | None = None,
    connectivity: int = 1,
    spacing: Sequence[float] | None = None,
    channel_axis: int | None = -1,
    batched: bool | None = None,
    workers: int | None = None,
) -> RegionGraph:
    """Measure the regions of a label image, and find which of them touch.

    Parameters
    ----------
    labels : integer array, 2-D or 3-D
        `0..n-1` with no gaps, and -1 for pixels to leave out. See `relabel` for other labels.
    image : array, optional
        The values to average: the shape of `labels`, with or without a channel axis.
    boundary : array, optional
        A map of the shape of `labels`, such as boundary probabilities, for `boundary_mean`, `_min`
        and `_max`. A pair of pixels across an edge has the mean of its two values. With a first
        axis over the axes, `boundary[axis]` holds the pair of each pixel and the one before.
    affinities : (axes, ...) array, optional
        In place of `boundary`, one minus such values for each axis, as networks predict them.
    connectivity : int
        1 joins pixels that share a face; `labels.ndim` joins all that share a corner too.
    spacing : sequence of float, optional
        The distance between pixels along each axis.
    channel_axis : int
        Where the channels are, if `image` has one more axis than `labels`.
    batched : False, optional
        Says that the labels are a volume's, although each slice counts from 0 as in a batch.
    workers : int, optional
        Threads to use. The graph does not depend on it.

    Returns
    -------
    RegionGraph

    Examples
    --------
    >>> import smalti
    >>> graph = smalti.region_graph([[0, 0, 1], [2, 2, 1]])
    >>> graph.edges.tolist(), graph.boundary_length.tolist()
    ([[0, 1], [0, 2], [1, 2]], [1, 2, 1])
    """
    check_not_batch(labels, batched, "batch.graph or batch.graph_of(i)")
    check_argument_order(labels, image, "image")
    check_no_gradient(spacing, "spacing")
    if is_dask(labels) or is_dask(image):
        from .tiled import api

        if boundary is not None or affinities is not None:
            raise TypeError("boundary statistics need the labels in memory; compute() the arrays")
        check_no_gradient(image, "image")
        return api.region_graph(labels, image, channel_axis, connectivity, spacing)
    with get_backend(labels, workers) as backend:
        given, pixels = backend.asarray(labels, "labels"), None
        checked = as_labels(given, workers=check_workers(workers))
        connectivity = check_int(connectivity, "connectivity", 1, len(checked.shape))
        steps = None if spacing is None else check_spacing(spacing, len(checked.shape))
        if image is not None:
            array = backend.asarray(expand_palette(image), "image")
            pixels = aligned_with(checked.shape, array, channel_axis)
            checked.check_unmasked(image, "image", channel_axis)
        values = check_boundary(backend, checked.shape, boundary, affinities)
        graph = backend.region_graph(checked, pixels, connectivity, steps, values)
        check_means(graph.mean)
        graph = type(graph)(*(asarray_like(rows, labels) for rows in vars(graph).values()))
    if image is None or not needs_gradient(image):
        return graph
    return replace(
        graph,
        mean=differentiable_means(
            labels, image, len(checked.shape), channel_axis or 0, False, workers
        ),
    )
