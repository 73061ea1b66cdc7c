import numpy as np

from tests.reference.regions import components, in_raster_order, touching_pairs


def points(levels, scales):
    """Each pixel's channels, then x, y and, in a volume, z."""
    z, y, x = np.indices(levels.shape[:3]) * np.reshape(scales, (3, 1, 1, 1))
    position = np.stack([x, y, z] if len(levels) > 1 else [x, y], axis=-1)
    return np.concatenate([levels, position], axis=-1)


def distances(points, centres, channels, additive):
    squares = (points[..., None, :] - centres) ** 2
    if additive:
        return np.sqrt(squares[..., :channels].sum(-1)) + np.sqrt(squares[..., channels:].sum(-1))
    return np.sqrt(squares.sum(-1))


def samples(size, capacity):
    """Which of a cell's pixels, in raster order, stand for it."""
    count = min(size, capacity)
    order = np.arange(count)
    return ((order + (order + 0.5) * ((5**0.5 - 1) / 2) % 1) * (size / count)).astype(int)


def connect(clusters, centres):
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
                offer = ((centres[cluster_of[a]] - centres[cluster_of[b]]) ** 2).sum(), group[b]
                choices[group[a]] = min(offer, choices.get(group[a], offer))
        if not choices:
            return in_raster_order(np.where(clusters < 0, -1, group[parts]))
        for chooser, (_, chosen) in sorted(choices.items()):
            group[group == chooser] = group[chosen]
