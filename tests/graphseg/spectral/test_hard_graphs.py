"""Bases of graphs whose factors fill in although they are sparse, or whose eigenvalues cluster."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import smalti
from tests import hard_graphs
from tests.hard_graphs import adjacency


def assert_basis(graph, expected):
    """Returns the peak of the bytes that the call took for each node."""
    smalti.laplacian_basis(graph, len(expected))  # compiles
    tracemalloc.start()
    basis = smalti.laplacian_basis(graph, len(expected))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    products = smalti.normalized_laplacian(graph) @ basis.vectors
    np.testing.assert_allclose(basis.values, expected, rtol=0, atol=1e-10)
    np.testing.assert_allclose(products, basis.vectors * basis.values, rtol=0, atol=1e-8)
    np.testing.assert_allclose(basis.vectors.T @ basis.vectors, np.eye(len(expected)), atol=1e-8)
    return peak / graph.shape[0]


def dense_values(graph, k):
    return np.linalg.eigvalsh(smalti.normalized_laplacian(graph).toarray())[:k]


@pytest.mark.parametrize("count", [3, 5])
def test_nearest_neighbors_in_ten_dimensions(count):
    graph = adjacency(hard_graphs.nearest_neighbors(4000, 10, count))
    expected = scipy.sparse.linalg.eigsh(smalti.normalized_laplacian(graph), 32, which="SA")[0]
    assert assert_basis(graph, np.sort(expected)) < 3000


@pytest.mark.parametrize(("hubs", "k"), [(1, 2), (1, 32), (6, 32)])
def test_a_ring_around_hubs(hubs, k):
    """Every wave on the ring is an eigenvector, and its value comes twice."""
    ring = 6000
    edges = np.vstack([hard_graphs.fan(ring + hubs, hubs), [hubs, ring + hubs - 1]])
    waves = 1 - 2 * np.cos(2 * np.pi * np.arange(1, ring) / ring) / (2 + hubs)
    assert assert_basis(adjacency(edges), np.sort(np.r_[0, waves])[:k]) < 4000


def test_a_long_path():
    nodes = 30_000
    expected = 1 - np.cos(np.pi * np.arange(8) / (nodes - 1))
    assert assert_basis(adjacency(hard_graphs.path(nodes)), expected) < 4000


def test_regions_in_a_row_beside_a_large_one():
    labels = np.stack([np.zeros(1000, int), np.arange(1, 1001)])
    graph = smalti.region_graph(labels).to_scipy()
    assert assert_basis(graph, dense_values(graph, 32)) < 4000


@pytest.mark.parametrize("weight", [1e-6, 1, 1e4])
@pytest.mark.parametrize("lengths", [[300] * 3, [500, 400, 3, 2], [12] * 80])
def test_several_rows_on_one_background(lengths, weight):
    rows = scipy.sparse.block_diag([adjacency(hard_graphs.path(length)) for length in lengths])
    spokes = np.full((1, sum(lengths)), weight)
    graph = scipy.sparse.block_array([[None, spokes], [spokes.T, rows]]).tocsr()
    assert_basis(graph, dense_values(graph, 32))
