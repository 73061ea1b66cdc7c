import numpy as np


def energy(labels, edges, costs):
    return costs[labels[edges[:, 0]] != labels[edges[:, 1]]].sum()


def attractions(labels, edges, costs):
    """The summed costs between each two clusters."""
    sums = np.zeros((labels.max() + 1,) * 2)
    np.add.at(sums, tuple(labels[edges].T), costs)
    np.fill_diagonal(sums, 0)
    return sums + sums.T


def contract_additively(nodes, edges, costs):
    """Each node's cluster, named by its least node."""
    labels = np.arange(nodes)
    while (sums := attractions(labels, edges, costs)).max() > 0:
        one, other = np.unravel_index(sums.argmax(), sums.shape)
        labels[labels == max(one, other)] = min(one, other)
    return labels


def best_single_move(labels, edges, costs):
    """The least energy after one node moves to any cluster, or to a new one."""
    nodes = np.arange(len(labels))
    return min(
        energy(np.where(nodes == node, target, labels), edges, costs)
        for node in nodes
        for target in [-1, *np.unique(labels)]
    )
