"""What a click does to labels that count from 1, with 0 for no region."""

from collections.abc import Sequence

import numpy as np
import scipy.ndimage
import skimage.measure
import skimage.morphology

from ..graphseg.hierarchy import Hierarchy
from ..graphseg.morphology.distances import distance_transform
from ..graphseg.morphology.watershed import watershed

Point = tuple[int, ...]
Pixels = tuple[np.ndarray, ...]  # as `numpy.nonzero` gives them

_MAX_DETACHED = 0.8  # of a region's area, so that a click does more than shave off a sliver
_NECK_DEPTHS = 1.0, 0.5  # in pixels, and tried in turn; the grid itself makes shallower ones


def region_at(labels: np.ndarray, point: Point) -> int:
    """The label at a point, which must lie in a region."""
    is_inside = all(0 <= at < size for at, size in zip(point, labels.shape, strict=True))
    if not is_inside or labels[point] <= 0:
        raise ValueError("there is no region here; click inside one")
    return int(labels[point])


def unused_label(labels: np.ndarray) -> int:
    label = int(labels.max()) + 1
    if label > np.iinfo(labels.dtype).max:
        raise ValueError(f"{labels.dtype} has no room for another label; convert to a wider type")
    return label


def _piece_at(mask: np.ndarray, point: Point) -> np.ndarray:
    return skimage.morphology.flood(mask, point, connectivity=1)


def _branch_at(
    region: np.ndarray, point: Point, tree: Hierarchy, superpixels: np.ndarray
) -> np.ndarray:
    """The largest branch of the tree that holds the point, and clearly not all of the region."""
    inside = region & (superpixels >= 0)
    if not inside[point]:
        return region
    members, areas = np.unique(superpixels[inside], return_counts=True)
    pairs = np.column_stack([members, np.full_like(members, superpixels[point])])
    _, branches = np.unique(tree.merge_order(pairs), return_inverse=True)
    branch_areas = np.bincount(branches, areas).cumsum()
    count = int(np.count_nonzero(branch_areas <= _MAX_DETACHED * areas.sum()))
    return inside & np.isin(superpixels, members[branches < max(count, 1)])


def _lobe_at(region: np.ndarray, point: Point, spacing: Sequence[float]) -> np.ndarray:
    """The part of the region on the point's side of its necks."""
    padded = np.pad(region, 1)
    depth = distance_transform(padded, spacing=np.divide(spacing, min(spacing)).tolist())
    for neck_depth in _NECK_DEPTHS:
        leveled = skimage.morphology.reconstruction(depth - neck_depth, depth)
        peaks = skimage.measure.label(skimage.morphology.local_maxima(leveled) & padded)
        if peaks.max() > 1:
            break
    lobes = watershed(-depth, markers=peaks, mask=padded)[(slice(1, -1),) * region.ndim]
    return region & (lobes == lobes[point])


def part_to_detach(
    labels: np.ndarray, point: Point, spacing: Sequence[float], tree: Hierarchy | None = None
) -> Pixels:
    """The pixels that a click takes out of its region.

    They are the piece under the click if the region is in pieces; or else a branch of `tree`, the
    hierarchy that the labels were cut from; or else the lobe up to the region's necks. `spacing`
    has a value for each spatial axis, and an axis before those is time.
    """
    label = region_at(labels, point)
    time = point[: labels.ndim - len(spacing)]
    is_region = labels[time] == label
    (box,) = scipy.ndimage.find_objects(is_region.view(np.uint8))
    corner = [side.start for side in box]
    region = is_region[box]
    seed = tuple(np.subtract(point[len(time) :], corner).tolist())

    part = _piece_at(region, seed)
    if tree is not None and np.array_equal(part, region):
        part = _piece_at(_branch_at(region, seed, tree, tree.superpixels[time][box]), seed)
    if np.array_equal(part, region):
        part = _lobe_at(region, seed, spacing)
    if np.array_equal(part, region):
        raise ValueError("this region has no neck; erase a line across it, and click again")
    places = np.argwhere(part) + corner
    return (*(np.full(len(places), at) for at in time), *places.T)
