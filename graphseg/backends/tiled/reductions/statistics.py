"""`reduce_regions` of Dask arrays: each tile is reduced in memory, and the rows are joined."""

import math
from collections.abc import Callable
from functools import partial

import dask.array as da
import numpy as np

from .....core.arrays import is_dask
from .....core.typing import Array
from ....inputs.cells import cells_along
from ....inputs.labels import check_integers, check_label_range
from ...cpu.backend import CpuBackend
from ...cpu.statistics import number_densely
from ...reduction import Reduction, blank_rows
from ..arrays import TiledArray, tiling_of
from ..running import task
from .joining import Columns, Groups, fold
from .quantiles import Tiles, tiled_modes, tiled_quantiles

InMemory = Callable[..., np.ndarray]  # of a backend, labels, values and a reduction

_ROWS_PER_LABEL = 16  # a few large labels must not take the memory that the tiles save
# What each statistic needs of a tile. Any other needs only itself.
_PARTS = {
    "count": (),
    "mean": ("sum",),
    "std": ("mean", "std"),
    "mode": ("min",),
    "quantile": ("min", "max"),
}


def _neutral(part: str, dtype: np.dtype) -> np.ndarray:
    """What changes no join of this statistic."""
    if part not in ("min", "max"):
        return np.zeros(())
    if dtype.kind in "iu":
        return np.array(np.iinfo(dtype).max if part == "min" else np.iinfo(dtype).min, dtype)
    if dtype.kind == "b":
        return np.array(part == "min")
    return np.array(np.inf if part == "min" else -np.inf, dtype)


def _reduce_tile(
    reduce: InMemory, parts: tuple[str, ...], skipna: bool, block: np.ndarray, pixels: np.ndarray
) -> Columns:
    """The tile's labels, their counts of values, and each of the statistics `parts`."""
    check_label_range(int(block.min()), int(block.max()), math.inf)
    labels, ids = number_densely(block, None)
    of_tile = partial(reduce, CpuBackend(1), labels.raster[None], pixels[None])
    counts = of_tile(Reduction("count", skipna=skipna))
    columns = [ids.astype(np.int64), counts]
    for part in parts:
        rows = np.full(counts.shape, _neutral(part, pixels.dtype))
        rows[counts > 0] = of_tile(Reduction(part, skipna=skipna))[counts > 0]
        columns.append(rows)
    return tuple(columns)


def _merge(
    parts: tuple[str, ...], ids: np.ndarray, counts: np.ndarray, *rows: np.ndarray
) -> Columns:
    groups = Groups(ids)
    if "std" in parts:
        return *groups.keys, groups.join(counts), *groups.join_spreads(counts, *rows)
    operations = {"sum": np.add, "min": np.minimum, "max": np.maximum}
    joined = (groups.join(own, operations[part]) for part, own in zip(parts, rows, strict=True))
    return *groups.keys, groups.join(counts), *joined


def _upsampled(values: Array, shape: tuple[int, ...]) -> Array:
    for axis, size in enumerate(shape):
        if values.shape[axis] != size:
            lazy = values if is_dask(values) else da.from_array(values, name=False)
            values = da.take(lazy, cells_along(size, values.shape[axis]), axis)
    return values


def reduce_tiles(
    reduce: InMemory, labels: Array, values: Array, reduction: Reduction
) -> np.ndarray:
    """The rows of one label image, from values with their channels last."""
    statistic, axes = reduction.statistic, check_integers(labels, "labels").ndim
    values = _upsampled(values, labels.shape)
    tiling = tiling_of([labels, values], axes, "labels")
    label_blocks = TiledArray.of(labels, axes, "labels", tiling).blocks
    value_blocks = TiledArray.of(values, axes, "values", tiling).blocks
    parts = _PARTS.get(statistic, (statistic,))
    lazy = task(_reduce_tile, reduce, parts, reduction.skipna)
    tasks = [lazy(*pair) for pair in zip(label_blocks, value_blocks, strict=True)]
    ids, counts, *columns = fold(tasks, partial(_merge, parts))
    greatest = int(ids.max(initial=-1))
    check_label_range(-1, greatest, _ROWS_PER_LABEL * len(ids))

    found = dict(zip(parts, columns, strict=True), count=counts)
    tiles = Tiles(label_blocks, value_blocks, ids)
    if statistic == "mean":
        found["mean"] = found["sum"] / counts.clip(1)
    elif statistic == "mode":
        found["mode"] = tiled_modes(tiles, found["min"])
    elif statistic == "quantile":
        least, most = columns
        found["quantile"] = tiled_quantiles(tiles, counts, least, most, reduction.quantiles)
    rows = np.zeros((greatest + 1, *found[statistic].shape[1:]), found[statistic].dtype)
    rows[ids] = found[statistic]
    if statistic in ("sum", "count"):
        return rows
    is_used = np.zeros((len(rows), counts.shape[1]), bool)
    is_used[ids] = counts > 0
    return blank_rows(rows, is_used[:, None] if reduction.quantiles else is_used)
