"""Joins the rows that tiles give for their parts of the regions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from dask.delayed import Delayed

from ..running import compute, task

Columns = tuple[np.ndarray, ...]

_FAN_IN = 4


class Groups:
    """The rows that are equal in every key, in the keys' order. Each group keeps its own order."""

    def __init__(self, *keys: np.ndarray) -> None:
        self._order = np.lexsort(keys[::-1])
        ordered = [key[self._order] for key in keys]
        is_first = np.ones(len(self._order), bool)
        is_first[1:] = np.any([key[1:] != key[:-1] for key in ordered], axis=0)
        self._firsts = np.flatnonzero(is_first)
        self.keys = [key[self._firsts] for key in ordered]
        self.of_row = np.empty_like(self._order)
        self.of_row[self._order] = is_first.cumsum() - 1

    def join(self, rows: np.ndarray, operation: np.ufunc = np.add) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return operation.reduceat(rows[self._order], self._firsts)

    def join_spreads(
        self, counts: np.ndarray, means: np.ndarray, deviations: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each group's mean and standard deviation, from those of its parts."""
        area = self.join(counts).clip(1)
        origin = np.nan_to_num(means[self._order[self._firsts]], posinf=0, neginf=0)
        with np.errstate(invalid="ignore"):
            mean = origin + self.join(counts * (means - origin[self.of_row])) / area
            squares = self.join(counts * (deviations**2 + (means - mean[self.of_row]) ** 2))
        return mean, np.sqrt(squares / area)


def concatenated(parts: Sequence[Columns]) -> Columns:
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def _merge_parts(merge: Callable[..., Columns], *parts: Columns) -> Columns:
    return merge(*concatenated(parts))


def fold(tasks: Sequence[Delayed], merge: Callable[..., Columns]) -> Any:
    """Compute `merge(*columns)` of the tasks' rows in a tree, so that few are held at once."""
    lazy = task(_merge_parts, merge)
    while True:
        tasks = [lazy(*tasks[at : at + _FAN_IN]) for at in range(0, len(tasks), _FAN_IN)]
        if len(tasks) == 1:
            return compute(*tasks)[0]
