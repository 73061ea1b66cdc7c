"""Foreground from background, by a hierarchy."""

import numpy as np

from ...core.arrays import check_array
from ...core.devices import asarray_like, asnumpy
from ...core.typing import Array, ArrayLike
from ..hierarchy import Hierarchy, check_image_tree
from ..regions.painting import paint
from .watershed import catchment_basins


def _border_pixels(labels: np.ndarray, count: int) -> np.ndarray:
    """How many of each superpixel's faces lie on the image's frame or on the mask's edge."""
    faces = np.zeros(count, int)
    for axis in np.flatnonzero(np.array(labels.shape) > 1):
        lines = labels.swapaxes(0, axis)
        exposed = lines[0], lines[-1], lines[1:][lines[:-1] < 0], lines[:-1][lines[1:] < 0]
        for side in exposed:
            faces += np.bincount(side[side >= 0], minlength=count)
    return faces


def _check_points(labels: np.ndarray, given: ArrayLike | None, name: str) -> np.ndarray:
    """The (N, axes) indices of the pixels that were clicked."""
    points = check_array(asnumpy([] if given is None else given), name)
    points = np.atleast_2d(points).round() if points.size else np.empty((0, labels.ndim))
    if points.shape[1:] != (labels.ndim,) or not np.all((points >= 0) & (points < labels.shape)):
        raise ValueError(f"{name} must be points inside shape {labels.shape}, as (row, column)")
    points = points.astype(int)
    if np.any(labels[tuple(points.T)] < 0):
        raise ValueError(f"{name} has a point outside the mask")
    return points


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
        if (is_both := to_seed + to_background == 0).any():
            point = tuple(pixels[is_both.argmax()].tolist())
            raise ValueError(f"the pixel {point} is in both seeds and background; remove one")
        mask[tuple(pixels[to_background < to_seed].T)] = False


def foreground(
    tree: Hierarchy, seeds: ArrayLike | None = None, *, background: ArrayLike | None = None
) -> Array:
    """The foreground, by a seeded watershed on a hierarchy.

    Parameters
    ----------
    tree : Hierarchy
    seeds : (N, 2 or 3) array, optional
        Points on the foreground, as (row, column). They grow through the hierarchy until they meet
        the background. Without them, the foreground is whatever at scale 0.5 is not background.
    background : (N, 2 or 3) array, optional
        Points on the background. They add to the regions, at scale 0.5, that have no seed and
        whose contact with the border is longer than the side of a square of their area, so a point
        never grows the foreground. In a superpixel with a seed, pixels follow the nearer point.

    Returns
    -------
    mask : bool array

    Examples
    --------
    >>> import numpy as np, smalti
    >>> image = np.pad(np.ones((20, 30)), 20)
    >>> int(smalti.foreground(smalti.hierarchy(image)).sum())
    600
    """
    labels = check_image_tree(tree)
    groups = tree.groups()
    seed_points = _check_points(labels, seeds, "seeds")
    background_points = _check_points(labels, background, "background")
    inside, clicked = labels[tuple(seed_points.T)], labels[tuple(background_points.T)]
    # The border's markers do not depend on the background points, which therefore only take away.
    outside = np.union1d(_border_markers(labels, groups, inside), clicked)
    if seeds is None:
        chosen = ~np.isin(groups, groups[outside])
    else:
        basins = catchment_basins(tree, labels, np.union1d(inside, outside))
        chosen = np.isin(basins, basins[inside])
    mask = paint(labels, chosen, batched=False)
    _split_contested(mask, labels, seed_points, background_points)
    return asarray_like(mask, tree.superpixels)
