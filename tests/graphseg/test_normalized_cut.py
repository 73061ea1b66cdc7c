"""Shi and Malik's normalized cuts."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import skimage.data
from hypothesis import given, settings
from hypothesis import strategies as st

import smalti
from tests.graphseg.test_multicut import assert_connected_and_in_order
from tests.strategies import GENERATORS


def best_two_way_cut(matrix):
    """The least Ncut among the thresholds on the solution of (D − W) y = λ D y."""
    degrees = matrix.sum(axis=1)
    vector = scipy.linalg.eigh(np.diag(degrees) - matrix, np.diag(degrees))[1][:, 1]
    sides = [vector <= threshold for threshold in np.sort(vector)[:-1]]
    costs = [
        matrix[side][:, ~side].sum() * (1 / degrees[side].sum() + 1 / degrees[~side].sum())
        for side in sides
    ]
    return min(costs), sides[np.argmin(costs)]


@settings(max_examples=25)
@given(GENERATORS, st.integers(4, 14), st.integers(1, 4))
def test_against_the_definition(rng, nodes, n_regions):
    matrix = np.triu(rng.random((nodes, nodes)) ** 4 + 1e-3, 1)
    matrix += matrix.T
    parts = [np.arange(nodes)]
    while len(parts) < n_regions:
        cuts = [best_two_way_cut(matrix[p][:, p]) if p[1:].size else (np.inf, 0) for p in parts]
        cheapest = np.argmin([cost for cost, _ in cuts])
        if np.isclose([cost for cost, _ in cuts], cuts[cheapest][0]).sum() > 1:
            return  # every pair of nodes costs 2
        part, side = parts.pop(cheapest), cuts[cheapest][1]
        parts += [part[side], part[~side]]
    labels = smalti.normalized_cut(scipy.sparse.coo_array(matrix), n_regions)
    found = [np.flatnonzero(labels == label).tolist() for label in range(n_regions)]
    assert found == sorted(part.tolist() for part in parts)


@settings(max_examples=40)
@given(GENERATORS, st.integers(1, 24), st.sampled_from([0, 1, 300]))
def test_any_graph_gets_so_many_connected_clusters(rng, nodes, orders):
    """With loops, repeated edges, isolated nodes, ties, zeros, and weights that are far apart."""
    edges = rng.integers(nodes, size=(rng.integers(3 * nodes), 2))
    weights = rng.integers(3, size=len(edges)) * 10 ** rng.uniform(-orders, orders, len(edges))
    components = smalti.multicut(edges, np.ones(len(edges)), n_nodes=nodes).max() + 1
    count = rng.integers(components, nodes + 1)
    labels = smalti.normalized_cut(edges, count, affinities=weights, n_nodes=nodes)
    assert labels.max() + 1 == count
    assert_connected_and_in_order(labels, edges)


def test_default_affinities_find_objects_in_any_units():
    y, x = np.indices((120, 120))
    truth = (np.hypot(y - 40, x - 40) < 25) + 2 * (x > 90)
    image = np.array([[0, 0], [1, 0], [0, 1]])[truth] + np.random.default_rng(0).normal(
        0, 0.05, (120, 120, 2)
    )
    labels = smalti.connected_components(1 + truth + 3 * (y // 6 * 20 + x // 6))
    for units in ([1, 1], [1e-200, 1e200]):
        clusters = smalti.normalized_cut(smalti.region_graph(labels, image * units), 3)
        assert smalti.metrics.covering(clusters[labels], truth) == 1


def test_a_photograph():
    image = skimage.data.coffee()
    graph = smalti.region_graph(smalti.slic(image), image)
    labels = smalti.normalized_cut(graph)
    assert labels.max() == 7
    assert_connected_and_in_order(labels, graph.edges)


def test_empty_labels_islands_and_blank_images():
    graph = smalti.region_graph([[1, 2, 4, 5, -1, 7]], [[0, 0, 0, 0, 0, 0]])
    assert smalti.normalized_cut(graph, 2).tolist() == [-1, 0, 0, -1, 0, 0, -1, 1]
    assert smalti.normalized_cut(graph, 3, start_label=1).tolist() == [0, 1, 1, 0, 2, 2, 0, 3]
    assert smalti.normalized_cut(smalti.region_graph([[0]], [[5]]), 1).tolist() == [0]
    with pytest.raises(ValueError, match="2 separate components; ask for at least 2"):
        smalti.normalized_cut(graph, 1)
    with pytest.raises(ValueError, match="has 5 nodes; ask for fewer"):
        smalti.normalized_cut(graph)


@pytest.mark.parametrize(
    ("graph", "affinities", "message"),
    [
        (lambda: [(0, 1)], None, "affinities is missing"),
        (lambda: [(0, 1)], [-1], "must not be negative"),
        (lambda: [(0, 1)], [np.nan], "affinities holds NaN"),
        (lambda: [(0, 1)], [1, 2], "one entry for each of the 1 edges"),
        (lambda: smalti.region_graph([[0, 1]]), None, "graph has no means"),
        (
            lambda: replace(smalti.region_graph([[0, 1]]), mean=[[0], [np.nan]]),
            None,
            "graph.mean holds NaN",
        ),
        (lambda: smalti.process_batch(np.zeros((1, 4, 4))).graph, None, "that of a batch"),
    ],
)
def test_bad_input(graph, affinities, message):
    with pytest.raises(ValueError, match=message):
        smalti.normalized_cut(graph(), 2, affinities=affinities)
