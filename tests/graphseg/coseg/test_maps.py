"""Functional maps, formed and factored, and the neighbor graph that they run along."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from smalti import coseg
from smalti.coseg.maps.factored import RIDGE, FactoredMaps
from tests.reference import spectral as reference
from tests.strategies import GENERATORS


def test_factored_maps_act_as_the_formed_ones():
    rng = np.random.default_rng(0)
    features = (rng.normal(size=(12, 8, 30)) + rng.normal(size=(8, 30))).astype(np.float32)
    network = FactoredMaps(features.__getitem__, rng.random((12, 4)), 3, workers=2)
    whitened = np.array(list(map(network.centered, features))) @ np.linalg.cholesky(network.metric)
    assert np.square(whitened).sum() == pytest.approx(len(features), rel=1e-4)
    formed = coseg.functional_maps(whitened, np.zeros((12, 8)), network.edges, mu=0, ridge=RIDGE)

    held, confidence = rng.normal(size=(12, 8)), rng.random(12)
    sent, agreement = network.send(held)
    held[:, 0] -= held[:, 0].mean()
    np.testing.assert_allclose(agreement, formed.agreement(held), atol=1e-4)
    (source, target), carried = formed.edges.T, formed.carry(held)
    for number, mixed in enumerate(network.average_neighbors(sent, confidence)):
        expected = np.average(carried[target == number], 0, confidence[source[target == number]])
        np.testing.assert_allclose(network.receive(features[number], mixed), expected, atol=1e-4)


def test_the_search_by_cells_finds_most_neighbors_in_little_memory():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(8000, 6)) @ rng.normal(size=(6, 40))
    tracemalloc.start()
    exact, rough = (coseg.neighbor_graph(points, 10, exact=e, workers=2) for e in (True, False))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.isin(exact @ [8000, 1], rough @ [8000, 1]).mean() > 0.95
    assert peak < 8000**2 * 2


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("count", [2, 7, 600])
def test_copies_of_one_image_are_linked_to_others(exact, count):
    edges = coseg.neighbor_graph(np.ones((count, 3)), 5, exact=exact)
    assert (edges[:, 0] != edges[:, 1]).all()
    assert np.bincount(edges[:, 0], minlength=count).min() >= min(5, count - 1)


@pytest.mark.parametrize("count", [1, 2, 6, 700])
def test_neighbor_graph(count):
    points = np.random.default_rng(0).random((count, 3))
    nearest = np.linalg.norm(points[:, None] - points, axis=2).argsort(axis=1)[:, 1:6]
    expected = {
        pair for i, row in enumerate(nearest.tolist()) for j in row for pair in ((i, j), (j, i))
    }
    assert list(map(tuple, coseg.neighbor_graph(points).tolist())) == sorted(expected)


def some_network(rng, count, k, features, **options):
    coefficients, values = rng.normal(size=(count, k, features)), np.sort(rng.random((count, k)))
    edges = coseg.neighbor_graph(rng.random((count, 2)), 2)
    one_way = edges[edges[:, 0] < edges[:, 1]]
    network = coseg.functional_maps(coefficients, values, one_way, workers=3, **options)
    np.testing.assert_array_equal(network.edges, edges)
    return coefficients, values, network


@settings(max_examples=60)
@given(
    GENERATORS,
    st.integers(1, 6),
    st.sampled_from([2, 20]),
    st.sampled_from([0, 0.5, 20]),
    st.sampled_from([0, 0.1]),
)
def test_maps_against_least_squares(rng, k, features, mu, ridge):
    coefficients, values, network = some_network(rng, 4, k, features, mu=mu, ridge=ridge)
    for (i, j), found in zip(network.edges, network.maps, strict=True):
        expected = reference.functional_map(
            coefficients[i], coefficients[j], values[i], values[j], mu, ridge
        )
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3 if features < k else 1e-6)


@pytest.mark.parametrize(("count", "k"), [(1, 4), (2, 3), (7, 5), (40, 12)])
def test_consistency_and_latent_functions(count, k):
    rng = np.random.default_rng(0)
    _, values, network = some_network(rng, count, k, 20)
    w = reference.consistency_matrix(
        dict(zip(map(tuple, network.edges), network.maps, strict=True)), count, k
    )
    functions = rng.normal(size=(count, k))
    assert network.energy(functions) == pytest.approx(functions.ravel() @ w @ functions.ravel())
    for smoothness in (0, 0.1):
        expected = w + smoothness * np.diag(values.ravel())
        np.testing.assert_allclose(
            network.matrix(smoothness=smoothness).toarray(), expected, atol=1e-12
        )
        lowest, latent = network.latent_functions(3, smoothness=smoothness)
        np.testing.assert_allclose(lowest, np.linalg.eigvalsh(expected)[:3], atol=1e-8)
        np.testing.assert_allclose(
            expected @ latent.reshape(-1, 3), latent.reshape(-1, 3) * lowest, atol=1e-6
        )


def test_equal_images_have_identity_maps_and_agree():
    features = np.random.default_rng(0).random((4, 9))
    network = coseg.functional_maps([features] * 3, [np.arange(4)] * 3, [(0, 1)])
    np.testing.assert_allclose(network.maps, [np.eye(4)] * 2, atol=1e-8)
    np.testing.assert_allclose(
        network.agreement([[5, 1, 0, 0], [9, 1, 1, 0], [0, 0, 0, 1]]), [0.5**0.5, 0.5**0.5, 1]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([np.ones((3, 5)), np.ones((2, 5))], np.ones((2, 3)), [(0, 1)]), "one k"),
        ((np.ones((2, 3, 5)), np.ones((2, 4)), [(0, 1)]), "eigenvalues"),
        ((np.ones((2, 3, 5)), np.ones((2, 3)), [(0, 2)]), "edges"),
        ((np.full((2, 3, 5), np.nan), np.ones((2, 3)), [(0, 1)]), "NaN"),
    ],
)
def test_bad_map_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        coseg.functional_maps(*arguments)
