"""Connected components of a label image, joined across faces, found over its runs.

Bands of rows are labeled apart, and then joined along their seams. A band numbers its components
from the number of its first run, so the numbers follow raster order and need no coordination.
"""

from typing import NamedTuple

import numpy as np

from ...runtime.jit import helper, kernel, signed, unsigned
from ...runtime.pool import map_ranges
from ...simd.vectors import count_bits
from .runs import Runs, list_overlaps, overlap_buffer, overlaps_in_word, row_behind


class BandComponents(NamedTuple):
    """Each array has an entry for each run, and one more."""

    of_run: np.ndarray
    firsts: np.ndarray  # each component's first pixel
    sizes: np.ndarray
    parents: np.ndarray  # the forest in which seams join components


@helper
def root_of(parents: np.ndarray, item: int) -> int:
    """The root in a forest whose roots are their own parents. Halves the path."""
    while parents[unsigned(item)] != item:
        grandparent = parents[unsigned(parents[unsigned(item)])]
        parents[unsigned(item)] = grandparent
        item = grandparent
    return item


@helper
def _inherit(parents: np.ndarray, upper: int, run: int, pairs: np.ndarray, conflicts: int) -> int:
    """Give a run the parent of one behind it. If it had another, the two are listed."""
    behind, own = parents[unsigned(upper)], parents[unsigned(run)]
    parents[unsigned(run)] = min(own, behind)
    pairs[0, unsigned(conflicts)], pairs[1, unsigned(conflicts)] = behind, own
    return conflicts + ((own != signed(run)) & (own != behind))


@helper
def _join_conflicts(parents: np.ndarray, pairs: np.ndarray, conflicts: int) -> None:
    for pair in range(conflicts):
        one = root_of(parents, signed(pairs[0, unsigned(pair)]))
        other = root_of(parents, signed(pairs[1, unsigned(pair)]))
        parents[unsigned(max(one, other))] = min(one, other)


@helper
def join_rows(parents: np.ndarray, pairs: np.ndarray, count: int) -> None:
    """Most runs only inherit a parent from the run behind. The few conflicts are joined after."""
    conflicts = signed(0)
    for pair in range(count):
        upper, run = signed(pairs[0, unsigned(pair)]), signed(pairs[1, unsigned(pair)])
        conflicts = _inherit(parents, upper, run, pairs, conflicts)
    _join_conflicts(parents, pairs, conflicts)


@helper
def _join_alike(
    runs: Runs, upper: int, row: int, axis: int, parents: np.ndarray, pairs: np.ndarray
) -> None:
    """`join_rows` of what `list_overlaps` would list."""
    above, below, conflicts = runs.row_starts[upper] - 1, runs.row_starts[row] - 1, signed(0)
    for word in range(runs.borders.shape[2]):
        found, new_above, new_below = overlaps_in_word(runs, upper, row, axis, np.bool_(True), word)
        while found:
            so_far, found = found ^ (found - 1), found & (found - 1)
            ends = above + count_bits(new_above & so_far), below + count_bits(new_below & so_far)
            conflicts = _inherit(parents, *ends, pairs, conflicts)
        above, below = above + count_bits(new_above), below + count_bits(new_below)
    _join_conflicts(parents, pairs, conflicts)


@helper
def label_band(
    runs: Runs, height: int, found: BandComponents, pairs: np.ndarray, start: int, stop: int
) -> int:
    """Find and measure the components of some rows. Returns the number after their last."""
    of_run, first, last = found.of_run, runs.row_starts[start], runs.row_starts[stop]
    for run in range(unsigned(first), unsigned(last)):
        of_run[run] = run
    for row in range(start, stop):
        for axis in range(2):
            upper = row_behind(row, height, axis)
            if upper >= start:
                _join_alike(runs, upper, row, axis, of_run, pairs)
    # Parents come before their children, so they are numbered already.
    number, pixel = signed(first), runs.starts[first]
    for run in range(unsigned(first), unsigned(last)):
        parent, end = unsigned(of_run[run]), runs.starts[run + unsigned(1)]
        of_run[run] = number
        of_run[run] = own = of_run[parent]
        found.firsts[unsigned(number)], found.sizes[unsigned(number)] = pixel, 0
        found.sizes[unsigned(own)] += end - pixel
        number, pixel = number + (parent == run), end
    for component in range(unsigned(first), unsigned(number)):
        found.parents[component] = component
    return number


@helper
def join_seam(
    runs: Runs, height: int, found: BandComponents, pairs: np.ndarray, start: int, stop: int
) -> None:
    """Join a band's components to those before it. A root has the least number, and the size."""
    for row in range(start, min(stop, start + height)):
        for axis in range(2):
            upper = row_behind(row, height, axis)
            if not 0 <= upper < start:
                continue
            for pair in range(list_overlaps(runs, upper, row, axis, np.bool_(True), pairs)):
                one = root_of(found.parents, signed(found.of_run[pairs[0, pair]]))
                other = root_of(found.parents, signed(found.of_run[pairs[1, pair]]))
                if one != other:
                    found.parents[max(one, other)] = min(one, other)
                    found.sizes[min(one, other)] += found.sizes[max(one, other)]


@kernel
def _number_components(found: BandComponents, number: int, start: int, stop: int) -> int:
    """Put the final numbers, from `number` on, in place of the sizes."""
    for component in range(start, stop):
        parent = found.parents[unsigned(component)]
        if parent != component:
            found.sizes[unsigned(component)] = found.sizes[unsigned(parent)]
        else:
            found.sizes[unsigned(component)], number = number, number + 1
    return number


_label_band, _join_seam = kernel(label_band.py_func), kernel(join_seam.py_func)


def find_components(runs: Runs, shape: tuple[int, ...], workers: int) -> np.ndarray:
    """Each run's component, in raster order."""
    depth, height, width = shape
    found = BandComponents(*np.empty((4, len(runs.starts)), np.int32))

    def task(start: int, stop: int) -> tuple[int, int, int]:
        pairs = overlap_buffer(runs, width)
        return start, stop, _label_band(runs, height, found, pairs, start, stop)

    bands = map_ranges(task, depth * height, len(runs.starts) * (15 if depth > 1 else 8), workers)
    for start, stop, _ in bands[1:]:
        _join_seam(runs, height, found, overlap_buffer(runs, width), start, stop)
    count = 0
    for start, _, last in bands:
        count = _number_components(found, count, int(runs.row_starts[start]), last)
    return found.sizes[found.of_run[:-1]]
