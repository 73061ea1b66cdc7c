"""SLIC superpixels."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from smalti.graphseg.arguments import Array, like, one_of, real_number, whole_number, worker_count
from smalti.graphseg.images import ChannelAxis, CheckedImage, check_image
from smalti.kernels.cpu.clustering import cluster
from smalti.kernels.cpu.fragments import connect
from smalti.kernels.cpu.grid import make_grid
from smalti.kernels.cpu.planes import UNIT


def slic(
    image: Array,
    n_segments: int = 400,
    *,
    compactness: float = 10.0,
    mask: Array | None = None,
    spacing: Sequence[float] | None = None,
    channel_axis: ChannelAxis = "auto",
    convert2lab: bool | None = None,
    value_range: tuple[float, float] | None = None,
    distance: Literal["euclidean", "additive"] = "euclidean",
    smoothing: int = 1,
    max_num_iter: int = 5,
    tolerance: float = 0.01,
    every_pixel: bool = False,
    workers: int | None = None,
) -> Array:
    """Cut a picture or a volume into compact, connected regions of similar colour.

    Parameters
    ----------
    image : array
        Any real dtype, with 2 or 3 spatial axes and any number of channels.
    n_segments : int
        About how many regions to make. Each island of the mask gets at least one.
    compactness : float
        The colour difference, on a scale of 0 to 100, that counts as much as one grid step.
        Higher values give squarer regions.
    mask : array, optional
        True where pixels are to be labelled. Other pixels have no effect, and may be NaN.
    spacing : sequence of float, optional
        The distance between pixels along each spatial axis.
    channel_axis : int or None, optional
        By default a 2-D array is grey, and a last axis of 1 to 4 is channels. None means that
        there are no channels, so that a 3-D array is a volume.
    convert2lab : bool, optional
        Read three channels as sRGB and work in Lab. On by default for three channels.
    value_range : (float, float), optional
        The values that stand for black and white. By default they are the least and greatest
        values that are not outliers. Give it to keep the tiles of one scene comparable.
    distance : {"euclidean", "additive"}
        Combine the colour and space distances as the root of their squares, or as their sum.
    smoothing : int
        Passes of an edge-keeping filter before clustering. Use more for noisy images.
    max_num_iter : int
        The most centre updates.
    tolerance : float
        Stop early once no centre moves by more than this share of a grid step.
    every_pixel : bool
        Update centres from every pixel, not from up to 64 in each cell.
    workers : int, optional
        Threads to use. The labels do not depend on it.

    Returns
    -------
    labels : int32 array
        `0..n-1` in raster order, each connected across faces; -1 outside the mask.

    Examples
    --------
    >>> import numpy as np, smalti
    >>> smalti.slic(np.array([[0, 0, 0, 9, 9], [0, 0, 9, 9, 9]]), 2)
    array([[0, 0, 0, 1, 1],
           [0, 0, 1, 1, 1]], dtype=int32)
    """
    workers = worker_count(workers)
    checked = check_image(
        image,
        channel_axis=channel_axis,
        mask=mask,
        spacing=spacing,
        convert2lab=convert2lab,
        value_range=value_range,
        workers=workers,
    )
    labels = find_superpixels(
        checked,
        n_segments,
        compactness=compactness,
        additive=one_of(distance, "distance", ("euclidean", "additive")) == "additive",
        smoothing=whole_number(smoothing, "smoothing", 0),
        iterations=whole_number(max_num_iter, "max_num_iter", 0),
        tolerance=real_number(tolerance, "tolerance", 0, np.inf),
        every_pixel=bool(every_pixel),
        workers=workers,
    )
    return like(labels.reshape(checked.shape), image)


def find_superpixels(
    image: CheckedImage,
    n_segments: int,
    *,
    compactness: float,
    additive: bool = False,
    smoothing: int = 1,
    iterations: int = 5,
    tolerance: float = 0.01,
    every_pixel: bool = False,
    workers: int,
) -> np.ndarray:
    """`slic` for a checked image. The labels are (depth, height, width)."""
    n_segments = whole_number(n_segments, "n_segments", 1)
    compactness = real_number(compactness, "compactness", 1e-6, 1e6)
    shape = image.pixels.shape[:3]
    if image.all_masked:
        return np.full(shape, -1, np.int32)
    labels, centres = cluster(
        image.planes(smoothing, workers),
        make_grid(shape, image.mask, image.spacing, n_segments, workers),
        image.spacing,
        step_cost=compactness * UNIT * image.channel_norm,
        additive=additive,
        iterations=iterations,
        tolerance=tolerance,
        every_pixel=every_pixel,
        workers=workers,
    )
    connect(labels, centres, workers)
    return labels
