"""Fits the rules of `smalti.foreground`, and writes `graphseg/selection/weights.npz`.

Run `python -m benchmarks.tools.fit_selection DATA`. First the boundaries' perceptrons are fitted.
Then the rule learns in rounds, each from the clicks that correct its own last answers. The rule
without a network is the one with it, less the weights of the cues that need tokens.
"""

import math
from collections import deque
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import torch
import typer
from PIL import Image
from scipy.ndimage import distance_transform_edt
from torch.nn.functional import softplus

import smalti
from benchmarks.clicks import box_around, depths_of, next_click, training_examples
from smalti.graphseg.backends.cpu.backend import check_host_image
from smalti.graphseg.network.tokens import find_tokens
from smalti.graphseg.selection.rule import MEAN_FIELD_STEPS, N_STRONGEST, Rule, apply_all
from smalti.graphseg.selection.selector import Selector, anchor_of, measure
from smalti.graphseg.selection.superpixels import FineSuperpixels

HIDDEN, CONTEXT, EVIDENCE, UNITS = 32, 12, 12, 12
CLICKS, KEPT_ROWS, BATCH_ROWS, BATCH = 14, 1024, 192, 16
KEPT_EPISODES = 260  # whole ones, of 5 MB each
# For each rule and each round: new episodes, steps on sampled rows, and steps with smoothing too.
ROUNDS = (
    [(100, 300, 0), (130, 250, 0), (340, 700, 250), (300, 300, 300)],
    [(0, 600, 0), (300, 200, 500)],
)
WEIGHTS = Path(__file__).parents[2] / "graphseg/selection/weights.npz"
SIDES = "seed", "background"
# How many cues, or averages, there are without tokens and with them.
WIDTHS = {"edge": (19, 23), "click": (20, 31), "box": (13, 19), "averages": (5, 8)}
DISTANCES = [0, 8, 11]  # among a click's cues: in the picture, geodesic, and in the tree
# The matrices that take cues, with the kind of those, and the bias that takes up their means.
INPUTS = {
    "box": ("box", "box_bias"),
    "anchor": ("click", "box_bias"),
    **{side: ("click", f"{side}_bias") for side in SIDES},
    **{f"{side}_direct": ("click", f"{side}_out_bias") for side in SIDES},
}
rng = np.random.default_rng(0)


def at_working_size(labels, superpixels):
    size = superpixels.labels.shape[::-1]
    return np.asarray(Image.fromarray(labels).resize(size, Image.Resampling.NEAREST))


def shares_of(mask, superpixels):
    counts = np.bincount(superpixels.labels.ravel(), at_working_size(mask, superpixels).ravel())
    return (counts / superpixels.graph.area).astype(np.float32)


def edge_rows(example, superpixels):
    """Some edges' cues without and with tokens, and how often each is a boundary."""
    edges = superpixels.graph.edges
    if example.segmentations:
        ends = np.array([superpixels.sample(labels)[edges] for labels in example.segmentations])
        target, known, count = (ends[..., 0] != ends[..., 1]).mean(axis=0), len(edges), 6000
    else:  # a mask says nothing of the boundaries outside it
        ends = (shares_of(np.any(example.objects, axis=0), superpixels) > 0.5)[edges]
        target, known, count = ends[:, 0] != ends[:, 1], np.flatnonzero(ends.any(axis=1)), 800
    rows = np.column_stack([superpixels.edge_cues(with_tokens=True), target])
    return rows[rng.choice(known, count)].astype(np.float32)


def random_matrix(rows, columns, gain=1.0):
    return gain * torch.randn(rows, columns) / rows**0.5


def descend(parameters, loss, steps, rate):
    optimizer = torch.optim.AdamW([p.requires_grad_() for p in parameters], weight_decay=0.03)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = rate * min((step + 1) / 20, 1 - step / steps)
        optimizer.zero_grad()
        loss().backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()


def fit_boundaries(cues, target):
    cues, target = torch.tensor(cues), torch.tensor(target)
    mean, spread = cues.mean(0), cues.std(0)
    own = {
        "edge": random_matrix(len(mean), 24),
        "edge_bias": torch.zeros(24),
        "edge_out": random_matrix(24, 1),
        "edge_out_bias": torch.tensor([-2.0]),
    }

    def loss():
        rows = torch.randint(len(cues), (2048,))
        odds = Rule(own, torch).boundary_odds((cues[rows] - mean) / spread)
        return (softplus(odds) - odds * target[rows]).mean()

    descend(list(own.values()), loss, 2000, 0.01)
    own["edge"] = own["edge"] / spread[:, None]
    own["edge_bias"] = own["edge_bias"] - mean @ own["edge"]
    return {name: rows.detach().numpy() for name, rows in own.items()}


