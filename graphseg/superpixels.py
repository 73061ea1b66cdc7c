"""SLIC superpixels."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from smalti.graphseg.arguments import Array, like, on_gpu
from smalti.graphseg.images import ChannelAxis, CheckedImage, Reading, check_image
from smalti.kernels.cpu.clustering import cluster
from smalti.kernels.cpu.fragments import connect
from smalti.kernels.cpu.grid import Grid, make_grid
from smalti.kernels.cpu.planes import UNIT, Planes
from smalti.kernels.cpu.smoothing import smooth
from smalti.kernels.options import one_of, real_number, whole_number, worker_count


class Settings(NamedTuple):
    """The options of `slic` that do not describe the image."""

    n_segments: int
    compactness: float
    distance: str = "euclidean"
    smoothing: int = 1
    max_num_iter: int = 5
    tolerance: float = 0.01
    every_pixel: bool = False

    def checked(self) -> "Settings":
        return Settings(
            whole_number(self.n_segments, "n_segments", 1),
            real_number(self.compactness, "compactness", 1e-6, 1e6),
            one_of(self.distance, "distance", ("euclidean", "additive")),
            whole_number(self.smoothing, "smoothing", 0),
            whole_number(self.max_num_iter, "max_num_iter", 0),
            real_number(self.tolerance, "tolerance", 0, np.inf),
            bool(self.every_pixel),
        )

    def for_clustering(self, channel_norm: float) -> dict[str, Any]:
        return {
            "step_cost": self.compactness * UNIT * channel_norm,
            "additive": self.distance == "additive",
            "iterations": self.max_num_iter,
            "tolerance": self.tolerance,
            "every_pixel": self.every_pixel,
        }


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
        Any real dtype, with 2 or 3 spatial axes and any number of channels. A picture on a GPU
        is worked on there.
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
    settings = Settings(
        n_segments, compactness, distance, smoothing, max_num_iter, tolerance, every_pixel
    ).checked()
    reading = Reading(mask, spacing, convert2lab, value_range)
    if on_gpu(image):
        from smalti.graphseg.gpu import calls

        return calls.slic(image, channel_axis, reading, settings)
    checked = check_image(image, channel_axis=channel_axis, workers=workers, **reading._asdict())
    if checked.all_masked:
        return like(np.full(checked.shape, -1, np.int32), image)
    grid = grid_for(checked, settings, workers)
    labels, centres = cluster_pixels(checked, checked.planes(workers), grid, settings, workers)
    connect(labels, centres, workers)
    return like(labels.reshape(checked.shape), image)


def grid_for(image: CheckedImage, settings: Settings, workers: int) -> Grid:
    return make_grid(
        image.pixels.shape[:3], image.mask, image.spacing, settings.n_segments, workers
    )


def cluster_pixels(
    image: CheckedImage, planes: list[Planes], grid: Grid, settings: Settings, workers: int
) -> tuple[np.ndarray, np.ndarray]:
    """Clusters that are not yet connected, and their centres. `planes` is used up."""
    return cluster(
        smooth(planes[0], planes[1], settings.smoothing, image.spacing, workers),
        grid,
        image.spacing,
        workers=workers,
        **settings.for_clustering(image.channel_norm),
    )
