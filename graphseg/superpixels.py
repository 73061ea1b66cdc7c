"""SLIC superpixels."""

from collections.abc import Sequence
from typing import Literal, Unpack, overload

from ..core.arrays import is_dask
from ..core.devices import asarray_like
from ..core.typing import ArrayLike, HostArrayLike, Labels, TensorT
from .backends import get_backend
from .inputs.images import check_one_image
from .options import ChannelAxis, ImageOptions, SlicKeywords, SlicOptions, ValueRange


@overload
def slic(
    image: HostArrayLike, n_segments: int | None = None, **options: Unpack[SlicKeywords]
) -> Labels: ...
@overload
def slic(
    image: TensorT, n_segments: int | None = None, **options: Unpack[SlicKeywords]
) -> TensorT: ...
def slic(
    image: ArrayLike,
    n_segments: int | None = None,
    *,
    region_size: float | None = None,
    min_size: int = 0,
    compactness: float = 10.0,
    mask: ArrayLike | None = None,
    spacing: Sequence[float] | None = None,
    channel_axis: ChannelAxis = "auto",
    convert2lab: bool | None = None,
    value_range: ValueRange | None = None,
    distance: Literal["euclidean", "additive"] = "euclidean",
    smoothing: int = 1,
    max_num_iter: int = 5,
    tolerance: float = 0.01,
    every_pixel: bool = False,
    workers: int | None = None,
) -> ArrayLike:
    """Cut a picture or a volume into SLIC superpixels: compact, connected, and even in colour.

    Parameters
    ----------
    image : array
        Any real dtype, with 2 or 3 spatial axes and any number of channels. An array on a GPU
        is worked on there, and a Dask array chunk by chunk.
    n_segments : int, optional
        About how many regions to make; by default 400. Each island of the mask gets at least one.
    region_size : float, optional
        In place of `n_segments`, the grid step in pixels, along the finest axis of `spacing`.
    min_size : int
        A region of fewer pixels joins its most alike neighbour, if it has one.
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
        Read three channels as sRGB and work in Lab. By default, for photographs.
    value_range : (low, high), or such a pair for each channel, optional
        The values that stand for black and white. By default they are found without the outliers:
        one range for a photograph, and one for each band of any other image. Give it to keep the
        tiles of one scene comparable.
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
    iteration = smoothing, max_num_iter, tolerance, every_pixel
    options = SlicOptions(
        n_segments, compactness, distance, *iteration, region_size, min_size
    ).checked()
    reading = ImageOptions(mask, spacing, convert2lab, value_range)
    if is_dask(image):
        from .tiled import api

        return api.slic(image, channel_axis, reading, options, workers)
    with get_backend(image, workers) as backend:
        images = check_one_image(backend, image, channel_axis, reading)
        return asarray_like(backend.slic(images, options).reshape(images.shape), image)
