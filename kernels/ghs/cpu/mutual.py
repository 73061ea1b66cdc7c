"""Ward's rounds of local mutual best fitting, on a team of threads that each own a band of regions.

The threshold takes a step in each round. An edge is *mutual* if it is the lightest of both its
regions, or of one that is far smaller than the other: else a background would take in its specks
one a round. Each region chooses its lightest mutual edge, the earlier on a tie, and those that
pass the threshold merge. No merge is recorded below the step before, so distant regions have no
effect on a merge or its height.

Few regions change in a round, so each remembers its lightest edge. When a merge makes that stale,
it remains a lower bound, and the region is weighed again only once the threshold reaches it.
"""

from typing import NamedTuple

import numpy as np

from ...labels.cpu.components import root_of
from ...labels.cpu.pair_counts import edges_of_keys
from ...runtime.atomics import atomic_min
from ...runtime.jit import helper, kernel, signed, unsigned
from ...runtime.team import END, STEP, Member, advance, claim, finish, plan_team, run_team
from ...simd.vectors import prefetch
from ..spec import FAR_LARGER
from .contraction import add_row
from .neighbors import (
    BLOCK,
    NeighborLists,
    list_neighbors,
    make_lists,
    prefetch_list,
    shorten,
    take_over,
)
from .sorting import sort_pairs
from .ward import ward_cost

_REFRESH, _CHOOSE, _ABSORB, _GROW, _SORT = range(5)
# The columns of a band's row: the lengths of its parts of the lists.
_LEFT, _ACTIVE, _LISTED, _CROSSING, _CHOSEN = range(5)
_ROW_SIZE = 16  # so that two bands share no cache line
_AHEAD = 4  # regions
_ROUNDS = 50  # that do most of the work


class _Regions(NamedTuple):
    """A region has the number of its least superpixel."""

    sums: np.ndarray
    parents: np.ndarray
    least: np.ndarray  # the weight of its lightest edge; infinite once it is absorbed
    nearest: np.ndarray  # the region across that edge
    is_stale: np.ndarray
    is_tied: np.ndarray  # it, or a neighbor that may choose it, has several lightest edges
    grew: np.ndarray


class _Bands(NamedTuple):
    """Band b has the regions from `b * span` on, and its part of each list starts there too."""

    span: int
    lengths: np.ndarray
    lightest: np.ndarray
    left: np.ndarray  # regions that still have an edge
    active: np.ndarray  # those whose lightest edge passes the threshold
    listed: np.ndarray  # those that the step weighs
    chosen: np.ndarray  # edges, as rows of their weight's bits and of i << 32 | j


class _Rounds(NamedTuple):
    steps: np.ndarray
    thresholds: np.ndarray  # the last round's, and this one's
    counts: np.ndarray  # the rounds that merged so far, and the steps taken
    ends: np.ndarray  # 0, then the number of merges after each of those rounds
    merges: np.ndarray  # as in `chosen`
    floors: np.ndarray


@helper
def _area(regions: _Regions, region: int) -> float:
    return regions.sums[unsigned(region), 0]


@helper
def _agrees(regions: _Regions, region: int, other: int, weight: float) -> bool:
    """Whether `region` lets the edge to `other` be mutual."""
    is_far_larger = _area(regions, region) >= FAR_LARGER * _area(regions, other)
    return (weight <= regions.least[unsigned(region)]) | is_far_larger


@helper
def _note_choice(chosen: np.ndarray, at: int, one: int, other: int, weight: float) -> None:
    chosen[unsigned(at), 0] = np.float64(weight).view(np.int64)
    chosen[unsigned(at), 1] = np.int64(min(one, other)) << 32 | max(one, other)


@helper
def _list_active(regions: _Regions, bands: _Bands, band: int, threshold: float) -> None:
    """List the regions whose bound passes, and those of them that must be weighed again."""
    first, lengths = band * bands.span, bands.lengths[band]
    left, active, listed = bands.left[first:], bands.active[first:], bands.listed[first:]
    kept, count, lightest = 0, 0, np.inf
    for region in left[: lengths[_LEFT]]:
        least = regions.least[unsigned(region)]
        left[unsigned(kept)] = active[unsigned(count)] = region
        kept, count = kept + (least < np.inf), count + (least <= threshold)
        lightest = min(lightest, least)
    lengths[_LEFT], lengths[_ACTIVE], bands.lightest[band], count = kept, count, lightest, 0
    for region in active[: lengths[_ACTIVE]]:
        listed[unsigned(count)] = region
        count += regions.is_stale[unsigned(region)]
    lengths[_LISTED] = count


