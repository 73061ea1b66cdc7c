"""An array of many small images, to packed labels and graphs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from ..core.arrays import check_array, namespace, needs_gradient, on_gpu, shape_of
from ..core.checks import check_choice, check_int
from ..core.devices import asarray_like, asnumpy
from ..core.typing import Array, ArrayLike, Labels
from ..files.picture import Picture
from .backends import get_memory_backend
from .backends.base import Backend
from .backends.grids import count_cells
from .batch_result import Batch
from .graph import concatenate_graphs, map_graph
from .inputs.images import CheckedImages, check_images, check_raster
from .inputs.pictures import frames_of, options_for
from .numbering import check_start_label, numbered_from
from .options import LabelOptions, SegmentOptions, SideInputs, SlicOptions
from .raster import ImageGroup, Labeling, Raster
from .regions.reducing import differentiable_means
from .segmentation import label_group
from .weights import find_weight


def check_label_options(function: str, method: str, keywords: dict[str, Any]) -> LabelOptions:
    """The options of "slic" or "segment", for a `function` that applies them to many images."""
    if method == "slic":
        return SlicOptions.from_keywords(function, keywords)
    options = SegmentOptions.from_keywords(function, keywords)
    if options.weight is not None and not find_weight(options.weight).reads_pixels:
        raise ValueError(
            f'weight="{options.weight}" takes one map at a time; call smalti.segment on each'
        )
    return options


def _most_superpixels(options: LabelOptions, raster: Raster) -> int:
    """About how many superpixels an image gets, whichever type it turns out to be."""
    if isinstance(options, SlicOptions):
        return count_cells(raster, options)
    weights = (options.weight_for(raster, is_photograph) for is_photograph in (True, False))
    return max(count_cells(raster, options.slic_for(raster, weight)) for weight in weights)


def label_images(
    backend: Backend,
    images: Array,
    options: LabelOptions,
    mask: ArrayLike | None = None,
    *,
    numbered: bool = False,
    keep_superpixels: bool = False,
) -> Iterator[tuple[CheckedImages, Sequence[Labels]]]:
    """`label_group` of (images, ..., channels) pixels, as many at once as the backend has room for.

    With `numbered`, an error says which image it is about.
    """
    raster = check_raster(backend, images[0], options, mask)
    step = len(images)
    if step > 1:
        step = backend.batch_size(images, _most_superpixels(options, raster))
    count = 2 if keep_superpixels else 1

    def work(own: Backend, image: ImageGroup) -> Sequence[Labeling]:
        return label_group(own, image, options, keep_superpixels)

    for start in range(0, len(images), step):
        source = backend.pixel_source(
            backend.asarray(images[start : start + step], "images"), raster
        )
        checked = check_images(source, raster, options, start if numbered else None)
        labels = None
        if isinstance(options, SlicOptions):
            labels = backend.slic_in_lockstep(checked, options)
        yield (
            checked,
            backend.map_groups(checked, work, count) if labels is None else [labels] * count,
        )


def _stack_pictures(
    pictures: Sequence[Picture], options: LabelOptions, mask: ArrayLike | None
) -> tuple[list[np.ndarray], LabelOptions, ArrayLike | None]:
    """The pixels of pictures that agree in all else, with their options and their mask."""
    frames = [frame for picture in pictures for frame in frames_of(picture, SideInputs(mask))]
    shared = options_for(pictures[0], options)
    inside = frames[0].side.mask
    if any(options_for(picture, options) != shared for picture in pictures) or not all(
        np.array_equal(frame.side.mask, inside) for frame in frames
    ):
        raise ValueError(
            "the pictures differ in mask, voxel size or type, and a batch has one of each; "
            "use process_collection"
        )
    return [frame.image for frame in frames], shared, inside


def _check_stack(images: Any, channel_axis: int) -> tuple[Any, int]:
    """The images as (N, height, width, channels), and where their channels were."""
    if np.ma.is_masked(images):
        raise TypeError("images is a masked array; pass its data, and one mask= for all of them")
    if isinstance(images, list | tuple) and len(shapes := set(map(shape_of, images))) > 1:
        raise ValueError(
            f"images has {len(shapes)} different shapes, and a batch has one; resize them, "
            "or use process_collection, which takes any sizes"
        )
    array: Any = images if on_gpu(images) else check_array(images, "images")
    if array.ndim not in (3, 4) or 0 in array.shape:
        raise ValueError(
            "images must be (N, height, width), with or without channels, and not empty; "
            f"its shape is {tuple(array.shape)}"
        )
    axis = check_int(channel_axis, "channel_axis", -3, 3) % 4
    if axis == 0 or (array.ndim == 3 and axis != 3):
        raise ValueError(f"images of shape {tuple(array.shape)} cannot have channel_axis={axis}")
    if channel_axis == -1 and array.ndim == 4 and array.shape[1] <= 4 < min(array.shape[2:]):
        raise ValueError(
            f"images of shape {tuple(array.shape)} seem to have their channels first; "
            "pass channel_axis=1 if so, and channel_axis=3 if not"
        )
    for place in range(axis, 3):
        array = array.swapaxes(place, place + 1)
    return array if array.ndim == 4 else array[..., None], axis


def process_batch(
    images: ArrayLike | Sequence[Picture],
    method: Literal["slic", "segment"] = "slic",
    *,
    graphs: bool = True,
    channel_axis: int = -1,
    mask: ArrayLike | None = None,
    start_label: int = 0,
    device: str | None = None,
    workers: int | None = None,
    **options: Any,
) -> Batch:
    """`slic` or `segment`, and `region_graph`, of each of N pictures of one size.

    On a CPU the labels are those of the single calls. `slic` of pictures up to 256×256, with up to
    16 channels and 1,024 regions, runs with no Python between the pictures, unless it is given
    `mask`, `spacing`, `distance`, `every_pixel`, `min_size` or `refine`.

    Parameters
    ----------
    images : array, or list of Picture
        (N, height, width), or with channels as a fourth axis.
    method : {"slic", "segment"}
    graphs : bool
        Whether to build the graphs.
    channel_axis : int
        Of a 4-D array: -1, or 1 for torch's (N, channels, height, width).
    mask : (height, width) array, optional
        One for all the images.
    start_label : {0, 1}
        With 1, each image's labels count from 1, and 0 is outside the mask. The graphs are the
        same, so an image's first row is then that of label 1.
    device : str, optional
        "cpu", "cuda" or "cuda:N". By default where `images` is.
    workers : int, optional
        Threads to use. The results do not depend on it.
    **options
        The others of `slic` or `segment`, such as `n_segments`.

    Returns
    -------
    Batch

    Raises
    ------
    ValueError
        If the images differ in shape, or an option has a value that `method` refuses.
    TypeError
        If `method` has no such option.

    See Also
    --------
    process_collection : Process files, or images of different sizes.

    Examples
    --------
    >>> import skimage.data, smalti
    >>> tiles = skimage.data.astronaut()[:, :32].reshape(16, 32, 32, 3)
    >>> batch = smalti.process_batch(tiles, n_segments=16)
    >>> batch.labels.shape, batch.graph_of(0).mean.shape
    ((16, 32, 32), (16, 3))
    """
    check_choice(method, "method", ("slic", "segment"))
    start_label = check_start_label(start_label)
    checked = check_label_options("process_batch", method, options)
    given: Any = [images] if isinstance(images, Picture) else images
    if isinstance(given, list | tuple) and given and isinstance(given[0], Picture):
        given, checked, mask = _stack_pictures(given, checked, mask)
        channel_axis = 3
    array, axis = _check_stack(given, channel_axis)

    def like_images(result: Array) -> Array:
        return asarray_like(result, given)

    labels, pieces = [], []
    with get_memory_backend(given, workers, device) as backend:
        # Host images go to a GPU a piece at a time, and their results come back.
        is_resident = on_gpu(array)
        to_home = (lambda result: result) if is_resident else asnumpy
        array = backend.asarray(array, "images") if is_resident else array
        for piece, (found,) in label_images(backend, array, checked, mask, numbered=True):
            labels.append(to_home(found[:, 0]))
            if graphs:
                pieces.append(map_graph(to_home, backend.batch_graphs(found, piece)))
        whole = like_images(namespace(labels[0]).concatenate(labels) if labels[1:] else labels[0])
        if not graphs:
            return Batch(numbered_from(whole, start_label), start_label=start_label)
        graph = map_graph(like_images, concatenate_graphs(pieces) if pieces[1:] else pieces[0])
    if needs_gradient(given):
        graph = replace(graph, mean=differentiable_means(whole, given, 3, axis, True, 1))
    if start_label:  # not in place, since a backward pass may need them
        whole = whole + start_label
    return Batch(whole, graph, graph.node_offsets, graph.edge_offsets, start_label)
