"""Fits the perceptron of `features="dinov2"` on BSDS500's training images.

Run `python -m benchmarks.tools.fit_learned_weight DATA`, and copy the table that it prints to
`graphseg/weights/learned_odds.py`. It also prints the scores on the validation images.

As in `fit_weight`, the examples are the edges met while merging, so merging and fitting take turns.
Last, the bias is shifted so that scale 0.5 is the best on the training images.
"""

from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from PIL import Image

from benchmarks import damage
from benchmarks.data import bsds
from benchmarks.fit_weight import SHIFTS, edges_met, merge, prepare, tree_scores
from benchmarks.methods import pooled
from smalti.graphseg.backends.cpu.backend import check_host_image
from smalti.graphseg.backends.cpu.contrast import gather_cues
from smalti.graphseg.backends.cpu.learned import gather_learned_cues, learned_linkage
from smalti.graphseg.network.tokens import find_tokens
from smalti.graphseg.weights.contrast import (
    EDGE_COEFFICIENTS,
    IMAGE_COEFFICIENTS,
    Contrast,
)
from smalti.graphseg.weights.learned import Learned
from smalti.kernels.ghs.spec import EDGE, TOKEN_CUE

UNITS, TURNS, STEPS, BATCH, DECAY = 16, 4, 2000, 1024, 3e-4
CONSTANT = -len(IMAGE_COEFFICIENTS)  # its column among the cues
DAMAGE = (
    lambda view, rng: np.array(Image.fromarray(view).convert("L")),
    lambda view, rng: damage.gaussian(view, 10, rng),
    lambda view, rng: damage.gaussian(view, 25, rng),
)


def examples_of(kind, image, truths, weight, factors=(1,)):
    """One pass of the network, and an example for each multiple of the usual superpixels."""
    gather = gather_cues
    if weight.reads_tokens:
        tokens = find_tokens(check_host_image(image), torch.get_num_threads())

        def gather(regions):
            return gather_learned_cues(regions._replace(tokens=tokens))

    return [prepare(kind, image, truths, int(weight.n_segments * k), gather) for k in factors]


def training_examples(pairs, weight, rng):
    """Each photograph, its mirror image, and a gray or noisy copy."""
    for number, (image, truths) in enumerate(pairs):
        mirrored, *people = (array[:, ::-1] for array in (image, *truths))
        yield from examples_of("clean", image, truths, weight, (1, 2))
        yield from examples_of("clean", mirrored, people, weight, (1, 0.7))
        yield from examples_of("damaged", DAMAGE[number % 3](image, rng), truths, weight)


def regress(cues, parted, weights, rng):
    """Adam on the cross-entropy. Returns the table that `learned_linkage` takes."""
    center, spread = cues.mean(axis=0), cues.std(axis=0)
    center[CONSTANT], spread[CONSTANT] = 0, 1
    inputs, targets = (torch.tensor(one).float() for one in ((cues - center) / spread, parted))
    table = torch.tensor(rng.normal(0, 0.15, (UNITS + 1, len(center) + 1))).float()
    table[0] = 0
    optimizer = torch.optim.Adam([table.requires_grad_()], betas=(0.9, 0.99), weight_decay=DECAY)
    for step, drawn in enumerate(rng.choice(len(cues), (STEPS, BATCH), p=weights / weights.sum())):
        optimizer.param_groups[0]["lr"] = 0.03 * (1 - step / STEPS)
        sums = inputs[drawn] @ table[:, :-1].T
        logits = sums[:, 0] + sums[:, 1:].relu() @ table[1:, -1]
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(logits, targets[drawn]).backward()
        optimizer.step()
    fitted = table.detach().double().numpy()
    per_cue = fitted[:, :-1]
    per_cue[:] = (per_cue / spread).round(3)
    per_cue[:, CONSTANT] -= per_cue @ center
    return fitted.round(3)


def contrast_as_perceptron(example):
    layers = example.cues.edge_sums.shape[1] - len(EDGE)
    unused = np.zeros(layers * (1 + len(TOKEN_CUE)))
    return np.concatenate([EDGE_COEFFICIENTS, unused, IMAGE_COEFFICIENTS, [0]])[None]


def scores(perceptron, weight, example):
    linkage = learned_linkage(example.cues, perceptron)
    return tree_scores(example, merge(example, linkage, weight.schedule))


def fit(examples, weight, rng):
    perceptron, met = contrast_as_perceptron(examples[0]), []
    for turn in range(TURNS):
        met = met if turn > 1 else []  # the first turn's edges are the contrast weight's
        for example in examples[turn % 3 :: 3]:
            met += edges_met(example, learned_linkage(example.cues, perceptron), rng)
        perceptron = regress(*map(np.concatenate, zip(*met, strict=True)), rng)
    curves = [scores(perceptron, weight, example) for example in examples]
    merits = np.mean(curves, axis=0) @ (1, 1, -0.1)
    # Averaged over nearby thresholds, so that no lucky one is picked.
    perceptron[0, CONSTANT - 1] -= SHIFTS[np.convolve(merits, np.ones(5), "same").argmax()]
    is_alive = abs(perceptron[:, -1]) > 0
    is_alive[0] = True
    return perceptron[is_alive].round(3)


def main(
    data: Annotated[Path, typer.Argument(help="The folder that holds bsds500/.")],
    tokens: Annotated[bool, typer.Option(help="Without them, refit the default weight.")] = True,
):
    rng, weight = np.random.default_rng(0), Learned() if tokens else Contrast()
    perceptron = fit(list(training_examples(bsds(data, "train"), weight, rng)), weight, rng)
    print(perceptron.tolist(), flush=True)
    pairs, score = bsds(data, "val"), partial(scores, perceptron, weight)
    curves = pooled([score(*examples_of("clean", *pair, weight)) for pair in pairs], pairs)
    covering, rand, variation = curves[len(SHIFTS) // 2]
    print(f"# val: covering {covering:.3f}, Rand {rand:.3f}, variation {variation:.2f}")
    print(f"# at the best fixed scale: covering {curves[:, 0].max():.3f}")


if __name__ == "__main__":
    typer.run(main)
