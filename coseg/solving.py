"""From described images to their groups and probabilities: steer, group, propagate and refine."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

import numpy as np

from ..kernels.runtime.blas import map_items
from .consensus import grouping, recipe
from .consensus.agreement import score_mask
from .consensus.grouping import ABSENT, Matches, Summaries
from .consensus.propagation import Consensus, mean_features, object_direction, propagate
from .consensus.refinement import outline_cues
from .consensus.rivals import Rival, reconcile
from .consensus.steering import Steered, example_mask, steer
from .consensus.teams import Team
from .consensus.tuning import Tuning
from .examples import Marks
from .options import CosegmentOptions
from .records import StoredNodes, mosaic_of, recipe_node_of

Value = TypeVar("Value")

_OTHER_KIND = 0.85  # the match that an image needs, if its own kind has no example
_RARE = 0.45  # where fewer images than this seem to have only the rival, they are odd views


class Solution(NamedTuple):
    """What was found for each image."""

    probabilities: list[np.ndarray]  # for the superpixels of `mosaic_of`; empty if it is absent
    agreement: np.ndarray
    groups: np.ndarray


def _is_spared(nodes: StoredNodes, is_member: np.ndarray, tuning: Tuning) -> np.ndarray:
    """Where matches are doubted, the images that stay regardless: members, and studio shots."""
    if not tuning.doubts_matches:
        return np.zeros(len(nodes), bool)
    return np.array([one or nodes[n].image.has_plain_border for n, one in enumerate(is_member)])


def find_groups(
    nodes: StoredNodes, summaries: Summaries, tuning: Tuning, workers: int
) -> np.ndarray:
    """Each image's kind of object, or `ABSENT`."""
    kinds, is_member = grouping.find_kinds(summaries, tuning)
    is_spared = _is_spared(nodes, is_member, tuning)
    for kind in np.unique(kinds) if tuning.stray_peak else ():
        if len(numbers := np.flatnonzero(kinds == kind)) > 2:  # of two, neither is the odd one
            own = summaries.subset(numbers)
            chosen = grouping.references(own, is_member[numbers])
            matches = Matches.of(nodes.subset(numbers), own, *chosen, workers)
            kinds[numbers[~(matches.is_present(tuning) | is_spared[numbers])]] = ABSENT
    return kinds


def _steered_groups(
    nodes: StoredNodes, shown: list[int], steered: Steered, tuning: Tuning, workers: int
) -> np.ndarray:
    """`find_groups`, with only the kinds of the examples `shown`."""
    nodes, sent = nodes.with_priors(steered.priors), steered.matches
    summaries = Summaries.of(nodes, tuning, workers)
    kinds, is_member = grouping.find_kinds(summaries, tuning)
    is_spared = _is_spared(nodes, is_member, tuning)
    nearest = kinds[shown][(summaries.objects @ summaries.objects[shown].T).argmax(axis=1)]
    groups = np.where(np.isin(kinds, kinds[shown]), kinds, nearest)
    for kind in np.unique(groups) if tuning.stray_peak else ():
        numbers = np.flatnonzero(groups == kind)
        is_own, is_shown = kinds[numbers] == kind, np.isin(numbers, shown)
        if not (is_other := is_own & ~is_shown).any():
            is_other = is_own
        # Half of the kind may lack the object, as horses may lack riders.
        is_usual = is_other & (sent[numbers] >= np.median(sent[numbers][is_other]))
        own = summaries.subset(numbers)
        matches = Matches.of(nodes.subset(numbers), own, is_usual | is_shown, is_usual, workers)
        is_present = matches.is_present(tuning) & matches.reaches(tuning.stray_peak)
        is_present &= is_own | matches.reaches(_OTHER_KIND)
        is_present |= is_own & is_spared[numbers]
        if (lacks := steered.has_only_rival[numbers]).mean() > _RARE:
            is_present &= ~lacks
        groups[numbers[~(is_present | is_shown)]] = ABSENT
    return groups


def fine_cues(
    nodes: StoredNodes, consensus: Consensus, workers: int
) -> Callable[[int], np.ndarray]:
    """The function that gives the `outline_cues` of one of a group's images."""
    found, messages = consensus.probabilities, consensus.messages
    means = np.array(
        map_items(lambda n: mean_features(nodes[n], found[n]), range(len(nodes)), workers)
    )
    shared = object_direction(means)

    def cues(number: int) -> np.ndarray:
        if messages is None:
            return outline_cues(
                nodes[number], found[number], object_direction(means[[number]]), None
            )
        return outline_cues(nodes[number], found[number], shared, messages[number])

    return cues


