"""How time grows with the nodes, on graphs with hubs or with no small separator."""

import time
from functools import partial

import numpy as np
import pytest

import smalti
from tests import hard_graphs

ROUNDS = 3


@pytest.fixture
def growth(benchmark, note):
    """Time the calls that `prepare(nodes)` returns, at `nodes` and at ten times as many."""

    def growth(prepare, nodes):
        small, large, seconds = prepare(nodes), prepare(10 * nodes), []

        def time_small():
            started = time.perf_counter()
            small()
            seconds.append(time.perf_counter() - started)

        benchmark.pedantic(large, setup=time_small, rounds=ROUNDS, warmup_rounds=1)
        least = benchmark.stats["min"]
        ratio = least / min(seconds)
        note(f"{ratio:7.1f}× the time at ten times the nodes: {least:.3f} s for {10 * nodes:,}")

    return growth


GRAPHS = {
    "neighbors in 10-D": partial(hard_graphs.nearest_neighbors, axes=10, count=5),
    "a row beside a hub": hard_graphs.fan,
    "a star": hard_graphs.star,
    "five hubs": partial(hard_graphs.star, hubs=5),
}


BASIS_NODES = {"neighbors in 10-D": 8000, "a row beside a hub": 4000}


@pytest.mark.parametrize("graph", BASIS_NODES)
def test_laplacian_basis_growth(growth, graph):
    def prepare(nodes):
        matrix = hard_graphs.adjacency(GRAPHS[graph](nodes))
        return partial(smalti.laplacian_basis, matrix, workers=1)

    growth(prepare, BASIS_NODES[graph])


@pytest.mark.parametrize("weight", ["contrast", "ward", "color", "boundary"])
def test_objects_on_a_background_growth(growth, weight):
    def prepare(count):
        image, labels = hard_graphs.objects_on_a_background(count)
        inputs = {"boundary": image[..., 0]} if weight == "boundary" else {}
        return partial(
            smalti.hierarchy, image, superpixels=labels, weight=weight, workers=1, **inputs
        )

    growth(prepare, 4000)


@pytest.mark.parametrize("graph", ["a star", "a row beside a hub", "five hubs"])
@pytest.mark.parametrize("linkage", ["ward", "average"])
def test_agglomerate_growth(growth, linkage, graph):
    def prepare(nodes):
        edges, rng = GRAPHS[graph](nodes), np.random.default_rng(0)
        weights = rng.normal(size=(nodes, 3)) if linkage == "ward" else rng.random(len(edges))
        return partial(smalti.agglomerate, edges, weights, linkage=linkage)

    growth(prepare, 3200)


@pytest.mark.parametrize(
    "graph", ["a star", "a row beside a hub", "five hubs", "neighbors in 10-D"]
)
def test_multicut_growth(growth, graph):
    def prepare(nodes):
        edges = GRAPHS[graph](nodes)
        return partial(smalti.multicut, edges, np.random.default_rng(0).normal(size=len(edges)))

    growth(prepare, 3200)
