"""Statistics of the values under each region."""

from collections.abc import Sequence
from typing import Any, Literal, TypedDict, Unpack, cast, get_args, overload

import numpy as np

from ...core.arrays import on_gpu, shape_of
from ...core.checks import check_choice, check_float, check_int
from ...core.devices import asarray_like
from ...core.typing import Array, ArrayLike, HostArrayLike, TensorT
from ...files.picture import Picture
from ..backends import get_backend
from ..backends.reduction import Reduction
from ..inputs.batch_labels import check_not_batch
from ..inputs.cells import check_coarser
from ..inputs.dataarray_calls import reducing, takes_dataarrays
from ..inputs.labels import check_argument_order, without_background
from ..inputs.pictures import masked_pixels
from . import scatter
from .layouts import check_batch_axes, is_float_tensor

Statistic = Literal["mean", "sum", "min", "max", "std", "median", "mode", "count", "quantile"]


def _check_reduction(statistic: str, q: Any, skipna: bool) -> tuple[Reduction, tuple[int, ...]]:
    """The reduction, and the axis that a row gains from a sequence of quantiles."""
    check_choice(statistic, "statistic", get_args(Statistic))
    if (q is None) == (statistic == "quantile"):
        raise ValueError(
            'statistic="quantile" and q go together, as in q=0.9; pass both or neither'
        )
    if statistic == "median":
        return Reduction("quantile", (0.5,), bool(skipna)), ()
    if q is None:
        return Reduction(statistic, (), bool(skipna)), ()
    is_sequence = isinstance(q, list | tuple) or getattr(q, "ndim", 0) > 0
    quantiles = tuple(check_float(each, "q", 0, 1) for each in (q if is_sequence else [q]))
    if not quantiles:
        raise ValueError("q is empty; give at least one number from 0 to 1")
    return Reduction(statistic, quantiles, bool(skipna)), (len(quantiles),) if is_sequence else ()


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


def _as_rows(rows: Any, shape: tuple[int, ...]) -> Any:
    """The rows of a `Reduction` in the `shape` of one, with any quantiles last."""
    return rows.swapaxes(1, -1).reshape(rows.shape[0], *shape)


def differentiable_means(
    labels: ArrayLike, image: Any, axes: int, channel_axis: int, batched: bool, workers: int | None
) -> Array:
    """The float64 (regions, channels) means of a tensor with `axes` axes besides its channels."""
    from . import pooling

    values = image.movedim(channel_axis, -1) if image.ndim > axes else image[..., None]
    return pooling.reduce_tensor(
        labels, values if batched else values[None], Reduction("mean"), batched, workers
    )


class _ReduceKeywords(TypedDict, total=False):
    statistic: Statistic
    q: float | Sequence[float] | None
    skipna: bool
    background: int | None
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
@takes_dataarrays(reducing)
def reduce_regions(
    labels: ArrayLike,
    values: Any,
    *,
    statistic: Statistic = "mean",
    q: float | Sequence[float] | None = None,
    skipna: bool = False,
    background: int | None = None,
    channel_axis: int | None = None,
    batched: bool | None = None,
    workers: int | None = None,
) -> ArrayLike:
    """Reduce per-pixel `values` to one row for each label: row k belongs to label k.

    A float tensor keeps its dtype and gets its gradients, also inside `torch.compile`. The pixels
    that hold a region's extreme, quantile or mode share its gradient. Dask arrays are read chunk by
    chunk.

    Parameters
    ----------
    labels : integer array
        In 2-D or 3-D, with or without gaps. Pixels that are -1 or masked are left out.
    values : array or Picture
        The shape of `labels`, followed by any further axes, which the rows keep. Masked values
        are skipped.
    statistic : {"mean", "sum", "min", "max", "std", "median", "mode", "count", "quantile"}
        "std" is the population's, "mode" the least of the commonest values, and "count" the number
        of values that are not skipped.
    q : float or sequence of float, optional
        The quantile, from 0 to 1, interpolated as by `numpy.quantile`. A sequence adds a last
        axis.
    skipna : bool
        Whether to skip NaN, in each channel by itself. Otherwise a NaN spoils its own region.
    background : int, optional
        A label to leave out, whose row is then empty.
    channel_axis : int, optional
        Where the one further axis of `values` is. Its other axes may then be coarser than the
        labels', as a network's feature map is: each pixel takes the cell that holds its center.
    batched : bool, optional
        Whether the first axis runs over images, each with its own labels. It must be given
        for labels whose every slice counts from 0, as those of a `Batch` do.
    workers : int, optional
        Threads to use. The rows do not depend on it.

    Returns
    -------
    rows : (n, ...) array
        A row with no value is NaN, or 0 for a sum or a count. In a batch, each image's rows follow
        those of the one before. Counts are int64. Other rows are float64, except for a float
        tensor; but extremes and modes keep the dtype, unless they are integers and a row is NaN.

    Raises
    ------
    TypeError
        If `labels` are not integers.
    ValueError
        If `values` does not match the labels' shape, only one of "quantile" and `q` is given, or
        the labels' numbers are too large for a row each.

    See Also
    --------
    paint : Go the other way, from regions to pixels.
    region_table : Measure shapes too.

    Examples
    --------
    >>> import smalti
    >>> smalti.reduce_regions([[0, 0], [1, -1]], [[1, 2], [5, 9]])
    array([1.5, 5. ])
    >>> smalti.reduce_regions([[0, 1, 1]], [[1, 2, float("nan")]], background=0, skipna=True)
    array([nan,  2.])
    """
    reduction, added = _check_reduction(statistic, q, skipna)
    if isinstance(values, Picture):
        values = masked_pixels(values)
        if values.ndim == 5:  # a series of volumes, whose labels are numbered on through time
            labels = np.reshape(cast(Array, labels), (-1, *values.shape[2:4]))
            values = values.reshape(-1, *values.shape[2:])
    check_batch_axes(labels, batched, channel_axis)
    labels = without_background(labels, background)
    shape, is_batch = shape_of(labels), bool(batched)
    if is_float_tensor(values):
        from . import pooling

        pixels, further = _as_batch(values, shape, is_batch, channel_axis)
        rows = pooling.reduce_tensor(labels, pixels, reduction, batched, workers)
        rows = _as_rows(rows, further + added)
        return rows.long() if statistic == "count" else rows.to(values.dtype)
    check_argument_order(labels, values, "values")
    if batched is None:
        check_not_batch(labels, batched, "batched=True")
    with get_backend(labels, workers, beside=values) as backend:
        array = backend.asarray(labels, "labels")
        given = backend.asarray(values, "values")
        if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
            given = values
        pixels, further = _as_batch(given, shape, is_batch, channel_axis)
        rows = backend.reduce_chunks(
            scatter.reduce_pixels, array if batched else array[None], pixels, reduction
        )
        rows = _as_rows(rows, further + added)
        return asarray_like(rows, labels if on_gpu(labels) else values)
