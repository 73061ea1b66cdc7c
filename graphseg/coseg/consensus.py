"""Finds the function that a collection agrees on: high on the shared object, and low elsewhere.

Each image starts from a prior of its own. In each round, every image's belief is carried along the
functional maps to its neighbours, which mix what they receive with their prior, and snap the result
to their colour edges.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.special import expit

from smalti.graphseg.coseg.gist import neighbor_graph
from smalti.graphseg.coseg.layout import Layout
from smalti.graphseg.coseg.maps import MapNetwork, functional_maps
from smalti.graphseg.graph import squared_gaps
from smalti.graphseg.spectral.laplacian import laplacian_basis
from smalti.kernels.blas import map_items

N_SEGMENTS = 500
_OWN_VOTES = 3  # an image trusts itself as much as this many neighbours
_BASIS_SIZE = 64
_WEAKEST_LINK = 0.01  # keeps each image's graph connected
_WHITENING_FLOOR, _RIDGE = 0.03, 0.003  # shares of the features' energy
_SHARPNESS, _SNAP_STEPS = 8.0, 5
_COLOUR_REACH, _SPACE_REACH = 6.0, 0.35


class Tuning(NamedTuple):
    """What differs between kinds of features. A cut runs from the backdrop, 0, to the object, 1."""

    prior_cut: float
    carried_cut: float
    prior_share: float
    colour_pull: float  # toward nearby superpixels of a like colour
    rounds: int
    n_neighbors: int
    edge_pull: float = 6.0  # toward neighbours that no colour edge parts


class Evidence(NamedTuple):
    layout: Layout
    features: np.ndarray  # one row for each superpixel
    unlikeness: np.ndarray  # across each edge, in any unit
    prior: np.ndarray  # higher on what seems to be an object, in any unit
    scene: np.ndarray  # describes the whole image


class Member(NamedTuple):
    """What the rounds need of an image. The basis is orthonormal under `mass`, which sums to 1."""

    layout: Layout
    prior: np.ndarray
    scene: np.ndarray
    links: Any
    mass: np.ndarray
    basis: np.ndarray  # its first function is the constant 1
    eigenvalues: np.ndarray
    coefficients: np.ndarray


def _relative(values: np.ndarray, typical: float) -> np.ndarray:
    return values / max(typical, 1e-9)


def enrol(evidence: Evidence) -> Member:
    """Give the image a basis whose functions are smooth within its objects."""
    layout, graph = evidence.layout, evidence.layout.graph
    gaps = squared_gaps(layout.colours, graph.edges)
    unlike = _relative(evidence.unlikeness, evidence.unlikeness.mean()) + 1.5 * _relative(
        gaps, gaps.mean()
    )
    adjacency = graph.to_scipy(graph.boundary_length * (np.exp(-unlike) + _WEAKEST_LINK))
    spectrum, mass = (
        laplacian_basis(adjacency, _BASIS_SIZE, workers=1),
        adjacency.sum(axis=1) / adjacency.sum(),
    )
    basis, mass = (
        (spectrum.vectors / np.sqrt(mass)[:, None]).astype(np.float32),
        mass.astype(np.float32),
    )
    links = graph.to_scipy(graph.boundary_length * np.exp(-_relative(gaps, 8 * np.median(gaps))))
    links.data /= np.bincount(graph.edges.ravel(), graph.boundary_length.repeat(2)).repeat(
        np.diff(links.indptr)
    )
    coefficients = (basis.T * mass) @ evidence.features.astype(np.float32, copy=False)
    is_blank = np.ptp(graph.mean, axis=0).max() < 1
    prior = np.zeros(len(mass)) if is_blank else layout.levelled(evidence.prior)
    return Member(layout, prior, evidence.scene, links, mass, basis, spectrum.values, coefficients)


def _connect(members: Sequence[Member], n_neighbors: int, workers: int) -> MapNetwork:
    """Maps on whitened features, in which what every image's backdrop has counts for little."""
    features = np.stack([member.coefficients for member in members])
    features[:, 0] -= features[:, 0].mean(axis=0)
    rows = features.reshape(-1, features.shape[2])
    energies, axes = np.linalg.eigh((rows.T @ rows).astype(float))
    floored = energies + _WHITENING_FLOOR * energies.sum() + 1e-12
    scales = np.sqrt(len(members) / floored / max((energies / floored).sum(), 1e-12))
    edges = neighbor_graph([member.scene for member in members], n_neighbors)
    eigenvalues = [member.eigenvalues for member in members]
    whitened = features @ (axes * scales).astype(np.float32)
    return functional_maps(whitened, eigenvalues, edges, mu=0, ridge=_RIDGE, workers=workers)


def _snap(tuning: Tuning, pair: tuple[Member, np.ndarray]) -> np.ndarray:
    """Mean-field steps on the superpixels. Takes margins above the cut, and gives probabilities."""
    member, margins = pair
    if not member.prior.any():  # a blank image
        return np.zeros(len(margins))
    likeness = member.layout.likeness(_COLOUR_REACH, _SPACE_REACH) if tuning.colour_pull else None
    own = log_odds = _SHARPNESS * margins
    for _ in range(_SNAP_STEPS):
        votes = np.tanh(log_odds / 2)
        log_odds = own + tuning.edge_pull * (member.links @ votes)
        if likeness is not None:
            log_odds += tuning.colour_pull * (likeness @ votes.astype(np.float32))
    return expit(log_odds)


def _carry(
    members: Sequence[Member], network: MapNetwork, beliefs: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """What each image receives from its neighbours, and how well theirs match what it sends."""
    (source, target), count = network.edges.T, len(members)
    held = np.array(
        [(m.mass * belief) @ m.basis for m, belief in zip(members, beliefs, strict=True)]
    )
    held[:, 0] -= held[:, 0].mean()
    agreement = network.agreement(held)
    # An image that the others contradict has little say.
    say = agreement[source].clip(0.05) ** 2
    mixing = scipy.sparse.coo_array(
        (say / np.bincount(target, say)[target], (target, np.arange(len(say)))), (count, len(say))
    )
    return mixing @ network.carry(held), agreement


def agree(
    members: Sequence[Member], tuning: Tuning, workers: int
) -> tuple[list[np.ndarray], np.ndarray]:
    """Each superpixel's probability of being the object, and each image's agreement."""
    snap, priors = partial(_snap, tuning), [member.prior - tuning.prior_cut for member in members]
    beliefs = map_items(snap, list(zip(members, priors, strict=True)), workers)
    if tuning.n_neighbors == 0 or len(members) == 1:
        return beliefs, np.ones(len(members))
    network = _connect(members, tuning.n_neighbors, workers)
    degrees = np.bincount(network.edges[:, 1])
    shares = (1 - tuning.prior_share) * degrees / (degrees + _OWN_VOTES)
    for _ in range(tuning.rounds):
        received, _ = _carry(members, network, beliefs)
        carried = [m.basis @ row for m, row in zip(members, received, strict=True)]
        lows, highs = np.transpose(
            [m.layout.two_levels(y) for m, y in zip(members, carried, strict=True)]
        )
        # The object's level is the collection's, so an image without it can come out empty.
        spans = np.maximum(np.median(highs) - lows, np.median(highs - lows) / 2).clip(1e-9)
        margins = [
            share * ((y - low) / span - tuning.carried_cut) + (1 - share) * prior
            for y, low, span, share, prior in zip(carried, lows, spans, shares, priors, strict=True)
        ]
        beliefs = map_items(snap, list(zip(members, margins, strict=True)), workers)
    return beliefs, _carry(members, network, beliefs)[1]
