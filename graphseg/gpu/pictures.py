"""A checked batch of pictures on a GPU, and its superpixels."""

from dataclasses import dataclass

import numpy as np

from smalti.graphseg.arguments import raster_shape, raster_spacing
from smalti.graphseg.gpu.devices import to_host
from smalti.graphseg.images import (
    NOT_FINITE,
    Checked,
    Reading,
    check_mask,
    check_range,
    works_in_lab,
)
from smalti.graphseg.superpixels import Settings
from smalti.kernels.cpu.grid import Grid, make_grid
from smalti.kernels.cuda.arrays import DeviceArray, namespace
from smalti.kernels.cuda.clustering import cluster
from smalti.kernels.cuda.colours import smooth, working_levels
from smalti.kernels.cuda.fragments import connect
from smalti.kernels.cuda.value_range import find_ranges

_MOST_CHANNELS = 1024  # the default weight takes the eigenvectors of their covariance


@dataclass(frozen=True)
class Pictures(Checked):
    pixels: DeviceArray  # (images, height, width, channels)
    inside: DeviceArray  # (height, width) bool
    mask: np.ndarray  # the same on the host, where the grid is laid out; as in CheckedImage
    spacing: tuple[float, ...]  # (y, x)
    ranges: np.ndarray  # (images, 2)
    lab: bool

    def no_labels(self) -> DeviceArray:
        return namespace(self.pixels).full(self.pixels.shape[:3], -1, np.int32)

    def levels(self) -> DeviceArray:
        return working_levels(self.pixels, self.inside, self.ranges, self.lab)

    def grid(self, n_segments: int) -> Grid:
        return make_grid((1, *self.inside.shape), self.mask, (1.0, *self.spacing), n_segments, 1)


def refuse_volume(shape: tuple[int, ...], name: str) -> None:
    if len(shape) > 2:
        raise ValueError(
            f"{name} is a volume of shape {shape}, and the GPU takes only pictures; "
            "copy it to the host, or use process_batch if it is a batch"
        )


def for_cuda_kernels(array: DeviceArray) -> DeviceArray:
    """Contiguous, and of a dtype that kernels do arithmetic in."""
    dtype = {"?": np.uint8, "e": np.float32}.get(array.dtype.char, array.dtype)
    return namespace(array).ascontiguousarray(array, dtype)


def check_pictures(pixels: DeviceArray, reading: Reading) -> Pictures:
    """`pixels` has a batch axis first and a channel axis last."""
    xp, shape, channels = namespace(pixels), pixels.shape[1:-1], pixels.shape[-1]
    refuse_volume(shape, "image")
    raster_shape(shape, "image")
    lab = works_in_lab(channels, reading.convert2lab)
    if channels > _MOST_CHANNELS:
        raise ValueError(
            f"image has {channels} channels, and the GPU takes {_MOST_CHANNELS}; use the CPU"
        )
    mask, spacing = check_mask(to_host(reading.mask), shape), raster_spacing(reading.spacing, 2)
    given_range = None if reading.value_range is None else check_range(reading.value_range)

    pixels = for_cuda_kernels(pixels)
    inside = xp.asarray(mask[0] != 0) if mask.size else xp.ones(shape, bool)
    is_blank = mask.size > 0 and not mask.any()
    ranges = np.zeros((len(pixels), 2)) if is_blank else find_ranges(pixels, inside, mask)
    if ranges is None:
        raise ValueError(NOT_FINITE)
    if given_range:
        ranges[:] = given_range
    return Pictures(pixels, inside, mask, spacing[1:], ranges, lab)


def cut_levels(
    pictures: Pictures, levels: DeviceArray, grid: Grid, settings: Settings
) -> tuple[DeviceArray, np.ndarray]:
    """The superpixels of levels that are already smoothed, and how many each image has."""
    labels, centres = cluster(
        levels,
        pictures.inside,
        grid,
        pictures.spacing,
        **settings.for_clustering(pictures.channel_norm),
    )
    return connect(labels, centres)


def superpixels_of(pictures: Pictures, settings: Settings) -> DeviceArray:
    if pictures.all_masked:
        return pictures.no_labels()
    passes = np.full(len(pictures.pixels), settings.smoothing)
    levels = smooth(pictures.levels(), passes, pictures.spacing)
    return cut_levels(pictures, levels, pictures.grid(settings.n_segments), settings)[0]
