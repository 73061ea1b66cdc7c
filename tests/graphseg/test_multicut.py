"""Clustering by signed costs."""

import numpy as np
import pytest
import scipy.sparse
import scipy.spatial
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

import smalti
from smalti.kernels.labels.cpu.union_find import find_many
from smalti.kernels.linkage import additive, moves
from tests import hard_graphs
from tests.reference import multicut as reference
from tests.strategies import GENERATORS

NODES = st.integers(1, 24)
COSTS = st.sampled_from(["normal", "tied", "far apart"])


def random_problem(rng, nodes, kind="normal"):
    """With loops, repeated edges and isolated nodes."""
    edges = rng.integers(nodes, size=(rng.integers(5 * nodes), 2))
    costs = rng.normal(rng.uniform(-0.5, 0.5), size=len(edges))
    if kind == "far apart":
        costs *= 10.0 ** rng.integers(-30, 30, len(edges))
    return edges, costs.round() if kind == "tied" else costs


def assert_connected_and_in_order(labels, edges):
    inside = edges[labels[edges[:, 0]] == labels[edges[:, 1]]]
    matrix = scipy.sparse.coo_array((np.ones(len(inside)), tuple(inside.T)), (len(labels),) * 2)
    assert labels.dtype == np.int32
    np.testing.assert_array_equal(labels, connected_components(matrix, directed=False)[1])


@given(GENERATORS, NODES)
def test_contraction_against_reference(tiny_pieces, monkeypatch, rng, nodes):
    monkeypatch.setattr(additive, "_EDGES_PER_CALL", 3)
    edges, costs = random_problem(rng, nodes)
    roots = np.empty(nodes, np.int32)
    find_many(additive.contract_additively(nodes, edges, costs), np.arange(nodes), roots)
    expected = reference.contract_additively(nodes, edges, costs)
    np.testing.assert_array_equal(roots[:, None] == roots, expected[:, None] == expected)


@given(GENERATORS, NODES, st.booleans())
def test_moves_leave_no_single_move_that_gains(tiny_pieces, rng, nodes, is_thorough):
    edges, costs = random_problem(rng, nodes)
    labels = rng.integers(rng.integers(1, 2 * nodes), size=nodes, dtype=np.int32)
    before = reference.energy(labels, edges, costs)
    moves.move_nodes(moves.adjacency(nodes, edges.astype(np.int32), costs), labels, is_thorough)
    after = reference.energy(labels, edges, costs)
    assert after <= before + 1e-9
    assert reference.best_single_move(labels, edges, costs) == pytest.approx(after)


@given(GENERATORS, NODES, COSTS)
def test_clusters_are_connected_and_no_two_attract(rng, nodes, kind):
    edges, costs = random_problem(rng, nodes, kind)
    edges.flags.writeable = costs.flags.writeable = False
    labels, rounding = smalti.multicut(edges, costs, n_nodes=nodes), 1e-12 * abs(costs).sum()
    assert_connected_and_in_order(labels, edges)
    assert reference.attractions(labels, edges, costs).max() <= rounding
    if kind != "tied":
        greedy = reference.energy(reference.contract_additively(nodes, edges, costs), edges, costs)
        assert reference.energy(labels, edges, costs) <= greedy + rounding


def test_the_result_does_not_depend_on_the_pieces(request):
    edges, rng = hard_graphs.nearest_neighbors(300, 3, 5), np.random.default_rng(0)
    costs = rng.choice([-1, 1], len(edges))
    whole = smalti.multicut(edges, costs)
    request.getfixturevalue("tiny_pieces")
    np.testing.assert_array_equal(smalti.multicut(edges, costs), whole)


def test_a_pair_moves_where_neither_node_would_alone():
    edges = [(0, 1), (1, 2), (0, 3), (1, 4), (3, 4), (2, 3)]
    assert smalti.multicut(edges, [10, 5, 3, 3, 4, -9]).tolist() == [0, 0, 1, 0, 0]


@pytest.mark.parametrize("seed", range(3))
def test_planted_clusters_with_a_fifth_of_the_signs_flipped(seed):
    """Greedy contraction grows one cluster through the others here."""
    rng = np.random.default_rng(seed)
    graph = smalti.region_graph(np.arange(12**3).reshape(12, 12, 12), connectivity=3)
    planted = scipy.spatial.KDTree(rng.uniform(0, 12, (5, 3))).query(graph.centroid)[1]
    is_inside = planted[graph.edges[:, 0]] == planted[graph.edges[:, 1]]
    costs = np.where(is_inside != (rng.random(len(is_inside)) < 0.2), 1, -1)
    found = reference.energy(smalti.multicut(graph, costs), graph.edges, costs)
    assert found <= reference.energy(planted, graph.edges, costs)


@pytest.mark.parametrize("make", [hard_graphs.star, hard_graphs.path])
def test_a_tree_loses_exactly_its_repelling_edges(make):
    edges = make(50_000)
    costs = np.random.default_rng(0).normal(size=len(edges))
    labels = smalti.multicut(edges, costs)
    np.testing.assert_array_equal(labels[edges[:, 0]] != labels[edges[:, 1]], costs < 0)


def test_every_form_of_graph():
    graph, costs = smalti.region_graph(np.array([[0, 1, 2, 3]])), np.array([2, -1, 3], np.int8)
    assert smalti.multicut(graph, costs).tolist() == [0, 0, 1, 1]
    assert smalti.multicut(graph.to_scipy(costs)).tolist() == [0, 0, 1, 1]
    assert smalti.multicut(graph.edges, costs, n_nodes=5, start_label=1).tolist() == [1, 1, 2, 2, 3]
    assert smalti.multicut(graph.edges, np.uint8([1, 0, 1])).tolist() == [0, 0, 1, 1]
    assert smalti.multicut([], [], n_nodes=2).tolist() == [0, 1]


def test_a_tensor_gives_a_tensor():
    torch = pytest.importorskip("torch")
    labels = smalti.multicut(torch.tensor([[0, 1], [1, 2]]), torch.tensor([-1.0, 1.0]))
    assert torch.equal(labels, torch.tensor([0, 1, 1], dtype=torch.int32))


def test_a_region_with_no_pixel_is_in_no_cluster():
    graph = smalti.region_graph(np.array([[1, 2, 4]]))
    assert smalti.multicut(graph, [1, -1]).tolist() == [-1, 0, 0, -1, 1]


@pytest.mark.parametrize(
    ("edges", "costs", "message"),
    [
        ([(0, 1)], [np.nan], "NaN"),
        ([(0, 1)], [-np.inf], "infinity"),
        ([(0, 1)], [1e300], "overflow"),
        ([(0, 1)], [1, 2], "one entry for each"),
        ([(0, 1)], None, "costs is missing"),
        ([(0, -1)], [1], "must join nodes"),
    ],
)
def test_refusals(edges, costs, message):
    with pytest.raises(ValueError, match=message):
        smalti.multicut(edges, costs)


def test_boundary_means_are_not_taken_for_costs():
    graph = smalti.region_graph(np.array([[0, 1]]), boundary=np.ones((1, 2)))
    with pytest.raises(ValueError, match="costs is missing"):
        smalti.multicut(graph)
