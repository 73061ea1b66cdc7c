"""Region graphs, Laplacian bases and union-find, against their fastest peers."""

import tracemalloc

import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
import scipy.sparse
import skimage.graph

import smalti
from benchmarks import data, methods
from smalti.kernels.runtime.blas import single_threaded_blas

ITEMS = 1_000_000


def our_graph(pair):
    return smalti.region_graph(*pair, workers=1)


@pytest.fixture
def bioimage_cpp():
    return pytest.importorskip("bioimage_cpp", reason="bioimage-cpp is missing; run make peers")


def labeled(photos, size):
    """(superpixels, image) pairs. Large inputs have about 1,000 pixels to a superpixel."""
    if size == "photographs":
        return [(smalti.slic(image, 400), image) for image in photos]
    if size == "256³ volume":
        volume = data.volume(photos, 256)
        return [(smalti.slic(volume, 16_000, channel_axis=None), volume)]
    shape, n_segments = {"1080p": ((1080, 1920), 2000), "12 megapixels": ((3000, 4000), 12_000)}[
        size
    ]
    image = data.tiled(photos, *shape)
    return [(smalti.slic(image, n_segments), image)]


@pytest.mark.parametrize("size", ["photographs", "1080p"])
def test_region_graph_vs_higra(race, photos, size):
    """Edges, boundary lengths and mean colors. Higra's pixel grid is built once for each shape."""
    higra = pytest.importorskip("higra", reason="Higra is missing; run make peers")
    pairs = labeled(photos, size)
    shapes = {labels.shape for labels, _ in pairs}
    grids = {shape: higra.get_4_adjacency_graph(shape) for shape in shapes}
    ones = {shape: np.ones(grid.num_edges()) for shape, grid in grids.items()}

    def peer(pair):
        labels, image = pair
        graph = higra.make_region_adjacency_graph_from_labelisation(grids[labels.shape], labels)
        colors = image.astype(np.float32)
        means = higra.rag_accumulate_on_vertices(graph, higra.Accumulators.mean, colors)
        lengths = higra.rag_accumulate_on_edges(graph, higra.Accumulators.sum, ones[labels.shape])
        return graph, means, lengths

    race(our_graph, peer, pairs, rounds=5)
    ours, (graph, means, lengths) = our_graph(pairs[0]), peer(pairs[0])
    our_label = np.empty(graph.num_vertices(), int)  # Higra numbers the regions anew
    our_label[graph.vertex_map.ravel()] = pairs[0][0].ravel()
    edges = np.sort(our_label[np.stack(graph.edge_list(), 1)])
    order = np.lexsort(edges.T[::-1])
    np.testing.assert_array_equal(edges[order], ours.edges)
    np.testing.assert_array_equal(lengths[order], ours.boundary_length)
    np.testing.assert_allclose(means, ours.mean[our_label], rtol=1e-4)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("size", ["photographs", "12 megapixels", "256³ volume"])
def test_region_graph_vs_bioimage_cpp(race, photos, bioimage_cpp, size, threads):
    """Labels alone. The peer finds only the edges; smalti measures regions and boundaries too."""
    # Each side gets its own type of labels, so that neither pays for a conversion.
    pairs = [(labels, labels.astype(np.uint32)) for labels, _ in labeled(photos, size)]

    def ours(pair):
        return smalti.region_graph(pair[0], workers=threads)

    def peer(pair):
        return bioimage_cpp.graph.region_adjacency_graph(pair[1], number_of_threads=threads)

    race(ours, peer, pairs)
    np.testing.assert_array_equal(peer(pairs[0]).uv_ids(), ours(pairs[0]).edges)


@pytest.mark.parametrize("size", ["photographs", "12 megapixels", "256³ volume"])
@pytest.mark.parametrize("option", ["connectivity=2", "a boundary map", "spacing"])
def test_region_graph_vs_labels_alone(race, photos, option, size):
    def options_for(labels):
        return {
            "connectivity=2": {"connectivity": 2},
            "a boundary map": {"boundary": np.random.default_rng(0).random(labels.shape, "f4")},
            "spacing": {"spacing": (4, 1, 1)[: labels.ndim]},
        }[option]

    race(
        lambda pair: smalti.region_graph(pair[0], workers=1, **pair[1]),
        lambda pair: smalti.region_graph(pair[0], workers=1),
        [(labels, options_for(labels)) for labels, _ in labeled(photos, size)],
    )


