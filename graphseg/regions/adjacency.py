"""The region adjacency graph of a label image."""

from collections.abc import Sequence
from dataclasses import replace

from ...core.arrays import check_no_gradient, needs_gradient
from ...core.checks import check_axes, check_int, check_spacing
from ...core.devices import asarray_like
from ...core.typing import ArrayLike
from ...files.picture import Picture
from ..backends import get_backend
from ..graph import RegionGraph, map_graph
from ..inputs.batch_labels import check_not_batch
from ..inputs.boundaries import check_boundary
from ..inputs.dataarray_calls import measuring, takes_dataarrays
from ..inputs.labels import check_argument_order, check_means, load_under, without_background
from ..inputs.merging import first_lazy
from ..inputs.pictures import at_time, masked_pixels
from .reducing import differentiable_means
from .time_series import join_graphs, split_labels


@takes_dataarrays(measuring)
def region_graph(
    labels: ArrayLike,
    image: ArrayLike | Picture | None = None,
    *,
    boundary: ArrayLike | None = None,
    affinities: ArrayLike | None = None,
    background: int | None = None,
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
        Row k belongs to label k, and -1 is left out. A label with no pixel has an empty row: an
        area of 0, NaN for its centroid and means, and no edge.
    image : array or Picture, optional
        The values to average: the shape of `labels`, with or without a channel axis. A `Picture`
        brings its voxel size; in a time series, a centroid starts with its time point.
    boundary : array, optional
        A map of the shape of `labels`, such as boundary probabilities, for `boundary_mean`, `_min`
        and `_max`. A pair of pixels across an edge has the mean of its two values. With a first
        axis over the axes, `boundary[axis]` holds the pair of each pixel and the one before.
    affinities : (axes, ...) array, optional
        In place of `boundary`, one minus such values for each axis, as networks predict them.
    background : int, optional
        A label to leave out too, such as the 0 of Cellpose. Its row is empty.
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

    Raises
    ------
    TypeError
        If `labels` are not integers.
    ValueError
        If another array does not match the labels' shape, a label is below -1, the labels' numbers
        are too large for a row each, or the boundary map is not finite between two regions.

    See Also
    --------
    agglomerate : Cluster the graph.
    draw_graph : Draw it.

    Examples
    --------
    >>> import smalti
    >>> graph = smalti.region_graph([[0, 0, 1], [2, 2, 1]])
    >>> graph.edges.tolist(), graph.boundary_length.tolist()
    ([[0, 1], [0, 2], [1, 2]], [1, 2, 1])
    """
    if isinstance(image, Picture):
        labels = without_background(labels, background)
        graphs = [
            region_graph(
                own,
                masked_pixels(still),
                boundary=at_time(boundary, "boundary", image, time),
                affinities=at_time(affinities, "affinities", image, time),
                connectivity=connectivity,
                spacing=image.spacing if spacing is None else spacing,
                batched=batched or False,
                workers=workers,
            )
            for time, (own, still) in enumerate(split_labels(labels, image))
        ]
        return join_graphs(graphs) if image.is_time_series else graphs[0]

    check_not_batch(labels, batched, "batch.graph or batch.graph_of(i)")
    check_argument_order(labels, image, "image")
    check_no_gradient(spacing, "spacing")
    labels = without_background(labels, background)
    lazy = first_lazy(labels, image, boundary, affinities)
    with get_backend(labels, workers, beside=lazy) as backend:
        array = backend.asarray(labels, "labels")
        check_axes(array.shape, "labels")
        connectivity = check_int(connectivity, "connectivity", 1, array.ndim)
        steps = None if spacing is None else check_spacing(spacing, array.ndim)
        pixels = None if image is None else load_under(backend, array, image, channel_axis)
        values = check_boundary(backend, array.shape, boundary, affinities)
        if values is not None and len(values) > 1 and connectivity > 1:
            raise ValueError(
                "values for each axis say nothing of diagonal pairs; use connectivity=1"
            )
        graph = backend.region_graph(array, pixels, connectivity, steps, values)
        check_means(graph.mean, graph.area)
        graph = map_graph(lambda rows: asarray_like(rows, labels), graph)
    if not needs_gradient(image):
        return graph
    means = differentiable_means(labels, image, array.ndim, channel_axis or 0, False, workers)
    return replace(graph, mean=means)
