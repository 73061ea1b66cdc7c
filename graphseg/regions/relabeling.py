"""Renumbers labels from other tools."""

from typing import Any, Literal, overload

import numpy as np

from ...core.devices import asarray_like
from ...core.typing import ArrayLike, HostArrayLike, Labels, TensorT
from ..backends import get_backend
from ..inputs.dataarray_calls import pixel_by_pixel, takes_dataarrays
from ..inputs.labels import check_background
from ..numbering import check_start_label


@overload
def relabel(
    labels: HostArrayLike,
    *,
    background: int | None = None,
    start_label: int = 0,
    return_old: Literal[False] = False,
    workers: int | None = None,
) -> Labels: ...
@overload
def relabel(
    labels: TensorT,
    *,
    background: int | None = None,
    start_label: int = 0,
    return_old: Literal[False] = False,
    workers: int | None = None,
) -> TensorT: ...
@overload
def relabel(
    labels: ArrayLike,
    *,
    background: int | None = None,
    start_label: int = 0,
    return_old: Literal[True],
    workers: int | None = None,
) -> tuple[Any, Any]: ...
@takes_dataarrays(pixel_by_pixel)
def relabel(
    labels: ArrayLike,
    *,
    background: int | None = None,
    start_label: int = 0,
    return_old: bool = False,
    workers: int | None = None,
) -> ArrayLike | tuple[Any, Any]:
    """Renumber labels from another tool as int32 `0..n-1`, keeping their order.

    Negative and masked labels, and `background` if it is given, become -1.

    Parameters
    ----------
    labels : array
        Whole numbers of any size, in any shape. A Dask array is read once now, and again as the
        lazy result is computed.
    background : int, optional
        The label that marks no region.
    start_label : {0, 1}
        The least label's new number. The outside is one less.
    return_old : bool
        Whether to return the old numbers too.
    workers : int, optional
        The number of threads. The default is every core.

    Returns
    -------
    labels : int32 array
    old : array
        Only with `return_old`. The sorted labels that occur, in the input's type: `old[k]` became
        `k + start_label`. For a Dask array it is in memory.

    Raises
    ------
    ValueError
        If `labels` are not whole numbers.

    See Also
    --------
    connected_components : Give each piece of a label its own number.

    Examples
    --------
    >>> import smalti
    >>> labels, old = smalti.relabel([[0, 7], [10**12, 7]], background=0, return_old=True)
    >>> labels
    array([[-1,  0],
           [ 1,  0]], dtype=int32)
    >>> old.tolist()
    [7, 1000000000000]
    """
    background = check_background(background)
    start_label = check_start_label(start_label)
    with get_backend(labels, workers) as backend:
        array = backend.asarray(labels, "labels")
        if isinstance(labels, np.ma.MaskedArray):
            array = labels
        new, old = backend.relabel(array, background, start_label)
        new = asarray_like(new, labels)
        return (new, asarray_like(old, labels)) if return_old else new
