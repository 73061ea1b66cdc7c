"""`agglomerate` against a greedy reference, Higra and SciPy."""

import higra
import numpy as np
import pytest
import scipy.cluster.hierarchy
import scipy.sparse
import scipy.spatial
from hypothesis import given, settings
from hypothesis import strategies as st

import smalti
from smalti.kernels.linkage import greedy, reciprocal, ward
from tests.checks import purity
from tests.reference import linkage as reference
from tests.strategies import GENERATORS

LINKAGES = ["single", "complete", "average", "ward"]


def assert_same_partition(one, other):
    assert purity(one, other) == purity(other, one) == 1


@settings(max_examples=120)
@given(GENERATORS, st.integers(1, 24), st.sampled_from(LINKAGES), st.sampled_from([0, 0.3, 9]))
def test_against_the_greedy_reference(rng, nodes, linkage, share_for_rounds):
    """The edges have loops and repeats, and often leave islands."""
    edges = rng.integers(nodes, size=(rng.integers(4 * nodes), 2))
    count = nodes if linkage == "ward" else len(edges)
    weights, sizes = (
        rng.normal(size=(count, 2) if linkage == "ward" else count),
        rng.random(count) + 0.1,
    )
    options = {"sizes": sizes} if linkage in ("average", "ward") else {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reciprocal, "MIN_MERGED_SHARE", share_for_rounds)
        patch.setattr(reciprocal, "MIN_EDGES", 0)
        tree = smalti.agglomerate(edges, weights, linkage=linkage, n_nodes=nodes, **options)
    distance = (
        reference.by_ward(weights, sizes)
        if linkage == "ward"
        else reference.by_edges(linkage, weights, sizes)
    )
    history = reference.greedy(nodes, edges, distance)
    np.testing.assert_allclose(
        tree.heights, np.maximum.accumulate([h for _, h in history]), atol=1e-12
    )
    for labels, _ in history:
        np.testing.assert_array_equal(tree.cut(n_regions=labels.max() + 1), labels)
    assert nodes == 1 or scipy.cluster.hierarchy.is_valid_linkage(
        tree.to_linkage() + np.array([0, 0, 9, 0])
    )


@given(GENERATORS, st.integers(2, 20), st.sampled_from(LINKAGES[:3]), st.sampled_from([0, 9]))
def test_with_ties_every_merge_is_a_lightest_one(rng, nodes, linkage, share_for_rounds):
    edges = rng.integers(nodes, size=(3 * nodes, 2))
    weights, labels = rng.integers(3, size=len(edges)), np.arange(nodes)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reciprocal, "MIN_MERGED_SHARE", share_for_rounds)
        patch.setattr(reciprocal, "MIN_EDGES", 0)
        tree = smalti.agglomerate(edges, weights, linkage=linkage, n_nodes=nodes)
    distance = reference.by_edges(linkage, weights, np.ones(len(edges)))
    for pair, height in zip(tree.merges, tree.heights, strict=True):
        ends = np.sort(labels[edges])
        distances = {
            (i, j): distance(None, None, (ends == (i, j)).all(axis=1))
            for i, j in ends.tolist()
            if i != j
        }
        i, j = sorted(labels[pair].tolist())
        assert distances[i, j] == pytest.approx(height) == min(distances.values())
        labels[labels == j] = i


@pytest.mark.parametrize("linkage", LINKAGES)
def test_a_region_graph_against_higra(photo, linkage, monkeypatch):
    monkeypatch.setattr(greedy, "_EDGES_PER_CALL", 500)
    monkeypatch.setattr(reciprocal, "MIN_MERGED_SHARE", 0.2)
    image = photo + np.random.default_rng(0).random(photo.shape)
    graph = smalti.region_graph(smalti.slic(photo, 3000), image)
    theirs = higra.UndirectedGraph(graph.n_regions)
    theirs.add_edges(*graph.edges.T)
    gaps = np.linalg.norm(np.diff(graph.mean[graph.edges], axis=1)[:, 0], axis=1)
    arguments = {
        "ward": (graph.mean, graph.area * 1.0),
        "average": (gaps, graph.boundary_length * 1.0),
    }
    build = getattr(higra, f"binary_partition_tree_{linkage}_linkage")
    tree, altitudes = build(theirs, *arguments.get(linkage, [gaps]))
    ours = smalti.agglomerate(graph, linkage=linkage)
    np.testing.assert_allclose(ours.heights, np.sort(altitudes[graph.n_regions :]), rtol=1e-9)
    for scale in np.percentile(ours.heights, [30, 90, 99]) * (1 + 1e-7):
        cut = higra.labelisation_horizontal_cut_from_threshold(tree, altitudes, scale)
        assert_same_partition(ours.cut(scale=scale), smalti.relabel(cut))


