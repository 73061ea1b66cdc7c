"""Renumbers a Dask array's labels: one pass lists them, and a lazy one looks them up."""

from typing import Any

import dask
import numpy as np

from ...cpu.labeling import distinct_labels, relabel_values
from ..running import compute, task


def _distinct(dtype: np.dtype, background: int | None, block: np.ndarray) -> np.ndarray:
    return distinct_labels(np.asanyarray(block, dtype), background)


def _look_up(
    block: np.ndarray, old: np.ndarray, background: int | None, start_label: int
) -> np.ndarray:
    return relabel_values(np.asanyarray(block, old.dtype), background, start_label, 1, old)[0]


def relabel_tiles(labels: Any, background: int | None, start_label: int) -> tuple[Any, np.ndarray]:
    """The lazy new labels, and the old numbers."""
    found = compute(*map(task(_distinct, labels.dtype, background), labels.to_delayed().flat))
    old = np.unique(np.concatenate(found))
    meta = np.empty((0,) * labels.ndim, np.int32)
    shared = dask.delayed(old.copy(), pure=False, traverse=False)  # the caller may change `old`
    return labels.map_blocks(_look_up, shared, background, start_label, meta=meta), old
