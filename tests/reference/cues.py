import itertools

import numpy as np

from tests.reference.color import OUTSIDE


def noise(levels, pixels):
    """From the 2×2 squares at the flat indices `pixels`."""
    twists = []
    for z, y, x in zip(*np.unravel_index(pixels, levels.shape[:3]), strict=True):
        square = levels[z, y : y + 2, x : x + 2].astype(int)
        if square.shape[:2] == (2, 2) and np.all(square != OUTSIDE):
            twists.append(abs(square[0, 0] - square[0, 1] - square[1, 0] + square[1, 1]))
    return np.sort(twists, axis=0)[len(twists) // 2] / (1.349 * 40.96) if twists else 0


def sketch(levels, block):
    shape = [-(-size // side) for size, side in zip(levels.shape, block, strict=False)]
    out = np.full(shape, np.nan)
    for place in np.ndindex(*shape):
        values = levels[tuple(slice(i * n, (i + 1) * n) for i, n in zip(place, block, strict=True))]
        if np.any(values != OUTSIDE):
            out[place] = values[values != OUTSIDE].mean() / 40.96
    return out


def _shifted(values, offset, fill=np.nan):
    padded = np.pad(values, 2, constant_values=fill)
    return np.roll(padded, -np.array(offset), (0, 1, 2))[2:-2, 2:-2, 2:-2]


def _axes(values):
    return [step for step, size in zip(np.eye(3, dtype=int), values.shape, strict=True) if size > 1]


def _or(values, fallback):
    return np.where(np.isnan(values), fallback, values)


def roughness_bins(values):
    """As real numbers: their floors are the bins."""
    steps = _axes(values)
    if len(steps) > 1:
        steps += [steps[-2] - steps[-1], steps[-2] + steps[-1]]
    change = sum(
        (_or(abs(_shifted(values, step) - values), 0) for step in steps), np.zeros(values.shape)
    )
    fraction, exponent = np.frexp(1 + change * 4 / max(len(steps), 1))
    return np.minimum((exponent + 2 * fraction - 2) * 1.2, 7.5)


def boundary_steps(values, labels, edges):
    smooth = values
    for step in _axes(values):
        smooth = (smooth + sum(_or(_shifted(smooth, s), smooth) for s in (step, -step))) / 3
    sums = np.zeros((len(edges), 3))
    for step in _axes(values):
        other, sharp = _shifted(labels, step, -1), abs(_shifted(values, step) - values)
        after = _or(_shifted(smooth, 2 * step), _shifted(smooth, step))
        wide = abs(after - _or(_shifted(smooth, -step), smooth))
        for row, (i, j) in zip(sums, edges, strict=True):
            across = ((labels == i) & (other == j)) | ((labels == j) & (other == i))
            row += across.sum(), sharp[across].sum(), wide[across].sum()
    return sums


def color_histogram(color):
    tents = [
        np.maximum(
            0,
            1
            - abs(np.clip(value, -reach, reach) - np.linspace(-reach, reach, bins))
            * (bins - 1)
            / (2 * reach),
        )
        for value, reach, bins in zip(color, (50, 30, 15), (6, 4, 2), strict=True)
    ]
    return [a * b * c for a, b, c in itertools.product(*tents)]


def edge_cues(region_sums, edges, edge_sums):
    area, length = region_sums[:, 56], edge_sums[:, 0]
    means = region_sums / area[:, None]
    perimeter = np.bincount(edges.ravel(), length.repeat(2), len(area))

    def distance(rows):
        return np.linalg.norm(rows[edges[:, 0]] - rows[edges[:, 1]], axis=1)

    sizes = [
        distance(means[:, 57:]) + 5,
        area[edges].prod(axis=1) / area[edges].sum(axis=1),
        area[edges].max(axis=1),
        length,
        perimeter[edges].min(axis=1),
        *(edge_sums[:, 1:].T / length),
    ]
    return np.vstack(
        [distance(means[:, :48] ** 0.5), distance(means[:, 48:56] ** 0.5), np.log(sizes)]
    )


def check_texture(counts, values, labels):
    bins = roughness_bins(values)
    # Rounding may put a pixel on either side of a bin's edge.
    for slack, compare in ((1e-4, np.greater_equal), (-1e-4, np.less_equal)):
        expected = np.zeros(counts.shape)
        np.add.at(expected, (labels[labels >= 0], (bins[labels >= 0] + slack).astype(int)), 1)
        assert compare(counts.cumsum(axis=1), expected.cumsum(axis=1)).all()


def token_cues(areas, tokens, edges):
    """For (regions, layers, width) mean tokens: (4 * layers, edges) logarithms."""
    is_swapped = areas[edges[:, 0]] > areas[edges[:, 1]]
    small, large = tokens[np.where(is_swapped[:, None], edges[:, ::-1], edges).T]
    lengths = np.linalg.norm([small, large], axis=3)
    cosines = (small * large).sum(axis=2) / lengths.prod(axis=0)
    cues = [((small - large) ** 2).sum(axis=2), 1 - cosines, *(1 - lengths**2)]
    return np.log(np.transpose(cues, (2, 0, 1)) + 0.02).reshape(4 * tokens.shape[1], len(edges))
