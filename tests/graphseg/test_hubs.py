"""Merging graphs in which a few nodes touch most of the others."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import smalti
from smalti.kernels.linkage import ward
from tests import hard_graphs
from tests.strategies import GENERATORS

NODES = 1300
GRAPHS = {
    "star": hard_graphs.star(NODES),
    "fan with two hubs": hard_graphs.fan(NODES, 2),
    "two stars": hard_graphs.stars_in_a_row(NODES, 2),
}
FEATURES = ["normal", "repeated", "nearly repeated", "far from the origin"]


def make_features(rng, nodes, kind):
    noise, classes = rng.normal(size=(nodes, 3)), rng.integers(2, size=(nodes, 3))
    choices = noise, classes, classes + 1e-4 * noise, 1000 + noise
    return choices[FEATURES.index(kind)].astype(float)


def assert_greedy(edges, features, sizes):
    """Each of Ward's merges joins neighbors, and no other pair of neighbors was cheaper."""
    tree = smalti.agglomerate(edges, features, linkage="ward", sizes=sizes, n_nodes=len(sizes))
    means, sizes, labels, costs = features.copy(), sizes.astype(float), np.arange(len(sizes)), []
    for merge in tree.merges:
        edges = edges[edges[:, 0] != edges[:, 1]]
        one, other = edges.T
        gaps = np.square(means[one] - means[other]).sum(axis=1)
        every = gaps / (1 / sizes[one] + 1 / sizes[other])
        kept, ended = labels[merge]
        costs.append(every[np.isin(one, (kept, ended)) & np.isin(other, (kept, ended))][0])
        assert costs[-1] <= every.min() * (1 + 1e-7) + 1e-20
        sizes[kept] += sizes[ended]
        means[kept] += (means[ended] - means[kept]) * sizes[ended] / sizes[kept]
        labels[labels == ended] = kept
        edges = np.where(edges == ended, kept, edges)
    assert (edges[:, 0] == edges[:, 1]).all()
    np.testing.assert_allclose(tree.heights, np.maximum.accumulate(costs), rtol=1e-7, atol=1e-20)


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize(("kind", "largest"), [("normal", 1000), ("repeated", 1)])
def test_ward_is_greedy_around_hubs(graph, kind, largest):
    rng = np.random.default_rng(0)
    sizes = rng.integers(largest, size=NODES) + 1
    assert_greedy(GRAPHS[graph], make_features(rng, NODES, kind), sizes)


@given(GENERATORS, st.integers(1, 12), st.sampled_from(FEATURES), st.sampled_from([1, 3, 1000]))
def test_ward_is_greedy_when_many_clusters_are_hubs(monkeypatch, rng, long_list, kind, largest):
    monkeypatch.setattr(ward, "_LONG_LIST", long_list)
    monkeypatch.setattr(ward, "_LONG_LIST_RATIO", 0)
    monkeypatch.setattr(ward, "_FREE_PASSES", 1)
    nodes, count = 80, rng.integers(60, 240)
    skewed = (nodes * rng.random(count) ** rng.integers(1, 8)).astype(int)
    edges = np.column_stack([skewed, rng.integers(nodes, size=count)])
    assert_greedy(edges, make_features(rng, nodes, kind), rng.integers(largest, size=nodes) + 1)


def test_the_contrast_weight_finds_each_edge_of_a_background():
    """A transpose gives the same edges other places in the long list of the background."""
    image, labels = hard_graphs.objects_on_a_background(400)
    image = np.where(labels[..., None] > 0, image[..., :1], 0).repeat(3, axis=2)
    upright, turned = (
        smalti.hierarchy(turn(image), superpixels=turn(labels), weight="contrast", schedule=1)
        for turn in (np.asarray, lambda each: np.swapaxes(each, 0, 1))
    )
    assert len(np.unique(upright.heights)) > 100
    np.testing.assert_allclose(upright.heights, turned.heights, rtol=1e-4)
