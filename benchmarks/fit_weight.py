"""Fits the coefficients of the default GHS weight on BSDS500's training images.

Run `python -m benchmarks.fit_weight DATA`; the result goes in `graphseg/weights/contrast.py`.

A logistic regression learns whether people put two neighboring regions in different segments.
Its examples are the edges met while merging, so merging and fitting take turns. Then each term is
nudged where that raises the sum of covering and Rand index. Last, the terms that are the same for a
whole image are shifted, so that scale 0.5 is the best.
"""

import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.special
import typer
from PIL import Image
from scipy.sparse import csc_array, csr_array

from benchmarks import attack, damage
from benchmarks.data import bsds
from smalti.core.arrays import as_readonly_contiguous
from smalti.graphseg.backends.cpu.backend import CpuBackend, check_host_image
from smalti.graphseg.backends.cpu.contrast import Cues, gather_cues, linkage_of_cues
from smalti.graphseg.backends.cpu.merging import merge_in_rounds
from smalti.graphseg.ghs import finest_regions
from smalti.graphseg.hierarchy import Hierarchy
from smalti.graphseg.inputs.side_arrays import MergeInputs
from smalti.graphseg.options import HierarchyOptions
from smalti.graphseg.weights import WEIGHTS
from smalti.graphseg.weights.contrast import EDGE_COEFFICIENTS, IMAGE_COEFFICIENTS
from smalti.kernels.labels.cpu.contingency import ContingencyTable, contingency_table, score_groups

NAMES = [*EDGE_COEFFICIENTS._fields, *IMAGE_COEFFICIENTS._fields]
START = {"mean_colors": 1.0, "joint_area": 0.5}
# A larger difference must never make a merge likelier, whatever these photographs suggest.
DIFFERENCES = [name for name in NAMES if name.endswith(("histograms", "colors", "step"))]
TURNS, EDGES_PER_ROUND = 4, 100
NUDGE, MIN_GAIN = 0.25, 0.002
SHIFTS = np.linspace(-1.5, 1.5, 31)


class Example(NamedTuple):
    kind: str
    edges: np.ndarray
    cues: Cues
    overlaps: list[ContingencyTable]


def versions(image, truths, rng):
    """Each kind of damage, on a few crops and turns: superpixels fall differently on each."""

    def pushed(view, move):
        return damage.as_bytes(view + 8 * np.sign(move(view, np.zeros(view.shape[:2], int), rng)))

    kinds = {
        "clean": lambda view: view,
        "gray": lambda view: np.array(Image.fromarray(view).convert("L")),
        "noise 10": lambda view: damage.gaussian(view, 10, rng),
        "noise 25": lambda view: damage.gaussian(view, 25, rng),
        "noise 40": lambda view: damage.gaussian(view, 40, rng),
        "tinted": lambda view: pushed(view, attack.false_edges),
        "speckled": lambda view: pushed(view, attack.false_texture),
    }
    for kind in (
        ["clean"] * 4 + ["noise 25", "tinted"] * 2 + ["gray", "noise 10", "noise 40", "speckled"]
    ):
        top, left, turns = rng.integers(12), rng.integers(12), rng.integers(4)
        view, *people = (np.rot90(array[top:, left:], turns) for array in (image, *truths))
        yield kind, kinds[kind](view), people


def prepare(kind, image, truths, n_segments=None, gather=gather_cues):
    checked, options = check_host_image(image), HierarchyOptions(n_segments=n_segments)
    inputs = MergeInputs(checked.raster, checked)
    base = finest_regions(CpuBackend(1), inputs, options, WEIGHTS["contrast"])
    overlaps = [
        contingency_table(
            as_readonly_contiguous(truth), as_readonly_contiguous(base.labeling.labels)
        )
        for truth in truths
    ]
    return Example(kind, base.graph.edges, gather(base), overlaps)


def merge(example, weighing, schedule=WEIGHTS["contrast"].schedule):
    spare = weighing._replace(
        region_sums=weighing.region_sums.copy(), edge_sums=weighing.edge_sums.copy()
    )
    return Hierarchy(None, *merge_in_rounds(example.edges, spare, schedule))


