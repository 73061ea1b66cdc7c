"""The rounds of `boruvka` for a large graph, on a team of threads. The merges are the same.

Only the choice of a round's merges is serial, from lists that the bands have sorted. A small graph
keeps the serial twin, which is spared the bands' bookkeeping.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ...labels.cpu.components import root_of
from ...runtime.jit import helper, kernel, signed, unsigned
from ...runtime.team import END, STEP, Member, advance, claim, finish, plan_team, run_team
from ..spec import EDGE
from .bands import (
    BEGIN,
    Bands,
    digit_cursors,
    edges_seen,
    gather_band,
    make_bands,
    own_or_spare,
    place_bands,
    regions_of,
    relabel_edges,
)
from .contraction import ContractedGraph
from .cues import CueWeigher, take_roots, weigh_edges
from .schedule import Merges, build_heap, first_threshold, pop, precedes, takes_next
from .ward import cost_of_edge

_RELABEL, _GATHER, _MEASURE, _WEIGH, _NOMINATE, _SORT = range(6)
_ROUNDS = 20  # as much work as so many rounds of the first graph
_EXTRA = 1.25  # a band sorts this many times its even share of a round's merges


class _Rounds(NamedTuple):
    done: np.ndarray  # one number each: the merges so far, and the threshold
    threshold: np.ndarray
    weights: np.ndarray
    by_row: np.ndarray  # an edge between two regions that did not grow keeps its weight
    chosen: np.ndarray  # (2, edges): whether its lower and its upper end chose it
    heap: np.ndarray
    lengths: np.ndarray  # for each band: of its heap, and of that with its sorted candidates
    least: np.ndarray
    undecided: np.ndarray


@helper
def _list_changed(graph: ContractedGraph, bands: Bands, band: int, rounds: _Rounds) -> slice:
    """List the edges of the regions that grew, in the heap's room. Others keep their weights."""
    first = last = bands.table[band, BEGIN]
    for edge in bands.seen[edges_seen(bands, band, band)]:
        at = unsigned(edge)
        rounds.heap[unsigned(last)] = edge
        rounds.weights[at] = rounds.by_row[unsigned(graph.rows[at])]
        last += bands.grew[unsigned(graph.edges[at, 0])] | bands.grew[unsigned(graph.edges[at, 1])]
    return slice(first, last)


@helper
def _measure_grown(
    graph: ContractedGraph, bands: Bands, band: int, changed: np.ndarray, cues: Any
) -> None:
    for region in bands.regions[regions_of(bands, band)]:
        if bands.grew[unsigned(region)]:
            take_roots(graph.region_sums, region, cues.roots)
            cues.perimeters[unsigned(region)] = 0
    for source in range(band + 1):
        for edge in bands.seen[edges_seen(bands, source, band)] if source < band else changed:
            length = graph.edge_sums[unsigned(graph.rows[unsigned(edge)]), EDGE.length]
            for side in range(2):
                end = graph.edges[unsigned(edge), side]
                grew = bands.grew[unsigned(end)]
                cues.perimeters[own_or_spare(bands, band, end)] += length * grew


@helper
def _weigh(graph: ContractedGraph, chosen: np.ndarray, rounds: _Rounds, cues: Any) -> None:
    if cues is None:
        for edge in chosen:
            rounds.weights[unsigned(edge)] = cost_of_edge(graph, edge)
    else:
        weigh_edges(graph, chosen, cues, rounds.weights)
    for edge in chosen:
        rounds.by_row[unsigned(graph.rows[unsigned(edge)])] = rounds.weights[unsigned(edge)]


@helper
def _find_least(graph: ContractedGraph, bands: Bands, band: int, rounds: _Rounds) -> None:
    least = rounds.least
    for region in bands.regions[regions_of(bands, band)]:
        least[unsigned(region)], rounds.undecided[unsigned(region)] = np.inf, 1
    for source in range(band + 1):
        for edge in bands.seen[edges_seen(bands, source, band)]:
            for side in range(2):
                end = own_or_spare(bands, band, graph.edges[unsigned(edge), side])
                least[end] = min(least[end], rounds.weights[unsigned(edge)])


@helper
def _nominate(graph: ContractedGraph, bands: Bands, band: int, rounds: _Rounds) -> None:
    """Mark each region's minimum incident edge, the earlier on a tie."""
    for source in range(band + 1):
        for edge in bands.seen[edges_seen(bands, source, band)]:
            for side in range(2):
                region = graph.edges[unsigned(edge), side]
                end = own_or_spare(bands, band, region)
                if signed(end) == region:
                    is_least = rounds.weights[unsigned(edge)] <= rounds.least[end]
                    chooses = rounds.chosen[side, unsigned(edge)] = rounds.undecided[end] & is_least
                    rounds.undecided[end] -= chooses


