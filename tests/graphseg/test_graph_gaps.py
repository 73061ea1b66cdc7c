"""The region graph of labels with gaps and a background, and what is made from it."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import smalti
from tests.lazy import da
from tests.strategies import GENERATORS, RASTERS, SPACINGS, some_labels

LABELS = np.array([[0, 0, 2, 2], [5, 5, 5, 6]], np.uint8)
IMAGE = np.array([[7.0, 7, 1, 1], [2, 2, 2, 9]])


@settings(max_examples=25)
@given(GENERATORS, RASTERS, st.none() | SPACINGS, st.booleans())
def test_gaps_only_add_empty_rows(rng, shape, spacing, is_lazy):
    dense, image = some_labels(rng, shape), rng.random(shape)
    numbers = np.cumsum(rng.integers(1, 4, dense.max() + 1))
    labels = np.where(dense < 0, 0, numbers[dense]).astype(np.uint16)
    if is_lazy:
        labels = da.from_array(labels, (3, 12, 64))
    options = {"boundary": image, "spacing": spacing, "batched": False}
    graph = smalti.region_graph(labels, image, background=0, **options)
    expected = smalti.region_graph(dense, image, **options)

    np.testing.assert_array_equal(graph.edges, numbers[expected.edges])
    np.testing.assert_array_equal(graph.boundary_mean, expected.boundary_mean)
    for name, empty in {"area": 0, "centroid": np.nan, "mean": np.nan}.items():
        rows = getattr(graph, name)
        np.testing.assert_allclose(rows[numbers], getattr(expected, name))
        np.testing.assert_array_equal(np.delete(rows, numbers, axis=0), empty)


@pytest.mark.parametrize("linkage", ["single", "complete", "average", "ward"])
def test_empty_rows_are_in_no_cluster(linkage):
    tree = smalti.agglomerate(smalti.region_graph(LABELS, IMAGE, background=0), linkage=linkage)
    assert tree.cut(n_regions=2).tolist() == [-1, -1, 0, -1, -1, 0, 1]
    assert tree.cut(scale=1000, start_label=1).tolist() == [0, 0, 1, 0, 0, 1, 1]
    with pytest.raises(ValueError, match="only 3"):
        tree.cut(n_regions=4)


def test_exports_keep_each_label_s_row():
    image = torch.tensor(IMAGE, requires_grad=True)
    data = smalti.region_graph(LABELS, image, background=0).to_pyg()
    assert data.x[:, 0].tolist() == [0, 0, 1, 0, 0, 2, 9]
    assert data.pos.isfinite().all()
    data.x.sum().backward()
    np.testing.assert_allclose(image.grad, [[0, 0, 1 / 2, 1 / 2], [1 / 3, 1 / 3, 1 / 3, 1]])
    graph = smalti.region_graph(LABELS, IMAGE, background=0)
    assert graph.to_scipy()[2, 5] == graph.to_networkx()[2][5]["boundary_length"] == 1
    assert graph.to_networkx().nodes[1]["area"] == 0
