"""`multicut` of about 100,000 nodes, against bioimage-cpp, on one thread."""

import numpy as np
import pytest
import scipy.ndimage
import skimage.filters

import smalti
from benchmarks import data

NODES = 100_000


def boundary_problem(boundary):
    """The graph of superpixels, with log odds weighted by the boundaries' lengths."""
    labels = smalti.slic(boundary, NODES, channel_axis=None)
    graph = smalti.region_graph(labels, boundary=boundary)
    probability = graph.boundary_mean.clip(0.001, 0.999)
    return graph, np.log((1 - probability) / probability) * graph.boundary_length


def photographs(photos, _):
    gray = data.tiled(photos, 1400, 1400).mean(axis=2)
    gradient = skimage.filters.sobel(scipy.ndimage.gaussian_filter(gray, 1))
    return boundary_problem(gradient / (gradient + np.quantile(gradient, 0.7)))


def neurons(_, data_folder):
    """A network's boundary map, mirrored to four times its size."""
    if not (path := data_folder / "microscopy/em_volume.npz").exists():
        pytest.skip("needs the data set microscopy; point --data at it")
    return boundary_problem(
        np.pad(np.load(path)["boundary"], [(0, 50), (0, 100), (0, 0)], "reflect")
    )


def noisy_photographs(photos, _):
    graph, costs = photographs(photos, None)
    return graph, costs + np.random.default_rng(1).normal(0, costs.std(), len(costs))


def noise_on_a_lattice(*_):
    graph = smalti.region_graph(np.arange(NODES).reshape(40, 50, 50))
    return graph, np.random.default_rng(2).normal(size=len(graph.edges))


PROBLEMS = {
    "photographs": photographs,
    "neurons": neurons,
    "photographs with noise": noisy_photographs,
    "noise on a lattice": noise_on_a_lattice,
}


@pytest.mark.parametrize(
    "problem",  # the peer takes minutes on the neurons
    [
        pytest.param(name, marks=pytest.mark.full) if name == "neurons" else name
        for name in PROBLEMS
    ],
)
def test_multicut_vs_bioimage_cpp(race, note, photos, data_folder, problem):
    """Greedy additive contraction, then Kernighan-Lin. The peer's graph is built for free."""
    peer = pytest.importorskip("bioimage_cpp", reason="a peer is missing; run make peers").graph
    graph, costs = PROBLEMS[problem](photos, data_folder)
    theirs = peer.UndirectedGraph(graph.n_regions)
    theirs.insert_edges(graph.edges.astype(np.uint64))
    objective = peer.multicut.MulticutObjective(theirs, costs)

    def solve(_):
        objective.reset_labels()
        peer.multicut.GreedyAdditiveMulticut().optimize(objective)
        peer.multicut.KernighanLinMulticut().optimize(objective)

    race(lambda _: smalti.multicut(graph, costs), solve, [None], rounds=5, peer_rounds=1)
    energy = objective.energy(smalti.multicut(graph, costs).astype(np.uint64))
    note(f"energy {energy:,.0f} against {objective.energy():,.0f}; lower is better")