def test_region_graph_vs_scikit_image(race, photos):
    pairs = [(smalti.slic(image), image) for image in photos[:3]]
    race(
        our_graph,
        lambda pair: skimage.graph.rag_mean_color(*pair[::-1], connectivity=1),
        pairs,
        peer_rounds=1,
    )


@pytest.mark.parametrize("driver", ["evd", "evr"])
def test_160_nodes_vs_dense_eigh(race, cows, driver):
    """The peer gets its dense Laplacian for free. Only `evr` can stop at the lowest 64 pairs."""
    graphs = [smalti.region_graph(smalti.slic(image, 160)) for image in cows]
    matrices = [smalti.normalized_laplacian(graph).toarray() for graph in graphs]
    options = {"driver": driver, "subset_by_index": (0, 63) if driver == "evr" else None}

    def ours(_):
        return smalti.laplacian_basis(graphs, 64, workers=1)

    def peer(_):
        return [scipy.linalg.eigh(matrix, check_finite=False, **options) for matrix in matrices]

    with single_threaded_blas():
        race(ours, peer, [None])
    np.testing.assert_allclose(peer(0)[0][0][:64], ours(0)[0].values, atol=1e-8)


@pytest.mark.parametrize("nodes", [3000, 30_000, pytest.param(100_000, marks=pytest.mark.full)])
def test_supervoxel_basis_vs_eigsh(race, note, nodes):
    """The peer is ARPACK with no factorisation, and gets its Laplacian for free."""
    noise = np.random.default_rng(0).random((round(4 * nodes ** (1 / 3)),) * 3, np.float32)
    labels = smalti.slic(scipy.ndimage.gaussian_filter(noise, 2), nodes, channel_axis=None)
    graph = smalti.region_graph(labels)
    laplacian = smalti.normalized_laplacian(graph)
    with single_threaded_blas():
        race(
            lambda graph: smalti.laplacian_basis(graph, 32, workers=1),
            lambda _: scipy.sparse.linalg.eigsh(laplacian, 32, which="SA", tol=1e-9),
            [graph],
            rounds=3,
            peer_rounds=1,
        )
    tracemalloc.start()
    smalti.laplacian_basis(graph, 32)
    note(f"{tracemalloc.get_traced_memory()[1] / graph.n_regions:,.0f} bytes a node at the peak")
    tracemalloc.stop()


def random_pairs():
    return np.random.default_rng(0).integers(0, ITEMS, (2, 2 * ITEMS))


def our_sets(pairs):
    sets = smalti.DisjointSet(ITEMS)
    sets.union(*pairs)
    return sets.labels()


def assert_same_partition(ours, theirs):
    pairs = ours.astype(np.int64) * ITEMS + theirs.astype(np.int64)
    assert len(np.unique(pairs)) == len(np.unique(ours)) == len(np.unique(theirs))


def test_normalized_cut_vs_scikit_image(race, photos):
    """Both graphs are built beforehand. `benchmarks.tools.refinement` compares the quality."""
    inputs = []
    for photo in photos[:: len(photos) // 3][:3]:
        labels = smalti.slic(photo)
        graph = smalti.region_graph(labels, photo)
        inputs.append((labels, graph, methods.similarity_graph(graph)))
    with single_threaded_blas():
        race(
            lambda given: smalti.paint(given[0], smalti.normalized_cut(given[1]), workers=1),
            lambda given: methods.cut_normalized(given[0], given[2]),
            inputs,
            peer_rounds=1,
        )


def test_unions_vs_scipy(race):
    def peer(pairs):
        matrix = scipy.sparse.coo_array((np.ones(pairs.shape[1], bool), pairs), (ITEMS, ITEMS))
        return scipy.sparse.csgraph.connected_components(matrix, directed=False)[1]

    pairs = random_pairs()
    race(our_sets, peer, [pairs])
    assert_same_partition(our_sets(pairs), peer(pairs))


def test_unions_vs_bioimage_cpp(race, bioimage_cpp):
    """The peer gets the pairs in its own layout, and gives roots, not consecutive labels."""
    pairs = random_pairs()
    rows = np.ascontiguousarray(pairs.T, np.uint64)

    def peer(_):
        sets = bioimage_cpp.utils.UnionFind(ITEMS)
        sets.merge(rows)
        return sets.element_labeling()

    race(our_sets, peer, [pairs])
    assert_same_partition(our_sets(pairs), peer(pairs))
