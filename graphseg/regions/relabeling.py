"""Renumbers labels from other tools."""

from typing import overload

import numpy as np

from ...core.devices import asarray_like, asnumpy
from ...core.typing import ArrayLike, HostArrayLike, Labels, TensorT
from ..backends import get_memory_backend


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
    with get_memory_backend(labels) as backend:
        xp, array = backend.xp, backend.asarray(labels, "labels")
        found = xp.unique(array)
        ids = asnumpy(found)
        if array.dtype.kind == "f" and not (np.isfinite(ids).all() and (ids % 1 == 0).all()):
            raise ValueError("labels must be whole numbers")
        kept = (ids >= 0) & (ids != background)
        numbers = xp.asarray(np.where(kept, kept.cumsum() - 1, -1).astype(np.int32))
        return asarray_like(numbers[xp.searchsorted(found, array)], labels)
