"""Statistics of the values under each region."""

from typing import Any, Literal, TypedDict, Unpack, get_args, overload

import numpy as np

from ...core.arrays import on_gpu, shape_of
from ...core.checks import check_choice, check_int
from ...core.devices import asarray_like
from ...core.typing import Array, ArrayLike, HostArrayLike, TensorT
from ...files.picture import Picture
from ..backends import get_memory_backend
from ..inputs.batch_labels import check_not_batch
from ..inputs.cells import check_coarser
from ..inputs.labels import check_argument_order
from ..inputs.pictures import masked_pixels
from . import scatter
from .layouts import check_batch_axes, is_float_tensor

Statistic = Literal["mean", "sum", "min", "max", "std", "median", "mode"]


def _as_batch(
    values: Any, shape: tuple[int, ...], is_batch: bool, channel_axis: int | None
) -> tuple[Any, tuple[int, ...]]:
    """An (images, ..., channels) view of an array or a tensor, and the axes that a row keeps."""
    axes, given = len(shape), tuple(values.shape)
    if axes not in ((3, 4) if is_batch else (2, 3)):
        raise ValueError(f"labels must have 2 or 3 spatial axes, not shape {shape}")
    if channel_axis is None:
        if given[:axes] != shape or 0 in given:
            raise ValueError(
                f"values must have the labels' shape {shape}, then any further axes, not {given}; "
                "for channels elsewhere, or a coarser map, pass channel_axis"
            )
        further, values = given[axes:], values.reshape(*shape, -1)
    else:
        if len(given) != axes + 1 or 0 in given:
            raise ValueError(
                f"values must have one axis more than labels of shape {shape}, not {given}"
            )
        first = check_int(channel_axis, "channel_axis", -axes - 1, axes) % (axes + 1)
        for axis in range(first, axes):
            values = values.swapaxes(axis, axis + 1)
        further = tuple(values.shape[-1:])
        if is_batch and values.shape[0] != shape[0]:
            raise ValueError(f"values has {values.shape[0]} images, but labels has {shape[0]}")
        check_coarser(shape, tuple(values.shape[:-1]), "values")
    return values if is_batch else values[None], further


def differentiable_means(
    labels: ArrayLike, image: Any, axes: int, channel_axis: int, batched: bool, workers: int | None
) -> Array:
    """The float64 (regions, channels) means of a tensor with `axes` axes besides its channels."""
    from . import pooling

    values = image.movedim(channel_axis, -1) if image.ndim > axes else image[..., None]
    return pooling.reduce_tensor(
        labels, values if batched else values[None], "mean", batched, workers
    )


class _ReduceKeywords(TypedDict, total=False):
    statistic: Statistic
    channel_axis: int | None
    batched: bool | None
    workers: int | None


@overload
def reduce_regions(
    labels: ArrayLike, values: HostArrayLike | Picture, **options: Unpack[_ReduceKeywords]
) -> np.ndarray: ...
@overload
def reduce_regions(
    labels: ArrayLike, values: TensorT, **options: Unpack[_ReduceKeywords]
) -> TensorT: ...
def reduce_regions(
    labels: ArrayLike,
    values: Any,
    *,
    statistic: Statistic = "mean",
    channel_axis: int | None = None,
    batched: bool | None = None,
    workers: int | None = None,
) -> ArrayLike:
    """Reduce per-pixel `values` to one row for each region. Pixels labelled -1 are left out.

    A float tensor keeps its dtype and gets its gradients, also inside `torch.compile`. The pixels
    that hold a region's extreme, median or mode share its gradient.

    Parameters
    ----------
    labels : integer array
        `0..n-1` with no gaps, in 2-D or 3-D.
    values : array or Picture
        The shape of `labels`, followed by any further axes, which the rows keep.
    statistic : {"mean", "sum", "min", "max", "std", "median", "mode"}
        "std" is the population's, and "mode" the least of the commonest values. A NaN spoils its
        own region only.
    channel_axis : int, optional
        Where the one further axis of `values` is. Its other axes may then be coarser than the
        labels', as a network's feature map is: each pixel takes the cell that holds its centre.
    batched : bool, optional
        Whether the first axis runs over images, each with its own `0..n-1`. It must be given
        for labels whose every slice counts from 0, as those of a `Batch` do.
    workers : int, optional
        Threads to use. The rows do not depend on it.

    Returns
    -------
    rows : (n, ...) array
        In a batch, each image's follow those of the one before. Except for a float tensor, they are
        float64; but extremes and modes keep the dtype.

    Examples
    --------
    >>> import smalti
    >>> smalti.reduce_regions([[0, 0], [1, -1]], [[1, 2], [5, 9]])
    array([1.5, 5. ])
    """
    check_choice(statistic, "statistic", get_args(Statistic))
    if isinstance(values, Picture):
        values = masked_pixels(values)
        if values.ndim == 5:  # a series of volumes, whose labels are numbered on through time
            labels = np.asarray(labels).reshape(-1, *values.shape[2:4])
            values = values.reshape(-1, *values.shape[2:])
    check_batch_axes(labels, batched, channel_axis)
    shape, is_batch = shape_of(labels), bool(batched)
    if is_float_tensor(values):
        from . import pooling

        pixels, further = _as_batch(values, shape, is_batch, channel_axis)
        rows = pooling.reduce_tensor(labels, pixels, statistic, batched, workers)
        return rows.reshape(rows.shape[0], *further).to(values.dtype)
    check_argument_order(labels, values, "values")
    if batched is None:
        check_not_batch(labels, batched, "batched=True")
    with get_memory_backend(labels, workers) as backend:
        array = backend.asarray(labels, "labels")
        array = array if batched else array[None]
        pixels, further = _as_batch(
            backend.asarray(values, "values"), shape, is_batch, channel_axis
        )
        if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
            hidden = _as_batch(np.ma.getmaskarray(values), shape, is_batch, channel_axis)[0]
            if scatter.reduce_pixels(backend, array, hidden, "sum").any():
                raise ValueError("values has masked values in a region; label those pixels -1")
        rows = scatter.reduce_pixels(backend, array, pixels, statistic)
        return asarray_like(rows.reshape(len(rows), *further), labels if on_gpu(labels) else values)
