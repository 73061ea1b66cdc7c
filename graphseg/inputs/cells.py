"""How the cells of a coarser map, such as a network's features, lie over an image's pixels."""

from collections.abc import Sequence
from types import ModuleType

import numpy as np

from ...core.arrays import namespace
from ...core.typing import Array, Labels


def check_coarser(shape: tuple[int, ...], coarse: tuple[int, ...], name: str) -> None:
    """Refuse a map that does not have the axes of `shape`, each at most as long."""
    if len(coarse) != len(shape) or not all(0 < a <= b for a, b in zip(coarse, shape, strict=True)):
        raise ValueError(
            f"{name} has the spatial shape {coarse}, which is neither {shape} nor a coarser one; "
            "check channel_axis"
        )


def cells_along(size: int, cells: int, part: slice = slice(None)) -> np.ndarray:
    """The cell that holds each pixel's center, where `cells` of them span `size` pixels."""
    return (2 * np.arange(*part.indices(size)) + 1) * cells // (2 * size)


def first_pixels(size: int, cells: int) -> np.ndarray:
    """Each cell's first pixel, and then `size`."""
    return cells_along(size, cells).searchsorted(np.arange(cells + 1))


def cell_image(shape: tuple[int, ...], coarse: tuple[int, ...], xp: ModuleType = np) -> Labels:
    """Each pixel's cell, as a flat index."""
    image = xp.zeros((), np.int32)
    for size, cells in zip(shape, coarse, strict=True):
        image = image[..., None] * cells + xp.asarray(cells_along(size, cells).astype(np.int32))
    return image


def upsample(values: Array, shape: tuple[int, ...], first_axis: int = 0) -> Array:
    """Nearest-neighbor upsampling of the axes from `first_axis` on, to `shape`."""
    for axis, size in enumerate(shape, first_axis):
        if values.shape[axis] != size:
            cells = namespace(values).asarray(cells_along(size, values.shape[axis]))
            values = values.take(cells, axis=axis)
    return values


def any_in_cells(firsts: Sequence[np.ndarray], inside: np.ndarray) -> np.ndarray:
    """Which cells hold a pixel that is inside, given their `first_pixels` along each axis."""
    for axis, own in enumerate(firsts):
        inside = np.logical_or.reduceat(inside, own[:-1], axis=axis)
    return inside


def downsample_mask(inside: np.ndarray, coarse: tuple[int, ...]) -> np.ndarray:
    return any_in_cells(list(map(first_pixels, inside.shape, coarse)), inside)