class Episode(NamedTuple):
    """The cues of a run of clicks on one object, for some of its picture's superpixels."""

    box: np.ndarray  # (rows, cues), as are the next one and each of `clicks`
    anchor: np.ndarray
    clicks: np.ndarray
    box_at_clicks: np.ndarray  # (clicks, cues), as are the next two
    anchor_at_clicks: np.ndarray
    histories: np.ndarray
    is_seed: np.ndarray
    has_box: bool
    shares: np.ndarray  # of the object, in each row
    areas: np.ndarray  # that each row stands for, where the object's is 1
    averages: list

    def rows(self, chosen, areas):
        return self._replace(
            box=self.box[chosen],
            anchor=self.anchor[chosen],
            clicks=self.clicks[:, chosen],
            shares=self.shares[chosen],
            areas=areas.astype(np.float32),
        )


def careless_click(mask, truth):
    """Mostly the middle of the largest error; else somewhere in an error, or anywhere at all."""
    chance = rng.random()
    if chance > 0.4:
        return next_click(mask, truth)
    weights = depths_of(mask != truth) if chance > 0.05 else 1.0 + 5 * truth
    totals = weights.ravel().cumsum(dtype=float)
    place = totals.searchsorted(rng.random() * totals[-1])
    return tuple(map(int, np.unravel_index(place, truth.shape)))


def careless_box(truth):
    corners = np.reshape(box_around(truth), (2, 2))
    margins = rng.uniform(-0.02, rng.choice([0.02, 0.1, 0.3]), (2, 2)) * np.ptp(corners, axis=0)
    return tuple((corners + margins * [[-1], [1]]).clip(0, truth.shape).astype(int).flat)


def play(cues, truth, rule, count):
    """An episode, and a sample of its rows that favors the object and its surroundings."""
    own, selector = cues.superpixels, Selector(cues, rule)
    cues.of_click, cues.of_box = cache(cues.of_click), cache(cues.of_box)
    labels = np.asarray(Image.fromarray(own.labels).resize(truth.shape[::-1], 0), np.intp)
    box = careless_box(truth) if rng.random() < 0.2 else None
    sides, points, histories = {True: [], False: []}, [], []
    mask, was_wrong = np.zeros_like(truth), 0
    shares = shares_of(truth, own)
    goal = min(0.95, smalti.metrics.jaccard((shares > 0.5)[labels], truth) - 0.015)
    while True:
        if box or points:
            is_chosen = selector.probabilities(sides[True], sides[False], box) > 0.5
            mask, was_wrong = is_chosen[labels], was_wrong + (is_chosen != (shares > 0.5))
        is_done = len(points) > 1 and smalti.metrics.jaccard(mask, truth) > goal
        if is_done or len(points) == count:
            break
        ignored = np.zeros(len(shares), bool)  # a second click on a superpixel changes no cue
        ignored[[cues.superpixel_at(point) for point in points]] = True
        point = careless_click(np.where(ignored[labels], truth, mask), truth)
        if not (box or points or truth[point]):
            continue
        earlier = sides[bool(truth[point])]
        histories.append(cues.of_history(point, earlier, anchor_of([*points, point], box)))
        earlier.append(point)
        points.append(point)
    of_box, of_anchor = cues.of_box(box), cues.of_click(anchor_of(points, box))
    starts = [cues.superpixel_at(point) for point in points]
    areas = (own.graph.area / (own.graph.area @ shares)).astype(np.float32)
    episode = Episode(
        of_box.astype(np.float16),
        of_anchor.astype(np.float16),
        np.array([cues.of_click(point) for point in points], np.float16),
        of_box[starts],
        of_anchor[starts],
        np.array(histories),
        np.array([truth[point] for point in points]),
        box is not None,
        shares,
        areas,
        cues.averages,
    )
    del cues.of_click, cues.of_box
    gaps = own.sample(distance_transform_edt(~truth[::4, ::4])) / np.sqrt(truth[::4, ::4].sum())
    chances = 0.08 + 1 / (1 + (4 * gaps) ** 2) + 3 * was_wrong / (len(points) + 1)
    chosen = rng.choice(len(areas), KEPT_ROWS, p=(chances := chances / chances.sum()))
    return episode, episode.rows(chosen, (areas / chances)[chosen] / KEPT_ROWS)


class Average(torch.autograd.Function):
    """One of a picture's averages, of each row of a tensor."""

    @staticmethod
    def forward(saved, matrices, values):
        saved.matrices = matrices
        return torch.from_numpy(apply_all(matrices, values.numpy().T).T)

    @staticmethod
    def backward(saved, gradient):
        transposes = [matrix.T for matrix in saved.matrices[::-1]]
        return None, torch.from_numpy(apply_all(transposes, gradient.numpy().T).T)