@helper
def _sort_candidates(bands: Bands, band: int, rounds: _Rounds, merges: Merges) -> None:
    """Heap the band's candidates, and pop those that will probably merge to behind the heap."""
    heap, size = rounds.heap[bands.table[band, BEGIN] :], signed(0)
    for edge in bands.seen[edges_seen(bands, band, band)]:
        heap[unsigned(size)] = edge
        size += rounds.chosen[0, unsigned(edge)] | rounds.chosen[1, unsigned(edge)]
    build_heap(heap, size, rounds.weights)
    rounds.lengths[band, 1], rest = size, size - math.ceil(_EXTRA * merges.share * size)
    threshold = first_threshold(merges, rounds.threshold[0], rounds.threshold[0])
    while size and (size > rest or rounds.weights[heap[0]] <= threshold):
        size = pop(heap, size, rounds.weights)
    rounds.lengths[band, 0] = size


@helper
def _lightest(bands: Bands, rounds: _Rounds) -> tuple[int, int]:
    """The band with the lightest candidate that is left, and that edge; -1 if there is none."""
    best, lightest = -1, -1
    for band in range(len(rounds.lengths)):
        heap, (size, left) = rounds.heap[bands.table[band, BEGIN] :], rounds.lengths[band]
        if not left:
            continue
        if size == left:
            rounds.lengths[band, 0] = pop(heap, size, rounds.weights)
        if best < 0 or precedes(rounds.weights, heap[left - 1], lightest):
            best, lightest = band, signed(heap[left - 1])
    return best, lightest


@helper
def _merge(graph: ContractedGraph, bands: Bands, rounds: _Rounds, merges: Merges) -> bool:
    """Record a round's merges, and leave `parents` flat. Returns whether there were any."""
    (band, edge), weights, size = _lightest(bands, rounds), rounds.weights, 0
    if band < 0:
        return False
    for other in range(len(rounds.lengths)):
        size += rounds.lengths[other, 1]
    first = done = rounds.done[0]
    threshold = first_threshold(merges, rounds.threshold[0], weights[edge])
    owed, lightest = max(math.ceil(merges.share * size), 1), weights[edge]
    while band >= 0 and takes_next(weights[edge], lightest, threshold, done - first < owed):
        one, other = graph.edges[edge, 0], graph.edges[edge, 1]
        merges.pairs[done, 0], merges.pairs[done, 1] = one, other
        merges.weights[done], threshold = weights[edge], max(threshold, weights[edge])
        root, other_root = (
            root_of(bands.parents, signed(one)),
            root_of(bands.parents, signed(other)),
        )
        bands.parents[max(root, other_root)] = min(root, other_root)
        rounds.lengths[band, 1] -= 1
        (band, edge), done = _lightest(bands, rounds), done + 1
    for region in merges.pairs.reshape(merges.pairs.size)[2 * first : 2 * done]:
        bands.parents[unsigned(region)] = root_of(bands.parents, signed(region))
    rounds.done[0], rounds.threshold[0] = done, threshold
    return True


@kernel
def _run_rounds(
    graph: ContractedGraph,
    bands: Bands,
    rounds: _Rounds,
    merges: Merges,
    cues: Any,
    cursors: np.ndarray,
    member: Member,
) -> None:
    """With no `cues`, the weight is Ward's."""
    for _ in range(member.quota):
        band = claim(member)
        if band < 0:
            return
        step = member.state[STEP]
        if step == _RELABEL:
            relabel_edges(graph, bands, band, rounds.done[0] == 0)
        elif step == _GATHER:
            gather_band(graph, bands, band, cursors)
        elif step == _MEASURE:
            changed = _list_changed(graph, bands, band, rounds)
            rounds.lengths[band, 0] = changed.stop
            if cues is not None:
                _measure_grown(graph, bands, band, rounds.heap[changed], cues)
        elif step == _WEIGH:
            _weigh(
                graph, rounds.heap[bands.table[band, BEGIN] : rounds.lengths[band, 0]], rounds, cues
            )
        elif step == _SORT:
            _sort_candidates(bands, band, rounds, merges)
        else:
            _find_least(graph, bands, band, rounds)
            _nominate(graph, bands, band, rounds)
        if not finish(member):
            continue
        if step == _RELABEL:
            place_bands(bands)
        following = step + 1
        if step == _SORT:
            following = _RELABEL if _merge(graph, bands, rounds, merges) else END
        advance(member, following)


def merge_in_bands(
    graph: ContractedGraph, weigher: CueWeigher | None, merges: Merges, workers: int
) -> int:
    """Fill in `merges`, by the cues' weight or else by Ward's, and return their number."""
    regions, edges = graph.sizes.tolist()
    plan = plan_team(regions, 30.0 * _ROUNDS * edges, 4 * _ROUNDS, workers)
    bands = make_bands(graph, plan.pieces)
    room = len(bands.parents)
    rounds = _Rounds(
        np.zeros(1, np.intp),
        np.zeros(1),
        np.empty(edges),
        np.empty(edges),
        np.empty((2, edges), np.uint8),
        np.empty(edges, np.int32),
        np.empty((plan.pieces, 2), np.intp),
        np.zeros(room),
        np.empty(room, np.uint8),
    )
    shared = weigher and weigher.cues._replace(perimeters=np.zeros(room))

    def take_pieces(member: Member) -> None:
        cues = shared and shared.with_own_scratch()
        _run_rounds(graph, bands, rounds, merges, cues, digit_cursors(), member)

    run_team(take_pieces, plan)
    return int(rounds.done[0])
