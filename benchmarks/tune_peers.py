"""Tunes the compared methods for covering on BSDS500's training images.

Run `python -m benchmarks.tune_peers DATA`, and copy the settings to `methods.py`.
"""

import functools
from pathlib import Path

import typer

from benchmarks.data import bsds
from benchmarks.methods import METHODS, over_images, pooled
from smalti import metrics

LADDERS = {
    "smalti, color weight": {"scale": [0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65]},
    "felzenszwalb": {
        "scale": [50, 100, 150, 200, 300, 400, 600, 900],
        "sigma": [0.3, 0.5, 0.8, 1.2, 1.8, 2.5],
        "min_size": [200, 400, 800, 1500, 2500, 4000, 6000],
    },
    "SLIC + merge_hierarchical": {
        "threshold": [11, 14, 17, 20, 23, 27, 32],
        "n_segments": [50, 100, 200, 400, 800, 1600],
        "sigma": [0, 0.5, 1, 2, 3],
    },
}


def _covering(method, pair):
    return metrics.covering(method(pair[0]), pair[1])


def climb(name, pairs):
    """Move one setting by one rung at a time, for as long as that helps."""
    ladders = LADDERS[name]

    def settings(rungs):
        return {option: ladders[option][rung] for option, rung in zip(ladders, rungs, strict=True)}

    @functools.cache
    def score(rungs):
        method = functools.partial(METHODS[name], **settings(rungs))
        return pooled(over_images(functools.partial(_covering, method), pairs, name), pairs)

    rungs = tuple(len(ladder) // 2 for ladder in ladders.values())
    while True:
        nearby = [
            (*rungs[:at], rungs[at] + move, *rungs[at + 1 :])
            for at, ladder in enumerate(ladders.values())
            for move in (-1, 1)
            if 0 <= rungs[at] + move < len(ladder)
        ]
        if (best := max([rungs, *nearby], key=score)) == rungs:
            return settings(rungs), score(rungs)
        rungs = best


def main(data: Path):
    """DATA is the folder that holds bsds500/train."""
    pairs = bsds(data, "train")
    for name in LADDERS:
        print("{}: {}, covering {:.3f}".format(name, *climb(name, pairs)), flush=True)


if __name__ == "__main__":
    typer.run(main)