@helper
def _choose_untied(regions: _Regions, bands: _Bands, band: int, threshold: float) -> None:
    """Without ties, every mutual edge is the only lightest of one end. List the other regions."""
    first, lengths, count, tied = band * bands.span, bands.lengths[band], signed(0), 0
    chosen, listed = bands.chosen[first:], bands.listed[first:]
    active = bands.active[first:][: lengths[_ACTIVE]]
    for place, region in enumerate(active):
        soon = regions.nearest[unsigned(active[unsigned(min(place + 4 * _AHEAD, len(active) - 1))])]
        prefetch(regions.sums, soon * regions.sums.shape[1])
        own = unsigned(region)
        weight, other, is_tied = regions.least[own], regions.nearest[own], regions.is_tied[own]
        regions.is_tied[own], passes = False, weight <= threshold
        _note_choice(chosen, count, region, other, weight)
        count += passes & (not is_tied) & _agrees(regions, other, region, weight)
        listed[unsigned(tied)] = region
        tied += passes & is_tied
    lengths[_CHOSEN], lengths[_LISTED] = count, tied


@helper
def _choose_among(
    regions: _Regions, region: int, others: np.ndarray, weights: np.ndarray, threshold: float
) -> tuple[int, float]:
    """The region across the lightest mutual edge that passes, or -1, and that edge's weight."""
    best, least = -1, threshold
    for at in range(len(others)):
        other, weight = others[at], weights[at]
        is_better = weight < least or (weight == least and unsigned(other) < unsigned(best))
        agrees = _agrees(regions, region, other, weight) & _agrees(regions, other, region, weight)
        if is_better and agrees:
            best, least = other, weight
    return best, least


@helper
def _remember(regions: _Regions, region: int, others: np.ndarray, weights: np.ndarray) -> bool:
    """Note a region's lightest edge. One of several stays stale, and gives True."""
    least, nearest, is_tied = np.inf, region, False
    for at in range(len(others)):
        nearest = others[at] if weights[at] < least else nearest
        least = min(least, weights[at])
    for at in range(len(others)):
        is_tied |= (weights[at] == least) & (others[at] != nearest)
    own = unsigned(region)
    regions.least[own], regions.nearest[own], regions.is_stale[own] = least, nearest, is_tied
    return is_tied


@helper
def _tell_neighbors(
    regions: _Regions, region: int, others: np.ndarray, weights: np.ndarray
) -> None:
    """Make stale the neighbors whose lightest edge led, or now leads, to a region that grew."""
    for at in range(len(others)):
        other, weight = unsigned(others[at]), weights[at]
        nearest, least = regions.nearest[other], regions.least[other]
        has_changed = (nearest == region) | (regions.parents[unsigned(nearest)] != nearest)
        if (has_changed | (weight <= least)) & (not regions.grew[other]):
            regions.is_stale[other] = True
            if weight < least:  # the bits of floats that are not negative sort as the floats do
                atomic_min(regions.least.view(np.int64), other, np.float64(weight).view(np.int64))


@helper
def _look_ahead(
    regions: _Regions, lists: NeighborLists, listed: np.ndarray, place: int, tells: bool
) -> None:
    """Fetch what later regions need. Waiting for memory would else take most of the time."""
    last, columns = len(listed) - 1, regions.sums.shape[1]
    later = listed[unsigned(min(place + 3 * _AHEAD, last))]
    prefetch_list(lists, later)
    prefetch(regions.sums, later * columns)
    soon = listed[unsigned(min(place + 2 * _AHEAD, last))]
    prefetch_list(lists, max(lists.links[unsigned(soon)], 0))
    soon = listed[unsigned(min(place + _AHEAD, last))]
    for block in soon, max(lists.links[unsigned(soon)], np.int32(0)):
        for entry in range(BLOCK):
            other = lists.blocks[unsigned(block * BLOCK + entry)]
            prefetch(regions.sums, other * columns)
            prefetch(regions.sums, (other + 1) * columns - 1)
            prefetch(regions.parents, other)
            if tells:
                prefetch(regions.least, other)
                prefetch(regions.nearest, other)
        if not tells:
            break


