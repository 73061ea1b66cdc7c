"""Volumes, a caller's own regions, boundary maps and linkage on a GPU, against the CPU."""

import numpy as np
import pytest
import scipy.sparse

import smalti
from tests.checks import assert_valid, ball, mutual_covering
from tests.gpu.test_pictures import assert_alike
from tests.reference import linkage as reference
from tests.reference.regions import in_raster_order

pytest.importorskip("numba_cuda")

from smalti.kernels.ghs.cuda import boruvka
from smalti.kernels.linkage.cuda import reciprocal


@pytest.fixture(scope="module")
def stack(photo):
    return np.stack([photo[100 + z : 150 + z, 90 + z : 160 + z, 1] for z in range(20)])


def both(cupy, function, *arrays, **options):
    """The results on the GPU and on the CPU."""

    def moved(given):
        return cupy.asarray(given) if isinstance(given, np.ndarray) else given

    on_gpu = {name: moved(value) for name, value in options.items()}
    return function(*map(moved, arrays), **on_gpu), function(*arrays, **options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"spacing": (3, 1, 1), "region_size": 9, "min_size": 200},
        {"mask": ball((20, 50, 70), 24), "weight": "color"},
        {"weight": "contrast", "n_segments": 100},
        {"weight": lambda graph: graph.centroid[graph.edges[:, 0], 0] / graph.boundary_length},
    ],
    ids=["plain", "thick slices", "masked", "contrast", "a function"],
)
def test_a_volume_s_hierarchy_is_the_cpu_s(cupy, stack, options):
    ours, theirs = both(cupy, smalti.hierarchy, stack, channel_axis=None, **options)
    assert_alike(ours.superpixels.get(), theirs.superpixels, options.get("mask"))
    assert_valid(ours.cut(n_regions=9).get(), options.get("mask"))
    np.testing.assert_allclose(*(np.median(tree.heights) for tree in (ours, theirs)), rtol=0.03)


@pytest.mark.parametrize("shape", [(1, 30, 40), (9, 1, 40), (9, 30, 1), (40, 1, 1)], ids=str)
def test_flat_volumes(cupy, shape):
    volume = np.random.default_rng(0).integers(0, 255, shape, np.uint8)
    ours, theirs = both(
        cupy, smalti.segment, volume, channel_axis=None, weight="contrast", n_segments=8, scale=0
    )
    np.testing.assert_array_equal(ours.get(), theirs, strict=True)


