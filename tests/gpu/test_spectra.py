"""The batched eigensolver and functional maps: on NumPy and SciPy, on the stand-in, on a GPU."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import smalti
from smalti import coseg
from smalti.core.arrays import sparse_namespace
from smalti.graphseg.spectral import batched
from smalti.graphseg.spectral.block_diagonal import Entries, laplacians
from smalti.kernels.runtime.blas import single_threaded_blas
from tests.graphseg.spectral.test_bases import HARD, assert_lowest, grid
from tests.reference import spectral as reference
from tests.strategies import GENERATORS


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """BLAS's threads are far slower than one on these small products, if the machine is busy."""
    with single_threaded_blas():
        yield


def solved_with_numpy(adjacencies, k):
    listed = [scipy.sparse.coo_array(adjacency) for adjacency in adjacencies]
    sizes = np.array([one.shape[0] for one in listed])
    blocks = laplacians([Entries(one.row, one.col, one.data) for one in listed], sizes)
    rows = zip(*batched.batched_eigenpairs(blocks, k), sizes, strict=True)
    return [smalti.Basis(values, vectors[:size]) for values, vectors, size in rows]


def on_host(basis):
    return smalti.Basis(basis.values.get(), basis.vectors.get())


def sparse_on(cupy, matrix):
    parts = tuple(map(cupy.asarray, (matrix.data, matrix.indices, matrix.indptr)))
    return sparse_namespace(parts[0]).csr_matrix(parts, shape=matrix.shape)


@settings(max_examples=60)
@given(GENERATORS, st.integers(1, 90), st.sampled_from([0.02, 0.1, 0.5, 1]), st.booleans())
def test_batches_of_random_graphs(rng, least, density, weighted):
    adjacencies, k = [], int(rng.integers(min(least, 12))) + 1
    for nodes in rng.integers(least, 2 * least, 3):
        weights = rng.random((nodes, nodes)) ** 3 if weighted else 1
        upper = np.triu(rng.random((nodes, nodes)) < density) * weights
        adjacencies.append(upper + upper.T)
    for basis, adjacency in zip(solved_with_numpy(adjacencies, k), adjacencies, strict=True):
        assert_lowest(basis, adjacency)


def near_twins():
    """A star with loops: sixty eigenvalues lie so close that the first block cannot part them."""
    adjacency = np.zeros((201, 201))
    adjacency[0, 1:] = adjacency[1:, 0] = 1
    adjacency[np.arange(1, 61), np.arange(1, 61)] = 1 + np.arange(60) * 1e-5
    return scipy.sparse.csr_array(adjacency)


GRAPHS = HARD | {"near twins": near_twins, "no edges": lambda: scipy.sparse.csr_array((99, 99))}


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize("k", [1, 7, 32])
def test_hard_graphs(cupy, name, k):
    adjacency = scipy.sparse.csr_array(GRAPHS[name]())
    basis = smalti.laplacian_basis(sparse_on(cupy, adjacency), k)
    assert_lowest(on_host(basis), adjacency.toarray())


def test_one_large_graph(cupy):
    adjacency = grid(70, 80)
    found = smalti.laplacian_basis(sparse_on(cupy, adjacency), 8)
    expected = smalti.laplacian_basis(adjacency, 8)
    np.testing.assert_allclose(found.values.get(), expected.values, atol=1e-10)
    np.testing.assert_allclose(abs(found.vectors.get()), abs(expected.vectors), atol=1e-5)


def test_a_list_of_graphs_of_every_kind_and_size(cupy, photo, monkeypatch):
    monkeypatch.setattr(batched, "_ENTRIES_AT_ONCE", 20_000)
    labels = [smalti.slic(photo, n) for n in (160, 40, 500, 170, 50, 150, 180)]
    hosts = [smalti.region_graph(one).to_scipy() for one in labels]
    graphs = [smalti.region_graph(cupy.asarray(one)) for one in labels]
    graphs[:2] = sparse_on(cupy, hosts[0]), cupy.asarray(hosts[1].toarray().astype(np.int32))
    for basis, graph, host in zip(smalti.laplacian_basis(graphs), graphs, hosts, strict=True):
        assert_lowest(on_host(basis), host.toarray())
        expected = smalti.laplacian_basis(host).vectors
        np.testing.assert_allclose(basis.vectors.get(), expected, atol=1e-5)
        laplacian = smalti.normalized_laplacian(graph).get().toarray()
        np.testing.assert_allclose(laplacian, reference.laplacian(host.toarray()), atol=1e-12)


