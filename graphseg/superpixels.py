"""SLIC superpixels."""

from collections.abc import Sequence
from typing import Unpack, overload

from ..core.devices import asarray_like
from ..core.typing import ArrayLike, HostArrayLike, Labels, TensorT
from ..files.picture import Picture
from .area_filter import absorb_small_regions
from .backends import get_backend
from .backends.base import Backend
from .graph import squared_distances
from .inputs.dataarray_calls import giving_pixels, takes_dataarrays
from .inputs.images import check_image
from .inputs.pictures import frames_of, is_time_series, options_for
from .numbering import check_start_label, numbered_from
from .options import (
    ChannelAxis,
    Distance,
    ImageType,
    SideInputs,
    SlicKeywords,
    SlicOptions,
    ValueRange,
)
from .raster import ImageGroup, Labeling
from .refinement import refined_superpixels
from .regions.time_series import stack_labels


@overload
def slic(
    image: HostArrayLike | Picture, n_segments: int | None = None, **options: Unpack[SlicKeywords]
) -> Labels: ...
@overload
def slic(
    image: TensorT, n_segments: int | None = None, **options: Unpack[SlicKeywords]
) -> TensorT: ...
@takes_dataarrays(giving_pixels)
def slic(
    image: ArrayLike | Picture,
    n_segments: int | None = None,
    *,
    region_size: float | None = None,
    min_size: int = SlicOptions.min_size,
    compactness: float = SlicOptions.compactness,
    refine: bool = SlicOptions.refine,
    mask: ArrayLike | None = None,
    spacing: Sequence[float] | None = None,
    channel_axis: ChannelAxis = "auto",
    image_type: ImageType | None = None,
    convert2lab: bool | None = None,
    value_range: ValueRange | None = None,
    distance: Distance = SlicOptions.distance,
    smoothing: int = SlicOptions.smoothing,
    max_num_iter: int = SlicOptions.max_num_iter,
    tolerance: float = SlicOptions.tolerance,
    every_pixel: bool = SlicOptions.every_pixel,
    start_label: int = 0,
    workers: int | None = None,
) -> ArrayLike:
    """Cut a picture or a volume into SLIC superpixels: compact, connected, and even in color.

    Parameters
    ----------
    image : array or Picture
        Any real dtype, with 2 or 3 spatial axes and any number of channels. An array on a GPU
        is worked on there, and a Dask array chunk by chunk. A `Picture` brings its mask, voxel
        size and type, and each of its time points is labeled by itself.
    n_segments : int, optional
        About how many regions to make; by default 400. Each island of the mask gets at least one.
    region_size : float, optional
        In place of `n_segments`, the grid step in pixels, along the finest axis of `spacing`.
    min_size : int
        A region of fewer pixels joins its most alike neighbor, if it has one.
    compactness : float
        The color difference, on a scale of 0 to 100, that counts as much as one grid step.
        Higher values give squarer regions.
    refine : bool
        Follow edges more closely, in about three times the time. Four times as many superpixels
        are merged down, and then boundary pixels move to the regions that explain them best.
        The regions are less even in size and shape. It runs on a CPU, in memory or in tiles.
    mask : array, optional
        True where pixels are to be labeled. Other pixels have no effect, and may be NaN.
    spacing : sequence of float, optional
        The distance between pixels along each spatial axis.
    channel_axis : int or None, optional
        By default a 2-D array is gray, and a last axis of 1 to 4 is channels. None means that
        there are no channels, so that a 3-D array is a volume.
    image_type : {"photograph", "measurement"}, optional
        A photograph has one value range, and a measurement one for each band. By default the
        pixels decide.
    convert2lab : bool, optional
        Read three channels as sRGB and work in Lab. By default, for photographs.
    value_range : (low, high), or such a pair for each channel, optional
        The values that stand for black and white. By default they are found without the outliers:
        one range for a photograph, and one for each band of any other image. Give it to keep the
        tiles of one scene comparable.
    distance : {"euclidean", "additive"}
        Combine the color and space distances as the root of their squares, or as their sum.
    smoothing : int
        Passes of an edge-keeping filter before clustering. Use more for noisy images.
    max_num_iter : int
        The most center updates.
    tolerance : float
        Stop early once no center moves by more than this share of a grid step.
    every_pixel : bool
        Update centers from every pixel, not from up to 64 in each cell.
    start_label : {0, 1}
        With 1, the labels are `1..n`, and 0 is outside the mask, as in scikit-image.
    workers : int, optional
        Threads to use. The labels do not depend on it.

    Returns
    -------
    labels : int32 array
        `0..n-1` in raster order, each connected across faces; -1 outside the mask.

    Raises
    ------
    TypeError
        If `image` is not an array of real numbers.
    ValueError
        If `image` is empty, has NaN or infinity inside the mask, or needs a `channel_axis`; or if
        both `n_segments` and `region_size` are given.

    See Also
    --------
    segment : Merge superpixels into larger regions.
    process_batch : Do many small images in one call.

    References
    ----------
    R. Achanta, A. Shaji, K. Smith, A. Lucchi, P. Fua and S. Süsstrunk, "SLIC superpixels compared
    to state-of-the-art superpixel methods", IEEE TPAMI, 2012.

    Examples
    --------
    >>> import numpy as np, smalti
    >>> smalti.slic(np.array([[0, 0, 0, 9, 9], [0, 0, 9, 9, 9]]), 2)
    array([[0, 0, 0, 1, 1],
           [0, 0, 1, 1, 1]], dtype=int32)
    """
    options = SlicOptions(
        n_segments=n_segments,
        region_size=region_size,
        min_size=min_size,
        compactness=compactness,
        refine=refine,
        spacing=spacing,
        channel_axis=channel_axis,
        image_type=image_type,
        convert2lab=convert2lab,
        value_range=value_range,
        distance=distance,
        smoothing=smoothing,
        max_num_iter=max_num_iter,
        tolerance=tolerance,
        every_pixel=every_pixel,
    )
    options = options_for(image, options)
    start_label = check_start_label(start_label)
    results = []
    for frame in frames_of(image, SideInputs(mask)):
        with get_backend(frame.image, workers) as backend:
            checked = check_image(backend, frame.image, options, frame.side.mask, for_slic=True)
            labels = backend.export(find_superpixels(backend, checked, options), checked.raster)
            results.append(asarray_like(labels, frame.image))
    return numbered_from(
        stack_labels(results) if is_time_series(image) else results[0], start_label
    )


