"""Measures covering under an attack on DINOv2's tokens, on BSDS500's validation images.

Run `python -m benchmarks.tools.token_attack DATA`. Both weights meet the same images.
"""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import smalti
from benchmarks import damage
from benchmarks.attack import attack, attack_tokens
from benchmarks.data import bsds
from benchmarks.methods import METHODS, pooled
from benchmarks.quality import BOUND, print_table
from smalti import metrics

FEATURES = {"Default": None, "dinov2": "dinov2"}
ROWS = ("Clean", "Random signs", "Against the tokens", "Against the default weight's labels")


def main(
    data: Annotated[Path, typer.Argument(help="The folder that holds bsds500/val.")],
    images: Annotated[int, typer.Option(min=1, max=100, help="How many to use.")] = 25,
    steps: Annotated[int, typer.Option(min=1, help="Of gradient descent.")] = 10,
    queries: Annotated[int, typer.Option(min=0, help="Of the attack on the labels.")] = 30,
    bfloat16: Annotated[bool, typer.Option(help="For the gradients; fast on new CPUs.")] = False,
):
    pairs, coverings, cosines = bsds(data, "val", images), [], []
    for number, (image, truths) in enumerate(pairs):
        rng = np.random.default_rng(number)
        crafted, cosine = attack_tokens(image, BOUND, steps, rng, bfloat16)
        noisy = damage.random_signs(image, BOUND, rng)
        searched, _ = attack(METHODS["smalti"], image, truths, BOUND, queries, rng)
        found = [
            [smalti.segment(one, features=features) for features in FEATURES.values()]
            for one in (image, noisy, crafted, searched)
        ]
        coverings.append([[metrics.covering(labels, truths) for labels in row] for row in found])
        cosines.append(cosine)
    print_table("Covering", list(FEATURES), dict(zip(ROWS, pooled(coverings, pairs), strict=True)))
    losses = np.array(coverings)[:, 0, 0] - np.array(coverings)[:, 2, 0]
    print(f"\nThe standard error of the default's loss is {losses.std() / len(pairs) ** 0.5:.3f}.")
    print(f"The tokens' mean cosine with the clean ones fell to {np.mean(cosines):.2f}.")


if __name__ == "__main__":
    typer.run(main)
