"""The relief of each merge: its height above the inside of the higher of its two regions."""

import numpy as np

from ...ghs.cpu.ancestors import lowest_common_ancestors, merge_forest
from ...labels.cpu.union_find import find, union
from ...runtime.jit import kernel

_LEAST_ROOM = 0.4  # of the range. Above a region that is mostly boundary, only noise is left
_AREA, _SUM, _RELIEF = range(3)


@kernel
def _measure(
    merges: np.ndarray,
    heights: np.ndarray,
    top: float,
    least_room: float,
    forest: np.ndarray,
    regions: np.ndarray,
    out: np.ndarray,
) -> None:
    for merge in range(len(merges)):
        one = regions[find(forest, merges[merge, 0])]
        other = regions[find(forest, merges[merge, 1])]
        # In single precision, the order in which tiles added the sums does not show.
        mean, other_mean = (
            np.float32(one[_SUM] / one[_AREA]),
            np.float32(other[_SUM] / other[_AREA]),
        )
        inside = max(mean, other_mean)
        relief = (heights[merge] - inside) / max(top - inside, least_room)
        out[merge] = max(relief, one[_RELIEF] if mean >= other_mean else other[_RELIEF])
        greatest = max(out[merge], one[_RELIEF], other[_RELIEF])
        area, total = one[_AREA] + other[_AREA], one[_SUM] + other[_SUM]
        union(forest, merges[merge, 0], merges[merge, 1])
        joined = regions[find(forest, merges[merge, 0])]
        joined[_AREA], joined[_SUM], joined[_RELIEF] = area, total, greatest


def merge_reliefs(
    merges: np.ndarray,
    heights: np.ndarray,
    areas: np.ndarray,
    sums: np.ndarray,
    low: float,
    top: float,
) -> np.ndarray:
    """For each merge, (height - inside) / (top - inside), where `inside` is a region's mean.

    It is no less than the relief of a merge within that region.
    """
    regions = np.column_stack([areas, sums, np.zeros(len(areas))])
    forest, out = np.full(len(areas), -1, np.int32), np.empty(len(merges))
    _measure(merges, heights, top, _LEAST_ROOM * (top - low), forest, regions, out)
    return out


@kernel
def _choose(ancestors: np.ndarray, means: np.ndarray, chosen: np.ndarray) -> None:
    for edge in range(len(ancestors)):
        best = chosen[ancestors[edge]]
        if best < 0 or means[edge] < means[best]:
            chosen[ancestors[edge]] = edge


def weakest_edges(
    merges: np.ndarray, count: int, edges: np.ndarray, means: np.ndarray
) -> np.ndarray:
    """For each merge, the edge of the least mean between its two regions. Every edge has a merge.

    These edges are a spanning forest, so their regions are connected in whatever order they merge.
    """
    chosen = np.full(len(merges), -1)
    _choose(lowest_common_ancestors(merge_forest(merges, count), edges), means, chosen)
    return edges[chosen]
