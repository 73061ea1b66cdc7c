import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import smalti
from smalti.graphseg.backends.cpu import graphs
from smalti.kernels.labels.cpu import boundaries
from tests.reference import regions as reference
from tests.strategies import DTYPES, GENERATORS, RASTERS, SPACINGS, WORKERS, some_image, some_labels

SHAPES = st.one_of(RASTERS, RASTERS.map(lambda shape: shape[1:]))
SMALL = np.array([[0, 0, 1, 1], [0, 0, 1, 1], [2, 2, 2, 3], [2, 2, -1, 3]])


@given(
    GENERATORS,
    SHAPES,
    st.sampled_from([1, 3, 5, 32, 33, 70]),
    DTYPES,
    st.none() | SPACINGS,
    WORKERS,
)
def test_graph_against_reference(tiny_pieces, rng, shape, channels, dtype, spacing, workers):
    labels, image = some_labels(rng, shape), some_image(rng, shape, channels, dtype)
    if image.dtype.kind == "f":
        image[labels < 0] = np.nan
    connectivity, spacing = int(rng.integers(len(shape))) + 1, spacing and spacing[: len(shape)]
    options = {"connectivity": connectivity, "spacing": spacing}
    graph = smalti.region_graph(labels, image, workers=workers, **options)

    lengths, steps = reference.touching_pairs(labels, **options), spacing or np.ones(len(shape))
    assert list(map(tuple, graph.edges.tolist())) == list(lengths)
    np.testing.assert_allclose(graph.boundary_length, list(lengths.values()))
    np.testing.assert_allclose(graph.area, np.bincount(labels[labels >= 0]) * np.prod(steps))
    positions = np.moveaxis(np.indices(shape), 0, -1) * steps
    np.testing.assert_allclose(graph.centroid, reference.reduce(labels, positions, np.mean))
    np.testing.assert_allclose(
        graph.mean, reference.reduce(labels, image.astype(float), np.mean), atol=1e-12
    )
    for name, rows in vars(smalti.region_graph(labels, image, workers=2, **options)).items():
        assert rows.tobytes() == getattr(graph, name).tobytes()


@given(GENERATORS, SHAPES, st.integers(1, 4), st.sampled_from(["u1", "i2", "u2"]), WORKERS)
def test_means_of_small_integers_are_exact(tiny_pieces, rng, shape, channels, dtype, workers):
    labels, limits = some_labels(rng, shape), np.iinfo(dtype)
    image = rng.choice([limits.min, 1, limits.max], (*shape, channels)).astype(dtype)
    means = smalti.region_graph(labels, image, workers=workers).mean
    np.testing.assert_allclose(means, reference.reduce(labels, image / 1, np.mean), atol=1e-9)


@given(GENERATORS, SHAPES, st.booleans(), WORKERS)
def test_diagonals_and_a_map_in_one_pass(tiny_pieces, rng, shape, has_map, workers):
    labels, connectivity = some_labels(rng, shape), int(rng.integers(2 - has_map, len(shape) + 1))
    if rng.random() < 0.5:  # oblique boundaries
        labels = np.take_along_axis(labels, np.indices(shape).sum(axis=0) % shape[-1], axis=-1)
    options = {"connectivity": connectivity, "boundary": rng.random(shape) if has_map else None}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(boundaries, "_SPANS_PER_CHUNK", 1)
        graph = smalti.region_graph(labels, workers=workers, **options)
    lengths = reference.touching_pairs(labels, connectivity)
    assert list(map(tuple, graph.edges.tolist())) == list(lengths)
    assert graph.boundary_length.tolist() == list(lengths.values())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(graphs, "suits_one_pass", lambda *_: False)
        for name, rows in vars(smalti.region_graph(labels, **options)).items():
            np.testing.assert_array_equal(getattr(graph, name), rows, strict=True)


def test_a_map_s_pass_measures_runs_that_cross_its_spans():
    labels = np.random.default_rng(0).integers(-1, 9, (3, 50, 25)).repeat(8, axis=-1)[..., 3:]
    plain, mapped = smalti.region_graph(labels), smalti.region_graph(labels, boundary=labels)
    for name in ("edges", "boundary_length", "area", "centroid"):
        np.testing.assert_array_equal(getattr(mapped, name), getattr(plain, name), strict=True)


def test_the_sums_of_a_tall_region_do_not_overflow():
    image = np.full((70_000, 2, 1), 65_535, np.uint16)
    assert smalti.region_graph(np.zeros((70_000, 2), int), image, workers=1).mean == 65_535


@given(
    GENERATORS,
    SHAPES,
    st.sampled_from([(), (3,), (2, 2), (5,), (7, 3), (16,)]),
    DTYPES,
    st.sampled_from(["mean", "sum", "min", "max"]),
)
def test_reduce_and_paint_against_reference(tiny_pieces, rng, shape, row, dtype, statistic):
    labels = some_labels(rng, shape)
    values = some_image(rng, shape + row, 1, dtype)[..., 0]
    if values.dtype.kind == "f":
        values.flat[rng.integers(values.size)] = np.nan
    rows = smalti.reduce_regions(labels, values, statistic=statistic, workers=3)
    expected = reference.reduce(labels, values.astype(float), getattr(np, statistic))
    assert rows.dtype == (dtype if statistic in ("min", "max") else float)
    np.testing.assert_allclose(rows, expected, atol=1e-9)
    painted = rows[labels]
    painted[labels < 0] = 99
    np.testing.assert_array_equal(
        smalti.paint(labels, rows, fill=99, workers=3), painted, strict=True
    )


