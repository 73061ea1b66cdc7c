"""Trials of co-segmentation on MSRC's and PASCAL's classes. Each image is described once."""

import hashlib
import itertools
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import distance_transform_edt
from sklearn.metrics import adjusted_rand_score

from benchmarks.data import collection
from smalti import coseg, metrics
from smalti.core.threads import default_workers
from smalti.coseg.clicks import grow_marks
from smalti.coseg.consensus.grouping import Summaries
from smalti.coseg.cosegment import describe_all
from smalti.coseg.examples import check_example
from smalti.coseg.options import check_options
from smalti.coseg.outline.refinement import min_cover_for
from smalti.coseg.records import LAYOUT, StoredNodes, mosaic_of, tokens_of
from smalti.coseg.result import CoarseMask, find_outline
from smalti.coseg.solving import find_groups, solve
from smalti.coseg.sources import as_sources
from smalti.files import bundles
from smalti.jobs.worker_pool import open_pool

DATA_SETS = ("msrc", "pascal")
PAIRS_PER_CLASS = 10
WORKERS = default_workers()


@dataclass
class Sample:
    """An image, its true mask, and its record."""

    pixels: np.ndarray
    truth: np.ndarray
    record: dict

    def marks(self, example):
        given = check_example(example, self.truth.shape, "example")
        return grow_marks(given, *as_sources([self.pixels]), tokens_of(self.record))

    def counts(self, labels):
        """The true object's pixels in each superpixel, and all its pixels."""
        enlarged = Image.fromarray(labels).resize(self.truth.shape[::-1], Image.Resampling.NEAREST)
        flat, count = np.ravel(enlarged), labels.max() + 1
        return np.bincount(flat, self.truth.ravel(), count), np.bincount(flat, None, count)


def nodes_of(samples):
    return StoredNodes(lambda number: samples[number].record, len(samples))


def groups_of(samples, tuning):
    nodes = nodes_of(samples)
    return find_groups(nodes, Summaries.of(nodes, tuning, WORKERS), tuning, WORKERS)


def side_by_side(left, right):
    """Two arrays in a row, the right one at the left one's height."""
    size = round(right.shape[1] * len(left) / len(right)), len(left)
    return np.hstack([left, np.asarray(Image.fromarray(right).resize(size))])


