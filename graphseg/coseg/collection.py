"""From a collection of images to the object that they share."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import numpy as np

from smalti.graphseg.coseg import consensus, recipe
from smalti.graphseg.coseg.backdrop import with_moving_priors
from smalti.graphseg.coseg.classic import Classic
from smalti.graphseg.coseg.deep import DEFAULT_MODEL, Deep
from smalti.graphseg.coseg.dictionary import Dictionary
from smalti.graphseg.coseg.layout import lay_out
from smalti.graphseg.coseg.result import Cosegmentation
from smalti.graphseg.coseg.sources import Source, as_sources
from smalti.graphseg.superpixels import slic
from smalti.kernels.blas import map_items
from smalti.kernels.options import one_of, whole_number, worker_count

_BATCH = 4
_DICTIONARY_IMAGES = 32


def make_reader(
    sources: Sequence[Source],
    features: str,
    model: Any,
    dictionary: Dictionary | None,
    workers: int,
) -> Classic | Deep:
    if one_of(features, "features", ("dinov2", "classic")) == "dinov2":
        if dictionary is not None:
            raise ValueError('dictionary is for features="classic"')
        return Deep(DEFAULT_MODEL if model is None else model)
    if model is not None:
        raise ValueError('model is for features="dinov2"')
    if dictionary is None:
        sample = sources[:: -(-len(sources) // _DICTIONARY_IMAGES)]
        images = map_items(lambda source: source.small, sample, workers)
        dictionary = Dictionary.train(images, workers=workers)
    return Classic(dictionary)


def enrol_all(
    sources: Sequence[Source],
    reader: Classic | Deep,
    by_recipe: bool,
    workers: int,
    progress: Callable[[int], object] | None = None,
) -> list[Any]:
    """A batch at a time, so that only small copies and summaries are ever held together."""

    def enrol(pair: tuple[np.ndarray, Any]) -> Any:
        rgb, seen = pair
        if not by_recipe:
            return consensus.enrol(reader.evidence(rgb, seen))
        labels = slic(rgb, recipe.N_SEGMENTS, workers=1)
        return recipe.enrol(lay_out(rgb, labels), *reader.plain_features(rgb, labels, seen))

    members, size = [], max(_BATCH, 2 * workers)
    for start in range(0, len(sources), size):
        images = map_items(lambda source: source.small, sources[start : start + size], workers)
        members += map_items(enrol, list(zip(images, reader.look(images), strict=True)), workers)
        if progress:
            progress(len(members))
    return members


def cosegment(
    images: Iterable[Any],
    *,
    features: Literal["dinov2", "classic"] = "dinov2",
    model: str | os.PathLike[str] | None = None,
    dictionary: Dictionary | None = None,
    method: Literal["consensus", "recipe"] = "consensus",
    n_neighbors: int | None = None,
    progress: Callable[[int], object] | None = None,
    workers: int | None = None,
) -> Cosegmentation:
    """Find the object that the images share.

    Parameters
    ----------
    images : list of arrays or file paths
        Grey or colour pictures of any sizes. Files are not kept in memory.
    features : {"dinov2", "classic"}
        "dinov2" is far better, and needs the `deep` extra and a download. "classic" needs neither.
    model : str or path, optional
        For "dinov2": a Hugging Face name or a folder, instead of the small model with registers.
    dictionary : Dictionary, optional
        For "classic": the visual words. By default they are trained on the images.
    method : {"consensus", "recipe"}
        "recipe" is the textbook one, a latent eigenvector of the maps. It seldom finds the object.
    n_neighbors : int, optional
        How many like images each is mapped to: by default 10 with "dinov2", 20 with "classic",
        and 5 in the recipe. With 0, each image is segmented alone.
    progress : callable, optional
        Called with the number of images that have been described so far.
    workers : int, optional
        Threads, for all but the network, which uses torch's.

    Examples
    --------
    >>> import skimage.data, smalti
    >>> result = smalti.cosegment(skimage.data.stereo_motorcycle()[:2], features="classic")
    >>> result.masks[0].shape
    (500, 741)
    """
    by_recipe = one_of(method, "method", ("consensus", "recipe")) == "recipe"
    if n_neighbors is not None:
        whole_number(n_neighbors, "n_neighbors", 0)
    sources, workers = as_sources(images), worker_count(workers)
    reader = make_reader(sources, features, model, dictionary, workers)
    if n_neighbors is None:
        n_neighbors = recipe.N_NEIGHBORS if by_recipe else reader.tuning.n_neighbors
    members = enrol_all(sources, reader, by_recipe, workers, progress)
    if by_recipe:
        beliefs, agreement = recipe.agree(members, n_neighbors, workers)
    else:
        if n_neighbors:
            members = with_moving_priors(members, [source.small for source in sources])
        beliefs, agreement = consensus.agree(
            members, reader.tuning._replace(n_neighbors=n_neighbors), workers
        )
    return Cosegmentation(
        sources, [member.layout for member in members], beliefs, agreement, workers
    )
