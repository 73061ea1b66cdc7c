"""The watershed, a pixel at a time."""

import heapq

import numpy as np

_STEPS = [(0, 0, -1), (0, 0, 1), (0, -1, 0), (0, 1, 0), (-1, 0, 0), (1, 0, 0)]


def _neighbors(pixel, pixels):
    moved = (tuple(a + b for a, b in zip(pixel, step, strict=True)) for step in _STEPS)
    return [other for other in moved if other in pixels]


def basins(heights, inside, markers):
    """The basins of the minima and the markers in raster order, and each one's marker or 0."""
    pixels = dict.fromkeys(map(tuple, np.argwhere(inside).tolist()))
    around = {pixel: _neighbors(pixel, pixels) for pixel in pixels}
    drains = {pixel: pixel for pixel in pixels if markers[pixel] > 0}
    for pixel in pixels.keys() - drains.keys():
        lowest = min([pixel, *around[pixel]], key=heights.__getitem__)
        if lowest != pixel:
            drains[pixel] = lowest
    while reached := {
        pixel: other
        for pixel in pixels.keys() - drains.keys()
        for other in reversed(around[pixel])
        if other in drains and heights[other] == heights[pixel]
    }:
        drains |= reached

    def is_linked(one, other):
        if drains.get(one) == other or drains.get(other) == one:
            return True
        are_minima = one not in drains and other not in drains
        return are_minima or markers[one] == markers[other] > 0

    labels, marks = np.full(heights.shape, -1), []
    for first in pixels:
        if labels[first] < 0:
            labels[first], found = len(marks), [first]
            for pixel in found:
                for other in around[pixel]:
                    if labels[other] < 0 and is_linked(pixel, other):
                        labels[other] = len(marks)
                        found.append(other)
            marks.append(max(max(markers[pixel], 0) for pixel in found))
    return labels, np.array(marks, int)


def flood_levels(heights, inside, seeds):
    """For each pixel, the least height that a path to it from `seeds` must reach; else infinity."""
    pixels = set(map(tuple, np.argwhere(inside).tolist()))
    levels = np.full(heights.shape, np.inf)
    front = sorted((heights[p], p) for p in map(tuple, np.argwhere(seeds & inside).tolist()))
    while front:
        level, pixel = heapq.heappop(front)
        if levels[pixel] == np.inf:
            levels[pixel] = level
            for other in _neighbors(pixel, pixels):
                heapq.heappush(front, (max(level, heights[other]), other))
    return levels


def smoothed(values, inside, reach, floor):
    """Weights of 1, 2 and 1 along the axes with a `reach`, where a masked neighbor is the pixel."""
    heights = values.astype(float)
    for axis in np.flatnonzero(reach):
        places = np.arange(heights.shape[axis])
        total = 2 * heights
        for step in (-1, 1):
            beside = (places + step).clip(0, places[-1])
            total += np.where(inside.take(beside, axis), heights.take(beside, axis), heights)
        heights = total / 4
    return np.where(heights < floor[0], heights, np.maximum(heights, floor[1]))


def reliefs(merges, heights, means):
    """Those of the merges of regions that have equal areas, in a map from 0 to 1."""
    members, greatest, found = [{leaf} for leaf in range(len(means))], np.zeros(len(means)), []
    for pair, height in zip(merges, heights, strict=True):
        higher = max(pair, key=lambda leaf: means[list(members[leaf])].mean())
        inside = means[list(members[higher])].mean()
        found.append(max((height - inside) / max(1 - inside, 0.4), greatest[higher]))
        joined = members[pair[0]] | members[pair[1]]
        greatest[list(joined)] = max(found[-1], *greatest[pair])
        members = [joined if leaf in joined else own for leaf, own in enumerate(members)]
    return found
