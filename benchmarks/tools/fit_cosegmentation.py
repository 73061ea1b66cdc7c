"""Chooses co-segmentation's constants, and scores each choice on classes that it left out.

Run `python -m benchmarks.tools.fit_cosegmentation DATA --cache DIR`. The classes are dealt into
four folds. For each fold, the grids below are searched and the perceptron is fitted on the other
classes, and the fold is scored with the result. Last, the same is done on all the classes, which
gives what `graphseg/coseg/consensus/` holds. While one grid is searched, the other constants stay
at those defaults.
"""

import itertools
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer

from benchmarks.coseg_trials import WORKERS, Trials, groups_of, nodes_of
from benchmarks.tools.cosegmentation import print_measures
from smalti.coseg.consensus.perceptron import Perceptron
from smalti.coseg.consensus.propagation import propagate
from smalti.coseg.records import image_of, mosaic_of
from smalti.coseg.solving import fine_cues

FOLDS, UNITS, STEPS, BATCH, DECAY = 4, 8, 800, 6, 3e-4
CONSENSUS = {
    "likeness_threshold": (0.4, 0.47, 0.54),
    "propagated_threshold": (0.35, 0.41, 0.47),
}
PRESENCE = {"max_shortfall": (0.44, 0.48, 0.52), "stray_peak": (0.3, 0.37, 0.44)}
KINDS = {"kind_cosines": ((0.25, 0.6), (0.3, 0.6), (0.35, 0.6)), "kind_slope": (0.45, 0.6)}
STEERING = {"steered_prior_weight": (0.2, 0.35), "objectness_share": (0.2, 0.4)}


def search(grid, tuning, keys, score):
    """A function from some classes to the grid's best setting, on the keys that hold no others."""
    settings = [dict(zip(grid, one, strict=True)) for one in itertools.product(*grid.values())]
    table = np.array([[score(key, tuning._replace(**one)) for key in keys] for one in settings])

    def best(names):
        return settings[
            table[:, [set(np.ravel(key)) <= set(names) for key in keys]].mean(1).argmax()
        ]

    return best


def coarse_jaccard(samples, tuning):
    """The mean Jaccard index of a group's consensus, before any refinement."""
    scores = []
    found = propagate(nodes_of(samples), tuning, WORKERS).probabilities
    for sample, probability in zip(samples, found, strict=True):
        inside, area = sample.counts(image_of(sample.record).labels)
        mask = probability > 0.5
        scores.append(inside[mask].sum() / (inside.sum() + (area - inside)[mask].sum()))
    return np.mean(scores)


def training_rows(samples, tuning):
    """Each image's cues and counts: of the whole class, of three of it, and of some alone."""
    rows = []
    for group, neighbors in ((samples, tuning.n_neighbors), (samples[:3], 2), (samples[3:7], 0)):
        nodes, own = nodes_of(group), tuning._replace(n_neighbors=neighbors)
        cues = fine_cues(nodes, propagate(nodes, own, WORKERS), WORKERS)
        for number, sample in enumerate(group):
            columns = [cues(number), *sample.counts(mosaic_of(sample.record).labels)]
            rows.append(torch.tensor(np.column_stack(columns), dtype=torch.float32))
    return rows


def fit_perceptron(classes):
    """Adam on the soft Jaccard index and the cross-entropy, with each class drawn equally often."""
    rng, generator = np.random.default_rng(0), torch.Generator().manual_seed(0)
    sample = torch.cat([rows[:, :-2] for images in classes for rows in images[::4]])
    mean, spread = sample.mean(0), sample.std(0)
    weights = (torch.randn(UNITS + 1, len(mean), generator=generator) / 4).requires_grad_()
    outputs = (torch.randn(UNITS, generator=generator) / 10).requires_grad_()
    biases = torch.zeros(UNITS + 1, requires_grad=True)
    optimizer = torch.optim.Adam([weights, outputs, biases])
    for step in range(STEPS):
        optimizer.param_groups[0]["lr"] = 0.03 * (1 - step / STEPS)
        drawn = [classes[at] for at in rng.integers(len(classes), size=BATCH)]
        rows = torch.nn.utils.rnn.pad_sequence([one[rng.integers(len(one))] for one in drawn])
        inside, area = rows[..., -2], rows[..., -1]
        sums = (rows[..., :-2] - mean) / spread @ weights.T + biases
        logits = sums[..., 0] + sums[..., 1:].relu() @ outputs
        found, size = logits.sigmoid(), inside.sum(0) + 1
        jaccard = (found * inside).sum(0) / (size + (found * (area - inside)).sum(0))
        entropy = (torch.nn.functional.softplus(logits) * area - logits * inside).sum(0)
        loss = (entropy / (size * area.sum(0)).sqrt() / 2 - jaccard).mean()
        optimizer.zero_grad()
        (loss + DECAY * (weights.square().sum() + outputs.square().sum())).backward()
        optimizer.step()
    with torch.no_grad():
        table = torch.column_stack([weights / spread, biases - weights @ (mean / spread)])
        return Perceptron(*(part.double().numpy().round(2) for part in (table, outputs)))


def main(
    data: Annotated[Path, typer.Argument(help="The folder that holds msrc/ and pascal/.")],
    cache: Annotated[Path | None, typer.Option(help="Keep the images' features here.")] = None,
):
    trials = Trials(data, "dinov2", cache)
    classes, start = trials.classes, trials.options.tuning

    def presence(name, tuning):  # a lost mask costs more than a stray one
        kept_alone = np.mean(groups_of(classes[name], tuning) >= 0)
        return np.dot([*trials.presence(name, tuning), kept_alone], (1, 4, 4))

    def steering(name, tuning):
        return sum(trials.steered(one[name][:8], tuning) for one in (classes, trials.pairs))

    wholes = [(name,) for name in classes]
    searches = [
        search(CONSENSUS, start, classes, lambda name, one: coarse_jaccard(classes[name], one)),
        search(PRESENCE, start, classes, presence),
        search(KINDS, start, [*wholes, *trials.mixtures()][::2], trials.rand_index),
        search(STEERING, start, classes, steering),
    ]
    rows = {}

    def fit(names):
        settings = [best(names) for best in searches]
        tuning = start._replace(**{key: one[key] for one in settings for key in one})
        keys = [(name, *settings[0].values()) for name in names]
        rows.update({k: training_rows(classes[k[0]], tuning) for k in keys if k not in rows})
        print(f"Without {', '.join(sorted(classes.keys() - set(names))) or 'any'}: {settings}")
        return tuning._replace(outline=fit_perceptron([rows[key] for key in keys]))

    kinds = sorted({name.split("/")[1] for name in classes})  # both sets' cows go together
    tunings = {}
    for fold in range(FOLDS):
        left_out = [name for name in classes if name.split("/")[1] in kinds[fold::FOLDS]]
        tunings |= dict.fromkeys(left_out, fit([name for name in classes if name not in left_out]))
    print(*(part.tolist() for part in fit(list(classes)).outline), sep="\n", flush=True)
    print_measures("On classes that were left out", trials, tunings)


if __name__ == "__main__":
    typer.run(main)
