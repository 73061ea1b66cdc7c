"""Fits the coefficients of the default GHS weight on BSDS500's training images.

Run `python -m benchmarks.fit_weight DATA`, and copy the result to `graphseg/ghs/contrast.py`.

A logistic regression learns whether people put two neighbouring regions in different segments.
Its examples are the edges met while merging, so merging and fitting take turns. Last, the terms
that are the same for a whole image are shifted, so that scale 0.5 gives the best sum of
covering and Rand index.
"""

import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.special
import typer
from PIL import Image

from benchmarks import damage
from benchmarks.data import bsds
from smalti.graphseg.ghs.base import make_base
from smalti.graphseg.ghs.contrast import COEFFICIENTS, Cues, by_contrast, gather_cues
from smalti.graphseg.ghs.rounds import check_schedule, merge_in_rounds
from smalti.graphseg.ghs.segmentation import DEFAULT_SCHEDULE, DEFAULT_SEGMENTS
from smalti.graphseg.ghs.tree import Hierarchy
from smalti.graphseg.images import check_image
from smalti.graphseg.superpixels import Settings
from smalti.kernels.cpu.overlaps import Overlaps, find_overlaps, score_groups
from smalti.kernels.jit import frozen

NAMES = list(COEFFICIENTS)
START = {"mean colours": 1.0, "joint area": 0.5}
# A larger difference must never make a merge likelier, whatever these photographs suggest.
DIFFERENCES = [name for name in NAMES if name.endswith(("histograms", "colours", "step"))]
TURNS, EDGES_PER_ROUND = 4, 100
SHIFTS = np.linspace(-1.5, 1.5, 31)


class Example(NamedTuple):
    kind: str
    edges: np.ndarray
    cues: Cues
    overlaps: list[Overlaps]


def versions(image, truths, rng):
    """Each kind of damage, on a few crops and turns: superpixels fall differently on each."""
    kinds = {
        "clean": lambda view: view,
        "grey": lambda view: np.array(Image.fromarray(view).convert("L")),
        "noise 10": lambda view: damage.gaussian(view, 10, rng),
        "noise 25": lambda view: damage.gaussian(view, 25, rng),
        "noise 40": lambda view: damage.gaussian(view, 40, rng),
    }
    for kind in ["clean"] * 4 + ["grey", "noise 10", "noise 40"] + ["noise 25"] * 3:
        top, left, turns = rng.integers(12), rng.integers(12), rng.integers(4)
        view, *people = (np.rot90(array[top:, left:], turns) for array in (image, *truths))
        yield kind, kinds[kind](view), people


def prepare(kind, image, truths):
    base = make_base(check_image(image, workers=1), Settings(DEFAULT_SEGMENTS, 10.0), False, 1)
    overlaps = [find_overlaps(frozen(truth), frozen(base.superpixels)) for truth in truths]
    return Example(kind, base.graph.edges, gather_cues(base), overlaps)


def merge(example, weighing):
    merges = merge_in_rounds(example.edges, weighing, check_schedule(DEFAULT_SCHEDULE))
    return Hierarchy(None, len(weighing.region_sums), *merges)


def edges_met(example, coefficients, rng):
    """For a sample of each round's edges: their cues, how often people part them, and a weight."""
    weighing, rounds = by_contrast(example.cues, coefficients), []

    def weigh(level):
        weights, (regions, edges) = weighing.weigh(level), level.sizes
        chosen = rng.permutation(edges)[:EDGES_PER_ROUND]
        rounds.append((regions, level.edges[chosen], weighing.weigh.cues.T[chosen]))
        return weights

    tree = merge(example, weighing._replace(weigh=weigh))
    for count, edges, measures in rounds:
        groups, parted = tree.groups(n_regions=count), []
        for table in example.overlaps:
            pixels = np.zeros((count, table.segments[-1] + 1))
            np.add.at(pixels, (groups[table.regions], table.segments), table.pixels)
            parted.append(np.not_equal(*pixels.argmax(axis=1)[edges.T]))
        # Each round counts alike, but for the last few; within it, a larger mistake counts more.
        stakes = np.sqrt(pixels.sum(axis=1)[edges].min(axis=1))
        cues = np.hstack([measures, np.tile(example.cues.of_image, (len(edges), 1))])
        yield cues, np.mean(parted, axis=0), stakes / stakes.sum() * min(1, count / 12)


def regress(cues, parted, weights):
    centre, weights = cues.mean(axis=0), weights / weights.sum()
    constant = NAMES.index("constant")
    centre[constant] = 0
    cues = cues - centre

    def loss(coefficients):
        logits = cues @ coefficients
        slope = (weights * (scipy.special.expit(logits) - parted)) @ cues
        return weights @ (np.logaddexp(0, logits) - parted * logits), slope

    bounds = [(0 if name in DIFFERENCES else None, None) for name in NAMES]
    fitted = scipy.optimize.minimize(
        loss, np.zeros(len(NAMES)), jac=True, bounds=bounds, tol=1e-10
    ).x
    fitted[constant] -= fitted @ centre
    return fitted


def scores(example, coefficients):
    """Covering, Rand index and variation at each of `SHIFTS`, a threshold on the log-weight."""
    tree = merge(example, by_contrast(example.cues, coefficients))
    cuts = [tree.groups(scale=scale) for scale in scipy.special.expit(SHIFTS)]
    return np.mean([[score_groups(table, cut) for cut in cuts] for table in example.overlaps], 0)


def calibrate(examples, coefficients):
    curves = [scores(example, coefficients)[:, :2].sum(axis=1) for example in examples]
    columns = [NAMES.index(name) for name in ("constant", "image noise")]
    noises = [example.cues.of_image[columns[1] - len(NAMES)] for example in examples]

    def quality(shifts):
        # Averaged over nearby thresholds, so that no lucky one is picked.
        near = shifts[0] + np.array([-0.2, -0.1, 0, 0.1, 0.2])
        pairs = zip(noises, curves, strict=True)
        return np.mean([np.interp(near + shifts[1] * x, SHIFTS, curve) for x, curve in pairs])

    shifted = coefficients.copy()
    shifted[columns] -= max(
        itertools.product(np.linspace(-1, 1, 41), np.linspace(-0.5, 0.5, 11)), key=quality
    )
    return shifted


def fit(examples, rng):
    coefficients, met = np.array([START.get(name, 0.0) for name in NAMES]), []
    for turn in range(TURNS):
        # The first turn's edges come from a crude weight, and are forgotten.
        met = met if turn > 1 else []
        met += [
            rows
            for example in examples[turn % 3 :: 3]
            for rows in edges_met(example, coefficients, rng)
        ]
        coefficients = regress(*map(np.concatenate, zip(*met, strict=True)))
    return calibrate(examples, coefficients).round(2)


def report(examples, coefficients):
    for kind in dict.fromkeys(example.kind for example in examples):
        curves = np.mean([scores(one, coefficients) for one in examples if one.kind == kind], 0)
        covering, rand, variation = curves[len(SHIFTS) // 2]
        print(f"# {kind}: covering {covering:.3f}, Rand {rand:.3f}, variation {variation:.2f}")


def main(data: Path):
    """DATA is the folder that holds bsds500/train."""
    rng = np.random.default_rng(0)
    examples = [prepare(*one) for pair in bsds(data, "train") for one in versions(*pair, rng)]
    coefficients = fit(examples, rng)
    for name, value in zip(NAMES, coefficients, strict=True):
        print(f'    "{name}": {value},')
    report(examples, coefficients)


if __name__ == "__main__":
    typer.run(main)
