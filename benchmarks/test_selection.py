import itertools
import math
from dataclasses import replace

import numpy as np
import pytest

import smalti
from benchmarks import data


def tree_of(image, kind):
    """Random features take as long as a network's, and need no download."""
    if kind == "plain":
        return smalti.hierarchy(image)
    tree = smalti.hierarchy(image, n_segments=1200)
    return replace(tree, features=np.random.default_rng(0).random((tree.n_superpixels, 384), "f4"))


@pytest.mark.parametrize("kind", ["plain", "features"])
@pytest.mark.parametrize("shape", [data.PHOTO_SHAPE, (3000, 4000)], ids=["photo", "12_megapixels"])
def test_a_further_click(benchmark, note, photos, shape, kind):
    """Each of 20 clicks after the first, on the object and off it in turn."""
    tree, rng = tree_of(data.tiled(photos, *shape), kind), np.random.default_rng(0)
    seeds, background = [np.floor_divide(shape, 2)], []
    sides = itertools.cycle([background, seeds])

    def click():
        next(sides).append(rng.uniform(0.2, 0.8, 2) * shape)
        smalti.foreground(tree, seeds, background=background)

    benchmark.pedantic(click, rounds=20, warmup_rounds=1)
    median, longest = (1000 * benchmark.stats[name] for name in ("median", "max"))
    note(f"{median:.1f} ms, and at most {longest:.1f}, on {math.prod(shape):,} pixels")


@pytest.mark.parametrize("kind", ["plain", "features"])
def test_the_first_click(benchmark, note, photos, kind):
    tree = tree_of(photos[0], kind)
    benchmark.pedantic(
        lambda: smalti.foreground(replace(tree), (160, 160)), rounds=5, warmup_rounds=1
    )
    note(f"{1000 * benchmark.stats['median']:.0f} ms")
