"""Measures co-segmentation with its defaults, on the classes of MSRC and PASCAL.

Run `python -m benchmarks.tools.cosegmentation DATA --cache DIR`. The defaults were chosen on these
classes; `fit_cosegmentation.py` gives the scores on classes that are left out.
"""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import smalti
from benchmarks.coseg_trials import DATA_SETS, Trials, by_data_set
from benchmarks.quality import print_table
from smalti import metrics


def off_the_border(image):
    labels = smalti.slic(image, 200)
    return ~np.isin(labels, np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]]))


BASELINES = {
    "The recipe": lambda images: (
        smalti.cosegment(images, features="classic", method="recipe").masks
    ),
    "Superpixels off the border": lambda images: map(off_the_border, images),
    "Everything is the object": lambda images: [np.ones(one.shape[:2], bool) for one in images],
}


def class_measures(trials, name, tuning):
    """One class's scores. The first image is the example."""
    samples, pairs = trials.classes[name], trials.pairs[name]
    masks, groups = trials.masks(samples, tuning)
    jaccards = [metrics.jaccard(mask, one.truth) for mask, one in zip(masks, samples, strict=True)]
    dropped, kept = trials.presence(name, tuning)
    return {
        "Jaccard": np.mean(jaccards),
        "Jaccard, no maps": trials.jaccards(samples, tuning._replace(n_neighbors=0)).mean(),
        "Failures ranked first": trials.failures_found(samples, tuning, jaccards),
        "Gain from one mask": trials.steered(samples, tuning) - np.mean(jaccards[1:]),
        "Two kinds, no example": trials.jaccards(pairs, tuning)[1:].mean(),
        "Two kinds, one mask": trials.steered(pairs, tuning),
        "Two kinds, one click": trials.steered(pairs, tuning, click=True),
        "Outliers left out": dropped,
        "The rest kept": kept,
        "Kept, with no outliers": np.mean(groups >= 0),
        "Classes that stay one group": groups.max() == 0,
    }


def print_measures(title, trials, tunings):
    """Print every measure, with a `Tuning` for each class. A mixture takes its first class's."""
    scores = {name: class_measures(trials, name, tunings[name]) for name in trials.classes}
    print(*(f"{name} {own['Jaccard']:.3f}" for name, own in scores.items()), sep=", ")
    rows = {
        measure: by_data_set({name: own[measure] for name, own in scores.items()})
        for measure in next(iter(scores.values()))
    }
    mixed = {names: trials.rand_index(names, tunings[names[0]]) for names in trials.mixtures()}
    print_table(title, DATA_SETS, rows | {"Adjusted Rand index": by_data_set(mixed)})


def main(
    data: Annotated[Path, typer.Argument(help="The folder that holds msrc/ and pascal/.")],
    cache: Annotated[Path | None, typer.Option(help="Keep the images' features here.")] = None,
    deep: Annotated[bool, typer.Option(help="Include DINOv2.")] = True,
    model: Annotated[str | None, typer.Option(help="In place of the small DINOv2.")] = None,
    baselines: Annotated[bool, typer.Option(help="Include the recipe and two guesses.")] = True,
):
    for features, own_model in [("classic", None), ("dinov2", model)][: 1 + deep]:
        trials = Trials(data, features, cache, own_model)
        print_measures(features, trials, dict.fromkeys(trials.classes, trials.options.tuning))
    if baselines:
        rows = {}
        for title, method in BASELINES.items():
            scores = {}
            for name, samples in trials.classes.items():
                masks = method([one.pixels for one in samples])
                truths = [one.truth for one in samples]
                scores[name] = np.mean(list(map(metrics.jaccard, masks, truths)))
            rows[title] = by_data_set(scores)
        print_table("Mean Jaccard", DATA_SETS, rows)


if __name__ == "__main__":
    typer.run(main)