@helper
def _weigh_listed(
    regions: _Regions,
    lists: NeighborLists,
    bands: _Bands,
    band: int,
    step: int,
    threshold: float,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """Weigh all the edges of the listed regions, and do with them what the step is for."""
    (found, is_seen, weights), first, lengths = scratch, band * bands.span, bands.lengths[band]
    listed = bands.listed[first:][: lengths[_LISTED]]
    for place, region in enumerate(listed):
        _look_ahead(regions, lists, listed, place, step == _GROW)
        count = list_neighbors(lists, regions.parents, region, found)
        others = found[: shorten(lists, region, found, count, is_seen) if step == _GROW else count]
        for at in range(len(others)):
            weights[at] = ward_cost(regions.sums, region, others[at])
        if step == _CHOOSE:
            other, weight = _choose_among(regions, region, others, weights, threshold)
            _note_choice(bands.chosen, first + lengths[_CHOSEN], signed(region), other, weight)
            lengths[_CHOSEN] += other >= 0
            continue
        has_ties, least = _remember(regions, region, others, weights), regions.least[region]
        if step == _GROW:
            _tell_neighbors(regions, region, others, weights)
        elif has_ties and least <= threshold:
            regions.is_tied[region] = True
            for at in range(len(others)):
                if weights[at] == least:
                    regions.is_tied[others[at]] = True


@helper
def _merge_chosen(regions: _Regions, bands: _Bands, rounds: _Rounds) -> bool:
    """Record the chosen edges once each, and link their regions. Returns whether there were any."""
    parents, number = regions.parents, rounds.counts[0]
    done = rounds.ends[number]
    for band in range(len(bands.lengths)):
        for weight, key in bands.chosen[band * bands.span :][: bands.lengths[band, _CHOSEN]]:
            one, other = root_of(parents, key >> 32), root_of(parents, key & 0xFFFFFFFF)
            parents[unsigned(max(one, other))] = min(one, other)
            rounds.merges[unsigned(done), 0], rounds.merges[unsigned(done), 1] = weight, key
            rounds.floors[unsigned(done)] = rounds.thresholds[0]
            done += one != other
    rounds.ends[number + 1] = done
    rounds.counts[0] += done > rounds.ends[number]
    return done > rounds.ends[number]


@helper
def _absorb(
    regions: _Regions, lists: NeighborLists, bands: _Bands, band: int, region: int, root: int
) -> None:
    """Add a region to its root, which is in `band`, and list that as grown."""
    add_row(regions.sums, region, root)
    take_over(lists, root, region)
    regions.least[unsigned(region)] = np.inf
    if not regions.grew[unsigned(root)]:
        regions.grew[unsigned(root)] = True
        bands.listed[unsigned(band * bands.span + bands.lengths[band, _LISTED])] = root
        bands.lengths[band, _LISTED] += 1


@helper
def _absorb_band(regions: _Regions, lists: NeighborLists, bands: _Bands, band: int) -> None:
    """Rows are added in rising order, so those whose root is in an earlier band have to wait."""
    first, lengths, absorbed = band * bands.span, bands.lengths[band], 0
    active = bands.active[first:]
    for region in active[: lengths[_ACTIVE]]:
        active[unsigned(absorbed)] = region
        absorbed += regions.parents[unsigned(region)] != region
    lengths[_LISTED] = lengths[_CROSSING] = 0
    for region in active[:absorbed]:
        root = root_of(regions.parents, signed(region))
        if root >= first:
            _absorb(regions, lists, bands, band, region, root)
        else:
            active[lengths[_CROSSING]] = region
            lengths[_CROSSING] += 1


@helper
def _raise_threshold(rounds: _Rounds, lightest: float) -> None:
    """Take the next step that `lightest` passes. After the last, rise to `lightest` itself."""
    steps, taken = rounds.steps, rounds.counts[1]
    while taken < len(steps) and steps[taken] < lightest:
        taken += 1
    rounds.thresholds[0], rounds.counts[1] = rounds.thresholds[1], min(taken + 1, len(steps))
    rounds.thresholds[1] = (
        steps[taken] if taken < len(steps) else max(rounds.thresholds[1], lightest)
    )


@kernel
def _run_rounds(
    regions: _Regions,
    lists: NeighborLists,
    bands: _Bands,
    rounds: _Rounds,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray],
    member: Member,
) -> None:
    pieces = len(bands.lengths)
    for _ in range(member.quota):
        band = claim(member)
        if band < 0:
            return
        step, threshold = member.state[STEP], rounds.thresholds[1]
        if step == _REFRESH:
            for region in bands.listed[band * bands.span :][: bands.lengths[band, _LISTED]]:
                regions.grew[unsigned(region)] = False
            _list_active(regions, bands, band, threshold)
        elif step == _CHOOSE:
            _choose_untied(regions, bands, band, threshold)
        if step == _ABSORB:
            _absorb_band(regions, lists, bands, band)
        elif step == _SORT:
            for number in range(band, rounds.counts[0], pieces):
                own = slice(rounds.ends[number], rounds.ends[number + 1])
                sort_pairs(rounds.merges[own], bands.chosen[own])
        else:
            _weigh_listed(regions, lists, bands, band, step, threshold, scratch)
        if not finish(member):
            continue

        following, lightest = signed(END) if step == _SORT else step + 1, 0.0
        if step == _CHOOSE and not _merge_chosen(regions, bands, rounds):
            lightest = np.inf
            for other in range(pieces):
                lightest, bands.lengths[other, _LISTED] = min(lightest, bands.lightest[other]), 0
            following = signed(_REFRESH if lightest < np.inf else _SORT)
        elif step == _ABSORB:
            for other in range(pieces):
                for region in bands.active[other * bands.span :][: bands.lengths[other, _CROSSING]]:
                    root = root_of(regions.parents, signed(region))
                    _absorb(regions, lists, bands, root // bands.span, region, root)
        elif step == _GROW:
            following = signed(_REFRESH)
        if following == _REFRESH:
            _raise_threshold(rounds, lightest)
        advance(member, following)


def merge_mutual(
    edges: np.ndarray, sums: np.ndarray, steps: np.ndarray, workers: int
) -> tuple[np.ndarray, np.ndarray]:
    """Merge until no edge is left. Returns each merge's two superpixels, and its weight.

    `sums` are as `ward_cost` takes them, and are used up. `steps` are positive, and rise.
    """
    if not len(edges):
        return np.empty((0, 2), np.int32), np.empty(0)
    count = len(sums)
    plan = plan_team(count, 80.0 * len(edges), _ROUNDS, workers)
    span = -(-count // plan.pieces)
    room, numbers = span * plan.pieces, np.arange(count, dtype=np.int32)
    flags = np.ones(count, bool), *np.zeros((2, count), bool)
    regions = _Regions(sums, numbers, np.zeros(count), numbers.copy(), *flags)
    lengths = np.zeros((plan.pieces, _ROW_SIZE), np.intp)
    lengths[:, _LEFT] = (count - span * np.arange(plan.pieces)).clip(0, span)
    left, (active, listed) = np.arange(room, dtype=np.int32), np.empty((2, room), np.int32)
    chosen = np.empty((room, 2), np.int64)
    bands = _Bands(span, lengths, np.empty(plan.pieces), left, active, listed, chosen)
    merges, floors = np.empty((count, 2), np.int64), np.empty(count)
    rounds = _Rounds(
        steps,
        np.array([0, steps[0]]),
        np.array([0, 1]),
        np.zeros(count + 1, np.intp),
        merges,
        floors,
    )
    neighbors = make_lists(edges, count)

    def take_pieces(member: Member) -> None:
        scratch = np.empty(2 * len(edges) + BLOCK, np.int32), np.zeros(count, bool), np.empty(count)
        _run_rounds(regions, neighbors, bands, rounds, scratch, member)

    run_team(take_pieces, plan)
    done = rounds.ends[rounds.counts[0]]
    return edges_of_keys(merges[:done, 1]), np.maximum(merges[:done, 0].view(float), floors[:done])
