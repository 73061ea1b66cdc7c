"""Checks labels and their truths, and counts how they overlap."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from ...core.arrays import as_readonly_contiguous
from ...core.checks import check_int, check_raster_shape
from ...core.typing import ArrayLike
from ...kernels.labels.cpu.contingency import ContingencyTable, contingency_table, score_groups
from ..inputs.labels import integer_labels
from ..regions.relabeling import relabel

COVERING, RAND_INDEX, VARIATION = range(3)  # the order of `score_groups`
IgnoredLabels: TypeAlias = int | Iterable[int]


def check_label(label: object, name: str) -> int:
    return check_int(label, name, -(2**63), 2**64 - 1)


def check_ignored(ignore_labels: IgnoredLabels) -> list[int]:
    listed = ignore_labels if isinstance(ignore_labels, Iterable) else [ignore_labels]
    return [check_label(label, "each of ignore_labels") for label in listed]


def check_label_image(labels: ArrayLike, name: str = "labels") -> np.ndarray:
    array = integer_labels(labels, name)
    check_raster_shape(array.shape, name)
    return array


def check_truths(truth: ArrayLike, shape: tuple[int, ...]) -> list[np.ndarray]:
    """One truth or several, as a list of checked label images."""
    given: Any = truth  # any container that can be indexed
    is_many = hasattr(given, "__len__") and len(given) > 0 and np.ndim(given[0]) == len(shape)
    truths = [check_label_image(one, "truth") for one in (given if is_many else [given])]
    for one in truths:
        if one.shape != shape:
            raise ValueError(f"truth must have the labels' shape {shape}, not {one.shape}")
    return truths


def small_labels(array: np.ndarray, left_out: np.ndarray | None = None) -> np.ndarray:
    """int32 labels, no larger than the pixel count, with the same regions; -1 where `left_out`."""
    if int(array.min()) < -1 or int(array.max()) > array.size:
        array = relabel(array)
    if left_out is not None:
        array = np.where(left_out, np.int32(-1), array)
    return as_readonly_contiguous(array, np.int32)


def labeled_truths(
    truth: ArrayLike, shape: tuple[int, ...], ignore_labels: IgnoredLabels
) -> list[np.ndarray]:
    """Each truth as `small_labels`, with -1 for the ignored labels."""
    ignored = check_ignored(ignore_labels)
    return [
        small_labels(one, np.isin(one, ignored) if ignored else None)
        for one in check_truths(truth, shape)
    ]


def contingency_tables(
    labels: ArrayLike, truth: ArrayLike, ignore_labels: IgnoredLabels
) -> list[ContingencyTable]:
    """The contingency table of `labels` with each truth."""
    regions = small_labels(check_label_image(labels))
    truths = labeled_truths(truth, regions.shape, ignore_labels)
    tables = [contingency_table(one, regions) for one in truths]
    if any(len(table.pixels) == 0 for table in tables):
        raise ValueError("labels and truth have no labeled pixel in common")
    return tables


def areas_of(table: ContingencyTable) -> tuple[np.ndarray, np.ndarray]:
    """For each entry of the table, the area of its true segment and that of its region."""
    segment_areas = np.bincount(table.segments, table.pixels)
    region_areas = np.bincount(table.regions, table.pixels)
    return segment_areas[table.segments], region_areas[table.regions]


def mean_scores(tables: list[ContingencyTable], groups: np.ndarray | None = None) -> np.ndarray:
    """The three region measures, averaged over the truths, with region r in `groups[r]`."""
    if groups is None:
        groups = np.arange(max(table.regions.max() for table in tables) + 1, dtype=np.int32)
    return np.array([score_groups(table, groups) for table in tables]).mean(axis=0)
