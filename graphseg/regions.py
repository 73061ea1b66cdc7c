"""Label images, and values moved between their pixels and their regions."""

import math
import sys
from typing import Any, TypedDict, Unpack, cast, get_args, overload

import numpy as np

from ..core.arrays import (
    check_array,
    check_no_gradient,
    is_dask,
    is_tensor,
    needs_gradient,
    on_gpu,
    shape_of,
)
from ..core.checks import check_choice, check_int
from ..core.devices import asarray_like, asnumpy
from ..core.typing import Array, ArrayLike, HostArrayLike, Labels, TensorT
from . import scatter
from .backends import get_backend
from .backends.protocol import Statistic
from .inputs.batch_labels import check_not_batch, may_be_batch
from .inputs.cells import check_coarser
from .inputs.labels import check_argument_order

_STATISTICS = get_args(Statistic)


@overload
def relabel(labels: HostArrayLike, *, background: int | None = None) -> Labels: ...
@overload
def relabel(labels: TensorT, *, background: int | None = None) -> TensorT: ...
def relabel(labels: ArrayLike, *, background: int | None = None) -> ArrayLike:
    """Renumber labels from another tool as int32 `0..n-1`, keeping their order.

    Negative labels, and `background` if it is given, become -1.

    Returns
    -------
    labels : int32 array

    Examples
    --------
    >>> import smalti
    >>> smalti.relabel([[0, 7], [10**12, 7]], background=0)
    array([[-1,  0],
           [ 1,  0]], dtype=int32)
    """
    with get_backend(labels) as backend:
        xp, array = backend.xp, backend.asarray(labels, "labels")
        found = xp.unique(array)
        ids = asnumpy(found)
        if array.dtype.kind == "f" and not (np.isfinite(ids).all() and (ids % 1 == 0).all()):
            raise ValueError("labels must be whole numbers")
        kept = (ids >= 0) & (ids != background)
        numbers = xp.asarray(np.where(kept, kept.cumsum() - 1, -1).astype(np.int32))
        return asarray_like(numbers[xp.searchsorted(found, array)], labels)


def _is_float_tensor(values: object) -> bool:
    return is_tensor(values) and values.is_floating_point()


def _is_compiling() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_compiling()


def _as_batch(
    values: Any, shape: tuple[int, ...], is_batch: bool, channel_axis: int | None
) -> tuple[Any, tuple[int, ...]]:
    """An (images, ..., channels) view of an array or a tensor, and the axes that a row keeps."""
    axes, given = len(shape), tuple(values.shape)
    if axes - is_batch not in (2, 3):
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
        for axis in range(
            check_int(channel_axis, "channel_axis", -axes - 1, axes) % (axes + 1), axes
        ):
            values = values.swapaxes(axis, axis + 1)
        further = tuple(values.shape[-1:])
        if is_batch and values.shape[0] != shape[0]:
            raise ValueError(f"values has {values.shape[0]} images, but labels has {shape[0]}")
        check_coarser(shape, tuple(values.shape[:-1]), "values")
    return values if is_batch else values[None], further


def _check_axes(labels: ArrayLike, batched: bool | None, channel_axis: int | None) -> None:
    if batched is None and len(shape_of(labels)) == 3 and channel_axis in (1, -3):
        raise ValueError(
            "labels with 3 axes and channel_axis=1 may be a batch or a volume; "
            "pass batched=True or batched=False"
        )


def _paints_batch(labels: Any, rows: int) -> bool:
    """Whether `rows` are one for each region of a batch, where the caller did not say."""
    if not may_be_batch(labels):
        return False
    counts = [int(image.max()) + 1 for image in labels]
    if rows not in (sum(counts), max(counts)):
        raise ValueError(
            f"values has {rows} rows, but labels has {sum(counts)} regions as a batch, and "
            f"{max(counts)} as a volume; for a palette that the images share, pass batched=False"
        )
    return rows > max(counts)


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
    labels: ArrayLike, values: HostArrayLike, **options: Unpack[_ReduceKeywords]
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
    values : array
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
    check_choice(statistic, "statistic", _STATISTICS)
    _check_axes(labels, batched, channel_axis)
    shape, is_batch = shape_of(labels), bool(batched)
    if _is_float_tensor(values):
        from . import pooling

        pixels, further = _as_batch(values, shape, is_batch, channel_axis)
        rows = pooling.reduce_tensor(labels, pixels, statistic, batched, workers)
        return rows.reshape(rows.shape[0], *further).to(values.dtype)
    check_argument_order(labels, values, "values")
    if batched is None:
        check_not_batch(labels, batched, "batched=True")
    with get_backend(labels, workers) as backend:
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