@pytest.mark.parametrize("case", ["map", "corners", "affinities", "one region"])
def test_a_volume_s_graph_is_the_cpu_s(cupy, stack, case):
    labels = smalti.slic(stack, 60, channel_axis=None, mask=ball(stack.shape, 30))
    options = {
        "corners": {"boundary": stack, "connectivity": 3, "spacing": (3, 1, 0.5)},
        "affinities": {"affinities": np.stack([stack, stack // 2, ~stack])},
    }.get(case, {"boundary": stack})
    ours, theirs = both(
        cupy, smalti.region_graph, labels * (case != "one region"), stack, **options
    )
    assert type(ours) is type(theirs)
    for name, rows in vars(theirs).items():
        np.testing.assert_allclose(getattr(ours, name).get(), rows, rtol=1e-12, strict=True)


def by_boundary_function(graph):
    return graph.boundary_mean + graph.boundary_max - graph.boundary_min


@pytest.mark.parametrize(
    "case",
    ["boundary", "min_size", "ward", "contrast", "features", "coarse features", "a function"],
)
def test_a_caller_s_superpixels_merge_as_on_the_cpu(cupy, stack, case):
    labels = smalti.slic(stack, 400, channel_axis=None).astype(np.int64) % 300 * 10**10
    labels[:, :4] = -3
    noisy = stack + np.random.default_rng(0).random(stack.shape, np.float32)
    options = {
        "boundary": {"weight": "boundary"},
        "min_size": {"affinities": np.stack([stack] * 3), "min_size": 400, "spacing": (2, 1, 1)},
        "features": {"features": noisy[::-1]},
        "coarse features": {"features": noisy[::2, ::2, ::2]},
        "a function": {"boundary": noisy, "weight": by_boundary_function},
    }.get(case, {"weight": case})
    ours, theirs = both(cupy, smalti.hierarchy, stack, superpixels=labels, **options)
    np.testing.assert_array_equal(ours.superpixels.get(), theirs.superpixels, strict=True)
    np.testing.assert_allclose(ours.heights, theirs.heights, atol=5e-3)
    ours, theirs = both(cupy, smalti.segment, stack, superpixels=labels, n_regions=9, **options)
    assert mutual_covering(ours.get(), theirs) > 0.98


def test_a_boundary_map_with_slic_s_superpixels(cupy, photo):
    edges = abs(np.gradient(photo[..., 1].astype(np.float32), axis=0)) / 128
    ours, theirs = both(cupy, smalti.segment, photo, boundary=edges, n_regions=30)
    assert mutual_covering(ours.get(), theirs) > 0.9
    hidden = smalti.segment(cupy.asarray(photo), boundary=edges, mask=edges < 0)
    assert (hidden.get() == -1).all()
    edges[:] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        smalti.segment(cupy.asarray(photo), boundary=edges)


@pytest.mark.parametrize(
    "weight",
    ["contrast", "ward", lambda graph: 9 / graph.boundary_length],
    ids=["contrast", "ward", "a function"],
)
def test_wide_rounds_give_a_block_s_merges(cupy, photo, weight, monkeypatch):
    images = cupy.asarray(np.stack([photo[:90, :90], photo[90:180, :90] // 8 * 8]))
    found = []
    for most in (10**9, 40):
        monkeypatch.setattr(boruvka, "_EDGES_PER_BLOCK", most)
        tree = smalti.hierarchy(images[0], n_segments=150, weight=weight)
        batch = smalti.process_batch(images, "segment", n_segments=150, n_regions=7, weight=weight)
        found.append([tree.merges, tree.heights, batch.labels.get()])
    np.testing.assert_equal(*found)


@pytest.mark.parametrize("linkage", ["average", "complete"])
def test_linkage_against_reference(each_cupy, linkage, monkeypatch):
    monkeypatch.setattr(reciprocal, "MIN_EDGES", 0)
    monkeypatch.setattr(reciprocal, "MIN_MERGED_SHARE", 0)  # so that no merge is the host's
    rng = np.random.default_rng(0)
    edges, weights, sizes = rng.integers(0, 16, (40, 2)), rng.normal(size=40), rng.random(40) + 0.1
    options = {"linkage": linkage, "n_nodes": 18} | (
        {"sizes": sizes} if linkage == "average" else {}
    )
    tree = smalti.agglomerate(each_cupy.asarray(edges), weights, **options)
    history = reference.greedy(18, edges, reference.by_edges(linkage, weights, sizes))
    np.testing.assert_allclose(tree.heights, [height for _, height in history])
    for labels, _ in history:
        found = tree.cut(n_regions=labels.max() + 1).get()
        np.testing.assert_array_equal(found, in_raster_order(labels))


@pytest.mark.parametrize("linkage", ["single", "complete", "average", "ward"])
def test_a_large_graph_s_dendrogram_is_the_cpu_s(cupy, photo, linkage):
    """The weights are full of ties, but for the means: a GPU may round those its own way."""
    ours, theirs = both(cupy, smalti.region_graph, smalti.slic(photo, 6000), photo)
    weights = np.random.default_rng(0).random(len(theirs.edges))
    given = {"single": None, "ward": None, "complete": weights.round(2)}.get(linkage, weights)
    ours, theirs = (smalti.agglomerate(each, given, linkage=linkage) for each in (ours, theirs))
    np.testing.assert_allclose(ours.heights, theirs.heights, rtol=1e-12)
    np.testing.assert_array_equal(ours.cut(n_regions=500).get(), theirs.cut(n_regions=500))
    if given is not None:
        np.testing.assert_array_equal(ours.merges, theirs.merges, strict=True)


def test_sparse_and_empty_graphs(cupy):
    from cupyx.scipy.sparse import csr_matrix

    matrix = scipy.sparse.random_array((60, 60), density=0.1, format="csr", rng=0)
    parts = tuple(map(cupy.asarray, (matrix.data, matrix.indices, matrix.indptr)))
    found = smalti.agglomerate(csr_matrix(parts, shape=matrix.shape))
    np.testing.assert_allclose(found.heights, smalti.agglomerate(matrix).heights)
    alone = smalti.agglomerate(cupy.zeros((0, 2), int), cupy.zeros(0), n_nodes=3)
    assert alone.cut(scale=1).get().tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="from 0 to 2"):
        smalti.agglomerate(cupy.asarray([[0, 3]]), [1.0], n_nodes=3)


def test_the_measure_of_agreement_fails_unrelated_partitions(photo):
    one, other = (smalti.segment(image, n_regions=30) for image in (photo, photo[::-1, ::-1]))
    assert mutual_covering(one, other) < 0.5
    assert mutual_covering(one, np.zeros_like(one)) < 0.5
    assert mutual_covering(one, 29 - one) == pytest.approx(1)