class Learner:
    """The parameters of a rule, which act on standardized cues."""

    def __init__(self, cues):
        samples = {
            "box": [each.of_box(box) for each in cues for box in (None, (50, 50, 150, 150))],
            "click": [each.of_click((100, 100)) for each in cues],
        }
        stacked = {kind: torch.tensor(np.vstack(rows)) for kind, rows in samples.items()}
        self.moments = {kind: (rows.mean(0), rows.std(0)) for kind, rows in stacked.items()}
        layers = {
            "box": (WIDTHS["box"][1], HIDDEN),
            "context": (HIDDEN, CONTEXT),
            "prior": (CONTEXT, UNITS + 1),
        }
        matrices = {"anchor": (WIDTHS["click"][1], HIDDEN)}
        matrices |= dict.fromkeys(["for", "against"], (EVIDENCE, UNITS + 1))
        for side in SIDES:
            layers[side] = WIDTHS["click"][1], HIDDEN
            layers |= {f"{side}_hidden": (HIDDEN, 16), f"{side}_out": (16, EVIDENCE)}
            matrices |= dict.fromkeys([f"{side}_at", f"{side}_context"], (CONTEXT, HIDDEN))
            matrices[f"{side}_history"] = 4, HIDDEN
            matrices[f"{side}_direct"] = WIDTHS["click"][1], EVIDENCE
        self.own = {name: random_matrix(*size, 0.7) for name, size in (layers | matrices).items()}
        self.own |= {f"{name}_bias": torch.full(size[1:], 0.2) for name, size in layers.items()}
        for side in SIDES:  # at first, a click's evidence just falls with distance
            self.own[f"{side}_direct"][DISTANCES] -= 0.4
            self.own[f"{side}_out_bias"] -= 2
            self.own[f"{side}_out"] /= 4
        self.own["out"] = torch.full((UNITS,), 0.3)
        self.own["pulls"] = torch.full((MEAN_FIELD_STEPS, WIDTHS["averages"][1]), 0.2)
        self.own["unary"] = torch.ones(MEAN_FIELD_STEPS)
        self.own["shift"] = torch.zeros(MEAN_FIELD_STEPS)

    def quiet_token_cues(self):
        """Start the rule with a network near the one without."""
        for name, (kind, _) in INPUTS.items():
            self.own[name].data[WIDTHS[kind][0] :] /= 10

    def weights(self, is_deep):
        """The weights for raw cues. Those that the rule without a network lacks are 0."""
        weights = dict(self.own)
        for name, (kind, bias) in INPUTS.items():
            mean, spread = self.moments[kind]
            is_used = torch.arange(len(mean)) < WIDTHS[kind][is_deep]
            weights[name] = weights[name] * (is_used / spread)[:, None]
            weights[bias] = weights[bias] - mean @ weights[name]
        is_used = torch.arange(WIDTHS["averages"][1]) < WIDTHS["averages"][is_deep]
        return weights | {"pulls": weights["pulls"] * is_used}

    def arrays(self, is_deep):
        return {name: rows.detach().numpy().copy() for name, rows in self.weights(is_deep).items()}

    def saved(self, is_deep):
        """The `arrays`, less what is 0 for lack of a network."""
        arrays = self.arrays(is_deep)
        for name, (kind, _) in INPUTS.items():
            arrays[name] = arrays[name][: WIDTHS[kind][is_deep]]
        return arrays | {"pulls": arrays["pulls"][:, : WIDTHS["averages"][is_deep]]}


