"""Labels, region graphs and tables of a time series. No region spans two time points."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ...files.picture import Picture
from ..types import RegionGraph


def time_points(picture: Picture) -> list[Picture]:
    """The picture or volume of each time point; or the picture itself, if it has no time axis."""
    if not picture.is_time_series:
        return [picture]
    still = replace(picture, alpha=None, is_time_series=False)
    return [
        replace(still, pixels=pixels, mask=None if picture.mask is None else picture.mask[time])
        for time, pixels in enumerate(picture.pixels)
    ]


def stack_labels(frames: Sequence[np.ndarray]) -> np.ndarray:
    """The time points' labels in one array, each numbered on from the one before."""
    stack, count = np.stack(frames), 0
    for labels in stack:
        np.add(labels, count, out=labels, where=labels >= 0)
        count = max(count, int(labels.max()) + 1)
    return stack


def join_graphs(graphs: Iterable[RegionGraph]) -> RegionGraph:
    """The disjoint union of the time points' graphs. A centroid starts with its time point."""
    parts, count = [], 0
    for time, graph in enumerate(graphs):
        centroid = np.insert(graph.centroid, 0, time, axis=1)
        parts.append(vars(replace(graph, edges=graph.edges + count, centroid=centroid)).values())
        count += graph.n_regions
    return RegionGraph(*map(np.concatenate, zip(*parts, strict=True)))


def join_tables(tables: Sequence[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """The time points' tables in one, numbered on from one to the next, with a `time` column."""
    columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    times = np.repeat(np.arange(len(tables)), [len(table["label"]) for table in tables])
    labels = np.arange(len(times), dtype=columns.pop("label").dtype)
    return {"label": labels, "time": times} | columns
