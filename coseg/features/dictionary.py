"""A bag-of-visual-words dictionary over dense gradient descriptors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike

import numpy as np

from ...core.arrays import as_readonly_contiguous, check_array, check_no_gradient
from ...core.checks import check_int
from ...core.devices import asarray_like
from ...core.threads import check_workers
from ...core.typing import Array, ArrayLike
from ...files.picture import Picture
from ...graphseg.regions.display import as_rgb
from ...kernels.coseg.descriptors import LENGTH, describe_boxes
from ...kernels.coseg.words import nearest_words
from ...kernels.runtime.blas import map_items
from ..kmeans import kmeans

DICTIONARY_FORMAT = "dictionary", 1
_SAMPLES_PER_WORD, _ITERATIONS = 50, 8
_BATCH = 4096  # descriptors for one thread
_NO_LABELS = as_readonly_contiguous(np.empty((0, 0), np.int32))


def gray_of(rgb: np.ndarray) -> np.ndarray:
    """The float32 luma of an RGB image."""
    return as_readonly_contiguous(rgb @ np.array([0.299, 0.587, 0.114], np.float32))


def dense_descriptors(image: ArrayLike | Picture) -> Array:
    """An upright SURF-like descriptor at every fourth pixel, of the 16×16 around it.

    Returns
    -------
    descriptors : (rows, columns, 64) float32 array

    Raises
    ------
    ValueError
        If `image` has NaN or infinity.

    Examples
    --------
    >>> import skimage.data, smalti
    >>> smalti.coseg.dense_descriptors(skimage.data.coffee()).shape[-1]
    64
    """
    check_no_gradient(image, "image")
    gray = gray_of(as_rgb(image))
    height, width = gray.shape
    descriptors, _ = describe_boxes(gray, _NO_LABELS, np.array([[0, height, 0, width, -1]]))
    return asarray_like(descriptors.reshape(-(-height // 4), -1, LENGTH), image)


@dataclass(frozen=True, eq=False, repr=False)
class Dictionary:
    """Visual words: the (n, 64) float32 centers of clusters of `dense_descriptors`."""

    words: np.ndarray

    def __post_init__(self) -> None:
        words = check_array(self.words, "words").astype(np.float32)
        if words.shape[1:] != (LENGTH,) or words.size == 0 or not np.isfinite(words).all():
            raise ValueError(f"words must be (n, {LENGTH}) finite numbers, not shape {words.shape}")
        object.__setattr__(self, "words", words)

    def __repr__(self) -> str:
        return f"<Dictionary of {len(self.words)} words>"

    @classmethod
    def train(
        cls,
        images: Sequence[ArrayLike],
        n_words: int = 300,
        *,
        seed: int = 0,
        workers: int | None = None,
    ) -> "Dictionary":
        """Run k-means on a sample of descriptors that is drawn evenly from the images.

        Returns
        -------
        Dictionary
        """
        n_words, workers = check_int(n_words, "n_words", 1), check_workers(workers)
        if len(images) == 0:
            raise ValueError("images is empty")
        each = -(-n_words * _SAMPLES_PER_WORD // len(images))

        def draw(number: int) -> np.ndarray:
            descriptors = np.asarray(dense_descriptors(images[number])).reshape(-1, LENGTH)
            return np.random.default_rng([seed, number]).choice(
                descriptors, each, replace=each > len(descriptors)
            )

        sample = np.concatenate(map_items(draw, range(len(images)), workers))
        batches = np.array_split(sample, -(-len(sample) // _BATCH))

        def assign(words: np.ndarray) -> np.ndarray:
            return np.concatenate(map_items(partial(nearest_words, words=words), batches, workers))

        first = np.random.default_rng(seed).choice(sample, n_words, replace=False)
        return cls(kmeans(sample, first, assign, _ITERATIONS, keep_empty=True))

    def nearest_words(self, descriptors: ArrayLike) -> np.ndarray:
        """The number of the nearest word to each (..., 64) descriptor.

        Returns
        -------
        words : (...) integer array
        """
        array = check_array(descriptors, "descriptors")
        if array.shape[-1:] != (LENGTH,):
            raise ValueError(f"descriptors must be (..., {LENGTH}), not shape {array.shape}")
        return nearest_words(array.reshape(-1, LENGTH), self.words).reshape(array.shape[:-1])

    def encode(self, image: ArrayLike | Picture) -> Array:
        """The share of a whole image's descriptors that is nearest to each word.

        Returns
        -------
        histogram : (n,) float64 array
            It sums to 1.
        """
        words = self.nearest_words(dense_descriptors(image)).ravel()
        return asarray_like(np.bincount(words, minlength=len(self.words)) / len(words), image)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a `.npz` file, which `load` reads."""
        from ...files.write.saving import write_arrays

        write_arrays(path, *DICTIONARY_FORMAT, words=self.words)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Dictionary":
        """Read a file that `save` wrote.

        Returns
        -------
        Dictionary
        """
        from ...files.write.saving import read_arrays

        return cls(read_arrays(path, *DICTIONARY_FORMAT)["words"])
