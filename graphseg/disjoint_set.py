"""A disjoint-set forest (union-find), for Python and for users' own Numba functions."""

from typing import Any, overload

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import (
    NativeValue,
    make_attribute_wrapper,
    models,
    overload_attribute,
    overload_method,
    register_model,
    typeof_impl,
    unbox,
)

from ..core.arrays import as_readonly_contiguous, check_array
from ..core.checks import check_int
from ..core.devices import asarray_like
from ..core.typing import ArrayLike, Labels
from ..kernels.labels.cpu import union_find
from ..kernels.runtime.pool import split

_MAX_ITEMS = 2**31 - 1
_WORK_PER_ITEM = 20


class DisjointSet:
    """The items `0..n-1`, each at first in a set of its own.

    Unions are by size, and finds compress paths. `find`, `union` and `n_sets` also work, on
    scalars, when the object is passed to a `numba.njit` function. Share one object between
    threads only under a lock.

    Examples
    --------
    >>> import smalti
    >>> sets = smalti.DisjointSet(5)
    >>> sets.union([0, 3, 2], [2, 4, 0])
    array([ True,  True, False])
    >>> sets.labels(), sets.n_sets
    (array([0, 1, 0, 2, 2], dtype=int32), 3)
    """

    def __init__(self, n: int = 0) -> None:
        self._size = check_int(n, "n", 0, _MAX_ITEMS)
        self._storage = np.full(self._size, -1, np.int32)
        self._merges = np.zeros(1, np.int64)

    @property
    def _forest(self) -> np.ndarray:
        return self._storage[: self._size]

    @property
    def n_sets(self) -> int:
        """The number of sets."""
        return self._size - int(self._merges[0])

    def __len__(self) -> int:
        return self._size

    def __repr__(self) -> str:
        return f"<DisjointSet of {self._size} items in {self.n_sets} sets>"

    def __getstate__(self) -> dict[str, object]:
        # Copies, so that copy.copy gives an independent structure.
        return {
            "_size": self._size,
            "_storage": self._forest.copy(),
            "_merges": self._merges.copy(),
        }

    @overload
    def make_set(self, count: None = None) -> int: ...
    @overload
    def make_set(self, count: int) -> Labels: ...
    def make_set(self, count: int | None = None) -> int | Labels:
        """Add one item, or `count` items, each in a set of its own.

        Returns
        -------
        int or int32 array
            The new item; with `count`, an array of them.
        """
        first = self._size
        size = first + check_int(1 if count is None else count, "count", 0, _MAX_ITEMS - first)
        if size > len(self._storage):
            grown = np.full(min(max(size, 2 * first), _MAX_ITEMS), -1, np.int32)
            grown[:first] = self._forest
            self._storage = grown
        self._size = size
        return first if count is None else np.arange(first, size, dtype=np.int32)

    @overload
    def find(self, a: ArrayLike) -> Labels: ...
    @overload
    def find(self, a: int) -> int: ...
    def find(self, a: int | ArrayLike) -> int | Labels:
        """The representative (root) of the set that holds `a`.

        Returns
        -------
        int or int32 array
            For an array, one representative for each item.
        """
        items = self._items(a, "a")
        flat, roots = items.reshape(-1), np.empty(items.size, np.int32)
        for start, stop in split(items.size, _WORK_PER_ITEM * items.size):
            union_find.find_many(self._forest, flat[start:stop], roots[start:stop])
        return asarray_like(roots.reshape(items.shape), a) if items.ndim else int(roots[0])

    @overload
    def union(self, a: ArrayLike, b: int | ArrayLike) -> np.ndarray: ...
    @overload
    def union(self, a: int, b: ArrayLike) -> np.ndarray: ...
    @overload
    def union(self, a: int, b: int) -> bool: ...
    def union(self, a: int | ArrayLike, b: int | ArrayLike) -> bool | np.ndarray:
        """Merge the sets of `a` and `b`, and say whether they were apart.

        Arrays are broadcast together, and their pairs are merged in order.

        Returns
        -------
        bool or bool array
            True for each pair that was in two sets.
        """
        ones, others = self._items(a, "a"), self._items(b, "b")
        if ones.shape != others.shape:
            ones, others = (
                as_readonly_contiguous(side) for side in np.broadcast_arrays(ones, others)
            )
        shape, ones, others = ones.shape, ones.reshape(-1), others.reshape(-1)
        merged, apart = np.zeros(len(ones), bool), np.empty((union_find.BLOCK, 3), np.intp)
        for start, stop in split(len(ones), _WORK_PER_ITEM * len(ones)):
            piece = slice(start, stop)
            union_find.union_many(
                self._forest, ones[piece], others[piece], merged[piece], self._merges, apart
            )
        return asarray_like(merged.reshape(shape), a) if shape else bool(merged[0])

    def labels(self) -> Labels:
        """Number the sets from 0, in the order of their least items.

        Returns
        -------
        (n,) int32 array
            Each item's set, in `0..n_sets-1`.
        """
        labels, count = np.full(self._size, -1, np.int32), 0
        for start, stop in split(len(labels), _WORK_PER_ITEM * len(labels)):
            count = union_find.number_sets(self._forest, labels, count, start, stop)
        return labels

    def _items(self, given: int | ArrayLike, name: str) -> np.ndarray:
        """The argument as an int64 array of items that are in range."""
        if type(given) is int and self._size:
            return as_readonly_contiguous(
                np.array(check_int(given, name, 0, self._size - 1)), np.int64
            )
        items = check_array(given, name)
        if items.size and items.dtype.kind not in "iu":
            raise TypeError(f"{name} must hold integers, not {items.dtype}")
        items = as_readonly_contiguous(items, np.int64)
        # Seen as unsigned, a negative item is too large as well.
        if items.size and items.view(np.uint64).max() >= self._size:
            allowed = f"from 0 to {self._size - 1}" if self._size else "an item, but there are none"
            raise ValueError(f"{name} must be {allowed}; add items with make_set")
        return items


