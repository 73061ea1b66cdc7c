"""A batch's graph and labels, used whole."""

import copy
import dataclasses
import pickle

import networkx
import numpy as np
import pytest
import scipy.sparse
import torch

import smalti


@pytest.fixture(scope="module")
def images(photo):
    return photo[:128, 100:140].reshape(4, 32, 40, 3)


@pytest.fixture(scope="module", params=["slic", "masked segment", "tensor", "pickled"])
def batch(request, images):
    if request.param == "masked segment":
        return smalti.process_batch(images, "segment", mask=np.tri(32, 40, 9, bool), scale=0.2)
    made = smalti.process_batch(
        torch.tensor(images) if request.param == "tensor" else images, n_segments=12
    )
    return pickle.loads(pickle.dumps(made)) if request.param == "pickled" else made


def test_the_graph_has_one_block_for_each_image(batch):
    parts = [batch.graph_of(at) for at in range(4)]
    for export in (lambda graph: graph.to_scipy(), smalti.normalized_laplacian):
        expected = scipy.sparse.block_diag(list(map(export, parts))).toarray()
        for graph in (batch.graph, copy.copy(batch.graph), dataclasses.replace(batch.graph)):
            np.testing.assert_allclose(export(graph).toarray(), expected)
    np.testing.assert_allclose(
        smalti.laplacian_basis(batch.graph, 6).values, np.linalg.eigvalsh(expected)[:6], atol=1e-9
    )
    union = networkx.disjoint_union_all(part.to_networkx() for part in parts)
    assert networkx.utils.graphs_equal(batch.graph.to_networkx(), union)


def test_pyg_gets_a_batch_that_it_can_part(batch):
    from torch_geometric.data import Batch  # on use: the GPU check loads this file without it

    expected = Batch.from_data_list([batch.graph_of(at).to_pyg() for at in range(4)])
    for found in (batch.graph.to_pyg(), pickle.loads(pickle.dumps(batch.to_pyg()))):
        assert type(found) is type(expected) and found.num_graphs == 4
        pairs = zip(
            [found, *found.to_data_list()], [expected, *expected.to_data_list()], strict=True
        )
        for one, other in pairs:
            torch.testing.assert_close(one.to_dict(), other.to_dict())


@pytest.mark.parametrize("statistic", ["mean", "max"])
def test_reducing_and_painting(batch, images, statistic):
    pairs = zip(batch.labels, images, strict=True)
    rows = [smalti.reduce_regions(*pair, statistic=statistic) for pair in pairs]
    found = smalti.Batch(batch.labels).reduce_regions(images, statistic=statistic)
    np.testing.assert_array_equal(found, np.concatenate(rows))
    pictures = [smalti.paint(*pair, fill=9) for pair in zip(batch.labels, rows, strict=True)]
    np.testing.assert_array_equal(batch.paint(found, fill=9), np.stack(pictures))
    with pytest.raises(ValueError, match="labels' shape"):
        batch.reduce_regions(images.swapaxes(1, 2))


def test_labels_are_not_taken_for_a_volume(batch, images):
    for labels in (batch.labels, torch.as_tensor(batch.labels), np.asarray(batch.labels).copy()):
        with pytest.raises(ValueError, match="batched=True"):
            smalti.reduce_regions(labels, images)
        rows = smalti.reduce_regions(labels, images, batched=True)
        np.testing.assert_allclose(rows, batch.graph.mean)
        np.testing.assert_array_equal(smalti.paint(labels, rows), batch.paint(rows))
        with pytest.raises(ValueError, match="batched="):
            smalti.paint(labels, rows[:-1])
        for measure in (smalti.region_graph, smalti.region_table):
            with pytest.raises(ValueError, match="batched=False"):
                measure(labels)
    with pytest.raises(ValueError, match="batched=True"):
        smalti.reduce_regions(batch.labels, torch.tensor(images, dtype=torch.float32))
    with pytest.raises(ValueError, match=r"use batch\.graph"):
        smalti.region_graph(batch.labels[1:3])


def test_a_shared_palette_and_labels_made_distinct_are_right_as_they_are(images):
    batch, palette = smalti.process_batch(images, n_segments=12), np.arange(30) * 2
    np.testing.assert_array_equal(
        smalti.paint(batch.labels, palette, batched=False), batch.labels * 2
    )
    batch.labels[:] += batch.node_offsets[:-1, None, None]
    np.testing.assert_allclose(smalti.reduce_regions(batch.labels, images), batch.graph.mean)


def test_a_batch_in_device_arrays(cupy, images):
    pixels = cupy.asarray(images)
    batch = smalti.process_batch(pixels, n_segments=12)
    parts = [smalti.normalized_laplacian(batch.graph_of(at)).get() for at in range(4)]
    np.testing.assert_allclose(
        smalti.normalized_laplacian(batch.graph).get().toarray(),
        scipy.sparse.block_diag(parts).toarray(),
    )
    np.testing.assert_allclose(batch.reduce_regions(pixels).get(), batch.graph.mean.get())
    np.testing.assert_array_equal(
        batch.paint(batch.graph.area).get()[2],
        smalti.paint(batch.labels[2], batch.graph_of(2).area).get(),
    )
    areas = smalti.paint(batch.labels, batch.graph.area).get()
    np.testing.assert_array_equal(areas, batch.paint(batch.graph.area).get())
