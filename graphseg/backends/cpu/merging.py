"""The rounds of GHS on a CPU."""

import numpy as np

from ....kernels.ghs.cpu.boruvka import Weigh, merge_all
from ....kernels.ghs.cpu.contraction import initial_graph
from ....kernels.ghs.cpu.mutual import merge_mutual
from ...cuts import Dendrogram
from ...weights.base import Linkage, Schedule


def _weigher(linkage: Linkage) -> Weigh:
    """The linkage's kernel if the CPU has it, and else its formula."""
    if callable(linkage.kernel) or linkage.kernel == "ward":
        return linkage.kernel
    formula = linkage.formula
    assert formula is not None
    return lambda level: formula(*level.current())


def merge_in_rounds(
    edges: np.ndarray, linkage: Linkage, schedule: Schedule, workers: int = 1
) -> Dendrogram:
    """Merge until no edge is left. The linkage's sums are used up."""
    region_sums = np.ascontiguousarray(linkage.region_sums)
    if schedule.mutual:
        assert linkage.kernel == "ward"
        merges, weights = merge_mutual(edges, region_sums, schedule.steps, workers)
    else:
        edge_sums = np.empty((len(edges), 0)) if linkage.edge_sums is None else linkage.edge_sums
        graph = initial_graph(edges, region_sums, edge_sums, linkage.maxima)
        rule = _weigher(linkage), schedule.quantile, schedule.steps
        merges, weights = merge_all(graph, *rule, workers)
    return Dendrogram(len(region_sums), merges, np.maximum.accumulate(weights / (1 + weights)))
