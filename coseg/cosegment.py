"""`cosegment`: describes each image, finds the consensus, and returns the masks."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal

from ..core.checks import check_int
from ..core.devices import check_device, device_of
from ..files import bundles
from ..jobs.inputs import Item, Reader, array_item
from ..jobs.scheduler import Failure, run
from ..jobs.worker_pool import WorkerPool, open_pool
from .clicks import grow_marks
from .examples import Example, Marks, check_example
from .features.dictionary import Dictionary
from .options import CosegmentOptions, check_options
from .outline.refinement import min_cover_for
from .records import StoredNodes, mosaic_of, tokens_of
from .result import CoarseMask, Cosegmentation
from .solving import solve
from .sources import ImageInput, ImageSource, as_sources
from .tasks import Describer, train_dictionary


def describe_all(
    sources: Sequence[ImageSource],
    options: CosegmentOptions,
    pool: WorkerPool,
    progress: Callable[[int], object] | None = None,
) -> StoredNodes:
    """Describe the images into memory. The first that fails raises its error."""
    reader = Reader()

    def item_of(number: int) -> Item:
        given, name = sources[number].given, sources[number].name
        item = Item(name, given) if isinstance(given, str) else array_item(name, given, reader)
        return item._replace(extra=number)

    if options.needs_dictionary:
        options = options._replace(dictionary=train_dictionary(item_of, len(sources), reader, pool))
    records: dict[int, bytes] = {}
    for finished in run(Describer(options, reader), map(item_of, range(len(sources))), pool):
        for item, outcome in finished:
            if isinstance(outcome, Failure):
                raise outcome.kind(outcome.message)
            records[item.extra] = outcome.record
        if progress and finished:
            progress(len(records))
    return StoredNodes(lambda number: bundles.unpack(records[number]), len(sources))


def _check_examples(
    examples: Mapping[int, Example], sources: list[ImageSource]
) -> dict[int, Marks]:
    if not isinstance(examples, Mapping):
        raise TypeError("examples must be a dict from images' indices to masks, like {0: mask}")
    marks = {}
    for key, example in examples.items():
        number = check_int(key, "each key of examples", -len(sources), len(sources) - 1)
        if (number := number % len(sources)) in marks:
            raise ValueError(f"examples has two entries for images[{number}]; keep one of them")
        shape = sources[number].read()[0].shape[:2]
        marks[number] = check_example(example, shape, f"examples[{key}]")
    return dict(sorted(marks.items()))


def cosegment(
    images: Iterable[ImageInput],
    *,
    examples: Mapping[int, Example] | None = None,
    keep_all: bool = False,
    features: Literal["dinov2", "classic"] = "dinov2",
    model: str | os.PathLike[str] | None = None,
    dictionary: Dictionary | None = None,
    method: Literal["consensus", "recipe"] = "consensus",
    n_neighbors: int | None = None,
    progress: Callable[[int], object] | None = None,
    workers: int | None = None,
    device: str | None = None,
) -> Cosegmentation:
    """Find the object that the images share.

    This holds up to 1 MB for each image while it works. `process_collection` keeps that on disk.

    Parameters
    ----------
    images : list of arrays or file paths
        Gray or color pictures of any sizes. Files are not kept in memory.
    examples : dict, optional
        What the object is, by an image's index: a mask of that image's height and width, or its
        path; a list of (row, column) clicks on the object; or `{"for": ..., "against": ...}`, where
        each is clicks or a mask of strokes. An empty mask says that the image lacks the object.
    keep_all : bool
        Look for the object in every image, even one that seems to lack it.
    features : {"dinov2", "classic"}
        "dinov2" is far better, and needs the `deep` extra and a download. "classic" needs neither.
    model : str or path, optional
        For "dinov2": a Hugging Face name or a folder, instead of the small model with registers.
    dictionary : Dictionary, optional
        For "classic": the visual words. By default they are trained on the images.
    method : {"consensus", "recipe"}
        "recipe" is the textbook one, a latent eigenvector of the maps. It seldom finds the object.
    n_neighbors : int, optional
        How many similar images each is mapped to: by default 10 with "dinov2", 20 with "classic",
        and 5 in the recipe. With 0, each image is segmented alone.
    progress : callable, optional
        Called with the number of images that have been described so far.
    workers : int, optional
        Threads. Each runs the network on an image of its own.
    device : str, optional
        Where the network runs: "cpu", "cuda" or "cuda:N". By default where the first image is.

    Returns
    -------
    Cosegmentation
        Each image's mask, scores and cutout, whether it shows a shared object, and of which kind.

    Raises
    ------
    TypeError
        If `images` is a single path, or `examples` is not a dict.
    ValueError
        If `images` is empty or holds a stack, or an example does not fit its image.
    ModuleNotFoundError
        If the features are "dinov2", and the `deep` extra is not installed.

    See Also
    --------
    process_collection : Co-segment a large folder, with the work kept on disk.

    Examples
    --------
    >>> import skimage.data, smalti
    >>> result = smalti.cosegment(skimage.data.stereo_motorcycle()[:2], features="classic")
    >>> result.masks[0].shape
    (500, 741)
    """
    sources = as_sources(images)
    device = device_of(sources[0].given) if device is None else check_device(device)
    marks = {} if examples is None else _check_examples(examples, sources)
    options = check_options(
        features, model, dictionary, method, n_neighbors, device, keep_all, bool(marks)
    )
    options.extractor()  # a missing model is named before any work
    with open_pool(None, workers, None) as pool:
        nodes = describe_all(sources, options, pool, progress)
    for number, given in marks.items():
        marks[number] = grow_marks(given, sources[number], tokens_of(nodes.record(number)))
    solution = solve(nodes, options, marks, pool.workers)
    min_cover = min_cover_for(is_classic=options.model is None, is_steered=bool(marks))
    coarse_masks = [
        CoarseMask(mosaic_of(nodes.record(number)), probability, marks.get(number), min_cover)
        for number, probability in enumerate(solution.probabilities)
    ]
    return Cosegmentation(sources, coarse_masks, solution.agreement, solution.groups, pool.workers)