def loss_of(rule, episodes, is_smoothed):
    """The errors after each click of some episodes, and a penalty for falls."""

    def joined(name, join=np.concatenate):
        return torch.from_numpy(join([getattr(one, name) for one in episodes])).float()

    owners = np.concatenate([np.full(len(one.clicks), n) for n, one in enumerate(episodes)])
    turns = np.concatenate([np.arange(len(one.clicks)) for one in episodes])
    context = rule.context(joined("box", np.stack), joined("anchor", np.stack))
    at_clicks = rule.context(joined("box_at_clicks"), joined("anchor_at_clicks"))[:, None]
    clicks, histories = joined("clicks"), joined("histories")[:, None]
    states = [
        (n, turn)
        for n, one in enumerate(episodes)
        for turn in range(0 if one.has_box else 1, len(one.clicks) + 1)
    ]
    gathered = []
    for side, is_own in zip(SIDES, (joined("is_seed") > 0, joined("is_seed") == 0), strict=True):
        own = np.flatnonzero(is_own)
        found = rule.evidence(
            side, clicks[own], context[owners[own]], at_clicks[own], histories[own]
        )
        keys = zip(owners[own], turns[own] + 1, strict=True)
        by_turn, totals = dict(zip(keys, found.unbind(), strict=True)), []
        is_strongest = torch.arange(EVIDENCE) < N_STRONGEST
        for at, state in enumerate(states):
            if at == 0 or states[at - 1][0] != state[0]:
                total = torch.zeros(context.shape[1], EVIDENCE)
            if state in by_turn:
                total = total + (by_turn[state] - total * is_strongest).relu()
            totals.append(total)
        gathered.append(torch.stack(totals))
    numbers = torch.tensor([n for n, _ in states])
    odds = rule.odds(context[numbers], *gathered)
    if is_smoothed:
        odds = rule.smoothed(odds, [partial(Average.apply, each) for each in episodes[0].averages])
    shares, areas = joined("shares", np.stack)[numbers], joined("areas", np.stack)[numbers]
    found, size = odds.sigmoid(), (shares * areas).sum(1)
    iou = (found * shares * areas).sum(1) / (size + (found * (1 - shares) * areas).sum(1))
    entropy = ((softplus(odds) - odds * shares) * areas).sum(1)
    falls = (iou[:-1] - iou[1:] - 0.03).relu() * (numbers[1:] == numbers[:-1])
    errors = (1.1 - iou).log() + 0.5 * (entropy + 0.2).log()
    return (errors.sum() + 5 * falls.sum()) / (CLICKS * len(episodes))


def train(learner, is_deep, samples, wholes, steps, rate):
    """Descend on rows sampled from many episodes, and on any whole ones with their smoothing."""

    def loss():
        rule, batch = Rule(learner.weights(is_deep), torch), []
        for at in rng.integers(len(samples), size=BATCH):
            first = rng.integers(KEPT_ROWS - BATCH_ROWS)
            rows = slice(first, first + BATCH_ROWS)
            batch.append(samples[at].rows(rows, samples[at].areas[rows] * KEPT_ROWS / BATCH_ROWS))
        total = loss_of(rule, batch, is_smoothed=False)
        if wholes:
            total = total + 0.5 * loss_of(rule, [wholes[rng.integers(len(wholes))]], True)
        return total

    descend(list(learner.own.values()), loss, steps, rate)


def superpixels_of(image, n_segments):
    """The tree is the default weight's: the learned one has already seen these pictures."""
    tree = smalti.hierarchy(image, n_segments=n_segments)
    tokens = find_tokens(check_host_image(image), torch.get_num_threads())
    tree = replace(tree, features=tokens.last_means(tree.superpixels, tree.n_superpixels))
    return FineSuperpixels(image, tree, tree.superpixels)


def main(
    data: Annotated[
        Path, typer.Argument(help="The folder that holds bsds500/, msrc/ and pascal/.")
    ],
    output: Annotated[Path, typer.Option(help="The file to write.")] = WEIGHTS,
    share: Annotated[float, typer.Option(help="Use only this share of the data and steps.")] = 1.0,
):
    torch.manual_seed(0)
    examples = list(training_examples(data))[:: round(1 / share)]
    superpixels = [superpixels_of(one.image, (600, 1200)[n % 2]) for n, one in enumerate(examples)]
    rows = np.vstack([edge_rows(*pair) for pair in zip(examples, superpixels, strict=True)])
    boundaries = [fit_boundaries(rows[:, :width], rows[:, -1]) for width in WIDTHS["edge"]]
    pictures = [
        measure(one.image, own, [Rule(each) for each in boundaries])
        for one, own in zip(examples, superpixels, strict=True)
    ]
    objects = [(c, mask) for c, one in zip(pictures, examples, strict=True) for mask in one.objects]

    learner, samples, wholes, saved = Learner(pictures[::10]), [], deque(maxlen=KEPT_EPISODES), {}
    for is_deep, rounds in enumerate(ROUNDS):
        if is_deep:
            learner.quiet_token_cues()
        for counts in rounds:
            episodes, steps, smoothed_steps = (math.ceil(share * count) for count in counts)
            rule = Rule(learner.arrays(is_deep))
            for at in rng.permutation(len(objects))[:episodes]:
                whole, sample = play(*objects[at], rule, CLICKS)
                wholes.append(whole)
                samples.append(sample)
            train(learner, is_deep, samples, [], steps, 0.007)
            train(learner, is_deep, samples, wholes, smoothed_steps, 0.004)
            print(f"{len(samples)} episodes", flush=True)
        weights = boundaries[is_deep] | learner.saved(is_deep)
        saved |= {f"{is_deep}/{name}": values for name, values in weights.items()}
    np.savez_compressed(output, **saved)


if __name__ == "__main__":
    typer.run(main)