class Trials:
    """The classes as `Sample`s, by names like "msrc/cow", and the measures taken on them."""

    def __init__(self, data, features, cache=None, model=None):
        self.options = check_options(features, model, None, "consensus", None, "cpu")
        self._cache = cache and Path(cache) / f"{Path(model or features).name}-{LAYOUT}"
        self._pictures = {
            f"{name}/{path.parent.name}": collection(path.parent)
            for name in DATA_SETS
            for path in sorted((data / name).glob("*/images"))
        }
        if not self._pictures:
            raise SystemExit(f"found no classes in {data / DATA_SETS[0]} or {data / DATA_SETS[1]}")
        if self.options.needs_dictionary:
            some = [image for images, _ in self._pictures.values() for image in images[:3]]
            self.options = self.options._replace(dictionary=coseg.Dictionary.train(some))
        self.classes = {
            name: [self.describe(*pair) for pair in zip(*pairs, strict=True)]
            for name, pairs in self._pictures.items()
        }

    def describe(self, pixels, truth):
        path = self._cache and self._cache / hashlib.sha256(pixels.tobytes()).hexdigest()
        if path and bundles.is_whole(path):
            return Sample(pixels, truth > 0, bundles.load(path))
        with open_pool(None, 1, None) as pool:
            record = describe_all(as_sources([pixels]), self.options, pool).record(0)
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(bundles.pack(record))
        return Sample(pixels, truth > 0, record)

    def peers(self, name):
        """The other classes of its data set, from the next one on."""
        own = [other for other in self.classes if other.split("/")[0] == name.split("/")[0]]
        return own[own.index(name) + 1 :] + own[: own.index(name)]

    @cached_property
    def pairs(self):
        """For each class, its pictures beside the next class's, on alternate sides."""
        pairs = {}
        for name, samples in self.classes.items():
            pairs[name] = []
            others = self.classes[self.peers(name)[0]][::-1]
            for number, (own, other) in enumerate(zip(samples[::2], others[::2], strict=False)):
                order = slice(None, None, 1 if number % 2 else -1)
                pixels = side_by_side(*[own.pixels, other.pixels][order])
                truth = side_by_side(*[own.truth, np.zeros_like(other.truth)][order])
                if number < PAIRS_PER_CLASS:
                    pairs[name].append(self.describe(pixels, truth))
        return pairs

    def masks(self, samples, tuning, examples=None):
        """What `cosegment` gives: the masks, and the groups."""
        marks = {number: samples[number].marks(one) for number, one in (examples or {}).items()}
        solution = solve(nodes_of(samples), self.options._replace(tuning=tuning), marks, WORKERS)
        cover = min_cover_for(is_classic=self.options.model is None, is_steered=bool(marks))
        drafts = (
            CoarseMask(mosaic_of(sample.record), probability, marks.get(number), cover)
            for number, (sample, probability) in enumerate(
                zip(samples, solution.probabilities, strict=True)
            )
        )
        masks = [
            find_outline(sample.pixels, None, draft, WORKERS).scores > 0.5
            for sample, draft in zip(samples, drafts, strict=True)
        ]
        return masks, solution.groups

    def failures_found(self, samples, tuning, jaccards):
        """The share of the worst fifth of the masks that is in the lowest third by agreement."""
        options = self.options._replace(tuning=tuning)
        lowest = solve(nodes_of(samples), options, {}, WORKERS).agreement.argsort()
        worst = np.argsort(jaccards)[: round(len(samples) / 5)]
        return np.isin(worst, lowest[: round(len(samples) / 3)]).mean()

    def jaccards(self, samples, tuning, examples=None):
        masks = self.masks(samples, tuning, examples)[0]
        return np.array([metrics.jaccard(m, s.truth) for m, s in zip(masks, samples, strict=True)])

    def steered(self, samples, tuning, example=0, click=False):
        """The mean Jaccard index of the others, given one image's mask or its innermost pixel."""
        given = samples[example].truth
        if click:
            depth = distance_transform_edt(np.pad(given, 1))[1:-1, 1:-1]
            given = [np.unravel_index(depth.argmax(), depth.shape)]
        return np.delete(self.jaccards(samples, tuning, {example: given}), example).mean()

    def with_outliers(self, name, size, seed):
        """Some of a class, and a quarter as many from the other classes in turn."""
        rng, peers = np.random.default_rng(seed), self.peers(name)
        own = [self.classes[name][at] for at in rng.permutation(len(self.classes[name]))[:size]]
        pools = [self.classes[peer] for peer in rng.permutation(peers)]
        orders = [[pool[at] for at in rng.permutation(len(pool))] for pool in pools]
        return own, list(itertools.chain(*zip(*orders, strict=False)))[: len(own) // 4]

    def presence(self, name, tuning):
        """The shares of outliers left out, and of the class kept, in six collections."""
        dropped, kept = [], []
        for seed, size in enumerate((None, 24, 20, 16, 12, 12)):
            own, others = self.with_outliers(name, size, seed)
            groups = groups_of(own + others, tuning)
            kept += list(groups[: len(own)] >= 0)
            dropped += list(groups[len(own) :] < 0)
        return np.mean(dropped), np.mean(kept)

    def mixtures(self):
        """Every two classes of a data set, and every third three."""
        for data_set in DATA_SETS:
            names = [name for name in self.classes if name.startswith(data_set)]
            yield from itertools.combinations(names, 2)
            yield from list(itertools.combinations(names, 3))[::3]

    def rand_index(self, names, tuning):
        """The adjusted Rand index of `groups`, on 12 to 24 images of each class."""
        rng = np.random.default_rng([list(self.classes).index(name) for name in names])
        chosen = [
            (name, self.classes[name][at])
            for name in names
            for at in rng.permutation(len(self.classes[name]))[: rng.integers(12, 25)]
        ]
        kinds, samples = zip(*chosen, strict=True)
        return adjusted_rand_score(kinds, groups_of(samples, tuning))


def by_data_set(scores):
    """The mean in each data set, of scores by class or by tuples of classes."""
    return [
        np.mean(
            [score for key, score in scores.items() if np.ravel(key)[0].startswith(name)], axis=0
        )
        for name in DATA_SETS
    ]