def _paint_chunk(labels: np.ndarray, values: np.ndarray, options: dict[str, Any]) -> np.ndarray:
    if np.ma.is_masked(labels):
        labels = np.ma.filled(labels.astype(np.int64), -1)
    if not labels.size:
        return np.empty(labels.shape + values.shape[1:], values.dtype)
    return paint(labels, values, **options)


def _paint_chunks(
    labels: Any, values: Any, fill: Any, channel_axis: int | None, batched: bool | None
) -> Any:
    """`paint` of a Dask array. A label with no row is an error when its chunk is computed."""
    import dask

    if batched:
        raise TypeError("a batch must be in memory; compute() the labels")
    check_no_gradient([values, fill], "values")
    rows, options = check_array(values, "values"), {"fill": fill, "batched": False, "workers": 1}
    one_pixel = np.zeros((1,) * labels.ndim, labels.dtype)
    paint(one_pixel if len(rows) else one_pixel - 1, rows, channel_axis=channel_axis, **options)
    out = labels.map_blocks(
        _paint_chunk,
        dask.delayed(rows, pure=False),
        options,
        new_axis=range(labels.ndim, labels.ndim + rows.ndim - 1),
        chunks=labels.chunks + rows.shape[1:],
        meta=np.empty((0,) * (labels.ndim + rows.ndim - 1), rows.dtype),
    )
    return out if channel_axis is None else np.moveaxis(out, -1, channel_axis)


class _PaintKeywords(TypedDict, total=False):
    fill: ArrayLike | float
    channel_axis: int | None
    batched: bool | None
    workers: int | None


@overload
def paint(
    labels: HostArrayLike, values: HostArrayLike, **options: Unpack[_PaintKeywords]
) -> np.ndarray: ...
@overload
def paint(labels: TensorT, values: HostArrayLike, **options: Unpack[_PaintKeywords]) -> TensorT: ...
@overload
def paint(labels: ArrayLike, values: TensorT, **options: Unpack[_PaintKeywords]) -> TensorT: ...
def paint(
    labels: Any,
    values: Any,
    *,
    fill: ArrayLike | float = 0,
    channel_axis: int | None = None,
    batched: bool | None = None,
    workers: int | None = None,
) -> ArrayLike:
    """Give each pixel its region's row of `values`, and `fill` where the label is -1.

    A float tensor gets its gradients, also inside `torch.compile`.

    Parameters
    ----------
    labels : integer array
    values : (n, ...) array
    fill : number or array
        It must fit the dtype of `values`.
    channel_axis : int, optional
        Where the result has the one further axis of `values`; by default last.
    batched : bool, optional
        Whether the first axis of `labels` runs over images, whose rows follow one another. By
        default it does for the labels of a `Batch`, if `values` has a row for each of its regions.
    workers : int, optional
        Threads to use.

    Returns
    -------
    array
        The shape of `labels` and the further axes of `values`, in the dtype of `values`.

    Examples
    --------
    >>> import smalti
    >>> smalti.paint([[0, 1], [1, -1]], [0.5, 2.0], fill=float("nan"))
    array([[0.5, 2. ],
           [2. , nan]])
    """
    shape, given = shape_of(labels), shape_of(values)
    if not given:
        raise ValueError("values must have one row per label, not be a scalar")
    if is_dask(labels):
        return _paint_chunks(labels, values, fill, channel_axis, batched)
    _check_axes(labels, batched, channel_axis)
    if batched is None and not _is_compiling():  # a compiled call checks its labels when it runs
        batched = _paints_batch(labels, given[0])
    axis = len(shape)
    if channel_axis is not None:
        if len(given) != 2:
            raise ValueError(f"with channel_axis, values must be (n, channels), not shape {given}")
        axis = check_int(channel_axis, "channel_axis", -axis - 1, axis) % (axis + 1)
    is_planar = axis == (1 if batched else 0)
    if _is_float_tensor(values) or needs_gradient(fill):
        from . import pooling

        rows = values if _is_float_tensor(values) else cast(Any, fill).new_tensor(values)
        out = pooling.paint_tensor(labels, rows, fill, batched, is_planar, workers)
    else:
        with get_backend(labels, workers) as backend:
            array, rows = backend.asarray(labels, "labels"), backend.asarray(values, "values")
            array = array if batched else array[None]
            offsets, table = (
                scatter.paint_offsets(array, len(rows), bool(batched)),
                scatter.fill_table(backend, rows, fill),
            )
            flat = table.reshape(len(table), math.prod(given[1:]))
            out = scatter.spread_rows(backend, array, offsets, flat, array.shape[1:], is_planar)
            out = asarray_like(out if is_planar else out.reshape(*array.shape, *given[1:]), labels)
    out = out if batched else out[0]
    for at in range(0 if is_planar else len(shape), axis, -1):
        out = out.swapaxes(at, at - 1)
    return out