def find_superpixels(backend: Backend, image: ImageGroup, options: SlicOptions) -> Labeling:
    """The SLIC driver: cluster on a grid, connect the clusters, and absorb the small ones."""
    if image.raster.all_masked:
        return backend.no_labels(image.raster, len(image.ranges))
    labeling = _connected_clusters(backend, image, options)
    if options.min_size <= 1:
        return labeling

    in_pixels = image.raster._replace(has_units=False)
    graph = backend.build_graph(labeling, in_pixels, backend.clip_outliers(image))
    colors = backend.mean_colors(image, graph.mean)
    numbers = [
        absorb_small_regions(edges, sizes, squared_distances(means, edges), options.min_size)
        for edges, sizes, means in backend.host_graphs(graph, graph.area, colors)
    ]
    return backend.renumber(labeling, numbers)


def _connected_clusters(backend: Backend, image: ImageGroup, options: SlicOptions) -> Labeling:
    if options.refine:
        backend.check_refinement()
    grid = backend.lay_grid(image, options)
    colors = backend.working_colors(image, options.smoothing)
    if options.refine:
        return refined_superpixels(backend, image, colors, grid, options)
    clusters = backend.cluster(image, colors, grid, options.clustering(image.channel_norm))
    del colors  # before the next stage takes its memory
    return backend.connect(clusters)
