from functools import partial

import numpy as np
import pytest
import scipy.sparse.linalg
import skimage.graph
import skimage.segmentation

import smalti
from benchmarks import data
from smalti import coseg
from smalti.coseg.features.deep import DEFAULT_MODEL, REMEDIES
from smalti.coseg.sources import as_sources
from smalti.graphseg.network.models import load_backbone
from smalti.kernels.runtime.blas import single_threaded_blas


@pytest.fixture
def one_blas_thread():
    with single_threaded_blas():
        yield


def race_eigsh(race, images, nodes, rounds, **options):
    """The peer gets its Laplacian for free; smalti starts from the graph."""
    graphs = [smalti.region_graph(smalti.slic(image, nodes)) for image in images]
    race(
        lambda pair: smalti.laplacian_basis(pair[0], 64, workers=1),
        lambda pair: scipy.sparse.linalg.eigsh(pair[1], 64, **options),
        [(graph, smalti.normalized_laplacian(graph)) for graph in graphs],
        rounds=rounds,
    )


def test_160_nodes_vs_eigsh(race, cows, one_blas_thread):
    race_eigsh(race, cows, 160, 9, which="SM")


@pytest.mark.parametrize("nodes", [2000, 20_000])
def test_large_graph_vs_shift_invert(race, photos, nodes, one_blas_thread):
    side = int((1000 * nodes) ** 0.5)
    race_eigsh(race, [data.tiled(photos, side, side)], nodes, 5, sigma=-1e-4)


def test_maps_vs_cvxpy(race, note, cows, one_blas_thread):
    cvxpy = pytest.importorskip("cvxpy", reason="CVXPY is missing; run make peers")
    dictionary, coefficients, values = coseg.Dictionary.train(cows), [], []
    for image in cows[:2]:
        labels = smalti.slic(image, 160)
        basis = smalti.laplacian_basis(smalti.region_graph(labels))
        coefficients.append(basis.project(coseg.superpixel_features(image, labels, dictionary)))
        values.append(basis.values)
    solved = {}

    def peer(edge):
        for i, j in (edge, edge[::-1]):
            matrix = cvxpy.Variable((32, 32))
            fit = cvxpy.sum_squares(matrix @ coefficients[i] - coefficients[j])
            commutes = cvxpy.sum_squares(matrix @ np.diag(values[i]) - np.diag(values[j]) @ matrix)
            cvxpy.Problem(cvxpy.Minimize(fit + 20 * commutes)).solve()
            solved[i] = matrix.value

    def ours(edge):
        return coseg.functional_maps(coefficients, values, [edge], workers=1).maps

    race(ours, peer, [(0, 1)], rounds=3)
    difference = abs(ours((0, 1)) - [solved[0], solved[1]]).max()
    note(f"the maps differ by at most {difference:.0e}")
    assert difference < 1e-3


def whole_job(images, **options):
    return list(smalti.cosegment(images, **options).masks)


def test_classic_vs_scikit_image_s_first_steps(race, cows):
    def peer(images):
        for image in images:
            skimage.graph.rag_mean_color(image, skimage.segmentation.slic(image, 500))

    race(partial(whole_job, features="classic", workers=1), peer, [cows], rounds=2, peer_rounds=2)


def test_dinov2_vs_its_forward_passes(race, cows):
    torch = pytest.importorskip("torch")
    try:
        model = load_backbone(DEFAULT_MODEL, "cpu", REMEDIES).model
    except (ImportError, OSError) as error:
        pytest.skip(str(error))
    smalls = [
        torch.tensor(source.working_copy).permute(2, 0, 1) / 255 for source in as_sources(cows)
    ]
    alike = [
        [one for one in smalls if one.shape == shape] for shape in {one.shape for one in smalls}
    ]
    batches = [batch for group in alike for batch in torch.stack(group).split(4)]

    @torch.inference_mode()
    def peer(_):
        for batch in batches:
            model(batch)

    race(whole_job, peer, [cows], rounds=3, peer_rounds=3)