def edges_met(example, weighing, rng):
    """For a sample of each round's edges: their cues, how often people part them, and a weight."""
    rounds = []

    def weigh(level):
        (weights, values), (regions, edges) = weighing.kernel.measure(level), level.sizes
        chosen = rng.permutation(edges)[:EDGES_PER_ROUND]
        rounds.append((regions, level.edges[chosen], values.T[chosen]))
        return weights

    tree = merge(example, weighing._replace(kernel=weigh))
    tables = [
        csr_array((one.pixels, (one.regions, one.segments))).toarray() for one in example.overlaps
    ]
    for count, edges, measures in rounds:
        groups, parted = tree.groups(n_regions=count), []
        members = csc_array((np.ones(len(groups)), groups, np.arange(len(groups) + 1)))
        for table in tables:
            pixels = members @ table
            parted.append(np.not_equal(*pixels.argmax(axis=1)[edges.T]))
        # Each round counts alike, but for the last few; within it, a larger mistake counts more.
        stakes = np.sqrt(pixels.sum(axis=1)[edges].min(axis=1))
        cues = np.hstack([measures, np.tile(example.cues.of_image, (len(edges), 1))])
        yield cues, np.mean(parted, axis=0), stakes / stakes.sum() * min(1, count / 12)


def regress(cues, parted, weights):
    center, weights = cues.mean(axis=0), weights / weights.sum()
    constant = NAMES.index("constant")
    center[constant] = 0
    cues = cues - center

    def loss(coefficients):
        logits = cues @ coefficients
        slope = (weights * (scipy.special.expit(logits) - parted)) @ cues
        return weights @ (np.logaddexp(0, logits) - parted * logits), slope

    bounds = [(0 if name in DIFFERENCES else None, None) for name in NAMES]
    fitted = scipy.optimize.minimize(
        loss, np.zeros(len(NAMES)), jac=True, bounds=bounds, tol=1e-10
    ).x
    fitted[constant] -= fitted @ center
    return fitted


def scores(example, coefficients):
    """Covering, Rand index and variation at each of `SHIFTS`, a threshold on the log-weight."""
    return tree_scores(example, merge(example, linkage_of_cues(example.cues, coefficients)))


def tree_scores(example, tree):
    cuts = [tree.groups(scale=scale) for scale in scipy.special.expit(SHIFTS)]
    return np.mean([[score_groups(table, cut) for cut in cuts] for table in example.overlaps], 0)


def merit(example, coefficients):
    """The three scores as one. A tenth of a bit of variation weighs as 0.01 of the others."""
    return scores(example, coefficients) @ (1, 1, -0.1)


def calibrate(examples, coefficients):
    curves = [merit(example, coefficients) for example in examples]
    cues = np.array([example.cues.of_image for example in examples])
    center = np.array([0, *cues[:, 1:].mean(axis=0)])

    def quality(shifts):
        # Averaged over nearby thresholds, so that no lucky one is picked.
        near = ((cues - center) @ shifts)[:, None] + np.array([-0.2, -0.1, 0, 0.1, 0.2])
        return np.mean(
            [np.interp(at, SHIFTS, curve) for at, curve in zip(near, curves, strict=True)]
        )

    options = itertools.product(
        np.linspace(-1, 1, 21), np.linspace(-1, 1, 9), np.linspace(-0.4, 0.4, 5)
    )
    shifts, shifted = np.array(max(options, key=quality)), coefficients.copy()
    shifted[-len(shifts) :] -= shifts
    shifted[NAMES.index("constant")] += center @ shifts
    return shifted


def refine(examples, coefficients, cues):
    """Nudge each cue in turn, and keep what clearly improves the segmentations themselves."""

    def quality(trial):
        curve = np.mean([scores(example, trial)[:, :2].sum(axis=1) for example in examples], 0)
        return np.convolve(curve, np.ones(5) / 5, "valid").max()

    constant, best = NAMES.index("constant"), quality(coefficients)
    for cue, sign in itertools.product(range(constant), (1, -1)):
        trial, step = coefficients.copy(), sign * NUDGE / cues[:, cue].std()
        trial[cue] += step
        trial[constant] -= step * cues[:, cue].mean()
        is_allowed = trial[cue] >= 0 or NAMES[cue] not in DIFFERENCES
        if is_allowed and (reached := quality(trial)) > best + MIN_GAIN:
            coefficients, best = trial, reached
    return coefficients


def fit(examples, rng):
    coefficients, met = np.array([START.get(name, 0.0) for name in NAMES]), []
    for turn in range(TURNS):
        # The first turn's edges come from a crude weight, and are forgotten.
        met = met if turn > 1 else []
        met += [
            rows
            for example in examples[turn % 3 :: 3]
            for rows in edges_met(example, linkage_of_cues(example.cues, coefficients), rng)
        ]
        coefficients = regress(*map(np.concatenate, zip(*met, strict=True)))
    coefficients = refine(examples, coefficients, np.concatenate([rows[0] for rows in met]))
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
