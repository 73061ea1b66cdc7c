import numpy as np


def _table(labels, truth):
    """Shared pixels, true segments by regions."""
    valid = (labels >= 0) & (truth >= 0)
    rows, columns = (np.unique(one[valid], return_inverse=True)[1] for one in (truth, labels))
    table = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(table, (rows, columns), 1)
    return table


def covering(labels, truth):
    table = _table(labels, truth)
    jaccard = table / (table.sum(axis=1, keepdims=True) + table.sum(axis=0) - table)
    return table.sum(axis=1) @ jaccard.max(axis=1) / table.sum()


def achievable_accuracy(labels, truth):
    table = _table(labels, truth)
    return table.max(axis=0).sum() / table.sum()


def undersegmentation_error(labels, truth):
    table = _table(labels, truth)
    return np.minimum(table, table.sum(axis=0) - table).sum() / table.sum()


def boundary(labels, valid):
    found = np.zeros(labels.shape, bool)
    for here in map(tuple, np.argwhere(valid)):
        for step in np.eye(labels.ndim, dtype=int):
            there = tuple(np.minimum(here + step, np.array(labels.shape) - 1))
            found[here] |= valid[there] and labels[there] != labels[here]
    return found


def boundary_recall(labels, truth, tolerance=2):
    found = np.argwhere(boundary(labels, labels >= 0))
    wanted = np.argwhere(boundary(truth, (labels >= 0) & (truth >= 0)))
    hits = [np.any(abs(found - pixel).max(axis=1) <= tolerance) for pixel in wanted]
    return np.mean(hits) if hits else 1


def boundary_precision(labels, truth, tolerance=2):
    return boundary_recall(truth, labels, tolerance)


def boundary_f_measure(labels, truth):
    precision, recall = boundary_precision(labels, truth), boundary_recall(labels, truth)
    return 2 * precision * recall / (precision + recall or 1)


def instance_f1(labels, truth, threshold):
    """For images whose background is 0. Matches grow along augmenting paths."""
    found, wanted = ([one == k for k in np.unique(one[one > 0])] for one in (labels, truth))
    overlaps = [[(one & other).sum() / (one | other).sum() for other in wanted] for one in found]
    owners = {}

    def match(row, seen):
        for column, overlap in enumerate(overlaps[row]):
            if overlap > 0 and overlap >= threshold and column not in seen:
                seen.add(column)
                if column not in owners or match(owners[column], seen):
                    owners[column] = row
                    return True
        return False

    matches = sum(match(row, set()) for row in range(len(found)))
    return 2 * matches / (len(found) + len(wanted)) if found or wanted else 1
