"""Selects whole branches of a hierarchy: with no clicks on the object, or no picture to read."""

import numpy as np

from ..hierarchy import Hierarchy
from ..regions.painting import paint
from .watershed import catchment_basins

_ENCLOSED = 0.9  # the share of a region that a box must hold, to select it


def _border_pixels(labels: np.ndarray, count: int) -> np.ndarray:
    """How many of each superpixel's faces lie on the image's frame or on the mask's edge."""
    faces = np.zeros(count, int)
    for axis in np.flatnonzero(np.array(labels.shape) > 1):
        lines = labels.swapaxes(0, axis)
        exposed = lines[0], lines[-1], lines[1:][lines[:-1] < 0], lines[:-1][lines[1:] < 0]
        for side in exposed:
            faces += np.bincount(side[side >= 0], minlength=count)
    return faces


def _border_markers(labels: np.ndarray, groups: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """The superpixels of the unseeded regions along the border; with none, those on the border."""
    border = _border_pixels(labels, len(groups))
    area = np.bincount(groups, np.bincount(labels[labels >= 0]))
    is_backdrop = np.bincount(groups, border) > area ** (1 - 1 / labels.ndim)
    is_backdrop[groups[inside]] = False
    return np.flatnonzero(is_backdrop[groups] if is_backdrop.any() else border)


def _split_contested(
    mask: np.ndarray, labels: np.ndarray, seeds: np.ndarray, background: np.ndarray
) -> None:
    """In each superpixel with points of both kinds, clear the pixels nearer to the background's."""
    from scipy.spatial import KDTree

    inside, outside = labels[tuple(seeds.T)], labels[tuple(background.T)]
    for label in np.intersect1d(inside, outside):
        pixels = np.argwhere(labels == label)
        to_seed = KDTree(seeds[inside == label]).query(pixels)[0]
        to_background = KDTree(background[outside == label]).query(pixels)[0]
        mask[tuple(pixels[to_background < to_seed].T)] = False


def select_branches(
    tree: Hierarchy,
    labels: np.ndarray,
    seeds: np.ndarray | None,
    background: np.ndarray,
    window: tuple[slice, ...] | None,
) -> np.ndarray:
    """The mask of a seeded watershed from (N, axes) points, against the border or a box's outside.

    With no seeds and no box, it is the regions at the default scale that are not background.
    """
    points = background[:0] if seeds is None else seeds
    groups, inside, clicked = tree.groups(), labels[tuple(points.T)], labels[tuple(background.T)]
    # No marker depends on the background points, which therefore only take away.
    if window is None:
        outside = _border_markers(labels, groups, inside)
    else:
        areas, held = (
            np.bincount(part[part >= 0], minlength=len(groups)) for part in (labels, labels[window])
        )
        is_enclosed = np.bincount(groups, held) >= _ENCLOSED * np.bincount(groups, areas)
        outside = np.flatnonzero(2 * held < areas)
        if not outside.size:  # the box is the frame
            outside = _border_markers(labels, groups, inside)
            is_enclosed[groups[outside]] = False
        is_enclosed[groups[clicked]] = False
        inside = np.union1d(inside, np.flatnonzero(is_enclosed[groups]))
    outside = np.union1d(outside, clicked)
    if seeds is None and window is None:
        chosen = ~np.isin(groups, groups[outside])
    else:
        basins = catchment_basins(tree, labels, np.union1d(inside, outside))
        chosen = np.isin(basins, basins[inside])
    mask = paint(labels, chosen, batched=False)
    _split_contested(mask, labels, points, background)
    return mask
