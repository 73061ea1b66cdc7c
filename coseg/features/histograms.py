"""The classic features of a superpixel: mean color, a color histogram and visual words."""

from typing import Literal, cast

import numpy as np
import scipy.ndimage

from ...core.arrays import as_readonly_contiguous, check_no_gradient
from ...core.checks import check_choice
from ...core.devices import asarray_like
from ...core.typing import Array, ArrayLike
from ...files.picture import Picture
from ...graphseg.inputs.labels import check_labels, without_background
from ...graphseg.regions.display import as_rgb
from ...graphseg.regions.reducing import reduce_regions
from ...kernels.coseg.descriptors import color_counts, describe_boxes
from ...kernels.coseg.words import word_counts
from .dictionary import Dictionary, dense_descriptors, gray_of


def _box_words(
    rgb: np.ndarray, labels: np.ndarray, regions: int, dictionary: Dictionary
) -> np.ndarray:
    """Each region's word counts, in its bounding box with the other pixels black."""
    spans = scipy.ndimage.find_objects(labels + 1)
    used = [label for label, span in enumerate(spans) if span]
    corners = [(ys.start, ys.stop, xs.start, xs.stop) for ys, xs in filter(None, spans)]
    boxes = np.array([(*box, label) for box, label in zip(corners, used, strict=True)], np.int64)
    descriptors, sizes = describe_boxes(gray_of(rgb), labels, boxes.reshape(-1, 5))
    counts = np.zeros((regions, len(dictionary.words)), np.int32)
    np.add.at(counts, (np.array(used, int).repeat(sizes), dictionary.nearest_words(descriptors)), 1)
    return counts


def _pooled_words(
    rgb: np.ndarray, labels: np.ndarray, regions: int, dictionary: Dictionary
) -> np.ndarray:
    """Each region's word counts, from the descriptors of the whole image."""
    words = dictionary.nearest_words(dense_descriptors(rgb))
    return word_counts(labels, regions, words, len(dictionary.words))


def histograms(
    rgb: np.ndarray,
    labels: np.ndarray,
    regions: int,
    dictionary: Dictionary,
    encoding: str = "pooled",
    dtype: type = np.float64,
) -> list[np.ndarray]:
    """The regions' normalized color and word histograms, for checked and read-only arrays."""
    count_words = _box_words if encoding == "box" else _pooled_words
    return [
        np.divide(counts, counts.sum(axis=1, keepdims=True), dtype=dtype)
        for counts in (
            color_counts(rgb, labels, regions),
            count_words(rgb, labels, regions, dictionary),
        )
    ]


def superpixel_features(
    image: ArrayLike | Picture,
    labels: ArrayLike,
    dictionary: Dictionary,
    *,
    encoding: Literal["pooled", "box"] = "pooled",
    background: int | None = None,
) -> Array:
    """Each region's mean color, color histogram and visual words.

    They are the mean red, green and blue from 0 to 1; a 36-bin histogram of those values taken as
    one set; and a histogram of visual words. Each histogram sums to 1.

    Parameters
    ----------
    image, labels : array
        A picture and its regions. Other than 8-bit RGB, it is first converted as for drawing.
    dictionary : Dictionary
    encoding : {"pooled", "box"}
        "pooled" describes the picture once, and counts the words under each region. "box" describes
        each region's tightest bounding box, with the other pixels black.
    background : int, optional
        A label to leave out.

    Returns
    -------
    features : (n, 39 + words) float64 array
        A row for each label, of NaN if it has no pixel: 339 numbers, with 300 words.

    Raises
    ------
    ValueError
        If `labels` are not 2-D, or `image` has another height or width.

    Examples
    --------
    >>> import skimage.data, smalti
    >>> image = skimage.data.chelsea()
    >>> dictionary = smalti.coseg.Dictionary.train([image])
    >>> labels = smalti.segment(image, n_regions=5)
    >>> smalti.coseg.superpixel_features(image, labels, dictionary).shape
    (5, 339)
    """
    check_choice(encoding, "encoding", ("pooled", "box"))
    if not isinstance(dictionary, Dictionary):
        raise TypeError("dictionary must be a Dictionary: use Dictionary.train or Dictionary.load")
    check_no_gradient(image, "image")
    checked = check_labels(without_background(labels, background))
    shape = np.shape(cast(Array, image))
    if len(checked.shape) != 2 or shape[:2] != checked.shape:
        raise ValueError(
            f"labels must be 2-D and match the image's shape {shape}, not {checked.shape}"
        )
    regions = checked.raster[0]
    rgb = as_readonly_contiguous(as_rgb(image, regions >= 0))
    means = reduce_regions(regions, rgb, workers=1) / 255
    with np.errstate(invalid="ignore"):
        fractions = histograms(rgb, regions, checked.n_regions, dictionary, encoding)
    return asarray_like(np.hstack([means, *fractions]), image)
