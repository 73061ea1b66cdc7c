"""Labels, region graphs and tables of a time series. No region spans two time points."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...core.arrays import is_dask
from ...files.picture import Picture
from ..graph import RegionGraph
from ..inputs.labels import check_integers, integer_labels
from ..inputs.pictures import at_time, time_points


def stack_labels(frames: Sequence[Any]) -> np.ndarray:
    """The time points' labels in one array, each numbered on from the one before."""
    if is_dask(frames[0]):
        counts = np.asarray(np.stack([labels.max() + 1 for labels in frames]))
        starts = (counts.cumsum() - counts).tolist()
        numbered = zip(frames, starts, strict=True)
        return np.stack([np.where(own < 0, own, own + start) for own, start in numbered])
    stack = np.stack(frames)
    count = 0
    for labels in stack:
        np.add(labels, count, out=labels, where=labels >= 0)
        count = max(count, int(labels.max()) + 1)
    return stack


def split_labels(labels: Any, picture: Picture) -> Iterator[tuple[Any, Picture]]:
    """Each time point's picture, with its labels counted from 0 again."""
    if not picture.is_time_series:
        yield labels, picture
        return
    count = 0
    for time, still in enumerate(time_points(picture)):
        own = at_time(labels, "labels", picture, time)
        own = (check_integers(own, "labels") if is_dask(own) else integer_labels(own)).astype(
            np.int64
        )
        if ((own >= 0) & (own < count)).any():
            raise ValueError(
                "labels of a time series must be numbered on from one time point to the next; "
                "measure other labels one time point at a time"
            )
        yield np.where(own < 0, own, own - count), still
        count = max(count, int(own.max()) + 1)


def join_graphs(graphs: Iterable[RegionGraph]) -> RegionGraph:
    """The disjoint union of the time points' graphs. A centroid starts with its time point."""
    parts = []
    count = 0
    for time, graph in enumerate(graphs):
        centroid = np.insert(graph.centroid, 0, time, axis=1)
        parts.append(vars(replace(graph, edges=graph.edges + count, centroid=centroid)))
        count += graph.n_regions
    return RegionGraph(**{name: np.concatenate([p[name] for p in parts]) for name in parts[0]})


def join_tables(tables: Sequence[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """The time points' tables in one, with a `time` column after any `label`."""
    columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    rows = [len(next(iter(table.values()))) for table in tables]
    first = {"label": columns.pop("label")} if "label" in columns else {}
    return first | {"time": np.repeat(np.arange(len(tables)), rows)} | columns
