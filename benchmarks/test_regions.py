"""Merging and measuring anyone's regions, against the fastest peers, on one thread."""

import tracemalloc

import numpy as np
import pytest
import skimage.measure

import smalti
from benchmarks import data
from smalti import metrics
from smalti.graphseg.regions.properties import PROPERTIES


@pytest.fixture
def peers():
    reason = "a peer is missing; run make peers"
    return (pytest.importorskip(name, reason=reason) for name in ("bioimage_cpp", "higra"))


def higra_graph(higra, nodes, edges):
    graph = higra.UndirectedGraph(nodes)
    graph.add_edges(*edges.T)
    return graph


def test_neurons_vs_bioimage_cpp(race, note, peers, data_folder):
    """From the watershed and the map to merged labels, at the count of the true neurons."""
    if not (path := data_folder / "microscopy/em_volume.npz").exists():
        pytest.skip("needs the data set microscopy; point --data at it")
    (bioimage_cpp, higra), volume = peers, dict(np.load(path))
    boundary, watershed, truth = volume["boundary"], volume["watershed"], volume["truth"] - 1
    nodes, count = (watershed - 1).astype(np.uint32), int(truth.max()) + 1

    def ours(_):
        options = {"superpixels": watershed, "weight": "boundary", "channel_axis": None}
        return smalti.segment(boundary, n_regions=count, workers=1, **options)

    def features():
        graph = bioimage_cpp.graph.region_adjacency_graph(nodes, number_of_threads=1)
        found = bioimage_cpp.graph.features.edge_map_features(
            graph, nodes, boundary, number_of_threads=1
        )
        return graph, *np.ascontiguousarray(found.T)

    def peer(_):
        graph, means, sizes = features()
        policy = bioimage_cpp.graph.agglomeration.EdgeWeightedClusterPolicy(
            num_clusters_stop=count, size_regularizer=0.0
        )
        clusters = policy.optimize(graph, means, edge_sizes=sizes)
        return bioimage_cpp.graph.project_node_labels_to_pixels(
            graph, nodes, clusters, number_of_threads=1
        )

    race(ours, peer, [None], rounds=21)
    graph, means, sizes = features()
    tree, _ = higra.binary_partition_tree_average_linkage(
        higra_graph(higra, graph.number_of_nodes, graph.uv_ids()), means, sizes
    )
    order = np.maximum(np.arange(tree.num_vertices()) - tree.num_leaves() + 1.0, 0)
    by_higra = higra.labelisation_horizontal_cut_from_threshold(
        tree, order, tree.num_leaves() - count
    )[nodes]
    scores = [
        metrics.variation_of_information(smalti.relabel(found), truth)
        for found in (ours(0), peer(0), by_higra)
    ]
    note("variation of information {:.3f}, against {:.3f}, and Higra's {:.3f}".format(*scores))


@pytest.mark.parametrize("peer_name", ["bioimage-cpp", "Higra"])
@pytest.mark.parametrize("nodes", [100_000, pytest.param(1_000_000, marks=pytest.mark.full)])
def test_average_linkage(race, note, peers, photos, nodes, peer_name):
    """The distances between the mean colors of superpixels. A peer's graph is built for free."""
    (bioimage_cpp, higra), image = peers, data.tiled(photos, *[round((nodes * 16) ** 0.5)] * 2)
    graph = smalti.region_graph(smalti.slic(image, nodes), image)
    weights = np.linalg.norm(np.diff(graph.mean[graph.edges], axis=1)[:, 0], axis=1)
    sizes = graph.boundary_length.astype(float)
    if peer_name == "Higra":
        theirs = higra_graph(higra, graph.n_regions, graph.edges)

        def peer(_):
            return higra.binary_partition_tree_average_linkage(theirs, weights, sizes)
    else:
        theirs = bioimage_cpp.graph.UndirectedGraph(graph.n_regions)
        theirs.insert_edges(graph.edges.astype(np.uint64))
        policy = bioimage_cpp.graph.agglomeration.GaspClusterPolicy(linkage="mean")
        attraction = weights.max() + 1 - weights

        def peer(_):
            return policy.optimize(theirs, attraction, edge_sizes=sizes)

    race(lambda _: smalti.agglomerate(graph, weights), peer, [None], rounds=5, peer_rounds=2)
    tracemalloc.start()
    smalti.agglomerate(graph, weights)
    note(f"{tracemalloc.get_traced_memory()[1] / graph.n_regions:,.0f} bytes a node at the peak")
    tracemalloc.stop()


@pytest.mark.parametrize(
    "properties", ["every property", "the default ones", "area, box, centroid and mean"]
)
def test_region_table_vs_scikit_image(race, photos, properties):
    image = data.tiled(photos, 1080, 1920)
    labels = smalti.slic(image, 5000)
    names = ["area", "bbox", "centroid", "intensity_mean"]
    if properties == "every property":
        names = list(PROPERTIES)
    elif properties == "the default ones":
        names = list(
            dict.fromkeys(name.split("-")[0] for name in smalti.region_table(labels, image))
        )
    from_one = labels + 1
    race(
        lambda _: smalti.region_table(labels, image, properties=names, workers=1),
        lambda _: skimage.measure.regionprops_table(from_one, image, names),
        [None],
        peer_rounds=3,
    )


@pytest.mark.parametrize("dtype", ["uint16", "uint32", "int32", "int64"])
@pytest.mark.parametrize("kind", ["a picture", "a volume"])
def test_region_table_vs_cc3d(race, photos, kind, dtype):
    """Area, box and centroid. The peer is spared from making a slice for each box."""
    cc3d = pytest.importorskip("cc3d", reason="a peer is missing; run make peers")
    if kind == "a picture":
        labels = smalti.slic(data.tiled(photos, 1080, 1920), 5000, start_label=1)
    else:
        labels = smalti.slic(data.volume(photos, 192), 2000, channel_axis=None, start_label=1)
    names = ["label", "area", "bbox", "centroid"]
    race(
        lambda given: smalti.region_table(given, properties=names, background=0, workers=1),
        lambda given: cc3d.statistics(given, no_slice_conversion=True),
        [labels.astype(dtype)],
        rounds=21,
    )


@pytest.mark.parametrize("layout", ["channels last", "channels first"])
def test_mean_pooling_vs_index_add(race, photos, layout):
    """Forward and backward, for 64 channels. The peer gets its index and the areas for free."""
    torch = pytest.importorskip("torch")
    labels = torch.from_numpy(smalti.slic(data.tiled(photos, 512, 512), 1000))
    index = labels.reshape(-1).long()
    area, is_first = torch.bincount(index).float(), layout == "channels first"
    features = torch.rand((64, 512, 512) if is_first else (512, 512, 64), requires_grad=True)
    gradient = torch.rand(len(area), 64)

    def ours(_):
        rows = smalti.reduce_regions(
            labels, features, channel_axis=0 if is_first else -1, workers=1
        )
        return rows, *torch.autograd.grad(rows, features, gradient)

    def peer(_):
        if is_first:
            sums = features.new_zeros(64, len(area)).index_add(1, index, features.flatten(1)).T
        else:
            sums = features.new_zeros(len(area), 64).index_add(0, index, features.flatten(0, 1))
        rows = sums / area[:, None]
        return rows, *torch.autograd.grad(rows, features, gradient)

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        race(ours, peer, [None])
        torch.testing.assert_close(ours(0), peer(0))
    finally:
        torch.set_num_threads(threads)
