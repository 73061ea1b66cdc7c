"""Measures `refine=True` and `normalized_cut` on every second validation photograph of BSDS500.

Run `python -m benchmarks.tools.refinement DATA`. It prints Markdown tables in about four minutes.
"""

from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import smalti
from benchmarks.data import bsds
from benchmarks.methods import cut_normalized, pooled, similarity_graph
from benchmarks.quality import print_table
from smalti import metrics


def boundary_density(labels):
    """The share of pixels that differ from the next in their row or column."""
    right, below = labels[:, -1:], labels[-1:]
    return np.mean(
        np.diff(labels, axis=1, append=right) | np.diff(labels, axis=0, append=below) != 0
    )


def superpixel_row(method, pairs):
    scores = []
    for image, truths in pairs:
        labels = method(image)
        accuracy = metrics.achievable_accuracy(labels, truths)
        recall = metrics.boundary_recall(labels, truths)
        scores.append([len(np.unique(labels)), accuracy, recall, boundary_density(labels)])
    count, accuracy, *others = np.mean(scores, axis=0)
    return [f"{count:.0f}", f"{accuracy:.4f}", *others]


def segmentation_row(method, pairs):
    counts, coverings, matches = [], [], []
    for image, truths in pairs:
        labels = method(image)
        counts.append(len(np.unique(labels)))
        coverings.append(metrics.covering(labels, truths))
        matches.append(metrics.match_boundaries(labels, truths))
    match = metrics.BoundaryMatch(*np.sum(matches, axis=0))
    boundaries = match.precision, match.recall, match.f_measure
    return [f"{np.mean(counts):.0f}", pooled(coverings, pairs), *boundaries]


def our_cut(image):
    labels = smalti.slic(image)
    return smalti.normalized_cut(smalti.region_graph(labels, image))[labels]


def their_cut(image):
    labels = smalti.slic(image)
    return cut_normalized(labels, similarity_graph(smalti.region_graph(labels, image)))


def fast_slic(image):
    from fast_slic import Slic

    return Slic(num_components=420, num_threads=1).iterate(image)  # it gives fewer than asked


SUPERPIXELS = {
    "`slic`, `refine=True`": partial(smalti.slic, refine=True),
    "`slic`": smalti.slic,
    "fast-slic": fast_slic,
}
SEGMENTATIONS = {
    "`segment`": smalti.segment,
    "`segment`, `refine=True`": partial(smalti.segment, refine=True),
    "`normalized_cut`": our_cut,
    "scikit-image's `cut_normalized`": their_cut,
}


def main(
    data: Annotated[Path, typer.Argument(help="The folder that holds bsds500/val.")],
    images: Annotated[int, typer.Option(min=1, max=100, help="How many to use.")] = 50,
):
    pairs = bsds(data, "val", images)
    rows = {name: superpixel_row(method, pairs) for name, method in SUPERPIXELS.items()}
    print_table("Method", ["Regions", "Accuracy", "Boundary recall", "Boundary density"], rows)
    rows = {name: segmentation_row(method, pairs) for name, method in SEGMENTATIONS.items()}
    print_table("Method", ["Regions", "Covering", "Precision", "Recall", "F-measure"], rows)


if __name__ == "__main__":
    typer.run(main)
