import numpy as np


def laplacian(adjacency):
    degrees = adjacency.sum(axis=1)
    scales = np.divide(1, np.sqrt(degrees), out=np.zeros(len(degrees)), where=degrees > 0)
    return np.diag(degrees > 0) - scales[:, None] * adjacency * scales


def functional_map(source, target, source_values, target_values, mu, ridge=0):
    """The whole objective as one least-squares problem in the entries of X."""
    k = len(source)
    commutator = np.kron(np.eye(k), np.diag(source_values)) - np.kron(
        np.diag(target_values), np.eye(k)
    )
    system = np.vstack(
        [np.kron(np.eye(k), source.T), mu**0.5 * commutator, ridge**0.5 * np.eye(k * k)]
    )
    wanted = np.concatenate([target.ravel(), np.zeros(2 * k * k)])
    return np.linalg.lstsq(system, wanted)[0].reshape(k, k)


def consistency_matrix(maps, count, k):
    """W, block by block, from {(i, j): X_ij} with every edge both ways."""
    blocks = np.zeros((count, count, k, k))
    for (i, j), forward in maps.items():
        blocks[i, i] += np.eye(k) + forward.T @ forward
        blocks[i, j] = -(maps[j, i] + forward.T)
    return blocks.swapaxes(1, 2).reshape(count * k, count * k)
