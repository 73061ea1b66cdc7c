"""`cluster`'s work on pixels, for an image that is read a window at a time. The bytes are equal."""

from typing import NamedTuple

import numpy as np

from ...image.cpu.planes import Planes
from .clustering import label_cells, zero_partial_sums
from .nearest import Clusters


class WindowCells(NamedTuple):
    """The cells in a window of the image, and the clusters around them."""

    origin: tuple[int, ...]  # of the window
    boxes: np.ndarray  # within it
    neighbors: np.ndarray  # places in `centers`
    centers: np.ndarray
    scales: tuple[float, ...]
    additive: bool
    are_all: bool  # whether no cell is missing for being masked


def _clusters(planes: Planes, cells: WindowCells) -> Clusters:
    axes = 3 if planes.depth > 1 else 2
    clusters = Clusters.of(cells.neighbors, planes.channels, axes, cells.additive)
    return clusters._replace(centers=cells.centers)


def label_window(
    planes: Planes, cells: WindowCells, partial_sums: np.ndarray | None = None
) -> np.ndarray:
    """The nearest center of each pixel in the cells, and -1 in a masked cell."""
    labels = np.empty((planes.depth, planes.height, planes.width), np.int32)
    if not cells.are_all:
        labels.fill(-1)
    place = cells.origin, cells.boxes, cells.scales
    label_cells(planes, *place, _clusters(planes, cells), partial_sums, labels, 0, len(cells.boxes))
    return labels


def sum_window(planes: Planes, cells: WindowCells) -> np.ndarray:
    """What all the pixels of each whole cell add to the centers around it."""
    partial_sums = zero_partial_sums(_clusters(planes, cells))
    label_window(planes, cells, partial_sums)
    return partial_sums
