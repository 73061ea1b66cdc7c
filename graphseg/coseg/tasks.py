"""Tasks for a worker pool: sampling the dictionary's images, and describing each image."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...core.devices import check_device
from ...files import bundles
from ...files.output_directory import STATE, OutputDirectory
from ...jobs.inputs import Item, Opened, Reader
from ...jobs.results import stamp_of
from ...jobs.scheduler import Failure, Pending, Task, run
from ...jobs.worker_pool import WorkerPool
from ..superpixels import slic
from .consensus import recipe
from .consensus.fixed_scene import downsample
from .consensus.node import build_basis
from .contact_sheets import preview_of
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
    item_of: Callable[[int], Item], count: int, reader: Reader, crew: WorkerPool
) -> Dictionary | None:
    """Visual words from an even sample of the images, less any that fail. None if all do."""
    step = -(-count // _DICTIONARY_IMAGES)
    for first in range(step):
        sample = (item_of(number)._replace(extra=number) for number in range(first, count, step))
        resized = {
            item.extra: rgb
            for finished in run(_Resizer(reader), sample, crew)
            for item, rgb in finished
            if not isinstance(rgb, Failure)
        }
        if resized:
            return Dictionary.train([resized[n] for n in sorted(resized)], workers=crew.workers)
    return None


@dataclass
class _Fingerprinter(Task):
    """Hashes the model that a worker has."""

    options: CosegmentOptions

    def load(self, item: Item, allowance: float) -> str | None:
        check_device(self.options.device)
        return self.options.fingerprint()


def workers_fingerprint(options: CosegmentOptions, crew: WorkerPool) -> str | None:
    """The model's hash, taken on a worker, since the caller's machine need not have the model."""
    if options.model is None:
        return None
    (((_, outcome),),) = run(_Fingerprinter(options), [Item(options.model)], crew)
    if isinstance(outcome, Failure):
        raise outcome.kind(outcome.message)
    return outcome


class Described(NamedTuple):
    """An image's hash, and its packed record."""

    sha256: str
    record: bytes = b""  # unless it is in the cache


def cache_name(key: str, sha256: str) -> str:
    """Where an output folder keeps the record of an image, under the options' `key`."""
    stamp = stamp_of(key, sha256)
    return f"{STATE}/cache/{stamp[:2]}/{stamp[2:]}"


@dataclass
class Describer(Task):
    """Turns images into records: superpixels, features, a prior and a basis.

    With an `outlet`, records go to its cache, and those that are there are not made again.
    """

    options: CosegmentOptions
    reader: Reader
    outlet: OutputDirectory | None = None
    key: str = ""
    fingerprint: str | None = None  # of the model that `key` stands for

    def __post_init__(self) -> None:
        # On a CPU a batch gains nothing, and its rounding would depend on what else is in it.
        self.batch = 1 if self.options.device == "cpu" else _GPU_BATCH

    def start(self) -> None:
        """Load the model, and check that it is the one that `key` stands for."""
        if self.outlet:
            self.outlet.check_reach()
        check_device(self.options.device)
        self.options.extractor()
        if self.fingerprint and self.fingerprint != self.options.fingerprint():
            raise ValueError(
                f"the workers have different versions of the model {self.options.model}; "
                "give them all the same one, restart them, and run it again"
            )

    def _is_missing(self, sha256: str) -> bool:
        assert self.outlet is not None
        return not bundles.is_whole(self.outlet.path(cache_name(self.key, sha256)))

    def load(self, item: Item, allowance: float) -> Described | Pending:
        """Read an image at working size, unless its record is in the cache."""
        opened: Opened = self.reader.open(item, allowance, self.outlet and self._is_missing)
        if opened.picture is None:
            return Described(opened.sha256)
        rgb = source_of(item, opened.picture).working_copy
        return Pending(rgb.nbytes, (opened.sha256, rgb))

    def finish(self, states: list[tuple[str, np.ndarray]], threads: int) -> list[Described]:
        """Describe a batch of loaded images."""
        extractor = self.options.extractor()
        assert extractor is not None
        batch = extractor.extract([rgb for _, rgb in states])
        return [self._describe(extractor, *s, one) for s, one in zip(states, batch, strict=True)]

    def _describe(
        self,
        extractor: FeatureExtractor[Extracted],
        sha256: str,
        rgb: np.ndarray,
        extracted: Extracted,
    ) -> Described:
        if self.options.by_recipe:
            labels = slic(rgb, recipe.N_SEGMENTS, convert2lab=True, workers=1)
            plain = extractor.recipe_features(rgb, labels, extracted)
            record = record_of(recipe.build_basis(superpixel_image(rgb, labels), *plain))
        else:
            record = record_of(build_basis(extractor.describe(rgb, extracted)))
            record["thumbnail"] = downsample(rgb)
        if self.outlet is None:
            return Described(sha256, bundles.pack(record))
        record["preview"] = preview_of(rgb)
        self.outlet.put(cache_name(self.key, sha256), [bundles.pack(record)], lambda _: True)
        return Described(sha256)
