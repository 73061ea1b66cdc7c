"""Chooses the pairs of images to match, so that their number grows in step with the images'.

References
----------
[1] Arandjelović and Zisserman, "All About VLAD", CVPR 2013.
"""

import itertools
from collections.abc import Callable

import numpy as np

from ..scene.layout import normalize

_ALL_PAIRS_UP_TO = 24
_FOLLOWING, _MOST_SIMILAR = 3, 12
_WORDS, _SAMPLE, _ROUNDS = 64, 20_000, 8


def _sums_by_word(descriptors: np.ndarray, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sum and count of the unit descriptors that are nearest to each word."""
    members = np.eye(len(words), dtype=np.float32)[(descriptors @ words.T).argmax(axis=1)]
    return members.T @ descriptors, members.sum(axis=0)[:, None]


def _similarities(count: int, descriptors_of: Callable[[int], np.ndarray]) -> np.ndarray:
    """The cosines of the images' intra-normalized VLAD vectors [1]."""

    def unit(at: int) -> np.ndarray:
        return normalize(descriptors_of(at) + np.float32(1e-3))

    random = np.random.default_rng(0)
    sample = np.concatenate([random.permutation(unit(a))[: _SAMPLE // count] for a in range(count)])
    if len(sample) < _WORDS:
        return np.zeros((count, count))
    words = random.choice(sample, _WORDS, replace=False)
    for _ in range(_ROUNDS):  # spherical k-means
        sums, counts = _sums_by_word(sample, words)
        words = normalize(sums + 1e-6 * words)
    means, vectors = sums / np.maximum(counts, 1), []
    for at in range(count):
        sums, counts = _sums_by_word(unit(at), words)
        vectors.append(normalize((sums - counts * means).astype(float)).ravel())
    units = normalize(np.array(vectors))
    return units @ units.T


def choose_pairs(count: int, descriptors_of: Callable[[int], np.ndarray]) -> list[tuple[int, int]]:
    """All pairs of a few images. Of many, each with the next few and with the most similar."""
    if count <= _ALL_PAIRS_UP_TO:
        return list(itertools.combinations(range(count), 2))
    ranked = np.argsort(-_similarities(count, descriptors_of), axis=1, kind="stable")
    pairs = {
        (min(at, other), max(at, other))
        for at, similar in enumerate(ranked[:, : _MOST_SIMILAR + 1].tolist())
        for other in (*similar, *range(at + 1, min(at + 1 + _FOLLOWING, count)))
        if other != at
    }
    return sorted(pairs)
