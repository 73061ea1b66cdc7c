"""Keeps a tree's picture measured: all of it, and the surroundings of a small box."""

import weakref
from typing import NamedTuple

import numpy as np

from ...core.arrays import as_readonly_contiguous
from ...core.devices import asnumpy
from ...kernels.runtime.blas import single_threaded_blas
from ..hierarchy import Hierarchy
from ..regions.display import as_rgb
from ..segmentation import hierarchy
from .cues import Point
from .rule import fitted_rules
from .selector import Selector, measure
from .superpixels import FineSuperpixels

_MARGIN = 0.5  # of a box's longer side, around it in a close view
_MAX_CLOSE_VIEW = 0.1  # of the picture; a larger box is served as well by the whole


class _View(NamedTuple):
    """A part of a picture, from one of its `corners` up to the other."""

    corners: np.ndarray
    selector: Selector

    @property
    def window(self) -> tuple[slice, ...]:
        return tuple(map(slice, *self.corners))

    def holds(self, points: np.ndarray) -> np.ndarray:
        return np.all((points >= self.corners[0]) & (points < self.corners[1]), axis=1)

    def _own(self, points: np.ndarray) -> list[Point]:
        """The points in view, from its corner. They keep their order, and each comes once."""
        shifted = points[self.holds(points)] - self.corners[0]
        return list(dict.fromkeys(map(tuple, shifted.tolist())))

    def mask(self, seeds: np.ndarray, background: np.ndarray, box: np.ndarray | None) -> np.ndarray:
        own_box = None if box is None else tuple((box - self.corners[0]).ravel().tolist())
        return self.selector.mask(self._own(seeds), self._own(background), own_box)


# A view holds no reference to its tree, so it goes when that does.
_whole_views: weakref.WeakKeyDictionary[Hierarchy, _View] = weakref.WeakKeyDictionary()
_close_views: weakref.WeakKeyDictionary[Hierarchy, _View] = weakref.WeakKeyDictionary()


def _shown(tree: Hierarchy, labels: np.ndarray, window: tuple[slice, ...]) -> np.ndarray:
    """A part of the tree's picture as 8-bit RGB, with black outside its mask."""
    if tree.picture is None or tree.picture.shape[:2] != labels.shape:
        raise ValueError("a Hierarchy's picture must have the shape of its superpixels")
    pixels, inside = asnumpy(tree.picture[window]), labels[window] >= 0
    if not inside.any():
        return as_readonly_contiguous(np.zeros((*inside.shape, 3), np.uint8))
    rgb = as_rgb(pixels, None if inside.all() else inside)
    return as_readonly_contiguous(rgb if inside.all() else rgb * inside[..., None])


def _selector(rgb: np.ndarray, tree: Hierarchy, labels: np.ndarray) -> Selector:
    rules = fitted_rules()
    cues = measure(rgb, FineSuperpixels(rgb, tree, labels), rules)
    return Selector(cues, rules[tree.features is not None])


def _whole_view(tree: Hierarchy, labels: np.ndarray) -> _View:
    if tree not in _whole_views:
        selector = _selector(_shown(tree, labels, np.s_[:, :]), tree, labels)
        _whole_views[tree] = _View(np.array([(0, 0), labels.shape]), selector)
    return _whole_views[tree]


def _close_view(tree: Hierarchy, labels: np.ndarray, box: np.ndarray) -> _View | None:
    """The surroundings of a small box, with a tree of their own: the whole's is too coarse."""
    margin = int(np.ceil(_MARGIN * np.ptp(box, axis=0).max()))
    corners = np.add(box, [[-margin], [margin]]).clip(0, labels.shape)
    if np.ptp(corners, axis=0).prod() > _MAX_CLOSE_VIEW * labels.size:
        return None
    view = _close_views.get(tree)
    if view is None or not np.array_equal(view.corners, corners):
        rgb = _shown(tree, labels, tuple(map(slice, *corners)))
        own = hierarchy(rgb, channel_axis=-1, image_type="photograph")
        view = _close_views[tree] = _View(corners, _selector(rgb, own, own.superpixels))
    return view


def select_pixels(
    tree: Hierarchy,
    labels: np.ndarray,
    seeds: np.ndarray,
    background: np.ndarray,
    box: np.ndarray | None,
) -> np.ndarray:
    """The learned rule's mask, from (N, 2) points and a box's two corners: a seed or a box."""
    with single_threaded_blas():
        close = None if box is None else _close_view(tree, labels, box)
        if close is None or not close.holds(seeds).all():
            mask = _whole_view(tree, labels).mask(seeds, background, box)
        else:
            mask = np.zeros(labels.shape, bool)
        if close is not None:
            mask[close.window] = close.mask(seeds, background, box)
    return mask & (labels >= 0)
