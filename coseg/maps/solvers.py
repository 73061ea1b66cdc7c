"""The ridge regressions that give functional maps, and the matrix of their consistency energy.

There are two solvers, since each suits one device. `solve_batched` makes a few large calls, as a
GPU needs. On one CPU core, for 30 images at k = 32, it takes 1.6 times as long as
`solve_by_source`, or twice with `mu=0`, and rounds differently.
"""

import numpy as np

from ...core.arrays import namespace
from ...core.devices import MAX_MATRICES
from ...core.typing import Array
from ...graphseg.spectral.block_diagonal import BlockDiagonal, Entries, symmetric_part
from ...kernels.runtime.blas import map_items

MAX_ENTRIES_AT_ONCE = 2**25
MIN_RIDGE = 1e-11  # of the features' mean energy; picks the least solution where there are many


def solve_by_source(
    features: np.ndarray,
    values: np.ndarray,
    pairs: np.ndarray,
    mu: float,
    ridge: float,
    workers: int,
) -> np.ndarray:
    """The (E, k, k) maps along sorted `pairs`, with each source image's on one thread."""
    count, k, _ = features.shape
    maps, diagonal = np.empty((len(pairs), k, k)), np.arange(k)
    firsts = pairs[:, 0].searchsorted(np.arange(count + 1))

    def solve_from(source: int) -> None:
        own, outgoing = features[source], range(firsts[source], firsts[source + 1])
        gram = own @ own.T
        gram[diagonal, diagonal] += ridge + max(MIN_RIDGE * gram.trace() / k, 1e-300)
        if mu == 0:  # then every row, toward every target, has the same system
            maps[outgoing] = features[pairs[outgoing, 1]] @ np.linalg.solve(gram, own).T
            return
        for edge in outgoing:
            target, systems = pairs[edge, 1], gram[None].repeat(k, axis=0)
            systems[:, diagonal, diagonal] += mu * (values[source] - values[target, :, None]) ** 2
            maps[edge] = np.linalg.solve(systems, (features[target] @ own.T)[..., None])[..., 0]

    map_items(solve_from, range(count), workers)
    return maps


def solve_batched(
    features: Array, values: Array, pairs: np.ndarray, mu: float, ridge: float
) -> Array:
    """The (E, k, k) maps along `pairs`, by batched solves in NumPy or CuPy."""
    xp, (_, k, columns) = namespace(features), features.shape
    ridges = ridge + xp.maximum(MIN_RIDGE / k * xp.square(features).sum(axis=(1, 2)), 1e-300)
    identity, maps = xp.eye(k), xp.empty((len(pairs), k, k))
    grams = features @ features.swapaxes(1, 2) + ridges[:, None, None] * identity
    systems = k if mu else 1  # for each edge
    step = min(MAX_ENTRIES_AT_ONCE // (k * max(systems * k, columns)), MAX_MATRICES // systems) or 1
    for start in range(0, len(pairs), step):
        source, target = (xp.asarray(side.copy()) for side in pairs[start : start + step].T)
        wanted = features[target] @ features[source].swapaxes(1, 2)
        if mu == 0:  # then every row has the same system
            solved = xp.linalg.solve(grams[source], wanted.swapaxes(1, 2)).swapaxes(1, 2)
        else:
            gaps = values[source][:, None] - values[target][..., None]
            penalized = grams[source][:, None] + (mu * gaps * gaps)[..., None] * identity
            solved = xp.linalg.solve(penalized, wanted[..., None])[..., 0]
        maps[start : start + step] = solved
    if not xp.isfinite(maps).all():  # cuBLAS reports no singular system by itself
        raise np.linalg.LinAlgError("the maps could not be solved; raise ridge")
    return maps


def consistency_matrix(maps: Array, edges: np.ndarray, diagonal: Array) -> BlockDiagonal:
    """`MapNetwork.matrix` on a GPU: W, plus an (N, k) `diagonal`.

    It is the symmetric part of a matrix with −2X at (j, i).
    """
    xp, (count, k) = namespace(maps), diagonal.shape
    source, target = edges.T
    received = xp.asarray(np.bincount(target, minlength=count))
    own = (diagonal + received[:, None])[..., None] * xp.eye(k)
    xp.add.at(own, xp.asarray(source.copy()), maps.swapaxes(1, 2) @ maps)
    values = xp.concatenate([own, -2 * maps])
    firsts = (xp.asarray(np.r_[:count, side] * k)[:, None, None] for side in (target, source))
    rows, columns = (
        xp.broadcast_to(first + within, values.shape).ravel()
        for first, within in zip(firsts, (xp.arange(k)[:, None], xp.arange(k)), strict=True)
    )
    return symmetric_part(Entries(rows, columns, values.ravel()), count * k)
