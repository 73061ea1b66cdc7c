"""A disjoint-set forest in one int32 array: an item holds its parent, a root minus its size.

These kernels keep the GIL. Two threads that linked one forest at once could leave a cycle in it.
"""

import functools

import numpy as np

from ...runtime.jit import helper, kernel, signed, unsigned
from ...simd.vectors import prefetch

_locked_kernel = functools.partial(kernel, nogil=False)
_LOOKAHEAD = 16  # a large forest is slow by its cache misses; these many are kept in flight
BLOCK = 256  # pairs whose roots are found before any of them is united


@helper
def find(forest: np.ndarray, item: int) -> int:
    """The root of `item`'s tree. Items on the way are moved up to their grandparents."""
    at = signed(item)
    parent = signed(forest[unsigned(at)])
    while parent >= 0:
        grandparent = signed(forest[unsigned(parent)])
        if grandparent < 0:
            return parent
        forest[unsigned(at)] = grandparent
        at, parent = parent, grandparent
    return at


@helper
def union(forest: np.ndarray, one: int, other: int) -> bool:
    """Hang the smaller tree under the larger, or `other`'s under `one`'s. False if they are one."""
    keeper, joiner = unsigned(find(forest, one)), unsigned(find(forest, other))
    if keeper == joiner:
        return False
    if forest[joiner] < forest[keeper]:
        keeper, joiner = joiner, keeper
    forest[keeper] += forest[joiner]
    forest[joiner] = keeper
    return True


@helper
def _choose(sign: int, if_negative: int, otherwise: int) -> int:
    """A choice by masking, which the compiler does not turn back into a branch."""
    return otherwise ^ ((otherwise ^ if_negative) & (signed(sign) >> 63))


@helper
def _find_shallow(forest: np.ndarray, item: int) -> int:
    """`find` with no branch for the first two steps, whose need cannot be predicted."""
    entry = signed(forest[unsigned(item)])
    root = _choose(entry, item, entry)
    above = signed(forest[unsigned(root)])
    root = _choose(above, root, above)
    if forest[unsigned(root)] >= 0:
        root = find(forest, root)
    forest[unsigned(item)] = _choose(entry, entry, root)
    return root


@helper
def _look_ahead(forest: np.ndarray, items: np.ndarray, at: int) -> None:
    if at + 2 * _LOOKAHEAD < len(items):
        prefetch(forest, items[unsigned(at + 2 * _LOOKAHEAD)])
        entry = signed(forest[unsigned(items[unsigned(at + _LOOKAHEAD)])])
        prefetch(forest, _choose(entry, signed(0), entry))


@_locked_kernel
def find_many(forest: np.ndarray, items: np.ndarray, roots: np.ndarray) -> None:
    for at in range(len(items)):
        _look_ahead(forest, items, at)
        roots[at] = find(forest, items[at])


@_locked_kernel
def union_many(
    forest: np.ndarray,
    ones: np.ndarray,
    others: np.ndarray,
    merged: np.ndarray,
    merges: np.ndarray,
    apart: np.ndarray,
) -> None:
    """Unite pairs in order, as `union` does, and count in `merges[0]`. `merged` starts as false.

    A search that follows a link must wait for it. So a block's roots are found first, side by side,
    and the pairs that are `apart` are listed in (BLOCK, 3) integers.
    """
    count = 0
    for first in range(0, len(ones), BLOCK):
        listed = unsigned(0)
        for at in range(first, min(first + BLOCK, len(ones))):
            _look_ahead(forest, ones, at)
            _look_ahead(forest, others, at)
            one = _find_shallow(forest, ones[unsigned(at)])
            other = _find_shallow(forest, others[unsigned(at)])
            apart[listed, 0], apart[listed, 1], apart[listed, 2] = at, one, other
            listed += unsigned(one != other)
        for pair in range(listed):
            one = unsigned(find(forest, apart[pair, 1]))
            other = unsigned(find(forest, apart[pair, 2]))
            if one != other:
                own, its = signed(forest[one]), signed(forest[other])
                forest[one] = _choose(its - own, signed(other), own + its)
                forest[other] = _choose(its - own, own + its, signed(one))
                merged[unsigned(apart[pair, 0])] = True
                count += 1
    merges[0] += count


@_locked_kernel
def number_sets(forest: np.ndarray, labels: np.ndarray, count: int, start: int, stop: int) -> int:
    """Number the sets in the order of their least items. `labels` starts as -1."""
    for item in range(start, stop):
        root = unsigned(find(forest, item))
        if labels[root] < 0:
            labels[root] = count
            count += 1
        labels[item] = labels[root]
    return count
