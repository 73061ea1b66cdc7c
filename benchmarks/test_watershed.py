"""`watershed`, and from a boundary map to neurons, against bioimage-cpp on one thread."""

import numpy as np
import pytest
from scipy import ndimage

import smalti
from smalti import metrics

_BIAS = 0.1


@pytest.fixture(scope="module")
def peer():
    return pytest.importorskip("bioimage_cpp", reason="bioimage-cpp is missing; run make peers")


@pytest.fixture(scope="module")
def volume(data_folder):
    if not (path := data_folder / "microscopy/em_volume.npz").exists():
        pytest.skip("needs the EM volume")
    return dict(np.load(path))


def heights_of(kind, request):
    if kind == "256³":
        noise = np.random.default_rng(0).random((256,) * 3, np.float32)
        return ndimage.gaussian_filter(noise, 2)
    boundary = request.getfixturevalue("volume")["boundary"]
    return ndimage.gaussian_filter(boundary, 1) if kind == "EM" else boundary


def minima(heights):
    """The regional minima, numbered from 1."""
    basins = smalti.watershed(heights)
    lowest = smalti.reduce_regions(basins, heights, statistic="min", batched=False)
    return np.where(heights == lowest[basins], basins + 1, 0).astype(np.uint32)


@pytest.mark.parametrize("kind", ["EM", "unsmoothed EM", "256³"])
def test_from_minima(race, request, peer, kind):
    """The peer is given the minima, which smalti has to find."""
    heights = heights_of(kind, request)
    seeds = minima(heights)
    race(
        lambda _: smalti.watershed(heights, workers=1),
        lambda _: peer.segmentation.watershed(heights, seeds),
        [None],
        rounds=3 if kind == "256³" else 9,
    )


@pytest.mark.parametrize("kind", ["EM", "256³"])
def test_from_markers(race, request, peer, kind):
    heights = heights_of(kind, request)
    seeds = minima(heights)
    seeds[seeds % 20 != 1] = 0
    race(
        lambda _: smalti.watershed(heights, seeds, workers=1),
        lambda _: peer.segmentation.watershed(heights, seeds),
        [None],
        rounds=3 if kind == "256³" else 9,
    )


def distance_watershed_and_multicut(peer, boundary):
    """The field's usual pipeline, with the blur and the bias that score best on the EM volume."""
    distances = peer.distance.distance_transform(boundary < 0.25)
    distances = np.asarray(distances, np.float32)
    smooth = peer.filters.gaussian_smoothing(distances, 1.0)
    peaks = smooth
    for axis in range(3):  # a maximum filter, which is faster as slices than in SciPy
        moved = np.moveaxis(peaks, axis, 0)
        grown = moved.copy(order="K")
        np.maximum(grown[1:], moved[:-1], out=grown[1:])
        np.maximum(grown[:-1], moved[1:], out=grown[:-1])
        peaks = np.moveaxis(grown, 0, axis)
    seeds = peer.segmentation.label((peaks == smooth) & (smooth > 0)).astype(np.uint32)
    heights = 0.9 * peer.filters.gaussian_smoothing(boundary, 1.0)
    heights += np.float32(0.1) * (1 - distances / distances.max())
    fragments = peer.segmentation.watershed(heights, seeds)
    graph = peer.graph.region_adjacency_graph(fragments, number_of_threads=1)
    means, sizes = peer.graph.features.edge_map_features(
        graph, fragments, boundary, number_of_threads=1
    ).T
    means = means.clip(0.001, 0.999)
    solvers = peer.graph.multicut
    costs = np.log((1 - means) / means) + np.log((1 - _BIAS) / _BIAS)
    objective = solvers.MulticutObjective(graph, costs * sizes / sizes.max())
    solver = solvers.ChainedMulticutSolvers(
        [solvers.GreedyAdditiveMulticut(), solvers.KernighanLinMulticut()]
    )
    clusters = solver.optimize(objective)
    return peer.graph.project_node_labels_to_pixels(graph, fragments, clusters, number_of_threads=1)


def test_neurons_from_the_map(race, note, peer, volume):
    def score(labels):
        return metrics.variation_of_information(labels, volume["truth"], ignore_labels=0)

    boundary = volume["boundary"]
    race(
        lambda values: smalti.segment(boundary=values, workers=1),
        lambda values: distance_watershed_and_multicut(peer, values),
        [boundary],
    )
    tree = smalti.hierarchy(boundary=boundary)
    best, scale = min((score(tree.cut(scale=s / 10)), s / 10) for s in range(1, 10))
    theirs = score(distance_watershed_and_multicut(peer, boundary))
    note(
        f"variation of information {score(tree.cut()):.3f}, and {best:.3f} at scale {scale}; "
        f"the peer's is {theirs:.3f}"
    )