@pytest.mark.parametrize("shape", [(1500, 1400), (40, 230, 230)])
@pytest.mark.parametrize("workers", [1, 3])
def test_regions_with_hundreds_of_neighbors_across_threads(shape, workers):
    rng = np.random.default_rng(0)
    labels = rng.integers(-1, 300, (*shape[:-1], shape[-1] // 10), np.int32).repeat(10, axis=-1)
    pairs = np.zeros((301, 301), int)
    for axis in range(labels.ndim):
        shifted = np.moveaxis(labels + 1, axis, 0)
        np.add.at(pairs, (shifted[1:], shifted[:-1]), 1)
    pairs = np.triu(pairs + pairs.T, 1)[1:, 1:]

    graph = smalti.region_graph(labels, workers=workers)
    np.testing.assert_array_equal(graph.edges, np.argwhere(pairs))
    np.testing.assert_array_equal(graph.boundary_length, pairs[pairs > 0])
    np.testing.assert_array_equal(graph.area, np.bincount(labels[labels >= 0]))


def test_a_case_to_check_by_hand():
    graph = smalti.region_graph(SMALL, np.arange(16).reshape(4, 4))
    assert graph.edges.tolist() == [[0, 1], [0, 2], [1, 2], [1, 3], [2, 3]]
    assert graph.boundary_length.tolist() == [2, 2, 1, 1, 1]
    assert graph.area.tolist() == [4, 4, 5, 2]
    assert graph.centroid.tolist() == [[0.5, 0.5], [0.5, 2.5], [2.4, 0.8], [2.5, 3]]
    assert graph.mean.tolist() == [[2.5], [4.5], [10.4], [13]]


def test_exports():
    graph = smalti.region_graph(SMALL, np.stack([SMALL, SMALL * 2]), channel_axis=0)
    dense = [[0, 2, 2, 0], [2, 0, 1, 1], [2, 1, 0, 1], [0, 1, 1, 0]]
    assert graph.to_scipy().toarray().tolist() == dense
    assert graph.to_scipy(np.arange(5))[3, 2] == 4

    network = graph.to_networkx()
    assert network.nodes[3] == {"area": 2, "centroid": (2.5, 3), "mean": (3, 6)}
    assert (network.number_of_edges(), network.edges[2, 0]) == (5, {"boundary_length": 2})

    data = graph.to_pyg()
    assert data.validate() and data.is_undirected() and data.is_coalesced()
    assert data.edge_attr[:, 0].tolist() == [dense[i][j] for i, j in data.edge_index.T]
    assert (data.num_edges, data.x[3].tolist(), data.pos[3].tolist()) == (10, [3, 6], [2.5, 3])


@pytest.mark.parametrize("label", [0, -1])
def test_graphs_without_edges(label):
    graph = smalti.region_graph(np.full((3, 3), label), np.ones((3, 3, 2)))
    assert (graph.edges.shape, graph.mean.shape) == ((0, 2), (label + 1, 2))
    assert (
        graph.to_scipy().shape[0]
        == len(graph.to_networkx())
        == graph.to_pyg().num_nodes
        == label + 1
    )


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "networkx", None)
    with pytest.raises(ImportError, match=r"pip install '.\[graphs\]'"):
        smalti.region_graph(SMALL).to_networkx()


@pytest.mark.parametrize("ids", [[0, 1, 2, 10**15], [0.0, 1.0, 2.0, 3.0]])
def test_labels_from_other_tools_have_a_remedy(ids):
    foreign = np.array([*ids, -7])[SMALL]
    for labels in (foreign, np.maximum(foreign, -1)):
        with pytest.raises((ValueError, TypeError), match=r"smalti\.relabel"):
            smalti.region_graph(labels)
        np.testing.assert_array_equal(smalti.relabel(labels), SMALL)


def test_many_regions():
    labels = np.random.default_rng(0).permutation(300 * 400).reshape(300, 400)
    graph = smalti.region_graph(labels, labels)
    np.testing.assert_array_equal(graph.mean[:, 0], np.arange(labels.size))
    assert list(map(tuple, graph.edges.tolist())) == list(reference.touching_pairs(labels, 1))


def test_a_huge_region():
    labels, image = np.zeros((4200, 4201), np.int32), np.full((4200, 4201), 0.1, np.float32)
    labels[0, 0] = 1
    graph = smalti.region_graph(labels, image)
    assert graph.area.tolist() == [labels.size - 1, 1]
    np.testing.assert_allclose(graph.mean, np.float64(image[0, 0]), rtol=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: smalti.region_graph(SMALL, np.zeros((4, 5, 3))), "does not match"),
        (lambda: smalti.region_graph(SMALL, np.full((4, 4), np.nan)), "NaN"),
        (lambda: smalti.region_graph(SMALL, connectivity=3), "connectivity"),
        (lambda: smalti.region_graph(SMALL[0]), "spatial axes"),
        (lambda: smalti.region_graph(SMALL[:0]), "empty"),
        (lambda: smalti.reduce_regions(SMALL, np.zeros((3, 4))), "values"),
        (lambda: smalti.paint(SMALL, np.zeros(3)), "one row per label"),
        (lambda: smalti.paint(SMALL, np.zeros(4, np.uint8), fill=-1), "does not fit"),
        (lambda: smalti.paint(SMALL, np.zeros(4, int), fill=np.nan), "does not fit"),
        (lambda: smalti.region_graph(SMALL, np.ma.masked_equal(SMALL, 2)), "masked values"),
        (lambda: smalti.relabel([[0.5]]), "whole numbers"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