@pytest.mark.parametrize("linkage", LINKAGES)
def test_a_complete_graph_gives_scipy_s_matrix(linkage):
    points = np.random.default_rng(0).random((60, 3))
    edges, distances = np.transpose(np.triu_indices(60, 1)), scipy.spatial.distance.pdist(points)
    ours = smalti.agglomerate(
        edges, points if linkage == "ward" else distances, linkage=linkage
    ).to_linkage()
    if linkage == "ward":  # SciPy's distance is the root of twice the squared error
        ours[:, 2] = np.sqrt(2 * ours[:, 2])
    np.testing.assert_allclose(ours, scipy.cluster.hierarchy.linkage(points, linkage))


def test_an_image_s_hierarchy_exports_with_its_islands(photo):
    mask = np.ones(photo.shape[:2], bool)
    mask[:, 100] = False
    tree = smalti.hierarchy(photo, mask=mask)
    matrix = tree.to_linkage()
    assert scipy.cluster.hierarchy.is_valid_linkage(matrix) and matrix[-1, 3] == tree.n_superpixels
    assert_same_partition(scipy.cluster.hierarchy.fcluster(matrix, 0.5, "distance"), tree.groups())
    assert scipy.cluster.hierarchy.fcluster(matrix, 1, "distance").max() == 2


@pytest.mark.parametrize("linkage", ["average", "complete"])
@pytest.mark.parametrize("shape", ["star", "chain", "plateau"])
def test_graphs_with_few_reciprocal_pairs(linkage, shape):
    others = np.arange(1, 200_000)
    edges = np.column_stack([others * 0 if shape == "star" else others - 1, others])
    weights = others * (shape != "plateau")
    np.testing.assert_array_equal(
        smalti.agglomerate(edges, weights, linkage=linkage).heights, weights
    )


def test_ward_resumes_between_calls():
    assert ward._WORK_PER_CALL < 8 * 400_000
    points = np.random.default_rng(0).random(400_000)
    edges = np.column_stack([np.arange(399_999), np.arange(1, 400_000)])
    tree = smalti.agglomerate(edges, points, linkage="ward")
    assert len(tree.merges) == 399_999 and tree.cut(n_regions=1).max() == 0


def test_a_sparse_matrix_is_a_graph():
    upper = scipy.sparse.coo_array(([0.0, 2, 4], ([0, 1, 0], [1, 2, 2])), shape=(4, 4))
    both = scipy.sparse.coo_array(
        (np.tile(upper.data, 2), np.hstack([upper.coords, upper.coords[::-1]])), shape=(4, 4)
    )
    for matrix in (upper, both.tocsr()):
        tree = smalti.agglomerate(matrix)
        assert tree.heights.tolist() == [0, 3] and tree.cut(scale=100).tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(
    ("graph", "weights", "options", "message"),
    [
        ([(0, 1)], None, {}, "weights is missing"),
        ([(0, 1)], [1, 2], {}, "each of the 1 edges"),
        ([(0, 1)], [np.nan], {}, "NaN"),
        ([(0, -1)], [1], {}, "from 0 to"),
        ([(0, 5)], [1], {"n_nodes": 3}, "from 0 to 2"),
        ([(0, 10**9)], [1], {}, "renumber"),
        ([(0.5, 1)], [1], {}, "integer edges"),
        ([(0, 1)], [1], {"sizes": [0]}, "positive"),
        ([(0, 1)], [1], {"sizes": [1], "linkage": "single"}, "no effect"),
        ([(0, 1)], [1], {"linkage": "ward"}, "each of the 2 nodes"),
        ([(0, 1)], [1], {"linkage": "median"}, "linkage"),
    ],
)
def test_bad_arguments_are_named(graph, weights, options, message):
    with pytest.raises(ValueError, match=message):
        smalti.agglomerate(graph, weights, **options)
