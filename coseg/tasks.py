"""Tasks for a worker pool: sampling the dictionary's images, and describing each image."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..core.devices import check_device
from ..files import bundles
from ..graphseg.superpixels import slic
from ..jobs.inputs import CHANGED, Item, Reader
from ..jobs.scheduler import Failure, Pending, Task, run
from ..jobs.worker_pool import WorkerPool
from .cache import RecordCache
from .consensus import recipe
from .consensus.fixed_scene import downsample
from .consensus.node import build_basis
from .features.dictionary import Dictionary
from .features.protocol import Extracted, FeatureExtractor
from .options import CosegmentOptions
from .records import record_of
from .sources import source_of
from .superpixel_image import superpixel_image

_DICTIONARY_IMAGES = 32
_GPU_BATCH = 16


@dataclass
class _Resizer(Task):
    """Reads an image at working size."""

    reader: Reader

    def load(self, item: Item, allowance: float) -> np.ndarray:
        picture = self.reader.open(item, allowance, None).picture
        assert picture is not None
        return source_of(item, picture).working_copy


def train_dictionary(
    item_of: Callable[[int], Item], count: int, reader: Reader, pool: WorkerPool
) -> Dictionary | None:
    """Visual words from an even sample of the images, less any that fail. None if all do."""
    step = -(-count // _DICTIONARY_IMAGES)
    for first in range(step):
        sample = (item_of(number)._replace(extra=number) for number in range(first, count, step))
        resized = {
            item.extra: rgb
            for finished in run(_Resizer(reader), sample, pool)
            for item, rgb in finished
            if not isinstance(rgb, Failure)
        }
        if resized:
            return Dictionary.train([resized[n] for n in sorted(resized)], workers=pool.workers)
    return None


@dataclass
class _Fingerprinter(Task):
    """Hashes the model that a worker has."""

    options: CosegmentOptions

    def load(self, item: Item, allowance: float) -> str | None:
        check_device(self.options.device)
        return self.options.fingerprint()


def workers_fingerprint(options: CosegmentOptions, pool: WorkerPool) -> str | None:
    """The model's hash, taken on a worker, since the caller's machine need not have the model."""
    if options.model is None:
        return None
    (((_, outcome),),) = run(_Fingerprinter(options), [Item(options.model)], pool)
    if isinstance(outcome, Failure):
        raise outcome.kind(outcome.message)
    return outcome


class Described(NamedTuple):
    """An image's hash, and its packed record."""

    sha256: str
    record: bytes = b""  # unless it is in the cache


class _Loaded(NamedTuple):
    """An image's working copy, with its hash, and its file's path and status if it has one."""

    rgb: np.ndarray
    sha256: str
    path: str | None
    stat: list[int] | None


@dataclass
class Describer(Task):
    """Turns images into records: superpixels, features, a prior and a basis.

    With a `cache`, records go to it, and those that are there are not made again.
    """

    options: CosegmentOptions
    reader: Reader
    cache: RecordCache | None = None
    fingerprint: str | None = None  # of the model that the cache's key stands for

    def __post_init__(self) -> None:
        # On a CPU a batch gains nothing, and its rounding would depend on what else is in it.
        self.batch = 1 if self.options.device == "cpu" else _GPU_BATCH

    def start(self) -> None:
        """Load the model, and check that it is the one that the cache's key stands for."""
        if self.cache:
            self.cache.directory.check_reach()
        check_device(self.options.device)
        self.options.extractor()
        if self.fingerprint and self.fingerprint != self.options.fingerprint():
            raise ValueError(
                f"the workers have different versions of the model {self.options.model}; "
                "give them all the same one, restart them, and run it again"
            )

    def _is_missing(self, sha256: str) -> bool:
        assert self.cache is not None
        return not self.cache.has_features(sha256)

    def load(self, item: Item, allowance: float) -> Described | Pending:
        """Read an image at working size, unless its record is in the cache."""
        opened = self.reader.open(item, allowance, self._is_missing if self.cache else None)
        if opened.picture is None:
            return Described(opened.sha256)
        rgb = source_of(item, opened.picture).working_copy
        return Pending(rgb.nbytes, _Loaded(rgb, opened.sha256, item.path, opened.stat))

    def finish(self, states: list[_Loaded], threads: int) -> list[Described]:
        """Describe a batch of loaded images."""
        extractor = self.options.extractor()
        assert extractor is not None
        batch = extractor.extract([loaded.rgb for loaded in states])
        return [self._describe(extractor, *pair) for pair in zip(states, batch, strict=True)]

    def _describe(
        self, extractor: FeatureExtractor[Extracted], loaded: _Loaded, extracted: Extracted
    ) -> Described:
        rgb, sha256, path, stat = loaded
        if self.options.by_recipe:
            labels = slic(rgb, recipe.N_SEGMENTS, convert2lab=True, workers=1)
            plain = extractor.recipe_features(rgb, labels, extracted)
            record = record_of(recipe.build_basis(superpixel_image(rgb, labels), *plain))
        else:
            record = record_of(build_basis(extractor.describe(rgb, extracted)))
        if self.cache is None:
            return Described(sha256, bundles.pack(record | {"thumbnail": downsample(rgb)}))
        self.cache.put_features(sha256, record, path, stat)
        self.cache.put_colors(sha256, rgb)
        return Described(sha256)


@dataclass
class ColorReader(Task):
    """Measures the colors of images that are described already. An item's `extra` is its hash."""

    reader: Reader
    cache: RecordCache

    def start(self) -> None:
        self.cache.directory.check_reach()

    def load(self, item: Item, allowance: float) -> None:
        picture = self.reader.open(item, allowance, lambda sha256: sha256 == item.extra).picture
        if picture is None:
            raise ValueError(CHANGED)
        self.cache.put_colors(item.extra, source_of(item, picture).working_copy)