def component_labels(count: int, edges: np.ndarray) -> Labels:
    """Each of `count` nodes' connected component, numbered in the order of their least nodes."""
    sets = DisjointSet(count)
    sets.union(*edges.T)
    return sets.labels()


class _DisjointSetType(types.Type):
    """The Numba type of a `DisjointSet`."""

    def __init__(self) -> None:
        super().__init__("DisjointSet")


_FIELDS = {"_forest": types.int32[::1], "_merges": types.int64[::1]}
typeof_impl.register(DisjointSet)(lambda value, context: _DisjointSetType())


@register_model(_DisjointSetType)
class _DisjointSetModel(models.StructModel):
    """Its native layout: a struct of the forest and the count of merges."""

    def __init__(self, manager: Any, sets: Any) -> None:
        super().__init__(manager, sets, [(f"field{name}", kind) for name, kind in _FIELDS.items()])


for _name in _FIELDS:
    make_attribute_wrapper(_DisjointSetType, f"field{_name}", _name)


@unbox(_DisjointSetType)
def _unbox(sets: Any, given: Any, context: Any) -> Any:
    """Convert a `DisjointSet` to its native struct, which shares the arrays."""
    native = cgutils.create_struct_proxy(sets)(context.context, context.builder)
    for name, kind in _FIELDS.items():
        array = context.pyapi.object_getattr_string(given, name)
        setattr(native, f"field{name}", context.unbox(kind, array).value)
        context.pyapi.decref(array)
    return NativeValue(native._getvalue(), is_error=context.pyapi.c_api_error())


@overload_attribute(_DisjointSetType, "n_sets")
def _compiled_n_sets(sets: Any) -> Any:
    def n_sets(sets: Any) -> Any:
        return len(sets._forest) - sets._merges[0]

    return n_sets


@overload_method(_DisjointSetType, "find")
def _compiled_find(sets: Any, a: Any) -> Any:
    def find(sets: Any, a: Any) -> Any:
        if not 0 <= a < len(sets._forest):
            raise ValueError("a is not an item of this DisjointSet")
        return union_find.find(sets._forest, a)

    return find if isinstance(a, types.Integer) else None


@overload_method(_DisjointSetType, "union")
def _compiled_union(sets: Any, a: Any, b: Any) -> Any:
    def union(sets: Any, a: Any, b: Any) -> Any:
        if not (0 <= a < len(sets._forest) and 0 <= b < len(sets._forest)):
            raise ValueError("a or b is not an item of this DisjointSet")
        merged = union_find.union(sets._forest, a, b)
        sets._merges[0] += merged
        return merged

    return union if isinstance(a, types.Integer) and isinstance(b, types.Integer) else None
