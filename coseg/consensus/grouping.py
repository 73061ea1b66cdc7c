"""Sorts images by the kind of object that they show, and finds those that show no shared kind."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...kernels.runtime.blas import map_items, single_threaded_blas
from ..features.tokens import normalized
from .node import ImageNode
from .tuning import Tuning

ABSENT = -1
_CHUNK = 512  # images join the clusters this many at a time, and as many clusters are kept
_TRUSTED_SIZES = 2, 7  # a cluster's tightness counts from the one, and fully from the other
_KIND_SHARE, _SURE_SIZE = 0.3, 10  # a kind has this share of the largest's images, or this many
_TYPICAL = 0.85  # of the usual cosine between an object and the rest of its group


class Summaries(NamedTuple):
    """Two unit vectors for each image."""

    objects: np.ndarray  # the mean features of what its prior picks
    scenes: np.ndarray

    @classmethod
    def of(cls, nodes: Sequence[ImageNode], tuning: Tuning, workers: int) -> "Summaries":
        """One pass over the images."""

        def summarize(number: int) -> tuple[np.ndarray, np.ndarray]:
            node = nodes[number]
            weights = node.object_weights(node.salience(tuning))
            return node.features().mean(weights), normalized(node.descriptor.astype(np.float32))

        pairs = map_items(summarize, range(len(nodes)), workers)
        return cls(*map(np.array, zip(*pairs, strict=True)))

    def subset(self, numbers: np.ndarray) -> "Summaries":
        """Those of some of the images."""
        return Summaries(self.objects[numbers], self.scenes[numbers])


def _merge(sums: np.ndarray, sizes: np.ndarray, tuning: Tuning) -> np.ndarray:
    """Average linkage of clusters of unit vectors, while two are of one kind: each one's root."""
    gram, sizes, roots = (sums @ sums.T).astype(float), sizes.astype(float), np.arange(len(sums))
    least, greatest = tuning.kind_cosines

    def linkages(one: int) -> np.ndarray:
        squares = gram.diagonal().clip(1e-12)
        within = (squares - sizes) / (sizes * (sizes - 1)).clip(1)
        within *= np.interp(sizes, _TRUSTED_SIZES, (0, 1))
        needed = (least + tuning.kind_slope * within.clip(max=within[one])).clip(max=greatest)
        is_alike = gram[one] > needed * np.sqrt(squares * squares[one])
        is_alike &= roots == np.arange(len(roots))
        is_alike[one] = False
        return np.where(is_alike, gram[one] / (sizes * sizes[one]), -np.inf)

    table = np.array([linkages(one) for one in range(len(roots))], np.float32)
    while np.isfinite(table.flat[best := table.argmax()]):
        kept, merged = divmod(int(best), len(table))
        gram[kept] += gram[merged]
        gram[:, kept] += gram[:, merged]
        sizes[kept] += sizes[merged]
        roots[roots == merged] = kept
        table[merged] = table[:, merged] = -np.inf
        table[kept] = table[:, kept] = linkages(kept)
    return roots


def _clusters(vectors: np.ndarray, tuning: Tuning) -> np.ndarray:
    """Each vector's cluster, largest first, in time linear in their number. Strays get -1."""
    labels, sums = np.full(len(vectors), -1), np.empty((0, vectors.shape[1]), np.float32)
    sizes: np.ndarray = np.empty(0)
    for first in range(0, len(vectors), _CHUNK):
        chunk = vectors[first : first + _CHUNK]
        labels[first : first + _CHUNK] = len(sums) + np.arange(len(chunk))
        sums, sizes = np.vstack([sums, chunk]), np.concatenate([sizes, np.ones(len(chunk))])
        roots = _merge(sums, sizes, tuning)
        totals = np.bincount(roots, sizes)
        kept = (-totals).argsort(kind="stable")[: min(np.count_nonzero(totals), _CHUNK)]
        members = roots == kept[:, None]
        labels = np.append(np.where(members.any(axis=0), members.argmax(axis=0), -1), -1)[labels]
        sums, sizes = members.astype(np.float32) @ sums, totals[kept]
    return labels


