"""The height of each merge above the insides of the two regions that it joins."""

import numpy as np

from ...labels.cpu.union_find import find, union
from ...runtime.jit import kernel


@kernel
def _measure(
    merges: np.ndarray,
    heights: np.ndarray,
    top: float,
    forest: np.ndarray,
    regions: np.ndarray,
    out: np.ndarray,
) -> None:
    for merge in range(len(merges)):
        one = regions[find(forest, merges[merge, 0])]
        other = regions[find(forest, merges[merge, 1])]
        inside = np.float64(np.float32(max(one[1] / one[0], other[1] / other[0])))
        relief = (heights[merge] - inside) / (top - inside) if inside < top else 0.0
        out[merge] = max(relief, one[2], other[2])
        area, total = one[0] + other[0], one[1] + other[1]
        union(forest, merges[merge, 0], merges[merge, 1])
        joined = regions[find(forest, merges[merge, 0])]
        joined[0], joined[1], joined[2] = area, total, out[merge]


def merge_reliefs(
    merges: np.ndarray, heights: np.ndarray, areas: np.ndarray, sums: np.ndarray, top: float
) -> np.ndarray:
    """For each merge, (height - inside) / (top - inside), but no less than for a merge below it.

    `inside` is the greater of its two regions' means. Those are rounded to single precision, so
    that the order in which `sums` were added does not show.
    """
    regions = np.column_stack([areas, sums, np.zeros(len(areas))])
    out = np.empty(len(merges))
    _measure(merges, heights, top, np.full(len(areas), -1, np.int32), regions, out)
    return out