def test_projection(cupy):
    functions = np.random.default_rng(0).random((12, 3))
    basis = smalti.laplacian_basis(cupy.asarray(grid(3, 4).toarray()), 12)
    np.testing.assert_allclose(basis.reconstruct(basis.project(functions)), functions)
    coefficients = basis.project(cupy.asarray(functions))
    np.testing.assert_allclose(basis.reconstruct(coefficients).get(), functions)


def test_running_out_of_iterations_is_an_error(cupy, monkeypatch):
    monkeypatch.setattr(batched, "_FILTERS_PER_BLOCK", 1)
    with pytest.raises(np.linalg.LinAlgError, match="did not converge"):
        smalti.laplacian_basis(sparse_on(cupy, grid(1, 900)), 2)


@pytest.mark.parametrize("size", [3, 12], ids=["dense", "filtered"])
@pytest.mark.parametrize("fault", [0, np.nan])
def test_a_solver_that_fails_in_silence_is_caught(cupy, monkeypatch, size, fault):
    eigh = cupy.linalg.eigh
    monkeypatch.setattr(cupy.linalg, "eigh", lambda a: (eigh(a)[0], eigh(a)[1] * fault))
    with pytest.raises(np.linalg.LinAlgError, match="did not converge"):
        smalti.laplacian_basis(sparse_on(cupy, grid(size, size)), 2)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.ones((1, 1)), "only 1 nodes"),
        (np.ones((3, 4)), "square"),
        (np.triu(np.ones((3, 3))) * 1e-9, "symmetric"),
        (-np.ones((3, 3)), "negative"),
        (np.full((3, 3), np.nan), "finite"),
    ],
)
def test_a_bad_graph_in_a_list(cupy, matrix, message):
    with pytest.raises(ValueError, match=message):
        smalti.laplacian_basis([cupy.ones((3, 3)), cupy.asarray(matrix)], 2)


def test_graphs_that_are_not_all_there(cupy):
    with pytest.raises(ValueError, match="one device"):
        smalti.laplacian_basis([cupy.ones((3, 3)), np.ones((3, 3))], 2)
    graph = smalti.RegionGraph(cupy.asarray([[0, 2]]), cupy.ones(1), *[cupy.ones(2)] * 3)
    with pytest.raises(ValueError, match="node that it does not have"):
        smalti.laplacian_basis(graph, 1)


@pytest.mark.parametrize(("mu", "ridge"), [(20, 0), (0, 0.1), (0, 0)])
@pytest.mark.parametrize("resident", [True, False], ids=["resident", "from the host"])
def test_maps_and_latent_functions(cupy, mu, ridge, resident, monkeypatch):
    monkeypatch.setattr("smalti.coseg.maps.solvers.MAX_ENTRIES_AT_ONCE", 1000)
    rng, (count, k) = np.random.default_rng(0), (14, 6)
    features, values = rng.normal(size=(count, k, 9)), np.sort(rng.random((count, k)))
    edges, held = rng.integers(0, count - 1, (25, 2)), rng.normal(size=(count, k))
    send, get = (cupy.asarray, cupy.ndarray.get) if resident else (np.asarray, np.asarray)
    options = {"mu": mu, "ridge": ridge, "device": None if resident else "cuda"}
    network = coseg.functional_maps(list(map(send, features)), send(values), send(edges), **options)
    for (i, j), found in zip(network.edges, network.maps.get(), strict=True):
        expected = reference.functional_map(features[i], features[j], *values[[i, j]], mu, ridge)
        np.testing.assert_allclose(found, expected, atol=1e-6)

    host = coseg.functional_maps(features, values, edges, mu=mu, ridge=ridge)
    assert network.energy(send(held)) == pytest.approx(host.energy(held))
    np.testing.assert_allclose(get(network.carry(send(held))), host.carry(held), atol=1e-8)
    np.testing.assert_allclose(get(network.agreement(send(held))), host.agreement(held), atol=1e-8)
    matrix = host.matrix(smoothness=0.1).toarray()
    np.testing.assert_allclose(network.matrix(smoothness=0.1).toarray(), matrix, atol=1e-8)
    lowest, vectors = map(get, network.latent_functions(3, smoothness=0.1))
    np.testing.assert_allclose(lowest, np.linalg.eigvalsh(matrix)[:3], atol=1e-8)
    columns = vectors.reshape(-1, 3)
    np.testing.assert_allclose(matrix @ columns, columns * lowest, atol=1e-7)