def find_kinds(summaries: Summaries, tuning: Tuning) -> tuple[np.ndarray, np.ndarray]:
    """Each image's nearest kind, and whether it is in the cluster that made that kind.

    Where no cluster is large enough for a kind, all the images are one.
    """
    weights = np.sqrt([1 - tuning.scene_weight, tuning.scene_weight], dtype=np.float32)
    vectors = np.hstack([part * w for part, w in zip(summaries, weights, strict=True) if w])
    with single_threaded_blas():
        labels = _clusters(vectors, tuning)
        sizes = np.bincount(labels[labels >= 0])
        needed = max(2 if len(labels) < 6 else 3, min(_KIND_SHARE * sizes[0], _SURE_SIZE))
        if not (count := np.count_nonzero(sizes >= needed)):
            return np.zeros(len(labels), int), np.zeros(len(labels), bool)
        centers = normalized(np.array([vectors[labels == k].sum(axis=0) for k in range(count)]))
        kinds = (vectors @ centers.T).argmax(axis=1)
    return kinds, kinds == labels


def _others_means(vectors: np.ndarray, is_reference: np.ndarray) -> np.ndarray:
    """For each vector, the mean of the references other than itself."""
    sums = vectors[is_reference].sum(axis=0) - vectors * is_reference[:, None]
    return sums / (is_reference.sum() - is_reference).clip(1)[:, None]


class Matches(NamedTuple):
    """How each image compares with the references of its group."""

    peak: np.ndarray  # its best superpixel's similarity to their objects
    scene: np.ndarray  # its descriptor's similarity to theirs
    usual_peak: float
    usual_scene: float

    @classmethod
    def of(
        cls,
        nodes: Sequence[ImageNode],
        summaries: Summaries,
        is_reference: np.ndarray,
        is_usual: np.ndarray,
        workers: int,
    ) -> "Matches":
        """One pass over a group's images."""
        objects, scenes = (_others_means(part, is_reference) for part in summaries)

        def peak(number: int) -> float:
            return nodes[number].features().similarity(objects[number]).max()

        peaks = np.array(map_items(peak, range(len(nodes)), workers))
        scene = (scenes * summaries.scenes).sum(axis=1)
        usual_peak, usual_scene = (max(np.median(one[is_usual]), 0.05) for one in (peaks, scene))
        return cls(peaks, scene, usual_peak, usual_scene)

    def reaches(self, share: float) -> np.ndarray:
        """Whether each image's peak is above this share of the usual one."""
        return self.peak > share * self.usual_peak

    def is_present(self, tuning: Tuning) -> np.ndarray:
        """Whether each image shows the group's object.

        A weak match may be an odd one of the kind, as a peacock is among ducks. So it is left out
        only if some image with hardly any match shows that the collection has strays.
        """
        shortfall = self.usual_peak - self.peak
        shortfall += tuning.shortfall_scene_weight * (1 - self.scene / self.usual_scene)
        is_kept = (shortfall < tuning.max_shortfall) | (self.scene > tuning.same_scene)
        return is_kept | (is_kept | self.reaches(tuning.stray_peak)).all()


def references(summaries: Summaries, is_member: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The images that stand for a group's object, and those that say what match is usual."""
    if is_member.sum() >= _SURE_SIZE:
        return is_member, is_member
    # A small cluster may be a few near copies, which would set the others too high a bar.
    centrality = summaries.objects @ summaries.objects.sum(axis=0)
    is_central = centrality >= np.quantile(centrality, 0.25)
    return is_central, np.ones(len(is_member), bool)


def without_kinds_of(rejected: list[int], groups: np.ndarray, summaries: Summaries) -> np.ndarray:
    """The groups less those of which a `rejected` image is typical, unless none would be left.

    Rejecting a stray that was taken for one of a kind must not reject that kind.
    """
    is_kept = groups != ABSENT
    for group in set(groups[rejected].tolist()) - {ABSENT}:
        numbers = np.flatnonzero(groups == group)
        objects = summaries.objects[numbers]
        cosines = (objects * _others_means(objects, np.ones(len(numbers), bool))).sum(axis=1)
        if cosines[np.isin(numbers, rejected)].max() >= _TYPICAL * np.median(cosines):
            is_kept[numbers] = False
    return np.where(is_kept, groups, ABSENT) if is_kept.any() else groups


def renumbered(groups: np.ndarray) -> np.ndarray:
    """Int32 groups from 0 with no gaps, the largest first. `ABSENT` stays."""
    kinds, first, sizes = np.unique(groups[groups >= 0], return_index=True, return_counts=True)
    numbers = np.full(groups.max() + 2, ABSENT, np.int32)
    numbers[kinds[np.lexsort([first, -sizes])]] = np.arange(len(kinds))
    return numbers[groups]
