import numpy as np
import pytest
import scipy.sparse
import threadpoolctl
from hypothesis import given
from hypothesis import strategies as st

import smalti
from smalti.graphseg.backends.cpu import spectra
from smalti.graphseg.spectral import direct
from tests.reference import spectral as reference
from tests.strategies import GENERATORS


def assert_lowest(basis, adjacency):
    """Values, residuals and orthonormality fix the subspace, even with repeated eigenvalues."""
    matrix, k = reference.laplacian(adjacency), len(basis.values)
    np.testing.assert_allclose(basis.values, np.linalg.eigvalsh(matrix)[:k], atol=1e-8)
    np.testing.assert_allclose(matrix @ basis.vectors, basis.vectors * basis.values, atol=1e-7)
    np.testing.assert_allclose(basis.vectors.T @ basis.vectors, np.eye(k), atol=1e-8)
    assert np.all(basis.vectors.max(axis=0) >= -basis.vectors.min(axis=0) - 1e-6)


@pytest.mark.parametrize("solver", ["dense", "blocked", "sparse"])
@given(GENERATORS, st.integers(1, 70), st.sampled_from([0.02, 0.1, 0.5, 1]), st.booleans())
def test_random_graphs(monkeypatch, tiny_pieces, solver, rng, nodes, density, weighted):
    if solver == "blocked":
        monkeypatch.setattr(direct, "_MAX_CACHED_ROWS", 1)
    if solver == "sparse":
        for module in (direct, spectra):
            monkeypatch.setattr(module, "dense_limit", lambda k: 2)
    upper = np.triu(rng.random((nodes, nodes)) < density, 1) * (
        rng.random((nodes, nodes)) ** 3 if weighted else 1
    )
    adjacency, k = upper + upper.T, int(rng.integers(nodes)) + 1
    assert_lowest(smalti.laplacian_basis(adjacency, k), adjacency)
    np.testing.assert_allclose(
        smalti.normalized_laplacian(adjacency).toarray(), reference.laplacian(adjacency), atol=1e-12
    )


@given(GENERATORS, st.integers(1, 70), st.sampled_from([1e-170, 1, 1e140]))
def test_dense_matrices_of_any_scale(rng, size, scale):
    factor = rng.normal(size=(size, size)) * 10.0 ** -rng.choice([0, 0, 0, 9, 80, 160], size)
    matrix, k = factor.T @ factor + np.diag(rng.random(size)), int(rng.integers(size)) + 1
    values, vectors = direct.direct_eigenpairs(matrix * scale, k)
    np.testing.assert_allclose(values / scale, np.linalg.eigvalsh(matrix)[:k], atol=1e-11)
    np.testing.assert_allclose(matrix @ vectors, vectors * (values / scale), atol=1e-10)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(k), atol=1e-8)


def grid(*shape):
    return smalti.region_graph(np.arange(np.prod(shape)).reshape(shape)).to_scipy()


def star(leaves):
    return smalti.region_graph(
        [
            np.zeros(2 * leaves, int),
            np.dstack([np.arange(leaves) + 1, -np.ones(leaves, int)]).ravel(),
        ]
    ).to_scipy()


HARD = {
    "small grid": lambda: grid(12, 12),
    "grid": lambda: grid(30, 30),
    "cube": lambda: grid(9, 9, 9),
    "path": lambda: grid(1, 900),
    "star": lambda: star(600),
    "twins and a loner": lambda: scipy.sparse.block_diag([grid(20, 20), grid(1, 1), grid(20, 20)]),
    "dust": lambda: scipy.sparse.block_diag([grid(1, 2)] * 300),
    "huge weights": lambda: grid(25, 24) * 1e150,
}


@pytest.mark.parametrize("name", HARD)
@pytest.mark.parametrize("k", [1, 7, 64])
def test_hard_graphs(name, k):
    adjacency = HARD[name]()
    before = adjacency.toarray()
    assert_lowest(smalti.laplacian_basis(adjacency, k), before)
    np.testing.assert_array_equal(adjacency.toarray(), before)


def test_a_list_of_region_graphs(photo):
    graphs = [smalti.region_graph(smalti.slic(photo, n)) for n in (40, 160, 900)]
    threads = threadpoolctl.threadpool_info()
    for graph, basis in zip(graphs, smalti.laplacian_basis(graphs, workers=3), strict=True):
        assert_lowest(basis, graph.to_scipy().toarray())
        np.testing.assert_allclose(
            smalti.laplacian_basis(graph.to_scipy()).vectors, basis.vectors, atol=1e-7
        )
    assert all(library in threadpoolctl.threadpool_info() for library in threads)


def test_projection():
    functions = np.random.default_rng(0).random((12, 3))
    whole, part = (smalti.laplacian_basis(grid(3, 4), k) for k in (12, 5))
    np.testing.assert_allclose(whole.reconstruct(whole.project(functions)), functions)
    np.testing.assert_allclose(part.project(functions), np.linalg.lstsq(part.vectors, functions)[0])
    with pytest.raises(ValueError, match="12 rows"):
        part.project(functions[1:])


def test_a_wrong_answer_is_never_returned(monkeypatch):
    monkeypatch.setattr(direct, "_sparse_pairs", lambda matrix, k, _: (np.zeros(k), np.eye(900, k)))
    with pytest.raises(np.linalg.LinAlgError, match="residual"):
        smalti.laplacian_basis(grid(30, 30), 5)


@pytest.mark.parametrize(
    ("graph", "k", "message"),
    [
        (np.ones((3, 3)), 4, "only 3 nodes"),
        (np.ones((3, 3)), 0, "k must"),
        (np.ones((3, 4)), 1, "square"),
        (np.triu(np.ones((3, 3))), 1, "symmetric"),
        (scipy.sparse.triu(grid(30, 30)), 1, "symmetric"),
        (-np.ones((3, 3)), 1, "negative"),
        (np.full((3, 3), np.nan), 1, "finite"),
    ],
)
def test_bad_graphs_are_named(graph, k, message):
    with pytest.raises(ValueError, match=message):
        smalti.laplacian_basis(graph, k)
