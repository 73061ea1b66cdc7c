import math

import numpy as np

from tests.reference.regions import in_raster_order, touching_pairs


def rounds(superpixels, weigh, schedule):
    """The labels after each merge, and its height. Each round measures the pixels afresh.

    `weigh(labels, i, j, length)` is one edge's weight.
    """
    labels, threshold, height, history = superpixels, 0, 0, []
    while lengths := touching_pairs(labels, 1):
        weighed = sorted((weigh(labels, i, j, length), i, j) for (i, j), length in lengths.items())
        lightest = {region: edge for edge in reversed(weighed) for region in edge[1:]}
        nominees = sorted(set(lightest.values()))
        if np.isscalar(schedule):
            owed = [edge[0] for edge in nominees[: max(math.ceil(schedule * len(nominees)), 1)]]
            wanted = max([weight for weight in owed if weight < 1] or owed)
        else:
            wanted = min(step for step in [*schedule, np.inf] if step >= nominees[0][0])
        threshold, start = max(threshold, wanted), labels
        for weight, i, j in nominees:
            if weight <= threshold:
                keeper, joiner = labels[start == i][0], labels[start == j][0]
                labels = in_raster_order(np.where(labels == joiner, keeper, labels))
                height = max(height, weight / (1 + weight))
                history.append((labels, height))
    return history