def _refined(
    nodes: StoredNodes,
    consensus: Consensus,
    marks: Mapping[int, Marks],
    team: Team | None,
    tuning: Tuning,
    workers: int,
) -> tuple[list[np.ndarray], np.ndarray]:
    """A group's final probabilities, which obey the marks; and its agreement."""
    is_deep = nodes[0].fine is not None
    cues = fine_cues(nodes, consensus, workers) if is_deep else None

    def refine(number: int) -> tuple[np.ndarray, float]:
        probability = coarse = consensus.probabilities[number]
        if cues and probability.max() > 0.5:
            probability = tuning.outline(cues(number))
        elif cues:
            probability = np.zeros(len(mosaic_of(nodes.record(number)).mean))
        if team:
            probability = team.without_rivals(nodes[number], probability)
        if number in marks:
            votes = marks[number].votes(mosaic_of(nodes.record(number)).labels)
            probability = np.where(votes, votes > 0, probability)
        score = 1.0
        if consensus.messages is not None:
            score = score_mask(nodes[number], coarse, probability, consensus.messages[number])
        return probability.astype(np.float32), score

    probabilities, scores = zip(*map_items(refine, range(len(nodes)), workers), strict=True)
    return list(probabilities), np.array(scores)


def _solve_group(
    nodes: StoredNodes,
    priors: dict[int, np.ndarray],
    marks: dict[int, Marks],
    masks: dict[int, np.ndarray],
    tuning: Tuning,
    workers: int,
    on_round: Callable[[int], object],
) -> tuple[list[np.ndarray], np.ndarray]:
    """One group's final probabilities, and its agreement. `priors` are the examples', if any."""
    consensus, team = propagate(nodes, tuning, workers, on_round), None
    if priors:
        unsteered = consensus.probabilities
        rival = Rival.of(nodes, masks, unsteered.__getitem__)
        team = Team.of(nodes, marks, unsteered) if rival.is_same_kind else None
        if team is None:  # else every one of the kind is found first, and their colors decide
            nodes = nodes.with_priors(priors)
            known = {number: one.votes(nodes[number].image.labels) for number, one in marks.items()}
            own = tuning._replace(prior_weight=tuning.steered_prior_weight)
            consensus = propagate(nodes, own, workers, known=known)
            has_against = any(one.has_background for one in marks.values())
            found = consensus.probabilities
            found = reconcile(nodes, found, unsteered, masks, rival, has_against, tuning, workers)
            consensus = consensus._replace(probabilities=found)
    return _refined(nodes, consensus, marks, team, tuning, workers)


def _among(values: Mapping[int, Value], numbers: np.ndarray) -> dict[int, Value]:
    """The values of some images, by their places among those."""
    return {at: values[number] for at, number in enumerate(numbers.tolist()) if number in values}


def solve(
    nodes: StoredNodes,
    options: CosegmentOptions,
    marks: Mapping[int, Marks],
    workers: int,
    progress: Callable[[int, int], object] = lambda *_: None,
) -> Solution:
    """Find the objects. `progress` gets the steps that are done, and their total."""
    tuning, count = options.tuning, len(nodes)
    if options.by_recipe:
        held = [recipe_node_of(nodes.record(number)) for number in range(count)]
        found = recipe.solve(held, tuning.n_neighbors, workers, options.device)
        return Solution(*found, np.zeros(count, np.int32))
    if tuning.n_neighbors:
        nodes = nodes.with_motion_priors(workers)
    masks = {number: example_mask(nodes[number], one, tuning) for number, one in marks.items()}
    rejected = [n for n, mask in masks.items() if mask.max() <= 0.5 and not marks[n].has_object]
    priors: dict[int, np.ndarray] = {}
    if steered := steer(nodes, masks, tuning, workers):
        priors, shown = steered.priors, [number for number in masks if number not in rejected]
        groups = _steered_groups(nodes, shown, steered, tuning, workers)
    elif tuning.n_neighbors:
        summaries = Summaries.of(nodes, tuning, workers)
        groups = find_groups(nodes, summaries, tuning, workers)
        if not options.keep_all:
            groups = grouping.without_kinds_of(rejected, groups, summaries)
    else:
        groups = np.zeros(count, int)
    groups[rejected] = ABSENT

    probabilities, agreement = [np.empty(0, np.float32)] * count, np.zeros(count)
    steps, done = tuning.rounds + 1, 0
    total = steps * int(np.count_nonzero(groups != ABSENT))
    for group in np.unique(groups[groups != ABSENT]):
        size = len(numbers := np.flatnonzero(groups == group))
        refined, scores = _solve_group(
            nodes.subset(numbers),
            _among(priors, numbers),
            _among(marks, numbers),
            _among(masks, numbers),
            tuning,
            workers,
            lambda rounds: progress(done + rounds * size, total),  # noqa: B023  (called at once)
        )
        for number, probability, score in zip(numbers.tolist(), refined, scores, strict=True):
            if probability.max() > 0.5 or (number in marks and marks[number].has_object):
                probabilities[number], agreement[number] = probability, score
            else:
                groups[number] = ABSENT
        progress(done := done + steps * size, total)
    return Solution(probabilities, agreement, grouping.renumbered(groups))
