"""Random batches of small pictures and volumes, on every runner."""

import math
import os

import numpy as np
from hypothesis import given, settings

from tests.strategies import GENERATORS, some_image, some_mask

IMAGES = 3  # more than the runners have blocks for a list


def on_random_batches(check):
    """Call `check(cupy, rng, (depth, height, width))`; as Python, with fewer and smaller images."""

    def test(each_cupy, request):
        runner = request.node.callspec.params["each_cupy"]
        if runner in ("simulator", "races"):  # past a small tile's edge, each way
            shapes = [(1, 9, 11), (2, 3, 10)] + [(1, 10, 17), (3, 9, 3)] * (runner == "races")
            for seed, shape in enumerate(shapes):
                check(each_cupy, np.random.default_rng(seed), shape)
            return

        @settings(max_examples=3 if os.environ.get("SMALTI_SMOKE_TEST") else 40)
        @given(GENERATORS)
        def example(rng):
            depth, ends = rng.choice([1, 1, 2, 5]), rng.choice([4, 24, 70], 2)
            shape = [depth, *rng.integers(1, ends)]
            shape[1] = shape[1] if depth == 1 or math.prod(shape) < 4000 else 9
            check(each_cupy, rng, tuple(map(int, shape)))

        example()

    return test


def some_images(rng, shape, channels=None, dtype=np.uint8):
    channels = channels or rng.choice([1, 2, 3, 3, 5])
    return some_image(rng, (IMAGES, *shape), channels, dtype), some_mask(rng, shape)


def flat_mask(cupy, inside):
    return cupy.empty(1, bool) if inside.all() else cupy.asarray(inside.reshape(-1))
