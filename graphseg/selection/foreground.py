"""Selects an object by clicks and a box."""

import numpy as np

from ...core.arrays import check_array
from ...core.devices import asarray_like, asnumpy
from ...core.typing import Array, ArrayLike
from ..hierarchy import Hierarchy, check_image_tree
from .branches import select_branches

_BOX_GROWTH = 0.1  # of its size, past a seed that lies outside it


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


def _check_box(shape: tuple[int, ...], given: ArrayLike) -> np.ndarray:
    """A box's first corner and the one past its last, as two rows, cropped to the image."""
    names = (
        "top, left, bottom, right" if len(shape) == 2 else "front, top, left, back, bottom, right"
    )
    box = check_array(asnumpy(given), "box")
    if box.shape != (2 * len(shape),) or not np.isfinite(box).all():
        raise ValueError(f"box must be {2 * len(shape)} numbers: ({names})")
    corners = box.reshape(2, -1).astype(float).round().clip(0, shape).astype(int)
    if np.any(corners[0] >= corners[1]):
        raise ValueError(
            f"box {tuple(box.tolist())} holds no pixel of shape {shape}; give it as ({names})"
        )
    return corners


def _window(corners: np.ndarray, seeds: np.ndarray) -> tuple[slice, ...]:
    """The box, grown around any seeds that lie outside it."""
    low, high = corners
    strays = seeds[np.any((seeds < low) | (seeds >= high), axis=1)]
    margin = np.ceil(_BOX_GROWTH * (high - low)).astype(int)
    first = np.vstack([low, strays - margin]).min(axis=0).clip(0)
    last = np.vstack([high, strays + margin + 1]).max(axis=0)
    return tuple(map(slice, first, last))


def foreground(
    tree: Hierarchy,
    seeds: ArrayLike | None = None,
    *,
    background: ArrayLike | None = None,
    box: ArrayLike | None = None,
) -> Array:
    """The mask of an object, from clicks on it, clicks off it, and a box around it.

    Call it again with each new click at the end of its list. Every click is obeyed. A further seed
    only adds pixels, and a background point only removes some. The first call on a tree measures
    its picture, and later ones take milliseconds.

    In a picture, a learned rule weighs each click, by the tree's `features` too if it has them, and
    the outline follows the pixels. In a tree with no `picture`, such as a volume's, the clicks grow
    over whole superpixels by a seeded watershed.

    Parameters
    ----------
    tree : Hierarchy
    seeds : (N, 2 or 3) array, optional
        Points on the object, as (row, column). Put the first near its middle. With no seeds and no
        box, the mask is the regions at scale 0.5 that do not lie along the image's border.
    background : (N, 2 or 3) array, optional
        Points off the object.
    box : (top, left, bottom, right), optional
        The object lies in `image[top:bottom, left:right]`. A seed outside the box enlarges it. In a
        volume it is (front, top, left, back, bottom, right).

    Returns
    -------
    mask : bool array

    Raises
    ------
    ValueError
        If a point is outside the image or its mask, or is in both lists; or if the box is empty.
    TypeError
        If `tree` is not an image's hierarchy.

    Examples
    --------
    >>> import numpy as np, smalti
    >>> tree = smalti.hierarchy(np.pad(np.ones((20, 30)), 20))
    >>> int(smalti.foreground(tree).sum())
    600
    >>> int(smalti.foreground(tree, [(30, 35)], background=[(5, 5)]).sum())
    600
    >>> int(smalti.foreground(tree, box=(18, 18, 42, 52)).sum())
    600
    """
    labels = check_image_tree(tree)
    inside = _check_points(labels, seeds, "seeds")
    outside = _check_points(labels, background, "background")
    if both := set(map(tuple, inside.tolist())) & set(map(tuple, outside.tolist())):
        raise ValueError(f"the pixel {min(both)} is in both seeds and background; remove one")
    corners = None if box is None else _check_box(labels.shape, box)
    window = None if corners is None else _window(corners, inside)

    if tree.picture is not None and tree.n_superpixels and (len(inside) or window):
        from .views import select_pixels  # it imports much of SciPy

        mask = select_pixels(tree, labels, inside, outside, corners)
    else:
        mask = select_branches(tree, labels, None if seeds is None else inside, outside, window)
    if window:
        is_in_box = np.zeros_like(mask)
        is_in_box[window] = True
        mask &= is_in_box
    mask[tuple(inside.T)] = True
    mask[tuple(outside.T)] = False
    return asarray_like(mask, tree.superpixels)
