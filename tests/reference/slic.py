import numpy as np

from tests.reference.regions import components, in_raster_order, touching_pairs


def points(levels, scales):
    """Each pixel's channels, then x, y and, in a volume, z."""
    z, y, x = np.indices(levels.shape[:3]) * np.reshape(scales, (3, 1, 1, 1))
    position = np.stack([x, y, z] if len(levels) > 1 else [x, y], axis=-1)
    return np.concatenate([levels, position], axis=-1)


def distances(points, centers, channels, additive):
    squares = (points[..., None, :] - centers) ** 2
    if additive:
        return np.sqrt(squares[..., :channels].sum(-1)) + np.sqrt(squares[..., channels:].sum(-1))
    return np.sqrt(squares.sum(-1))


def samples(size, capacity):
    """Which of a cell's pixels, in raster order, stand for it."""
    count = min(size, capacity)
    order = np.arange(count)
    return ((order + (order + 0.5) * ((5**0.5 - 1) / 2) % 1) * (size / count)).astype(int)


def enforce_connectivity(clusters, centers):
    parts = components(clusters)
    count = parts.max() + 1
    cluster_of = np.zeros(count, int)
    cluster_of[parts] = clusters
    sizes = np.bincount(parts.ravel())
    loose = cluster_of >= 0
    for cluster in np.unique(cluster_of[loose]):
        loose[np.where(cluster_of == cluster, sizes, 0).argmax()] = False

    pairs = touching_pairs(np.where(clusters < 0, -1, parts), 1)
    group = np.arange(count)
    while True:
        choices = {}
        for a, b in [*pairs, *((b, a) for a, b in pairs)]:
            if group[a] != group[b] and loose[group[a]]:
                offer = ((centers[cluster_of[a]] - centers[cluster_of[b]]) ** 2).sum(), group[b]
                choices[group[a]] = min(offer, choices.get(group[a], offer))
        if not choices:
            return in_raster_order(np.where(clusters < 0, -1, group[parts]))
        for chooser, (_, chosen) in sorted(choices.items()):
            group[group == chooser] = group[chosen]


def check_step(points, labels, grid, centers, moved, additive, every_pixel):
    """The first `centers`, the `labels` that they give, and the centers `moved` by one update."""
    inside, channels = labels >= 0, points.shape[-1] - (3 if len(points) > 1 else 2)
    sums, weights = np.zeros(centers.shape), np.zeros(len(centers))
    for cell, ends in enumerate(grid.boxes):
        box = tuple(slice(*pair) for pair in ends)
        own, chosen = points[box][inside[box]], labels[box][inside[box]]
        sampled = samples(len(own), 32 if grid.sizes.max() < 2048 else 64)
        to_mean = np.linalg.norm(own[sampled] - own[sampled].mean(axis=0), axis=1)
        start = np.linalg.norm(own[sampled] - centers[cell], axis=1).argmin()
        np.testing.assert_allclose(centers[cell], own[sampled][start], rtol=1e-5)
        assert to_mean[start] <= to_mean.min() + 0.1

        candidates = grid.neighbors[cell][grid.neighbors[cell] >= 0]
        gaps = distances(own, centers[candidates], channels, additive)
        np.testing.assert_allclose(gaps[chosen[:, None] == candidates], gaps.min(axis=1), atol=0.1)

        voters = np.arange(len(own)) if every_pixel else sampled
        np.add.at(sums, chosen[voters], own[voters] * len(own) / len(voters))
        np.add.at(weights, chosen[voters], len(own) / len(voters))
    np.testing.assert_allclose(moved, sums / weights[:, None], rtol=1e-4, atol=0.05)
